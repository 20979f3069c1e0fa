"""Factorisations and solves in float32, each also at ten times the work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import wgtensor as wg
from benchmarks.harness import Row, check, computed, is_small, kernel_seconds, peer_seconds, seconds, to_peer, torch

# (function, matrices, side, the most that it may take as a multiple of the peer's time)
_CASES = [
    ("cholesky", 1, 2048, 3),
    ("solve", 1, 2048, 3),
    ("cholesky", 4096, 32, 3),
    ("solve", 4096, 32, 3),
    ("eigh", 1, 512, 5),
    ("svd", 1, 512, 5),
]


def _arguments(name: str, count: int, side: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    a = random.standard_normal((count, side, side), np.float32) / side**0.5
    if name == "solve":
        # Shuffled rows need pivoting, and a good condition lets the two answers be compared.
        a = (a + 3 * np.eye(side, dtype=np.float32))[:, random.permutation(side)]
        return [np.ascontiguousarray(a), random.standard_normal((count, side, 1), np.float32)]
    return [{"cholesky": a + a.mT + 6 * np.eye(side, dtype=np.float32), "eigh": a + a.mT, "svd": a}[name]]


def _compared(name: str, result: Any) -> Any:
    """Vectors may differ in sign, so values stand for them."""
    return result[0] if name == "eigh" else result[1] if name == "svd" else result


def rows(name: str, count: int, side: int, at_most: float | None) -> Iterator[Row]:
    arguments = _arguments(name, count, side)
    ours, peers = [wg.tensor(each) for each in arguments], [to_peer(each) for each in arguments]
    peer_function = getattr(np.linalg if torch is None else torch.linalg, name)

    def our_work() -> Any:
        return getattr(wg.linalg, name)(*ours)

    check(name, _compared(name, our_work()), _compared(name, peer_function(*peers)), 1e-3)
    label, peer = f"{name}, {f'{count:,} of ' * (count > 1)}{side}²", 1e3 * peer_seconds(lambda: peer_function(*peers))
    yield Row(f"{label}, captured", "ms", 1e3 * kernel_seconds(our_work, 1), peer, at_most=at_most)
    if at_most is not None:
        yield Row(f"{label}, eager", "ms", 1e3 * seconds(lambda: computed(our_work())), peer, at_most=at_most)


def linalg() -> Iterator[Row]:
    for name, count, side, at_most in _CASES:
        if is_small():
            count, side = min(count, 8), max(side // 32, 16)
        yield from rows(name, count, side, at_most)
        yield from rows(name, *((10 * count, side) if count > 1 else (1, round(side * 10 ** (1 / 3)))), None)
