// Checks indices against the size of their axis. One that is out of range is reported, and becomes -1.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    for (var i = group_index(id) * 1024u + lane; i < min((group_index(id) + 1u) * 1024u, params.count); i += 256u) {
        let given = indices_get(i);
        var index = bitcast<u32>(given);
{% if dtypes.indices == "int32" %}
        index += select(0u, params.wrap, given < 0);
{% endif %}
        if index >= params.size {
            report_fault({{ "given, params.size" if dtypes.indices == "int32" else "i32(params.size), given" }});
            index = 0xffffffffu;
        }
        out_set(i, bitcast<i32>(index));
    }
}
