"""For each family of tuned kernels: the calls that reach it, their answers in NumPy, and work to time it on."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.checking.cases import Case
from wgtensor.dtypes import DType, float16, float32, nf4_nested
from wgtensor.kernels.core import allocate
from wgtensor.kernels.low_rank import updated_product
from wgtensor.kernels.normed_product import NormedRow
from wgtensor.kernels.packing import quantize
from wgtensor.kernels.tilings import speeds
from wgtensor.kernels.tuning import noise_like
from wgtensor.layout import Shape
from wgtensor.ops.neural.attention import scaled_dot_product_attention
from wgtensor.ops.neural.convolution import conv2d
from wgtensor.ops.neural.normalization import layer_norm, rms_norm
from wgtensor.ops.neural.softmax import softmax
from wgtensor.ops.products.matmul import linear
from wgtensor.runtime.capabilities import Capabilities, Family

#: Queues some work, and gives its result.
Work = Callable[[], object]
# Every tiling divides it.
_TILE_MULTIPLE = 768


@dataclass(frozen=True)
class Trial:
    title: str
    #: Whether the adapter has the family at all.
    applies: Callable[[Capabilities], bool]
    #: Each candidate runs the first case, and the kernel that the launcher picks runs them all.
    cases: Callable[[Capabilities], list[Case]]
    #: Makes the operands of some work for this many cores, and gives the work and its arithmetic.
    workload: Callable[[int], tuple[Work, float]] | None = None
    candidates: Callable[[Capabilities], list[Hashable]] = lambda caps: []
    #: What it gives way to, if that is not the portable kernel.
    gives_way_to: Family | None = None
    #: The family whose candidates it shares, and whose verdict on them it follows.
    follows: Family | None = None
    #: Whether its timings also say where to cut work for the watchdog.
    sets_pace: bool = False


def noise(shape: Shape, dtype: DType = float32) -> Tensor:
    return noise_like(allocate(shape, dtype))


def softmax_reference(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def normalized(x: np.ndarray, axes: int | Shape = -1) -> np.ndarray:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attention_reference(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Causal, with the last query at the last key, and one head of keys for all of the queries' heads."""
    queries, keys = q.shape[-2], k.shape[-2]
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    return softmax_reference(np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)) @ v


