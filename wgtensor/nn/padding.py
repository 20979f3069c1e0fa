"""Padding layers."""

from __future__ import annotations

from typing import ClassVar

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.kernels.windows import PerAxis
from wgtensor.nn import functional as F
from wgtensor.nn.module import Module


class _Pad(Module):
    _rank: ClassVar[int]
    _filling: ClassVar[str] = "constant"
    value: float = 0

    def __init__(self, padding: PerAxis) -> None:
        super().__init__()
        name, count = type(self).__name__, 2 * self._rank
        self.padding = layout.as_integers(padding, name, "padding") * (1 if layout.is_sequence(padding) else count)
        if len(self.padding) != count:
            raise ValueError(f"{name}: padding must be one integer or {count}, not {padding!r}")

    def forward(self, x: ArrayLike) -> Tensor:
        return F.pad(x, self.padding, self._filling, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPad(_Pad):
    def __init__(self, padding: PerAxis, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ZeroPad1d(_Pad):
    """Pads with zeros, by one width or by (left, right)."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads with zeros, by one width or by (left, right, top, bottom)."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads with zeros, by one width or by (left, right, top, bottom, front, back)."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads with `value`, by one width or by (left, right)."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads with `value`, by one width or by (left, right, top, bottom)."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads with `value`, by one width or by (left, right, top, bottom, front, back)."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads with a mirror image, by one width or by (left, right)."""

    _rank, _filling = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads with a mirror image, by one width or by (left, right, top, bottom)."""

    _rank, _filling = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads with a mirror image, by one width or by (left, right, top, bottom, front, back)."""

    _rank, _filling = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads with the edge's values, by one width or by (left, right)."""

    _rank, _filling = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads with the edge's values, by one width or by (left, right, top, bottom)."""

    _rank, _filling = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads with the edge's values, by one width or by (left, right, top, bottom, front, back)."""

    _rank, _filling = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads with the opposite side, by one width or by (left, right)."""

    _rank, _filling = 1, "circular"


class CircularPad2d(_Pad):
    """Pads with the opposite side, by one width or by (left, right, top, bottom)."""

    _rank, _filling = 2, "circular"


class CircularPad3d(_Pad):
    """Pads with the opposite side, by one width or by (left, right, top, bottom, front, back)."""

    _rank, _filling = 3, "circular"
