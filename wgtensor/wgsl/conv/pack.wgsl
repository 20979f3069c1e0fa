// Copies (images, channels, height, width) to channels-last, with zeros around each image and after each
// group's channels. A lane moves four channels. Eight neighbouring lanes take neighbouring pixels, so that
// reads and writes both come in runs. With `has_depth`, each image is a stack of slices.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {
    let run = group_index(id) * 32u + lane / 8u;
    let vector = run % params.vectors;
    let pixel = run / params.vectors * 8u + lane % 8u;
    if pixel >= params.pixels {
        return;
    }
    let line = pixel / params.padded_width;
    // In the padding before the image these wrap around, and so fail the same test as after it.
    let row = line % params.padded_height - params.top;
    let column = pixel % params.padded_width - params.left;
    var value = vec4f();
{% if has_depth %}
    let plane = line / params.padded_height;
    let slice = plane % params.padded_depth - params.front;
{% endif %}
    if row < params.height && column < params.width{{ " && slice < params.depth" if has_depth }} {
        let first = vector % params.group_vectors * 4u;
{% if has_depth %}
        let place = params.start + plane / params.padded_depth * params.image_stride + slice * params.slice_stride
{% else %}
        let place = params.start + line / params.padded_height * params.image_stride
{% endif %}
            + (vector / params.group_vectors * params.channels + first) * params.channel_stride
            + row * params.row_stride + column * params.column_stride;
{% for part in "xyzw" %}
        if first + {{ loop.index0 }}u < params.channels {
            value.{{ part }} = x_get(place + {{ loop.index0 }}u * params.channel_stride);
        }
{% endfor %}
    }
    out_set(pixel * params.vectors + vector, value);
}
