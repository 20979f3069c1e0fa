"""A case for each family of kernels, as `wgtensor check` runs them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import nn, optim
from wgtensor._tensor import Tensor
from wgtensor.checking import trials
from wgtensor.checking.cases import Case
from wgtensor.checking.trials import normalized, softmax_reference
from wgtensor.kernels import generator
from wgtensor.nn import functional as F
from wgtensor.nn.frozen import frozen_weight
from wgtensor.ops.neural.cached_attention import cached_attention

_SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1, -2, 3e38, 0.5], np.float32)
_ROWS = np.arange(600) * 7 % 50
_TARGETS = np.array([5002, 0, 17, 4097, 2500])


def _in_both(name: str, function: Callable[..., Any], *shapes: tuple[int, ...], gradients: bool = False) -> Case:
    """`function` takes the array library first."""
    return Case(name, partial(function, wg), partial(function, np), shapes, with_gradients=gradients)


def _formulas(xp: Any, x: Any, y: Any) -> Any:
    return xp.tanh(x) * xp.exp(y / 2) + xp.log1p(x * x) - xp.sin(3 * y) / xp.sqrt(x * x + 1)


def _integers(xp: Any) -> Any:
    a, b = xp.arange(-300, 300, dtype=xp.int32), xp.arange(600, dtype=xp.int32) % 7 - 9
    return a // b + a % b * 3 + (a >> 4 ^ b)


def _special_values(xp: Any) -> Any:
    x = xp.asarray(_SPECIAL)
    made = xp.stack([x + x, x * 0, x - x, xp.maximum(x, x * 0), x / 0.0, xp.sqrt(x)])
    return xp.isnan(made) * 1 + xp.isinf(made) * 2 + xp.isfinite(made) * 4


def _half_rounding(xp: Any) -> Any:
    x = xp.asarray(np.array([2049, 2051, 65519, 65520, -1e6, 1 + 2**-11 + 2**-20], np.float32))
    return (x.astype(xp.float16).astype(xp.float32) - x) * xp.asarray(np.array([1, 1, 0.1, 1, 1, 2048], np.float32))


def _broken_rows(x: Any, xp: Any) -> Any:
    return x + xp.asarray(np.array([[0], [np.inf], [np.nan], [-np.inf]], np.float32))


def _losses(logits: np.ndarray) -> np.ndarray:
    return -np.log(softmax_reference(logits))[range(len(_TARGETS)), _TARGETS]


def _uniform_moments() -> Tensor:
    with generator.restored(wg.tensor(generator.seeded_state(1))):
        x = wg.random.random(1 << 18)
    return wg.round(wg.stack([x.mean(), (x * x).mean(), (x[1:] * x[:-1]).mean()]) * 60)


def _adam_step(*arrays: Tensor) -> Tensor:
    """Small parameters share a kernel, which then has as many bindings as the adapter allows."""
    parameters = [nn.Parameter(row.copy()) for row in arrays[0]]
    for parameter, gradient in zip(parameters, arrays[1], strict=True):
        parameter.grad = gradient.copy()
    nn.utils.clip_grad_norm_(parameters, 1.0)
    optim.AdamW(parameters, lr=0.5, eps=0.01, weight_decay=0.2).step()
    return wg.stack(parameters).detach()


def _adam_reference(weights: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    clipped = gradients / np.linalg.norm(gradients)
    return 0.9 * weights - 0.5 * clipped / (np.abs(clipped) + 0.01)


def _decode(q: Tensor, cache: Tensor) -> Tensor:
    k, v = cache[:, :, :, -1:].copy()
    return cached_attention(q, k, v, cache, wg.tensor(cache.shape[3] - 1))


def _frozen_product(kind: str) -> Case:
    """Each kind stores these weights exactly: its levels include 0 and the largest magnitude of a block."""
    weights = np.random.default_rng(0).integers(-1, 2, (96, 256)).astype(np.float32)
    return Case(
        f"{kind} weights",
        lambda x: F.linear(x, frozen_weight(weights.shape, kind, weights.__getitem__)),
        lambda x: x @ weights.T,
        ((40, 256),),
        with_gradients=True,
    )


def families() -> dict[str, list[Case]]:
    types = (wg.float32, wg.float16)
    return {
        "elementwise": [
            _in_both("formulas", _formulas, (67, 131), (131,), gradients=True),
            _in_both("integers", _integers),
            _in_both("NaN and infinity", _special_values),
            _in_both("rounding to float16", _half_rounding),
        ],
        "reductions": [
            _in_both("column means", lambda xp, x: x.mean(0), (3000, 36)),
            _in_both("maxima", lambda xp, x: x.max(1) + x.argmax(1) / 1000, (7, 5001)),
        ],
        "scans and sorting": [
            _in_both("cumsum", lambda xp, x: xp.cumsum(x), (20000,)),
            _in_both("sort", lambda xp, x: xp.sort(x), (5, 300)),
            _in_both("long sort", lambda xp, x: xp.sort(x), (70000,)),
        ],
        "indexing": [_in_both("rows", lambda xp, x: x[_ROWS], (50, 64), gradients=True)],
        "rows": [
            Case("layer_norm", lambda x: F.layer_norm(x, 768), normalized, ((9, 768),), with_gradients=True),
            Case(
                "softmax of rows that are not finite",
                lambda x: F.softmax(_broken_rows(x, wg)),
                lambda x: softmax_reference(_broken_rows(x, np)),
                ((4, 3000),),
            ),
            Case(
                "cross_entropy",
                lambda x: F.cross_entropy(x, _TARGETS, reduction="none"),
                _losses,
                ((len(_TARGETS), 5003),),
                with_gradients=True,
            ),
        ],
        "products": [case for dtype in types for case in trials.product_cases(dtype)],
        "frozen weights": [_frozen_product(kind) for kind in ("bfloat16", "int8", "nf4")],
        "convolution": [trials.convolution_cases(dtype)[-1] for dtype in types],
        "pooling and batch norm": [
            Case(
                "max_pool2d of batch_norm",
                lambda x: F.max_pool2d(F.batch_norm(x, None, None, training=True), 2),
                lambda x: normalized(x, (0, 2, 3)).reshape(3, 5, 6, 2, 7, 2).max((3, 5)),
                ((3, 5, 12, 14),),
                with_gradients=True,
            )
        ],
        "attention": [
            *(case for dtype in types for case in trials.attention_cases(dtype)),
            Case(
                "decoding",
                _decode,
                lambda q, cache: trials.attention_reference(q, *cache),
                ((1, 2, 1, 64), (2, 1, 1, 300, 64)),
            ),
        ],
        "random numbers": [Case("uniform", _uniform_moments, lambda: [30, 20, 15], ())],
        "optimiser": [Case("AdamW with clipping", _adam_step, _adam_reference, ((16, 500), (16, 500)))],
    }
