{# A convolution as a matrix product: any of the tiled kernels, reading windows of an image where they lie. #}
{% extends "matmul/" ~ t.family ~ ".wgsl" %}
{% block operands %}
{% import "conv/walks.wgsl" as walks %}
{{ walks.operand("a", width, 1, is_short, periods, is_straight) }}
{{ walks.operand("b", width if b_mode == "side" else 1, width if b_mode == "k" else 1, is_short, periods) }}
{{ walks.image_output() }}
{% endblock %}
