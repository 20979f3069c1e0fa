"""GPU time for each kernel, from timestamp queries."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from wgtensor.runtime.timing import Span, timed
from wgtensor.stream import stream

__all__ = ["KernelTime", "Profile", "profile"]

TRACE_VERSION = 1


@dataclass(frozen=True)
class KernelTime:
    """All the runs of one kernel. Fused ops are joined by `+` in its name.

    Attributes:
        flops: Counted for matrix products, attention and reductions.
        bytes: Each tensor that the kernel binds, counted once for reading and once for writing.
    """

    name: str
    calls: int
    seconds: float
    flops: float
    bytes: float


class Profile:
    """What `profile` yields. It fills when the block ends, and prints as a table."""

    def __init__(self) -> None:
        self._spans: list[Span] = []

    @property
    def kernels(self) -> list[KernelTime]:
        """The kernels, slowest first."""
        by_name: dict[str, list[Span]] = {}
        for span in self._spans:
            by_name.setdefault(span.label, []).append(span)
        totals = [
            KernelTime(
                name,
                len(spans),
                sum(span.seconds for span in spans),
                sum(span.flops for span in spans),
                sum(span.traffic for span in spans),
            )
            for name, spans in by_name.items()
        ]
        return sorted(totals, key=lambda each: -each.seconds)

    @property
    def seconds(self) -> float:
        """The time in kernels, without the gaps between them."""
        return sum(span.seconds for span in self._spans)

    def table(self, limit: int | None = None) -> str:
        """The slowest `limit` kernels, or all, as text."""
        total = self.seconds
        lines = [f"{'ms':>10} {'share':>6} {'calls':>6} {'GFLOP/s':>10} {'GB/s':>8}  kernel"]
        for each in self.kernels[:limit]:
            rate = 1e-9 / each.seconds if each.seconds else 0.0
            flops = f"{each.flops * rate:,.1f}" if each.flops else "-"
            share = each.seconds / total if total else 0.0
            name = "".join(letter if letter.isprintable() else "?" for letter in each.name)
            lines.append(
                f"{each.seconds * 1e3:10.3f} {share:6.1%} {each.calls:6} {flops:>10} {each.bytes * rate:8,.1f}  {name}"
            )
        return "\n".join([*lines, f"{total * 1e3:10.3f} {'':6} {len(self._spans):6} {'':19}  total"])

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each dispatch as Chrome trace JSON, which Perfetto opens."""
        events = [
            {
                "name": span.label,
                "cat": "kernel",
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": span.start * 1e6,
                "dur": span.seconds * 1e6,
                "args": {"flops": span.flops, "bytes": span.traffic, "workgroups": span.groups},
            }
            for span in self._spans
        ]
        about = {"format": "wgtensor-trace", "version": TRACE_VERSION, "adapter": str(stream.device.adapter)}
        Path(path).write_text(json.dumps({"traceEvents": events, "otherData": about}), encoding="utf-8")


@contextmanager
def profile() -> Iterator[Profile]:
    """Times each kernel that the block runs, captured ones too. It waits for the device at both ends.

    A result that nothing keeps or reads is never computed, and so does not appear.

    >>> with wg.profile() as report:  # doctest: +SKIP
    ...     y = wg.ones((256, 256)) @ wg.ones((256, 256))
    >>> print(report)  # doctest: +SKIP
    >>> report.save_trace("trace.json")  # doctest: +SKIP
    """
    report = Profile()
    stream.synchronize()
    with timed(stream.device, stream.lock) as spans:
        yield report
        stream.synchronize()
    report._spans = spans
    if untimed := sum(not span.is_timed for span in spans):
        message = f"profile: the driver gave no times for {untimed} of {len(spans)} dispatches, which count as 0"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
