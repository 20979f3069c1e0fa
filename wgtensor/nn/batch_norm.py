"""Norms with a weight and a bias for each channel: batch norm, instance norm and group norm."""

from __future__ import annotations

from typing import ClassVar

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, overwrite
from wgtensor.kernels.windows import check_rank
from wgtensor.nn import init
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import ones, zeros
from wgtensor.ops.neural.batch_norm import batch_norm
from wgtensor.ops.neural.group_norm import group_norm, instance_norm


class _ChannelNorm(Module):
    weight: Parameter | None
    bias: Parameter | None

    def __init__(self, channels: int, eps: float, affine: bool, bias: bool) -> None:
        super().__init__()
        shape = layout.as_shape((channels,), type(self).__name__)
        self.eps, self.affine = eps, affine
        self.register_parameter("weight", Parameter(ones(shape)) if affine else None)
        self.register_parameter("bias", Parameter(zeros(shape)) if affine and bias else None)

    def reset_parameters(self) -> None:
        """Sets the weight to ones and the bias to zeros."""
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, 1 if name == "weight" else 0)


class GroupNorm(_ChannelNorm):
    """Normalises each group of channels in each image of (batch, channels, ...), then scales and shifts each channel.

    >>> nn.GroupNorm(2, 6)(wg.ones((1, 6, 4, 4))).shape
    (1, 6, 4, 4)
    """

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, bias: bool = True
    ) -> None:
        super().__init__(num_channels, eps, affine, bias)
        self.num_groups, self.num_channels = layout.as_integer(num_groups, "GroupNorm", "num_groups"), num_channels
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: num_groups={num_groups} must be positive and divide num_channels={num_channels}"
            )

    def forward(self, x: ArrayLike) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


class _RunningNorm(_ChannelNorm):
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, affine, bias)
        (self.num_features,) = shape = layout.as_shape((num_features,), type(self).__name__)
        self.momentum, self.track_running_stats = momentum, track_running_stats
        self.register_buffer("running_mean", zeros(shape) if track_running_stats else None)
        self.register_buffer("running_var", ones(shape) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", zeros((), dtype=dtypes.int32) if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Sets the running mean to 0, the running variance to 1, and the count of batches to 0."""
        for name, buffer in self.named_buffers(recurse=False):
            init.constant_(buffer, 1 if name == "running_var" else 0)

    def reset_parameters(self) -> None:
        """Resets the running statistics, and sets the weight to ones and the bias to zeros."""
        self.reset_running_stats()
        super().reset_parameters()

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_RunningNorm):
    _ranks: ClassVar[tuple[int, ...]]

    def forward(self, x: ArrayLike) -> Tensor:
        name = type(self).__name__
        x = as_tensor(x, name)
        if x.ndim not in self._ranks or x.shape[1] != self.num_features:
            raise ValueError(
                f"{name}: the input must have {' or '.join(map(str, self._ranks))} axes, the second of size "
                f"{self.num_features}, but has shape {x.shape}"
            )
        if self.running_mean is None or (self.training and not self.track_running_stats):
            return batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        if not self.training:
            return batch_norm(x, *state, eps=self.eps)
        assert self.num_batches_tracked is not None
        batches = self.num_batches_tracked + 1
        out = batch_norm(x, *state, True, 1 / batches if self.momentum is None else self.momentum, self.eps)
        overwrite(self.num_batches_tracked, batches)
        return out


class BatchNorm1d(_BatchNorm):
    """As `BatchNorm2d`, for (batch, channels) or (batch, channels, length)."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width), then scales and shifts it.

    Training uses the batch's statistics and updates running ones, which `eval()` then uses. With
    `momentum=None` those are the plain average over all batches.

    >>> layer = nn.BatchNorm2d(3)
    >>> layer(wg.ones((2, 3, 4, 4))).shape, layer.num_batches_tracked.item()
    ((2, 3, 4, 4), 1)
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """As `BatchNorm2d`, for (batch, channels, depth, height, width)."""

    _ranks = (5,)


class _InstanceNorm(_RunningNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias)

    def forward(self, x: ArrayLike) -> Tensor:
        x = as_tensor(x, type(self).__name__)
        check_rank(x.shape, self._rank, type(self).__name__)
        is_batched, state = x.ndim == self._rank + 2, (self.running_mean, self.running_var, self.weight, self.bias)
        uses_own = self.training or not self.track_running_stats
        out = instance_norm(x if is_batched else x[None], *state, uses_own, self.momentum or 0.0, self.eps)
        return out if is_batched else out.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """As `InstanceNorm2d`, for (batch, channels, length)."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each image of (batch, channels, height, width). The batch axis may be left out.

    With `track_running_stats`, training updates running statistics, which `eval()` then uses.
    """

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm2d`, for (batch, channels, depth, height, width)."""

    _rank = 3
