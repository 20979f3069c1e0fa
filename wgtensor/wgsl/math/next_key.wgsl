// Makes the key of one draw from the seed and the count of draws, and advances that count.
@compute @workgroup_size(1)
fn main() {
    let count = vec2u(state_get(2u), state_get(3u));
    let fresh = threefry(vec2u(state_get(0u), state_get(1u)), count);
    key_set(0u, fresh.x);
    key_set(1u, fresh.y);
    let next = wide_sum(count, vec2u(1u, 0u));
    state_set(2u, next.x);
    state_set(3u, next.y);
}
