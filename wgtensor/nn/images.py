"""Layers with no parameters that resize, rearrange, drop or compare."""

from __future__ import annotations

import math
from collections.abc import Sequence

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.kernels.windows import PerAxis
from wgtensor.nn import functional as F
from wgtensor.nn.function_layer import FunctionLayer
from wgtensor.nn.module import Module


class Upsample(FunctionLayer):
    """`F.interpolate` as a layer.

    >>> nn.Upsample(scale_factor=2, mode="bilinear")(wg.ones((1, 3, 4, 5))).shape
    (1, 3, 8, 10)
    """

    _function = F.interpolate

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        sampling = {"mode": mode, "align_corners": align_corners, "recompute_scale_factor": recompute_scale_factor}
        super().__init__(size=size, scale_factor=scale_factor, **sampling)


class PixelShuffle(FunctionLayer):
    """`F.pixel_shuffle` as a layer."""

    _function = F.pixel_shuffle

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer):
    """`F.pixel_unshuffle` as a layer."""

    _function = F.pixel_unshuffle

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)


class Unfold(FunctionLayer):
    """`F.unfold` as a layer."""

    _function = F.unfold

    def __init__(self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(FunctionLayer):
    """`F.fold` as a layer."""

    _function = F.fold

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
    ) -> None:
        patches = {"kernel_size": kernel_size, "dilation": dilation, "padding": padding, "stride": stride}
        super().__init__(output_size=output_size, **patches)


class Unflatten(Module):
    """Splits the axis `dim` into axes of `unflattened_size`, in which one size may be -1.

    >>> nn.Unflatten(1, (3, -1))(wg.ones((2, 12))).shape
    (2, 3, 4)
    """

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, layout.as_integers(unflattened_size, "Unflatten", "unflattened_size")

    def forward(self, x: ArrayLike) -> Tensor:
        x, sizes = as_tensor(x, "Unflatten"), self.unflattened_size
        axis = layout.normalize_axis(self.dim, x.ndim, "Unflatten")
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
            sizes = tuple(x.shape[axis] // known if size == -1 else size for size in sizes)
        if min(sizes, default=-1) < 0 or math.prod(sizes) != x.shape[axis]:
            raise ValueError(f"Unflatten: axis {self.dim} of shape {x.shape} cannot become {self.unflattened_size}")
        return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])

    def extra_repr(self) -> str:
        return f"dim={self.dim}, unflattened_size={self.unflattened_size}"


class CosineSimilarity(Module):
    """`F.cosine_similarity` as a layer."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: ArrayLike, x2: ArrayLike) -> Tensor:
        return F.cosine_similarity(x1, x2, self.dim, self.eps)


class _ChannelDropout(FunctionLayer):
    p: float

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: p must be from 0 to 1, not {p}")
        super().__init__(p=p)

    def forward(self, x: ArrayLike) -> Tensor:
        return type(self)._function(x, self.p, self.training)


class Dropout1d(_ChannelDropout):
    """`F.dropout1d` as a layer, which does nothing after `eval()`."""

    _function = F.dropout1d


class Dropout2d(_ChannelDropout):
    """`F.dropout2d` as a layer, which does nothing after `eval()`."""

    _function = F.dropout2d


class Dropout3d(_ChannelDropout):
    """`F.dropout3d` as a layer, which does nothing after `eval()`."""

    _function = F.dropout3d
