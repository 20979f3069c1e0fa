"""Image ops beyond the 2-D convolution, by family. Their reference is PyTorch's function in float64."""

import numpy as np
import pytest
from hypothesis import strategies as st

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.ops.harness import Call, Record, arrays, noise
from tests.ops.records.elementwise import fixed_dropout_reference
from tests.ops.records.images import batches, each_axis, flags, floats, ones
from wgtensor.kernels import generator


def ours(name, *args, **kwargs):
    return getattr(F, name)(*args, **kwargs)


def pytorchs(name, *args, **kwargs):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(each.copy()) if isinstance(each, np.ndarray) else each for each in args]
    return getattr(torch.nn.functional, name)(*tensors, **kwargs).numpy()


def family(name, functions, calls, large, errors=(), **options):
    """Each call's first argument names the function. An error is a call and a part of its ValueError's message."""
    errors = [(call, ValueError, f"{call.tree[0][0]}: .*{pattern}") for call, pattern in errors]
    covers = [getattr(F, each) for each in functions.split()]
    options = {"function": ours, "reference": pytorchs, "atol": 5e-6} | options
    return Record(calls=calls, errors=errors, large=large, name=name, covers=covers, slow=True, **options)


def named(*names):
    return st.sampled_from(names)


@st.composite
def convolution_calls(draw):
    rank, is_transposed = draw(st.sampled_from([(2, True), (3, False), (1, True), (3, True)]))
    dtype, groups, (first, second) = draw(floats), draw(st.integers(1, 2)), draw(each_axis(2, 2, 3))
    taps, stride, dilation, padding = (draw(each_axis(rank, low, low + 1)) for low in (2, 1, 1, 0))
    inputs, outputs = (first, second) if is_transposed else (second, first)
    x = draw(arrays((*draw(batches), groups * inputs, *(6, 5, 7)[:rank]), dtype, -1, 1))
    weight = draw(arrays((groups * first, second, *taps), dtype, -0.5, 0.5))
    operands = (x, weight, draw(st.none() | arrays((groups * outputs,), dtype)), stride, padding)
    if not is_transposed:
        return Call("conv3d", *operands, dilation, groups)
    extra = tuple(draw(st.integers(0, max(each) - 1)) for each in zip(stride, dilation, strict=True))
    return Call(f"conv_transpose{rank}d", *operands, extra, groups, dilation)


@st.composite
def pool_calls(draw):
    kind, rank = draw(named(("adaptive_max", 2), ("max", 3), ("avg", 3), ("adaptive_avg", 3), ("adaptive_max", 3)))
    settings = (draw(each_axis(rank, 2, 5)),) if "adaptive" in kind else (draw(each_axis(3, 2, 3)), 2, 1)
    return Call(f"{kind}_pool{rank}d", draw(arrays((2, 2, *(5, 4, 7)[:rank]))), *settings)


@st.composite
def norm_calls(draw):
    dtype = draw(floats)
    x = draw(arrays((2, 6, *draw(named((5,), (2, 4)))), dtype))
    weight, bias = (draw(arrays((6,), dtype)) for _ in range(2)) if draw(flags) else (None, None)
    if draw(flags):
        return Call("instance_norm", x, None, None, weight, bias)
    return Call("group_norm", x, draw(named(2, 1, 3)), weight, bias)


