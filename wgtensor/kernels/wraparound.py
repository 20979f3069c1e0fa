"""Warns by the next readback when an integer sum or product, which NumPy widens to 64 bits, leaves 32.

It is no error, because the Array API standard gives these results the default integer type.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wgtensor import dtypes
from wgtensor.kernels.core import compute
from wgtensor.layout import ceil_div
from wgtensor.stream import kernel, stream
from wgtensor.stream.instructions import WRAPAROUND

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_LABEL = "check_overflow"
# A wrapped total is off by a multiple of 2^32. An estimate of NaN is infinity times zero, so the product is zero.
_FAR_FROM_ESTIMATE = "!is_nan(estimate) && (is_inf(estimate) || abs(estimate - f32(total)) > 0x1p31f)"
_CARRIED = {dtypes.int32: "(((total - x) ^ total) & (x ^ total)) < 0", dtypes.uint32: "total < x"}


def numpy_widens(x: Tensor, dtype: Any) -> bool:
    """Whether a total of `x` with this `dtype` argument is 64 bits wide in NumPy, and may need to be."""
    if x.size < 2 or x.dtype is dtypes.bool_:
        return False
    return not dtypes.is_float(x.dtype) if dtype is None else dtypes.is_narrowed_integer(dtype)


def check_totals(total: Tensor, estimate: Tensor) -> None:
    """`estimate` holds the same totals, computed in float32."""
    _warn_where(compute(_LABEL, _FAR_FROM_ESTIMATE, dtypes.bool_, total=total, estimate=estimate))


def check_running_sums(total: Tensor, x: Tensor) -> None:
    """Each sum and its last term show whether that addition wrapped, so this needs no second scan."""
    _warn_where(compute(_LABEL, _CARRIED[x.dtype], dtypes.bool_, total=total, x=x))


def _warn_where(wrapped: Tensor) -> None:
    stream.launch(
        kernel("math/wraparound.wgsl", _LABEL, fuses="wrapped"),
        ceil_div(wrapped.size, 256),
        reads={"wrapped": wrapped},
        params={"count": wrapped.size},
        fault=WRAPAROUND,
    )
