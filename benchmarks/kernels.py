"""Single ops: matrix products, memory-bound kernels, and sorting and its kin."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.harness import Row, check, is_small, kernel_seconds, normal, peer_seconds, seconds, to_peer, torch
from wgtensor import nn, optim

# (m, n, k, form): "t" marks an operand that is stored transposed.
_LAYERS = [(2304, 768), (768, 768), (3072, 768), (768, 3072), (50304, 768)]
GPT2_PRODUCTS = [
    shape
    for outputs, inputs in _LAYERS
    for shape in ((2048, outputs, inputs, "nt"), (2048, inputs, outputs, "nn"), (outputs, inputs, 2048, "tn"))
]
OTHER_PRODUCTS = [(*size, form) for size in ((4096,) * 3, (1000, 3001, 777)) for form in ("nn", "nt", "tn", "tt")]
SMALL_PRODUCTS = [(256, 384, 192, form) for form in ("nn", "nt", "tn", "tt")]


def _product_rates(m: int, n: int, k: int, form: str, dtype: Any) -> tuple[float, float]:
    """Ours and the peer's, in TFLOP/s."""
    a = [each.T for each in normal(k, m)] if form[0] == "t" else normal(m, k)
    b = [each.T for each in normal(n, k)] if form[1] == "t" else normal(k, n)
    (ours_a, peer_a), (ours_b, peer_b) = a, b
    if dtype == wg.float16:
        ours_a, ours_b = (
            each.T.astype(dtype).T if letter == "t" else each.astype(dtype)
            for each, letter in zip((ours_a, ours_b), form, strict=True)
        )
        peer_a, peer_b = (each.astype(dtype) if torch is None else each.half() for each in (peer_a, peer_b))

    def multiply() -> wg.Tensor:
        return ours_a @ ours_b

    check(f"matmul {m}×{n}×{k} {form}", multiply()[::7], (peer_a @ peer_b)[::7], 1e-5 if dtype == wg.float32 else 1e-3)
    work = 2e-12 * m * n * k
    return work / kernel_seconds(multiply, 8 if work < 0.05 else 1), work / peer_seconds(lambda: peer_a @ peer_b)


def _geometric_means(rows: list[Row]) -> tuple[float, float]:
    return statistics.geometric_mean(row.ours for row in rows), statistics.geometric_mean(row.peer for row in rows)


def matmul() -> Iterator[Row]:
    rows = [
        Row(f"{m}×{n}×{k} {form}", "TFLOP/s", *_product_rates(m, n, k, form, wg.float32), at_least=0.6)
        for m, n, k, form in (SMALL_PRODUCTS if is_small() else GPT2_PRODUCTS + OTHER_PRODUCTS)
    ]
    yield Row("Matmul, float32, geometric mean", "TFLOP/s", *_geometric_means(rows), at_least=0.85)
    yield from rows


def matmul_half() -> Iterator[Row]:
    size = 256 if is_small() else 4096
    rates = _product_rates(size, size, size, "nn", wg.float16)
    yield Row(f"Matmul, float16, {size}³", "TFLOP/s", *rates, at_least=380, is_absolute=True)
    rows = [
        Row(f"{m}×{n}×{k} {form}", "TFLOP/s", *_product_rates(m, n, k, form, wg.float16))
        for m, n, k, form in (SMALL_PRODUCTS if is_small() else GPT2_PRODUCTS)
    ]
    name = "Matmul, float16, geometric mean on GPT-2's shapes"
    yield Row(name, "TFLOP/s", *_geometric_means(rows), at_least=260, is_absolute=True)
    yield from rows


def bandwidth() -> Iterator[Row]:
    """The peer's figure in each row is its plain copy of the same tensor."""
    rows, width = (256, 1024) if is_small() else (65536, 1024)
    x, peer = normal(rows, width)
    target, host = to_peer(np.zeros((rows, width), np.float32)), x[:64].numpy().astype(np.float64)
    gigabytes = 4e-9 * x.size
    copy = 2 * gigabytes / peer_seconds(lambda: np.copyto(target, peer) if torch is None else target.copy_(peer))
    weight, bias = wg.ones(width), wg.zeros(width)
    centred = host - host.mean(1, keepdims=True)
    cases: list[tuple[str, int, Callable[[], wg.Tensor], Any]] = [
        ("Copy", 2, x.copy, host),
        ("Softmax", 2, lambda: wg.softmax(x), np.exp(host) / np.exp(host).sum(1, keepdims=True)),
        ("Layer norm", 2, lambda: F.layer_norm(x, width, weight, bias), centred / host.std(1, keepdims=True)),
        ("Sum of each row", 1, lambda: x.sum(1), host.sum(1)),
        ("Sum of each column", 1, lambda: x.sum(0), peer.sum(0)[:64]),
        ("Sum of everything", 1, lambda: x.sum().reshape(1), x.numpy().sum(dtype=np.float64)),
    ]
    for name, passes, work, expected in cases:
        check(name, work()[:64], expected, 1e-4)
        yield Row(f"{name}, beside a copy", "GB/s", passes * gigabytes / kernel_seconds(work), copy, at_least=0.8)

    parameter = nn.Parameter(x.copy())
    parameter.grad, optimizer = x, optim.AdamW([parameter], lr=0.5, weight_decay=0.0, eps=1e-12)
    optimizer.step()
    check("AdamW", parameter.detach()[:64], host - 0.5 * np.sign(host))
    yield Row("AdamW, beside a copy", "GB/s", 7 * gigabytes / seconds(wg.capture(optimizer.step)), copy, at_least=0.8)


def primitives() -> Iterator[Row]:
    size = 2**16 if is_small() else 2**24
    small, large = _primitive_times(size, with_peer=True), _primitive_times(10 * size, with_peer=False)
    for name, (ours, peer) in small.items():
        yield Row(f"{name} of 2^{size.bit_length() - 1} elements", "ms", 1e3 * ours, 1e3 * peer, at_most=3)
        yield Row(f"{name}: time at ten times the size", "times", large[name][0] / ours)


def _primitive_times(size: int, with_peer: bool) -> dict[str, tuple[float, float]]:
    x, indices = wg.random.normal(size=(size,)), wg.random.randint(0, size, size=(size,))
    ours = {
        "Sort": lambda: wg.sort(x),
        "Cumulative sum": lambda: wg.cumulative_sum(x),
        "Gather": lambda: x[indices],
        "Scatter-add": lambda: wg.scatter_add(x, indices, x),
    }
    if not with_peer:
        return {name: (kernel_seconds(work, 1), 0.0) for name, work in ours.items()}
    values, places = to_peer(x.numpy()), to_peer(indices.numpy().astype(np.int64))
    peers = {
        "Sort": lambda: np.sort(values, stable=True) if torch is None else values.sort(stable=True)[0],
        "Cumulative sum": lambda: values.cumsum(0),
        "Gather": lambda: values[places],
        "Scatter-add": lambda: (
            values + np.bincount(places, values, size) if torch is None else values.index_add(0, places, values)
        ),
    }
    for name, work in ours.items():
        check(name, work(), peers[name](), 1e-4)
    return {name: (kernel_seconds(work, 2), peer_seconds(peers[name])) for name, work in ours.items()}