@st.composite
def interpolation_calls(draw):
    mode, rank = draw(named(("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("nearest-exact", 1), ("trilinear", 3)))
    settings = draw(named({"scale_factor": 2}, {"scale_factor": 0.7}, {"size": (9, 3, 4)[:rank]}))
    if "nearest" not in mode:
        settings = settings | {"align_corners": draw(flags), "antialias": rank == 2 and draw(flags)}
    return Call("interpolate", draw(arrays((2, 2, *(5, 7, 3)[:rank]), floats)), mode=mode, **settings)


@st.composite
def sampling_calls(draw):
    mode, rank = draw(named(("bilinear", 2), ("bicubic", 2), ("nearest", 2), ("bilinear", 3)))
    x, grid = draw(arrays((2, 3, *(4, 5, 3)[:rank]), low=-1, high=1)), arrays((2, *[3] * rank, rank), "f4", -1.5, 1.5)
    return Call("grid_sample", x, draw(grid), mode, draw(named("zeros", "border", "reflection")), draw(flags))


def calls(name, *arguments):
    return st.builds(Call, name if isinstance(name, st.SearchStrategy) else st.just(name), *arguments)


def fixed_dropout(name, x, p):
    with generator.restored(wg.tensor([5, 0, 0, 0], wg.uint32)):
        return ours(name, x, p)


def channel_dropout_reference(name, x, p):
    rank = int(name[-2])
    return x * fixed_dropout_reference(np.ones(x.shape[:-rank] + (1,) * rank), p)


IMAGE, LARGE = arrays((2, 4, 4, 6), floats), noise(2, 4, 12, 14)
ONES, SIGNAL = ones(1, 2, 4, 4), ones(1, 2, 4)
UNARY = ("hardswish", "mish", "relu6", "selu", "logsigmoid", "hardsigmoid", "hardtanh", "glu")
EDGES = np.array([np.nan, np.inf, 0, 3, -3, 6, 1, -1, 100, -100], "f4")

RECORDS = [
    family(
        "transposed_and_3d_convolution",
        "conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
        convolution_calls(),
        Call("conv_transpose2d", noise(2, 4, 7, 8), noise(4, 3, 3, 2), noise(3), 2, 1, 1),
        [
            (Call("conv3d", SIGNAL, ones(1, 2, 1, 1, 1)), "depth, height, width"),
            (Call("conv_transpose2d", ONES, ones(3, 2, 1, 1)), "needs 3 input channels"),
            (Call("conv_transpose2d", ONES, ones(2, 3, 1, 1), ones(2)), "a bias of shape"),
            (Call("conv_transpose2d", ONES, ones(2, 3, 1, 1), output_padding=1), "output_padding"),
            (Call("conv_transpose2d", ONES, ones(2, 3, 1, 1), padding=2), "leaves nothing"),
        ],
        specials=[Call("conv_transpose2d", ones(0, 2, 3, 3), ones(2, 1, 2, 2), None, 2)],
    ),
    family(
        "3d_and_adaptive_pooling",
        "max_pool3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
        pool_calls(),
        Call("adaptive_max_pool2d", LARGE, (5, 9)),
        specials=[Call("adaptive_max_pool1d", EDGES[None], 3)],
    ),
    family(
        "group_norm",
        "group_norm instance_norm",
        norm_calls(),
        Call("group_norm", LARGE, 2, noise(4), noise(4)),
        [
            (Call("group_norm", ONES, 3), "num_groups=3"),
            (Call("group_norm", ONES, 1, ones(3)), "weight has shape"),
            (Call("instance_norm", ones(2, 3, 1)), "more than one value"),
            (Call("instance_norm", ONES, use_input_stats=False), "give both"),
        ],
        specials=[Call("group_norm", ones(0, 4, 3), 2), Call("group_norm", EDGES.reshape(1, 10), 5)],
    ),
    family(
        "interpolate",
        "interpolate",
        interpolation_calls(),
        Call("interpolate", LARGE, (24, 7), mode="bilinear"),
        [
            (Call("interpolate", ONES), "either size or scale_factor"),
            (Call("interpolate", ones(4, 4), 2), "one to three spatial axes"),
            (Call("interpolate", ONES, (2, 2, 2)), "one for each"),
            (Call("interpolate", ONES, scale_factor=0.1), "scale_factor 0.1"),
            (Call("interpolate", ONES, 2, mode="linear"), "needs an input of 3 axes"),
            (Call("interpolate", ONES, 2, align_corners=False), "align_corners"),
            (Call("interpolate", ONES, 2, antialias=True), "antialias"),
            (Call("interpolate", ONES, 2, recompute_scale_factor=True), "recompute_scale_factor"),
        ],
        specials=[Call("interpolate", EDGES[None, None], 13), Call("interpolate", ones(0, 2, 3), 4, mode="linear")],
    ),
    family(
        "grid_sample",
        "grid_sample affine_grid",
        sampling_calls() | calls("affine_grid", arrays((2, 2, 3)), st.just((2, 1, 3, 4)), flags),
        Call("grid_sample", LARGE, noise(2, 3, 3, 2), align_corners=False),
        [
            (Call("grid_sample", ONES, ones(1, 2, 2, 3)), "needs a grid of shape"),
            (Call("grid_sample", ONES, ones(1, 2, 2, 2), padding_mode="wrap"), "padding_mode"),
            (Call("grid_sample", ONES[None], ones(1, 2, 2, 2, 3), "bicubic"), "needs an input of 4 axes"),
            (Call("affine_grid", ones(1, 3, 3), (1, 1, 2, 2)), "needs theta of shape"),
        ],
        specials=[Call("grid_sample", noise(1, 1, 3, 3), EDGES.reshape(1, 1, 5, 2), "bilinear", "border", True)],
    ),
    family(
        "rearranging",
        "pad pixel_shuffle pixel_unshuffle unfold fold",
        calls("pad", IMAGE, named((2, -1, 0, 1), (1, 2, 2, 2)), named("constant", "reflect", "replicate", "circular"))
        | calls(named("pixel_shuffle", "pixel_unshuffle"), IMAGE, st.just(2))
        | calls("unfold", IMAGE, st.just(2), each_axis(2, 1, 2), each_axis(2, 0, 1), each_axis(2, 1, 2))
        | calls("fold", arrays((2, 12, 12)), st.just((5, 5)), st.just((2, 3))),
        Call("unfold", noise(2, 2, 9, 10), 2),
        [
            (Call("pad", SIGNAL, (1, 1, 1)), "not a pair"),
            (Call("pad", SIGNAL, (4, 0), "reflect"), "at most 3"),
            (Call("pad", SIGNAL, (-3, -2)), "crop more"),
            (Call("pad", SIGNAL, (1, 1), "replicate", 2.0), "takes no value"),
            (Call("pixel_shuffle", ONES, 2), "must divide"),
            (Call("pixel_unshuffle", ONES, 3), "must divide"),
            (Call("unfold", ONES, 5), "does not fit"),
            (Call("fold", SIGNAL, 3, 2), "the input must be"),
        ],
        specials=[
            Call("pad", ones(2, 0, dtype="i4"), (1, 2), value=7),
            Call("pad", ones(), ()),
            Call("pad", ones(2, dtype="?"), (1, -1)),
        ],
    ),
    family(
        "normalize",
        "normalize cosine_similarity",
        calls("normalize", arrays((3, 5), floats), named(2, 1, 3), named(1, 0))
        | calls("cosine_similarity", arrays((3, 1, 4), low=0.5), arrays((2, 4)), named(-1, 1)),
        Call("normalize", LARGE),
        specials=[Call("normalize", np.array([[0, 0], [3e30, 4e30]], "f4")), Call("cosine_similarity", 0 * ONES, ONES)],
    ),
    family(
        "activations",
        " ".join((*UNARY, "prelu")),
        calls(named(*UNARY), arrays((3, 4), floats, -7, 7)) | calls("prelu", arrays((2, 3, 4)), arrays((3,))),
        Call("prelu", LARGE, noise(4)),
        [
            (Call("glu", ones(3)), "cannot be halved"),
            (Call("prelu", ONES, ones(3)), "1 or 2 slopes"),
            (Call("hardtanh", ONES, 1, 0), "min_val"),
        ],
        specials=[Call(name, EDGES) for name in UNARY],
    ),
    family(
        "channel_dropout",
        "dropout1d dropout2d dropout3d",
        calls(named("dropout2d", "dropout3d"), IMAGE, st.just(0.5)) | calls("dropout1d", arrays((5, 3)), st.just(0.4)),
        Call("dropout2d", LARGE, 0.5),
        [(Call("dropout1d", ONES, 0.5), "2 or 3 axes"), (Call("dropout2d", ONES, 2), "p must be")],
        function=fixed_dropout,
        reference=channel_dropout_reference,
    ),
]
