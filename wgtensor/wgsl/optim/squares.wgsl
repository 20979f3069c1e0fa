// Sums the squares of one span of one of several tensors, twice: as they are, and scaled down so far that
// no finite numbers can overflow the sum.
{% import "core/workgroup.wgsl" as workgroup %}
{% if not per_lane %}
{{ workgroup.all_reduce("sum_lanes", "vec2f", "a + b", "subgroupAdd", lanes, caps.subgroups) }}
{% endif %}

fn squares(vector: vec4f, i: u32, size: u32) -> vec2f {
    // The padding after the last element may hold anything, NaN included.
    let is_inside = 4u * i + vec4u(0u, 1u, 2u, 3u) < vec4u(size);
    let plain = bitcast<vec4f>(select(vec4u(), bitcast<vec4u>(vector), is_inside));
    let small = bitcast<vec4f>(bitcast<vec4u>(plain * params.shrink) ^ vec4u(params.zero));
    return vec2f(dot(plain, plain), dot(small, small));
}

@compute @workgroup_size({{ lanes }})
fn main({{ workgroup.builtins(caps.subgroups and not per_lane) }}) {
    let group = group_index(id);
    var total = vec2f();
{% for n in range(count) %}
    if group >= params.start{{ n }} && group < params.start{{ n + 1 }} {
        let first = (group - params.start{{ n }}) * {{ vectors }}u + lane;
        let last = (params.size{{ n }} - 1u) / 4u;
        // Past the end it rereads the last vector, so that no branch keeps the loads apart.
        for (var offset = 0u; offset < {{ vectors }}u; offset += {{ lanes }}u) {
{% if per_lane %}
            if first + offset > last {
                break;
            }
{% endif %}
            total += squares(x{{ n }}_get(min(first + offset, last)), first + offset, params.size{{ n }});
        }
    }
{% endfor %}
{% if per_lane %}
    let place = params.place + group * {{ lanes }}u + lane;
{% else %}
    total = sum_lanes(total, {{ workgroup.place(caps.subgroups) }});
    let place = params.place + group;
    if lane != 0u {
        return;
    }
{% endif %}
    sums_set(2u * place, total.x);
    sums_set(2u * place + 1u, total.y);
}
