"""Causal attention, forward and backward, and one token's attention over a cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.harness import Row, check, is_small, kernel_seconds, normal, peer_seconds, torch
from wgtensor.ops.neural.cached_attention import cached_attention

# (batch, query heads, key heads, positions, size)
_HALF_SHAPES = [
    (2, 32, key_heads, positions, size)
    for size in (64, 128)
    for key_heads, positions in ((32, 2048), (8, 2048), (32, 8192))
]


def _inputs(shape: tuple[int, ...], is_half: bool) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Ours and the peer's q, k, v and output gradient. The heads lie side by side, as a model's projections do."""
    batch, heads, key_heads, positions, size = shape
    pairs = [normal(batch, positions, count, size) for count in (heads, key_heads, key_heads, heads)]
    if is_half:
        pairs = [(ours.astype(wg.float16), peer.half()) for ours, peer in pairs]
    return tuple(ours.swapaxes(1, 2) for ours, _ in pairs), tuple(peer.swapaxes(1, 2) for _, peer in pairs)


def _both_ways(attend: Callable[..., Any], grad: Callable[..., Any], tensors: Any, **options: Any) -> list[Any]:
    inputs = [each.detach().requires_grad_() for each in tensors[:3]]
    out = attend(*inputs, is_causal=True, enable_gqa=inputs[0].shape != inputs[1].shape, **options)
    return [out, *grad(out, inputs, tensors[3])]


def _our_work(tensors: Any, **options: Any) -> Callable[[], list[Any]]:
    return lambda: _both_ways(F.scaled_dot_product_attention, wg.autograd.grad, tensors, **options)


def _beside_peer(shape: tuple[int, ...], is_half: bool, at_most: float | None) -> Iterator[Row]:
    ours, peers = _inputs(shape, is_half)

    def peer_work() -> list[Any]:
        return _both_ways(torch.nn.functional.scaled_dot_product_attention, torch.autograd.grad, peers)

    wg.synchronize()
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    for found, expected in zip(_our_work(ours)(), peer_work(), strict=True):
        check("attention", found[-1, -1].detach(), expected[-1, -1], 2e-3 if is_half else 1e-5)
    extra = (wg.memory_stats()["peak_allocated_bytes"] - before) / 2**20
    batch, heads, key_heads, positions, size = shape
    name = f"Causal attention, {ours[0].dtype}, both passes, B={batch} T={positions}, {heads} heads of {size}"
    name += f" in {key_heads} groups" if key_heads != heads else ""
    yield Row(name, "ms", 1e3 * kernel_seconds(_our_work(ours), 1), 1e3 * peer_seconds(peer_work), at_most=at_most)
    if not is_half:
        yield Row(f"Its memory at T={positions}", "MiB", extra)


def attention() -> Iterator[Row]:
    if torch is None:
        return
    for batch, positions in ((1, 64), (1, 128)) if is_small() else ((4, 512), (4, 1024), (4, 2048), (4, 4096)):
        yield from _beside_peer((batch, 12, 12, positions, 64), False, 1.3)


def attention_half() -> Iterator[Row]:
    if torch is None:
        return
    for shape in [(1, 4, 2, 128, 16)] if is_small() else [(4, 12, 12, 512, 64), *_HALF_SHAPES]:
        yield from _beside_peer(shape, True, 2.5)
    # The peer needs a mask of all the scores for these, so they stand beside the last row's time.
    ours, positions = _inputs(shape, True)[0], shape[3]
    for name, options in {
        f"a window of {positions // 8}": {"window": positions // 8},
        "eight packed examples": {"segments": wg.tensor(np.arange(positions) * 8 // positions)},
        "a soft cap": {"softcap": 50.0},
    }.items():
        yield Row(f"The last, with {name}", "ms", 1e3 * kernel_seconds(_our_work(ours, **options), 1))


def attention_decoding() -> Iterator[Row]:
    if torch is None:
        return
    for size, length in ((16, 64),) if is_small() else ((64, 512), (64, 8192), (128, 512), (128, 8192)):
        yield _decoding_row(size, length)


def _decoding_row(size: int, length: int) -> Row:
    (q, k, v, _), (peer_q, peer_k, peer_v, _) = _inputs((1, 32, 8, length, size), True)
    token = [each[:, :, -1:] for each in (q, k, v)]
    cache, position = wg.stack([k, v]), wg.tensor(length - 1)

    def our_work() -> wg.Tensor:
        return cached_attention(*token, cache, position)

    def peer_work() -> Any:
        return torch.nn.functional.scaled_dot_product_attention(peer_q[:, :, -1:], peer_k, peer_v, enable_gqa=True)

    check("cached attention", our_work(), peer_work(), 2e-3)
    name = f"One token over a float16 cache of {length}, 32 heads of {size} in 8 groups"
    return Row(name, "µs", 1e6 * kernel_seconds(our_work, 32), 1e6 * peer_seconds(peer_work))
