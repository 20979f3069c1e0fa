{# One pass of Stockham's transform, which needs no reordering. Earlier passes have made transforms of `done` points,
   and this one joins them `length` at a time. The points that it joins are a column, and lie `stride` apart.

   A workgroup takes `width` columns through the same method in small: in each stage, a task is one butterfly. The first
   stage reads storage, the last writes it, and the others meet in `tile`. With one stage there is no barrier. #}
{% include "signal/butterflies.wgsl" %}
{% include "signal/lines.wgsl" %}

struct Column {
    // Where its line starts in x and in out.
    x_start: u32,
    out_start: u32,
    // Its first point on the way in, and that point's place within an earlier transform.
    first: u32,
    phase: u32,
}

// Columns past the end repeat the last one, and are not written.
fn column_at(index: u32) -> Column {
    let c = min(index, params.columns - 1u);
{% if reads_along %}
    return Column(c * params.given, c * params.kept, 0u, 0u);
{% else %}
    let point = c / params.inner;
    let outer = point / params.stride;
    let first = point - outer * params.stride;
    let starts = outer * params.inner * vec2u(params.given, params.kept) + (c - point * params.inner);
    return Column(starts.x, starts.y, first, {{ "first % params.done" if is_later else "0u" }});
{% endif %}
}

{% if stages | length > 1 %}
var<workgroup> tile: array<vec2f, {{ (width * length + 15) // 16 * 16 }}>;

// The exclusive or spreads strides that are powers of two over the memory's banks.
fn slot(column: u32, p: u32) -> u32 {
    let i = {{ "column * %du + p" % length if reads_along else "p * %du + column" % width }};
    return i ^ ((i >> 4u) & 15u);
}
{% endif %}

{% for radix, done in stages %}
{% set s, count = loop.index0, length // radix %}
{% set is_stored = loop.last and sink != "unfolded" %}
// A task's column and butterfly. Neighbouring tasks touch neighbouring storage.
fn task{{ s }}(task: u32) -> vec2u {
{% if (writes_along if loop.last else reads_along) %}
    return vec2u(task / {{ count }}u, task % {{ count }}u);
{% else %}
    return vec2u(task % {{ width }}u, task / {{ width }}u);
{% endif %}
}

fn butterfly{{ s }}(base: u32, task: u32) -> array<vec2f, {{ radix }}> {
    let at = task{{ s }}(min(task, {{ width * count - 1 }}u));
{% if loop.first %}
    let column = column_at(base + at.x);
{% endif %}
{% for r in range(radix) %}
    let p{{ r }} = at.y + {{ r * count }}u;
{% if s %}
    let v{{ r }} = tile[slot(at.x, p{{ r }})];
{% else %}
    let v{{ r }} = directed(load(column.x_start, column.first + p{{ r }}{{ "" if reads_along else " * params.stride" }}));
{% endif %}
{% endfor %}
    return dft{{ radix }}(array(
{% for r in range(radix) %}
{% if s and r %}
        complex_times(v{{ r }}, unit_root(at.y % {{ done }}u * {{ r }}u, {{ done * radix }}u, PI / {{ 2 * done * radix }}.0)),
{% elif not s and is_later and (r or count > 1) %}
        complex_times(v{{ r }}, unit_root(column.phase * p{{ r }}, params.done * {{ length }}u, params.step)),
{% else %}
        v{{ r }},
{% endif %}
{% endfor %}
    ));
}

fn keep{{ s }}(base: u32, task: u32, v: array<vec2f, {{ radix }}>) {
    let at = task{{ s }}(task);
    if task < {{ width * count }}u{{ " && base + at.x < params.columns" if is_stored }} {
{% if is_stored %}
        let column = column_at(base + at.x);
        let first = (column.first - column.phase) * {{ length }}u + column.phase;
{% for r in range(radix) %}
        store(column.out_start, first + (at.y + {{ r * done }}u){{ " * params.done" if is_later }}, directed(v[{{ r }}]));
{% endfor %}
{% else %}
        let first = at.y / {{ done }}u * {{ done * radix }}u + at.y % {{ done }}u;
{% for r in range(radix) %}
        tile[slot(at.x, first + {{ r * done }}u)] = v[{{ r }}];
{% endfor %}
{% endif %}
    }
}
{% endfor %}

@compute @workgroup_size({{ lanes }})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let base = group_index(id) * {{ width }}u;
{% for radix, _ in stages %}
{% set s, tasks = loop.index0, range(0, width * length // radix, lanes) %}
{% set is_stored = loop.last and sink != "unfolded" %}
{% for task in tasks %}
    let v{{ s }}_{{ task }} = butterfly{{ s }}(base, lane + {{ task }}u);
{% endfor %}
{% if s and not is_stored %}
    workgroupBarrier();
{% endif %}
{% for task in tasks %}
    keep{{ s }}(base, lane + {{ task }}u, v{{ s }}_{{ task }});
{% endfor %}
{% if not is_stored %}
    workgroupBarrier();
{% endif %}
{% endfor %}
{% if sink == "unfolded" %}
    for (var task = lane; task < min({{ width }}u, params.columns - base) * {{ length + 1 }}u; task += {{ lanes }}u) {
        let column = task / {{ length + 1 }}u;
        let p = task % {{ length + 1 }}u;
        let a = directed(tile[slot(column, p % {{ length }}u)]);
        let mirror = directed(tile[slot(column, ({{ length }}u - p) % {{ length }}u)]);
        store((base + column) * params.kept, p, unfolded(a, mirror, p));
    }
{% endif %}
}
