// Counts a step for each parameter of a group that takes one, and works out what its update needs.
// `settings` starts with the logarithms of the two decay rates, and ends with a flag for each parameter.
@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let slot = group_index(id) * 64u + lane;
    if slot >= params.count {
        return;
    }
    var count = 0.0;
    if settings_get(params.flags + slot) != 0.0{{ " && skip_get(0u) == 0u" if skips }} {
        let advanced = min(counts_get(slot), 0x7ffffffe) + 1;
        counts_set(slot, advanced);
        count = f32(advanced);
    }
    // 1 - beta^t by subtraction would lose most of its digits in the first steps.
    let first_correction = -float_expm1(count * settings_get(0u));
    let second_correction = -float_expm1(count * settings_get(1u));
    let unscale = {{ "1.0 / scale_get(0u)" if unscales else "1.0" }};
    plan_set(slot, vec4f(count, unscale * params.sign, first_correction, sqrt(second_correction)));
}
