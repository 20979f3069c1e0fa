"""Mixed precision: which ops run in float16, and the float16 copies of the weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, float16, float32, promote
from wgtensor.errors import DeviceError
from wgtensor.graph.modes import Switch, autocast_mode
from wgtensor.graph.nodes import wrap
from wgtensor.kernels.core import converted, overwrite, with_layout
from wgtensor.stream import Storage, stream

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
    return float16 if dtype is float32 and autocast_mode.get() else dtype


@dataclass(slots=True)
class HalfCopy:
    """All of a parameter's storage in float16. It is current while the two versions advance together."""

    tensor: Tensor
    lag: int

    def is_current(self, master: Storage) -> bool:
        return master.version - self.tensor._storage.version == self.lag


def current_half_copy(parameter: Tensor) -> Tensor | None:
    """The float16 copy, laid out as `parameter`, for an optimiser to update in the same launch."""
    half: HalfCopy | None = parameter._storage.half
    if half is None or not half.is_current(parameter._storage):
        return None
    return with_layout(half.tensor, parameter._layout)


def _refresh(master: Storage | None) -> None:
    if master is None or (master.half is not None and master.half.is_current(master)):
        return
    whole = wrap(master, layout.dense((master.value.size,)))
    if master.half is None:
        master.half = HalfCopy(converted(whole, float16), 0)
    else:
        overwrite(master.half.tensor, whole)
    master.half.lag = master.version - master.half.tensor._storage.version


def operand(x: Tensor, dtype: DType) -> Tensor:
    """`x` in the type `dtype`, with no history. A parameter's float16 copy is kept from call to call."""
    if x.dtype is dtype:
        return x
    master, root = x._storage, x if x._base is None else x._base
    is_weight = master.half is not None or getattr(root, "_is_parameter", False)
    with stream.lock:
        recorder = stream.recorder
        if dtype is not float16 or x.dtype is not float32 or not is_weight:
            return converted(x, dtype)
        if recorder is not None and recorder.has_written(master):
            return converted(x, dtype)
        if master.half is None or not master.half.is_current(master):
            stream.outside_recording(lambda: _refresh(master))
        if recorder is not None:
            # The recording depends on the parameter even if it only reads the copy.
            recorder.stand_in(master)
            home = master.value.home
            stream.on_replay(lambda: _refresh(home()))
        return with_layout(master.half.tensor, x._layout)
