"""Fourier transforms in complex64 and float32, each also at ten times the work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import wgtensor as wg
from benchmarks.harness import (
    Row,
    check,
    computed,
    is_small,
    kernel_seconds,
    peer_seconds,
    seconds,
    to_host,
    to_peer,
    torch,
)

# (function, rows, points, the most that it may take as a multiple of the peer's time)
_CASES = [
    ("fft", 1, 1 << 20, 3),
    ("fft", 4096, 1024, 3),
    ("rfft", 1, 1 << 20, 3),
    ("rfft", 4096, 1024, 3),
    ("fft", 1, 1_000_003, None),
]
#: The transforms in one submission.
_CALLS = 8


def rows(name: str, count: int, points: int, at_most: float | None) -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal((count, points * (1 if name == "rfft" else 2)), np.float32)
    x = x if name == "rfft" else x.view(np.complex64)
    ours, peers = wg.tensor(x), to_peer(x)
    peer_function = getattr(np.fft if torch is None else torch.fft, name)

    def our_work() -> Any:
        return getattr(wg.fft, name)(ours)

    check(name, *(to_host(each).view(np.float32) for each in (our_work(), peer_function(peers))))
    label = f"{name}, {f'{count:,} of ' * (count > 1)}{points:,} points"
    peer = 1e6 * peer_seconds(lambda: peer_function(peers))
    yield Row(f"{label}, captured", "µs", 1e6 * kernel_seconds(our_work, _CALLS), peer, at_most=at_most)
    if at_most is not None:
        eager = seconds(lambda: computed([our_work() for _ in range(_CALLS)])) / _CALLS
        yield Row(f"{label}, eager", "µs", 1e6 * eager, peer, at_most=at_most)


def fft() -> Iterator[Row]:
    for name, count, points, at_most in _CASES:
        if is_small():
            count, points = min(count, 8), max(points // 256, 1024)
        yield from rows(name, count, points, at_most)
        yield from rows(name, *((10 * count, points) if count > 1 else (1, 10 * points)), None)
