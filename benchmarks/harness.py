"""The peer, the clock and the result rows that all benchmarks share."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

import wgtensor as wg
from wgtensor.stream import stream

try:
    import torch
except ImportError:
    torch = None

HAS_CUDA = torch is not None and torch.cuda.is_available()
DEVICE = "cuda" if HAS_CUDA else "cpu"
if torch is not None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

T = TypeVar("T")

SAMPLES = 5
SAMPLE_SECONDS = 0.05
#: For whole steps. A sample of one step would time its start and the device's tail, which a loop hides.
LOOP_SECONDS = 0.25


@dataclass
class Row:
    """One figure beside the peer's. `target` bounds ours / peer, or our own figure if `is_absolute`."""

    name: str
    unit: str
    ours: float
    peer: float | None = None
    at_most: float | None = None
    at_least: float | None = None
    is_absolute: bool = False

    @property
    def ratio(self) -> float | None:
        return self.ours / self.peer if self.peer else None

    @property
    def is_met(self) -> bool | None:
        figure = self.ours if self.is_absolute else self.ratio
        if figure is None or (self.at_most is None and self.at_least is None):
            return None
        return figure <= self.at_most if self.at_most is not None else figure >= self.at_least

    def cells(self) -> list[str]:
        bound = f"≤ {self.at_most:g}" if self.at_most is not None else f"≥ {self.at_least or 0:g}"
        target = "" if self.is_met is None else bound + (f" {self.unit}" if self.is_absolute else "×")
        return [
            self.name,
            f"{self.ours:,.4g} {self.unit}",
            "" if self.peer is None else f"{self.peer:,.4g} {self.unit}",
            "" if self.ratio is None else f"{self.ratio:.2f}×",
            target + (", **missed**" if self.is_met is False else ""),
        ]


def peer_name() -> str:
    if torch is None:
        return f"NumPy {np.__version__} on the CPU"
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if HAS_CUDA else 'the CPU'}"


def is_small() -> bool:
    """Software adapters get sizes that they finish in seconds."""
    return wg.current_device().kind == "software"


def to_peer(array: np.ndarray) -> Any:
    return array.copy() if torch is None else torch.tensor(array, device=DEVICE)


def to_host(value: Any) -> np.ndarray:
    return value.detach().cpu().numpy() if torch is not None and torch.is_tensor(value) else np.asarray(value)


def normal(*shape: int) -> tuple[wg.Tensor, Any]:
    """The same random float32 data for both engines."""
    ours = wg.random.normal(size=shape)
    return ours, to_peer(ours.numpy())


def check(name: str, ours: Any, peer: Any, tolerance: float = 1e-5) -> None:
    """Stops the run if the results differ by more than `tolerance`, relative to their norm."""
    found, expected = (to_host(each).astype(np.float32, copy=False).ravel() for each in (ours, peer))
    error = np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)
    if not error <= tolerance:
        raise AssertionError(f"{name}: differs from the peer by {error:.2e}, more than {tolerance:.0e}")


def wait_for_peer() -> None:
    if HAS_CUDA:
        torch.cuda.synchronize()


def seconds(
    work: Callable[[], object],
    wait: Callable[[], None] = wg.synchronize,
    warm_calls: int = 2,
    span: float = SAMPLE_SECONDS,
) -> float:
    """The median time of one call, over samples of many calls that each end with the device idle."""

    def sample(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            kept = work()
        wait()
        del kept
        return (time.perf_counter() - started) / calls

    for _ in range(warm_calls):
        sample(1)
    # Finding the number of calls also brings the GPU's clock up.
    calls = 1
    while (taken := sample(calls)) * calls < span * 0.7:
        calls = max(calls + 1, int(span / taken))
    return statistics.median(sample(calls) for _ in range(SAMPLES))


def computed(results: T) -> T:
    """Submits the work behind `results`, which would be dropped as unused if they were freed first."""
    stream.flush()
    return results


def peer_seconds(work: Callable[[], object]) -> float:
    return seconds(work, wait_for_peer)


def kernel_seconds(work: Callable[[], object], repeats: int = 4) -> float:
    """As `seconds`, replayed, so that the host's share is small and no result is dropped as unused."""
    captured = wg.capture(lambda: [work() for _ in range(repeats)])
    taken = seconds(captured)
    if not captured.is_replaying:
        raise AssertionError(f"the work was not replayed: {captured.why_not_replaying}")
    return taken / repeats


def release_memory() -> None:
    gc.collect()
    wg.empty_cache()
    wg.reset_peak_memory_stats()
    if HAS_CUDA:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
