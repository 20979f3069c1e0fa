"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.windows import PerAxis, check_rank, per_axis
from wgtensor.nn import init
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import zeros
from wgtensor.ops.arrays.repetition import pad
from wgtensor.ops.neural.convolution import conv1d, conv2d, conv3d, padding_pairs
from wgtensor.ops.neural.transposed_convolution import (
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    transposed_length,
)

# PyTorch's names for NumPy's modes.
_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Conv(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    _is_transposed: ClassVar[bool] = False
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__()
        name, rank = type(self).__name__, self._rank
        self.in_channels, self.out_channels = layout.as_shape((in_channels, out_channels), name)
        self.groups = layout.as_integer(groups, name, "groups")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must be positive and divide in_channels={in_channels} and "
                f"out_channels={out_channels}"
            )
        if padding_mode not in _PAD_MODES:
            raise ValueError(f"{name}: padding_mode must be one of {', '.join(_PAD_MODES)}, not {padding_mode!r}")
        self.kernel_size = per_axis(kernel_size, rank, name, "kernel_size")
        self.stride, self.dilation = per_axis(stride, rank, name, "stride"), per_axis(dilation, rank, name, "dilation")
        pairs = padding_pairs(padding, self.kernel_size, self.stride, self.dilation, name)
        self.padding = padding if isinstance(padding, str) else tuple(before for before, _ in pairs)
        self.padding_mode = padding_mode
        first, second = (in_channels, out_channels) if self._is_transposed else (out_channels, in_channels)
        self.weight = Parameter(zeros((first, second // groups, *self.kernel_size)))
        self.register_parameter("bias", Parameter(zeros(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and bias uniformly from ±1/√n, where n is the size of `weight[0]`."""
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def forward(self, x: ArrayLike) -> Tensor:
        name, padding = type(self).__name__, self.padding
        if self.padding_mode != "zeros":
            x = as_tensor(x, name)
            check_rank(x.shape, self._rank, name)
            pairs = padding_pairs(padding, self.kernel_size, self.stride, self.dilation, name)
            x, padding = pad(x, [(0, 0)] * (x.ndim - self._rank) + pairs, _PAD_MODES[self.padding_mode]), "valid"
        return type(self)._function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def extra_repr(self) -> str:
        settings = {"kernel_size": self.kernel_size, "stride": self.stride}
        none, unit = (0,) * self._rank, (1,) * self._rank
        defaults = {"padding": none, "dilation": unit, "output_padding": none, "groups": 1, "padding_mode": "zeros"}
        settings |= {key: getattr(self, key) for key, usual in defaults.items() if getattr(self, key, usual) != usual}
        shown = ", ".join(f"{key}={value}" for key, value in settings.items())
        return f"{self.in_channels}, {self.out_channels}, {shown}{', bias=False' if self.bias is None else ''}"


class Conv1d(_Conv):
    """As `Conv2d`, for (batch, channels, length)."""

    _rank, _function = 1, conv1d


class Conv2d(_Conv):
    """`F.conv2d` with a weight of shape (out_channels, in_channels / groups, *kernel_size).

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".

    >>> nn.Conv2d(3, 8, 3, padding="same")(wg.ones((2, 3, 5, 5))).shape
    (2, 8, 5, 5)
    """

    _rank, _function = 2, conv2d


class Conv3d(_Conv):
    """As `Conv2d`, for (batch, channels, depth, height, width)."""

    _rank, _function = 3, conv3d


class _ConvTranspose(_Conv):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
    ) -> None:
        name = type(self).__name__
        if padding_mode != "zeros":
            raise ValueError(f'{name}: padding_mode must be "zeros", not {padding_mode!r}')
        padding = per_axis(padding, self._rank, name, "padding", least=0)
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        self.output_padding = per_axis(output_padding, self._rank, name, "output_padding", least=0)

    def forward(self, x: ArrayLike, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses the result's spatial sizes, in place of `output_padding`."""
        x = as_tensor(x, type(self).__name__)
        extra = self.output_padding if output_size is None else self._padding_for(x.shape, output_size)
        settings = (self.stride, self.padding, extra, self.groups, self.dilation)
        return type(self)._function(x, self.weight, self.bias, *settings)

    def _padding_for(self, shape: layout.Shape, output_size: Sequence[int]) -> layout.Shape:
        name, rank = type(self).__name__, self._rank
        check_rank(shape, rank, name)
        sizes = layout.as_integers(output_size, name, "output_size")
        if len(sizes) not in (rank, len(shape)):
            raise ValueError(f"{name}: output_size must have {rank} or {len(shape)} sizes, not {sizes}")
        padding = layout.as_integers(self.padding, name, "padding")
        least = tuple(map(transposed_length, shape[-rank:], self.kernel_size, self.stride, self.dilation, padding))
        extra = tuple(size - each for size, each in zip(sizes[-rank:], least, strict=True))
        if not all(0 <= each < step for each, step in zip(extra, self.stride, strict=True)):
            most = tuple(each + step - 1 for each, step in zip(least, self.stride, strict=True))
            raise ValueError(f"{name}: output_size must be from {least} to {most} for shape {shape}, not {sizes}")
        return extra


class ConvTranspose1d(_ConvTranspose):
    """As `ConvTranspose2d`, for (batch, channels, length)."""

    _rank, _function = 1, conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """`F.conv_transpose2d` with a weight of shape (in_channels, out_channels / groups, *kernel_size).

    >>> nn.ConvTranspose2d(3, 8, 3, stride=2, padding=1)(wg.ones((2, 3, 5, 5)), output_size=(10, 9)).shape
    (2, 8, 10, 9)
    """

    _rank, _function = 2, conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """As `ConvTranspose2d`, for (batch, channels, depth, height, width)."""

    _rank, _function = 3, conv_transpose3d
