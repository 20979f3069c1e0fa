"""Batch norm layers."""

from __future__ import annotations

from typing import ClassVar

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, overwrite
from wgtensor.nn import init
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import ones, zeros
from wgtensor.ops.neural.batch_norm import batch_norm


class _BatchNorm(Module):
    _ranks: ClassVar[tuple[int, ...]]
    weight: Parameter | None
    bias: Parameter | None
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
    ) -> None:
        super().__init__()
        (self.num_features,) = shape = layout.as_shape((num_features,), type(self).__name__)
        self.eps, self.momentum, self.affine, self.track_running_stats = eps, momentum, affine, track_running_stats
        self.register_parameter("weight", Parameter(ones(shape)) if affine else None)
        self.register_parameter("bias", Parameter(zeros(shape)) if affine else None)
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
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, 1 if name == "weight" else 0)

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

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, affine={self.affine}, "
            f"track_running_stats={self.track_running_stats}"
        )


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
