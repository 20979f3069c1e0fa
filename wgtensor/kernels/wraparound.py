"""Warns by the next readback when an integer result leaves 32 bits, where NumPy would have 64.

NumPy widens every integer sum and product over an axis. Other arithmetic is 64 bits wide there unless all its operands
are int32 by choice, which `Storage.wraps_silently` follows. It is no error, because the Array API standard gives these
results the default integer type.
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
_CARRIED = {dtypes.int32: "(((total - x) ^ total) & (x ^ total)) < 0", dtypes.uint32: "total < x"}


def numpy_widens(x: Tensor, dtype: Any) -> bool:
    """Whether a total of `x` with this `dtype` argument is 64 bits wide in NumPy, and may need to be."""
    if x.size < 2 or x.dtype is dtypes.bool_:
        return False
    return x.dtype.kind in "iu" if dtype is None else dtypes.is_narrowed_integer(dtype)


def may_wrap(*operands: Tensor) -> bool:
    """Whether arithmetic on these tensors of one type is 32 bits wide only because it has been narrowed."""
    return any(each.dtype is dtypes.int32 and not each._storage.wraps_silently for each in operands)


def check_elements(out: Tensor, estimate: str, operands: dict[str, Any]) -> None:
    """`estimate` is WGSL that computes `out` from `operands` in float32."""
    _warn_where(compute(_LABEL, f"has_wrapped(f32(out), {estimate})", dtypes.bool_, out=out, **operands))


def check_totals(total: Tensor, estimate: Tensor) -> None:
    """`estimate` holds the same totals, computed in float32."""
    _warn_where(compute(_LABEL, "has_wrapped(f32(total), estimate)", dtypes.bool_, total=total, estimate=estimate))


def check_running_sums(total: Tensor, x: Tensor) -> None:
    """Each sum and its last term show whether that addition wrapped, so this needs no second scan."""
    _warn_where(compute(_LABEL, _CARRIED[x.dtype], dtypes.bool_, total=total, x=x))


def _warn_where(wrapped: Tensor) -> None:
    stream.launch(
        kernel("math/wraparound.wgsl", _LABEL, fuses="wrapped", span=256, streams=("wrapped",)),
        ceil_div(wrapped.size, 256),
        reads={"wrapped": wrapped},
        params={"count": wrapped.size},
        fault=WRAPAROUND,
    )