def _causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def _convolution_reference(images: np.ndarray, filters: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
    return np.tensordot(windows, filters, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)


def product_cases(dtype: DType) -> list[Case]:
    """A layer's three products, whose edges cut through every tile, and one that is unaligned and long."""
    forms = {
        "x @ w.T": (lambda a, b: a @ b.mT, (264, 136), (280, 136)),
        "g @ w": (lambda a, b: a @ b, (136, 72), (72, 104)),
        "g.T @ x": (lambda a, b: a.mT @ b, (72, 136), (72, 104)),
        "odd sizes": (lambda a, b: a @ b, (35, 1501), (1501, 37)),
    }
    return [Case(f"{name}, {dtype}", form, form, (a, b), dtype) for name, (form, a, b) in forms.items()]


def low_rank_cases() -> list[Case]:
    """A layer's result and its input's gradient, each with LoRA's update, and one of that update's thin products."""

    def case(name: str, turned: Callable[[Any], Any], b: Shape, right: Shape) -> Case:
        return Case(
            name,
            lambda x, w, u, v: updated_product(x, turned(w), u, turned(v), float16, (136, 104)),
            lambda x, w, u, v: x @ turned(w) + u @ turned(v),
            ((136, 72), b, (136, 24), right),
            float16,
        )

    return [
        case("x @ w.T + u @ b.T", lambda x: x.mT, (104, 72), (104, 24)),
        case("g @ w + u @ a", lambda x: x, (72, 104), (24, 104)),
        Case("x @ a.T", lambda x, a: x @ a.mT, lambda x, a: x @ a.mT, ((40, 2312), (24, 2312)), float16),
    ]


def convolution_cases(dtype: DType) -> list[Case]:
    shapes, convolve = ((4, 24, 13, 12), (40, 24, 3, 3)), partial(conv2d, padding=1)
    return [
        Case(f"conv2d{name}, {dtype}", convolve, _convolution_reference, shapes, dtype, with_gradients)
        for name, with_gradients in (("", False), (" and its gradients", True))
    ]


def attention_cases(dtype: DType) -> list[Case]:
    shapes = ((1, 2, 150, 64), (1, 1, 150, 64), (1, 1, 150, 64))
    return [
        Case(f"causal attention, {dtype}", _causal_attention, attention_reference, shapes, dtype, True),
        # Only scores that lie far apart make the kernel on fragments rescale its sums.
        Case(
            f"sharp attention, {dtype}",
            lambda q, k, v: _causal_attention(8 * q, k, v),
            lambda q, k, v: attention_reference(8 * q, k, v),
            shapes,
            dtype,
        ),
    ]


def _normed_product(x: Tensor, gain: Tensor, weight: Tensor) -> Tensor:
    row = NormedRow(x, gain, 0.0, 1e-5)
    return row.times([weight]) if row.fits([weight]) else rms_norm(x, x.size, gain, row.eps) @ weight.mT


def _quantised_product(x: Tensor, weight: Tensor) -> Tensor:
    """A second product adds what quantising the weight lost."""
    packed = quantize(weight.shape, nf4_nested, weight.size, lambda start, stop: weight)
    return linear(x, packed) + linear(x, weight - packed)


def _vector_cases(caps: Capabilities) -> list[Case]:
    form = lambda a, b: a @ b.mT  # noqa: E731
    normed = lambda x, gain, w: form(x * gain / np.sqrt(np.mean(x * x) + 1e-5), w)  # noqa: E731
    return [
        *(Case(f"{rows} rows @ w.T", form, form, ((rows, k), (75, k))) for rows, k in ((1, 2304), (3, 333))),
        Case("rms_norm(row) @ w.T", _normed_product, normed, ((1, 2304), (2304,), (75, 2304))),
        Case("row @ w.T in NF4", _quantised_product, form, ((1, 2304), (75, 2304))),
    ]


def _sum_cases(caps: Capabilities) -> list[Case]:
    return [
        Case("sum", lambda x: (x + 1).sum(), lambda x: (x + 1).sum(), ((40000,),)),
        Case("softmax", softmax, softmax_reference, ((3, 20004),)),
        Case("layer_norm", lambda x: layer_norm(x, 2304), normalized, ((5, 2304),), with_gradients=True),
    ]


def product_work(dtype: DType, cores: int) -> tuple[Work, float]:
    """Several of the largest tiles for each core."""
    side, depth = _TILE_MULTIPLE * math.ceil(math.sqrt(cores / 4)), 1024
    a, b = noise((side, depth), dtype), noise((side, depth), dtype)
    return (lambda: a @ b.mT), 2.0 * side * side * depth


def _vector_work(cores: int) -> tuple[Work, float]:
    x, weight = noise((1, 2048)), noise((2048, 2048))
    return (lambda: x @ weight.mT), 2.0 * weight.size


def _convolution_work(dtype: DType, cores: int) -> tuple[Work, float]:
    images, filters = noise((layout.ceil_div(cores, 4), 128, 32, 32), dtype), noise((128, 128, 3, 3), dtype)
    return (lambda: conv2d(images, filters, padding=1)), 2.0 * images.size * 128 * 9


def _attention_work(dtype: DType, cores: int) -> tuple[Work, float]:
    q, k = noise((layout.ceil_div(cores, 4), 2, 512, 64), dtype), noise((layout.ceil_div(cores, 4), 1, 512, 64), dtype)
    return (lambda: _causal_attention(q, k, k)), 2.0 * q.size * 512


def _fragment_cases(cases: Callable[[DType], list[Case]], caps: Capabilities) -> list[Case]:
    """Fragments of float32 serve both types."""
    return cases(float16) + (cases(float32) if caps.matrices and caps.matrices.operand == "f32" else [])


def _tilings(on_matrices: bool, is_convolution: bool, caps: Capabilities) -> list[Hashable]:
    return [] if caps.is_cpu and not on_matrices else list(speeds(caps, on_matrices, is_convolution))


def _has_fragments(caps: Capabilities) -> bool:
    return caps.matrices is not None


TRIALS: dict[Family, Trial] = {
    "product_tiles": Trial(
        "matrix products",
        lambda caps: True,
        lambda caps: product_cases(float32),
        partial(product_work, float32),
        partial(_tilings, False, False),
        sets_pace=True,
    ),
    "product_fragments": Trial(
        "matrix products on tensor cores",
        _has_fragments,
        lambda caps: _fragment_cases(product_cases, caps) + low_rank_cases(),
        partial(product_work, float16),
        partial(_tilings, True, False),
        gives_way_to="product_tiles",
        sets_pace=True,
    ),
    "product_vector": Trial("products with vectors", lambda caps: not caps.is_cpu, _vector_cases, _vector_work),
    "convolution_tiles": Trial(
        "convolutions",
        lambda caps: True,
        lambda caps: convolution_cases(float32),
        partial(_convolution_work, float32),
        partial(_tilings, False, True),
        follows="product_tiles",
    ),
    "convolution_fragments": Trial(
        "convolutions on tensor cores",
        _has_fragments,
        partial(_fragment_cases, convolution_cases),
        partial(_convolution_work, float16),
        partial(_tilings, True, True),
        gives_way_to="convolution_tiles",
        follows="product_fragments",
    ),
    "attention_tiles": Trial(
        "attention",
        lambda caps: not caps.is_cpu,
        lambda caps: attention_cases(float32),
        partial(_attention_work, float32),
    ),
    "attention_fragments": Trial(
        "attention on tensor cores",
        _has_fragments,
        lambda caps: attention_cases(float16),
        partial(_attention_work, float16),
        gives_way_to="attention_tiles",
    ),
    "subgroup_sums": Trial("sums, norms and softmax", lambda caps: caps.subgroups, _sum_cases),
}
