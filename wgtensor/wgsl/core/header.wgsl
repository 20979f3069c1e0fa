{# What precedes every kernel: its parameters, and an accessor for each tensor that it binds. #}
{% import "storage/plain.wgsl" as plain %}
{% import "storage/pairs.wgsl" as pairs %}
{% import "storage/packed.wgsl" as packed %}
{% if caps.f16 and uses_f16 %}
enable f16;
{% endif %}
{% if caps.enables_subgroups and uses_subgroups %}
enable subgroups;
{% endif %}
{% for line in directives %}
{{ line }}
{% endfor %}

struct Params {
    // A grid that is too large or too slow for one dispatch runs in several.
    first_group: u32,
    zero: u32,
{% for name, kind in fields %}
{% if kind is string %}
    {{ name }}: {{ kind }},
{% else %}
    {{ name }}_offset: u32,
{% for axis in range(kind) %}
{% if not loop.last %}
    {{ name }}_size{{ axis }}: u32,
{% endif %}
    {{ name }}_stride{{ axis }}: u32,
{% endfor %}
{% endif %}
{% endfor %}
}
@group(0) @binding(0) var<uniform> params: Params;

fn group_index(id: vec3u) -> u32 {
    return params.first_group + id.x;
}
{% for name, rank in fields if rank is not string %}

// Where element `index` of a layout lies in its storage. Negative strides wrap around to the right place.
fn {{ name }}_at(index: u32) -> u32 {
    var rest = index;
    var place = params.{{ name }}_offset;
{% for axis in range(rank - 1) %}
    let outer{{ axis }} = rest / params.{{ name }}_size{{ axis }};
    place += (rest - outer{{ axis }} * params.{{ name }}_size{{ axis }}) * params.{{ name }}_stride{{ axis }};
    rest = outer{{ axis }};
{% endfor %}
    return place + rest * params.{{ name }}_stride{{ rank - 1 }};
}
{% endfor %}
{% for tensor in bindings %}
{% set name = tensor.name %}

alias {{ name }}_t = {{ tensor.computed }};
{% for part in range(tensor.parts) %}
@group(0) @binding({{ tensor.first + part }})
var<storage, {{ "read_write" if tensor.writable else "read" }}> {{ name }}_part{{ part }}: array<{{ "atomic<%s>" % tensor.stored if tensor.is_atomic else tensor.stored }}>;
{% endfor %}
{{ {"plain": plain, "pairs": pairs, "packed": packed}[tensor.accessors].accessors(tensor, name, name ~ "_fetch" in names) -}}
{{ packed.levels(tensor, name, name ~ "_prepare" in names) -}}
{{ packed.scale_levels(tensor, name, name ~ "_prepare_scales" in names) -}}
{% endfor %}
{% if fault_binding %}

@group(0) @binding({{ fault_binding }}) var<storage, read_write> fault: array<atomic<u32>, 4>;

// Leaves the first bad value for the next readback to raise.
fn report_fault(value: i32, limit: u32) {
    if (atomicOr(&fault[0], 1u) & 1u) == 0u {
        atomicStore(&fault[1], params.fault_site);
        atomicStore(&fault[2], bitcast<u32>(value));
        atomicStore(&fault[3], limit);
    }
}

// Has the next readback warn. It has a bit of its own, so that it cannot hide a fault.
fn report_wraparound() {
    atomicOr(&fault[0], 2u);
}
{% endif %}

