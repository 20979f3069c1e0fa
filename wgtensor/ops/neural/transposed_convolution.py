"""Transposed convolutions: the geometry of the convolution whose input gradient they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wgtensor.kernels.convolution import Convolution
from wgtensor.kernels.core import ArrayLike
from wgtensor.kernels.windows import PerAxis, Window, per_axis
from wgtensor.ops.arrays.repetition import pad
from wgtensor.ops.neural.convolution import ConvolveTransposed, checked_operands
from wgtensor.ops.op import public_op

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


@public_op
def conv_transpose1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As `conv_transpose2d`, for (batch, channels, length)."""
    return _transposed(1, input, weight, bias, groups, (stride, padding, output_padding, dilation))


@public_op
def conv_transpose2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The gradient of `conv2d`'s input, as a layer. The weight is (channels, out_channels / groups, rows, columns).

    An axis of length n becomes `(n - 1) * stride - 2 * padding + dilation * (taps - 1) + 1 + output_padding`.

    >>> F.conv_transpose2d(wg.ones((2, 3, 4, 4)), wg.ones((3, 5, 4, 4)), stride=2, padding=1).shape
    (2, 5, 8, 8)
    """
    return _transposed(2, input, weight, bias, groups, (stride, padding, output_padding, dilation))


@public_op
def conv_transpose3d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As `conv_transpose2d`, for (batch, channels, depth, height, width)."""
    return _transposed(3, input, weight, bias, groups, (stride, padding, output_padding, dilation))


def transposed_length(length: int, taps: int, stride: int, dilation: int, padding: int) -> int:
    """The length of the result before any `output_padding`."""
    return (length - 1) * stride - 2 * padding + dilation * (taps - 1) + 1


def _transposed(
    rank: int, x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None, groups: int, settings: Sequence[PerAxis]
) -> Tensor:
    name, (stride, padding, extra, dilation) = f"conv_transpose{rank}d", settings
    x, weight, bias, groups = checked_operands(name, rank, x, weight, bias, groups, is_transposed=True)
    stride, dilation = per_axis(stride, rank, name, "stride"), per_axis(dilation, rank, name, "dilation")
    padding, extra = per_axis(padding, rank, name, "padding", 0), per_axis(extra, rank, name, "output_padding", 0)
    windows, axes = [], zip(x.shape[-rank:], weight.shape[2:], stride, dilation, padding, extra, strict=True)
    for length, taps, step, gap, cut, more in axes:
        if more >= max(step, gap):
            raise ValueError(f"{name}: output_padding {extra} must be below stride {stride} or dilation {dilation}")
        windows.append(Window(transposed_length(length, taps, step, gap, cut) + more, taps, step, gap, cut, cut))
    if any(each.length < 1 for each in windows):
        raise ValueError(f"{name}: padding {padding} leaves nothing of the result for an input of shape {x.shape}")
    # An output_padding of a whole stride or more makes room for positions that the input lacks.
    lacking = [more // step for more, step in zip(extra, stride, strict=True)]
    if any(lacking):
        x = pad(x, [(0, 0)] * (x.ndim - rank) + [(0, each) for each in lacking])
    return ConvolveTransposed.on_any_rank(Convolution(name, groups, tuple(windows)), x, weight, bias)
