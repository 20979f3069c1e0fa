// Multiplies several tensors in place, a span a workgroup. A factor of 1 touches no memory.
@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let factor = factor_get(0u);
    if bitcast<u32>(factor) == bitcast<u32>(1.0f) {
        return;
    }
    let group = group_index(id);
{% for n in range(count) %}
    if group >= params.start{{ n }} && group < params.start{{ n + 1 }} {
        let first = (group - params.start{{ n }}) * {{ vectors }}u;
        let end = min(first + {{ vectors }}u, (params.size{{ n }} + 3u) / 4u);
        for (var i = first + lane; i < end; i += {{ lanes }}u) {
            x{{ n }}_set(i, x{{ n }}_get(i) * factor);
        }
    }
{% endfor %}
}
