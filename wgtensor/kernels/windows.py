"""What convolutions and pooling share: a window that slides along an axis, and the checks on its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from wgtensor import layout
from wgtensor.layout import Shape

#: One integer for every spatial axis, or one for each.
PerAxis: TypeAlias = int | Sequence[int]


class Window(NamedTuple):
    """`taps` elements, `dilation` apart, that move by `stride` along `length` elements and their padding."""

    length: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def slack(self) -> int:
        """How far the window can move before it leaves the padding."""
        return self.before + self.length + self.after - self.span

    @property
    def positions(self) -> int:
        return self.slack // self.stride + 1


def per_axis(value: PerAxis, rank: int, op: str, name: str, least: int = 1) -> Shape:
    values = layout.as_integers(value, op, name)
    if len(values) not in (1, rank):
        raise ValueError(f"{op}: {name} must be one integer{f' or {rank}' * (rank > 1)}, not {value!r}")
    if not least <= min(values) <= max(values) < 1 << 30:
        raise ValueError(f"{op}: {name} must be at least {least} and below 2**30, not {value!r}")
    return values * (rank // len(values))


def check_rank(shape: Shape, rank: int, op: str) -> None:
    if len(shape) not in (rank + 1, rank + 2) or 0 in shape[-rank:]:
        axes = ("length", "height, width", "depth, height, width")[rank - 1]
        raise ValueError(
            f"{op}: the input must be (batch, channels, {axes}) or (channels, {axes}), with no empty spatial axis, "
            f"but has shape {shape}"
        )
