"""Pooling layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wgtensor.kernels.windows import PerAxis
from wgtensor.nn.function_layer import FunctionLayer
from wgtensor.ops.neural import pooling


class _Pool(FunctionLayer):
    def __init__(self, **settings: Any) -> None:
        if "stride" in settings and settings["stride"] is None:
            settings["stride"] = settings["kernel_size"]
        super().__init__(**settings)


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            return_indices=return_indices,
            ceil_mode=ceil_mode,
        )


class MaxPool1d(_MaxPool):
    """`F.max_pool1d` as a layer."""

    _function = pooling.max_pool1d


class MaxPool2d(_MaxPool):
    """`F.max_pool2d` as a layer.

    >>> nn.MaxPool2d(2)(wg.ones((1, 3, 8, 6))).shape
    (1, 3, 4, 3)
    """

    _function = pooling.max_pool2d


class MaxPool3d(_MaxPool):
    """`F.max_pool3d` as a layer."""

    _function = pooling.max_pool3d


class AvgPool1d(_Pool):
    """`F.avg_pool1d` as a layer."""

    _function = pooling.avg_pool1d

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        super().__init__(**window, ceil_mode=ceil_mode, count_include_pad=count_include_pad)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "ceil_mode": ceil_mode}
        super().__init__(**window, count_include_pad=count_include_pad, divisor_override=divisor_override)


class AvgPool2d(_AvgPool):
    """`F.avg_pool2d` as a layer."""

    _function = pooling.avg_pool2d


class AvgPool3d(_AvgPool):
    """`F.avg_pool3d` as a layer."""

    _function = pooling.avg_pool3d


class _AdaptiveAvgPool(FunctionLayer):
    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        super().__init__(output_size=output_size)


class _AdaptiveMaxPool(FunctionLayer):
    def __init__(self, output_size: int | Sequence[int | None], return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`F.adaptive_avg_pool1d` as a layer."""

    _function = pooling.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`F.adaptive_avg_pool2d` as a layer."""

    _function = pooling.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`F.adaptive_avg_pool3d` as a layer."""

    _function = pooling.adaptive_avg_pool3d


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`F.adaptive_max_pool1d` as a layer."""

    _function = pooling.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`F.adaptive_max_pool2d` as a layer."""

    _function = pooling.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`F.adaptive_max_pool3d` as a layer."""

    _function = pooling.adaptive_max_pool3d
