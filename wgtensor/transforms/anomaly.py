"""Finding the op that made a NaN or an infinity.

Ops are judged whole, by what they return or change, since their scratch tensors may hold anything. The first
instruction of an op finds its Python frame, and a profile hook runs the check as that frame returns.
"""

from __future__ import annotations

import linecache
import math
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from wgtensor.dtypes import has_gradients, uint32
from wgtensor.errors import AnomalyError, CaptureError
from wgtensor.graph.backward import running_node
from wgtensor.graph.nodes import Variable, locator
from wgtensor.graph.observing import observing, unobserved
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels.core import compute, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.stream import Storage, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["detect_anomaly"]

_FINITE, _INFINITE, _NAN = range(3)
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# Library code that reads as a user's does, and so is worth naming in a message.
_MODEL_CODE = ("wgtensor.models", "wgtensor.training")
# These only pass a call on, to an op or to a user's function whose ops are judged one by one.
_WRAPPERS = ("wgtensor.transforms.custom", "wgtensor.ops.keywords", "wgtensor.transforms.recompute")
_PLUMBING_MODULES = ("wgtensor.kernels.core", "wgtensor.ops.formula", "wgtensor.kernels.reducer")
_PLUMBING_LABELS = ("copy", "astype", "assign")


class _Call(NamedTuple):
    """A public op, if its name is known, and the line that called it."""

    op: str | None
    place: str


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _op_frame(frame: FrameType) -> FrameType:
    """The outermost call in `ops` that led to `frame`, or else the code that queued work itself."""
    while frame.f_back is not None and _module(frame).startswith((__name__, "wgtensor.stream", "wgtensor.graph")):
        frame = frame.f_back
    while (
        (caller := frame.f_back)
        and _module(caller).startswith(("wgtensor.ops", "wgtensor.kernels"))
        and _module(caller) not in _WRAPPERS
    ):
        frame = caller
    return frame


def _describe(frame: FrameType) -> _Call:
    name = frame.f_code.co_qualname
    is_public = name.isidentifier() and not name.startswith("_") and _module(frame) not in _PLUMBING_MODULES
    places: list[str] = []
    caller: FrameType | None = frame
    while caller is not None:
        file, line = caller.f_code.co_filename, caller.f_lineno
        is_users = not file.startswith(_PACKAGE) and _module(caller) not in ("contextlib", "runpy")
        if is_users or (not places and _module(caller).startswith(_MODEL_CODE)):
            source = linecache.getline(file, line).strip()
            places.append(f"{file}:{line}" + (f" ({source})" if source else ""))
        caller = None if is_users else caller.f_back
    return _Call(name if is_public else None, ", from ".join(places) or "an unknown line")


def _locate() -> _Call:
    return _describe(_op_frame(sys._getframe()))


def _worst(x: Tensor) -> Tensor:
    """_NAN, _INFINITE or _FINITE, on the device."""
    with unobserved():
        grades = compute("detect_anomaly", "u32(is_inf(a)) + 2u * u32(is_nan(a))", uint32, a=x)
        return reduce(grades, "max", tuple(range(x.ndim)))


class _Op:
    """The instructions of one running op."""

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame
        self.call = _describe(frame)
        self.node = running_node.get()
        self.labels: list[str] = []
        self.worst_scalar = _FINITE
        #: Inputs that are still intact, and the grades of those that the op has written over.
        self.inputs: dict[Storage, list[Tensor]] = {}
        self.grades: list[Tensor] = []
        self.written: set[Storage] = set()
        self.changed: list[Tensor] = []

    def note(self, label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.labels.append(label)
        for each in inputs:
            if isinstance(each, Variable):
                if has_gradients(each.dtype) and each._storage not in self.written:
                    self.inputs.setdefault(each._storage, []).append(with_layout(each, each._layout))  # type: ignore[arg-type]
            elif isinstance(each, bytes | float):
                self._note_scalar(each)
        for each in outputs:
            self.written.add(each._storage)
            if overwritten := self.inputs.pop(each._storage, None):
                self.grades += map(_worst, overwritten)
                self.changed.append(each)

    def _note_scalar(self, scalar: bytes | float) -> None:
        # Small negative integers have the bits of a NaN too, but not of the one that Python and NumPy make.
        if isinstance(scalar, bytes):
            scalar = 0.0 if scalar[:2] != bytes(2) else struct.unpack("<f", scalar)[0]
        if not math.isfinite(scalar):
            self.worst_scalar = max(self.worst_scalar, _NAN if math.isnan(scalar) else _INFINITE)

    def judge(self, result: Any) -> None:
        made = [each for each in tensors_in(result) if has_gradients(each.dtype) and each._storage in self.written]
        worst = max((_worst(each).item() for each in made + self.changed), default=_FINITE)
        if worst <= self.worst_scalar:
            return
        grades = self.grades + [_worst(each) for views in self.inputs.values() for each in views]
        given = max([self.worst_scalar, *(each.item() for each in grades)])
        if worst > given:
            raise AnomalyError(self._message(worst, given))

    def _message(self, worst: int, given: int) -> str:
        fault = "a NaN" if worst == _NAN else "an infinity"
        fault += " from finite inputs" if given == _FINITE else " from inputs with infinities"
        if self.node is None:
            label = next((each for each in self.labels if each not in _PLUMBING_LABELS), self.labels[0])
            return f"{self.call.op or label} made {fault}, at {self.call.place}"
        if self.node.leaf is not None:
            return f"accumulating a gradient of shape {self.node.shape} made {fault}, at {self.call.place}"
        if (origin := self.node.origin) is None:
            return f"the backward of {self.node.name} made {fault}; run the forward pass in the block to see its line"
        return f"the backward of {origin.op or self.node.name} made {fault}; the op was called at {origin.place}"


class _Detector:
    def __init__(self) -> None:
        self._op: _Op | None = None
        self._profiler: Any = None

    def observe(self, label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self._op is None:
            self._op, self._profiler = _Op(_op_frame(sys._getframe())), sys.getprofile()
            sys.setprofile(self._await_return)
        self._op.note(label, inputs, outputs)

    def _await_return(self, frame: FrameType, event: str, result: Any) -> None:
        op = self._op
        if event == "return" and op is not None and frame is op.frame:
            self.stop()
            with unobserved():
                op.judge(result)

    def stop(self) -> None:
        if self._op is not None:
            self._op = None
            if self._profiler is None or callable(self._profiler):
                sys.setprofile(self._profiler)
            else:
                # cProfile installs a C function, which only it can put back.
                self._profiler.enable()


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Checks each op in the block or decorated function, and raises `AnomalyError` at the first bad one.

    An op is bad if it makes an infinity from finite inputs, or a NaN from inputs that have none, in the forward
    or the backward pass. The error names the op and the line that called it. An infinity that you pass in, such
    as a mask, is no fault. Every op waits for the device, and captured functions run plainly, so this is slow.

    >>> try:
    ...     with wg.detect_anomaly():
    ...         y = wg.tensor([1.0]) / 0
    ... except wg.AnomalyError as error:
    ...     print(str(error).split(",")[0])
    divide made an infinity from finite inputs
    """
    with stream.lock:
        if stream.recorder is not None:
            raise CaptureError("capture: detect_anomaly reads tensors back, so put it around the captured function")
    if locator.get() is not None:
        yield
        return
    detector, token = _Detector(), locator.set(_locate)
    try:
        with observing(detector.observe):
            yield
    finally:
        detector.stop()
        locator.reset(token)
