"""Mixed precision: which ops run in float16, and the float16 copies of the weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, bfloat16, float16, float32, is_half, promote
from wgtensor.errors import DeviceError
from wgtensor.graph.modes import Switch, autocast_mode
from wgtensor.graph.nodes import wrap
from wgtensor.kernels.core import converted, overwrite
from wgtensor.stream import Storage, replays, stream
from wgtensor.stream.values import HalfCopy

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["autocast"]


def autocast(enabled: bool = True) -> Switch:
    """Runs matrix products, convolutions and attention in float16 inside the block or decorated function.

    They still accumulate in float32. Parameters, their gradients, normalisation, softmax and losses stay
    float32. Train with `optim.GradScaler`, so that small gradients do not vanish.
    """
    return Switch(autocast_mode, enabled, _require_float16 if enabled else None)


def _require_float16() -> None:
    if not stream.caps.f16:
        raise DeviceError(
            f"autocast: mixed precision needs float16 (the shader-f16 feature), which {stream.device.adapter.name} "
            "does not offer here; use float32"
        )


def product_dtype(*operands: Tensor) -> DType:
    """The type in which a matrix product takes these operands and gives its result."""
    dtype = operands[0].dtype
    for operand in operands[1:]:
        dtype = promote(dtype, operand.dtype)
    return float16 if (dtype is float32 or dtype is bfloat16) and autocast_mode.get() else dtype


def current_half_copy(parameter: Tensor) -> Tensor | None:
    """The float16 copy, laid out as `parameter`, for an optimiser to update in the same launch."""
    copy = parameter._storage.half_copy
    if copy is None or not copy.is_current(parameter._storage):
        return None
    return wrap(copy.storage, parameter._layout)


def _refresh(master: Storage | None) -> None:
    if master is None or (master.half_copy is not None and master.half_copy.is_current(master)):
        return
    whole = wrap(master, layout.dense((master.value.size,)))
    if master.half_copy is None:
        master.half_copy = HalfCopy(converted(whole, float16)._storage)
    else:
        overwrite(wrap(master.half_copy.storage, whole._layout), whole)
    master.half_copy.mark_current(master)


def weight_operand(weight: Tensor, dtype: DType) -> Tensor:
    """As `operand`, for a product's second matrix. If it has 16 bits or fewer, the kernel's loads convert it."""
    if weight.dtype is dtype or is_half(weight.dtype) or weight._storage.is_packed:
        return weight
    return operand(weight, dtype)


def operand(x: Tensor, dtype: DType) -> Tensor:
    """`x` in the type `dtype`, with no history. A parameter's float16 copy is kept from call to call."""
    if x.dtype is dtype:
        return x
    master, root = x._storage, x if x._base is None else x._base
    if dtype is float16 and not replays.is_recording() and (current := current_half_copy(x)) is not None:
        return current
    is_weight = master.half_copy is not None or root._keeps_half_copy
    with stream.lock:
        if dtype is not float16 or master.value.dtype is not float32 or not is_weight:
            return converted(x, dtype)
        if replays.has_written(master):
            return converted(x, dtype)
        if master.half_copy is None or not master.half_copy.is_current(master):
            replays.outside(lambda: _refresh(master))
        if replays.is_recording():
            # The recording depends on the parameter even if it only reads the copy.
            replays.depend_on(master)
            home = master.value.home
            replays.on_replay(lambda: _refresh(home()))
        assert master.half_copy is not None
        return wrap(master.half_copy.storage, x._layout)
