"""Finding the op that made a NaN or an infinity.

Ops are judged whole, by what they return or change, since their scratch tensors may hold anything.
"""

from __future__ import annotations

import contextlib
import linecache
import math
import os
import struct
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from wgtensor.dtypes import complex64, has_gradients, uint32
from wgtensor.errors import AnomalyError, CaptureError
from wgtensor.graph.nodes import Node, Variable
from wgtensor.graph.observing import inspector, intercepting, observing, unobserved
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels.core import ComplexCode, compute, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.ops.batching import all_examples
from wgtensor.stream import Storage, replays, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["detect_anomaly"]

_FINITE, _INFINITE, _NAN = range(3)
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# Library code that reads as a user's does, and so is worth naming in a message.
_MODEL_CODE = tuple(f"{_PACKAGE}{room}{os.sep}" for room in ("models", "training"))
_NOT_THE_USERS = (_PACKAGE, contextlib.__file__, "<frozen ")

T = TypeVar("T")


class _Call(NamedTuple):
    """A public op, if one is running, and the line that called it."""

    op: str | None
    place: str


def _users_line() -> str:
    places: list[str] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        is_users = not file.startswith(_NOT_THE_USERS)
        if is_users or (not places and file.startswith(_MODEL_CODE)):
            source = linecache.getline(file, line).strip()
            places.append(f"{file}:{line}" + (f" ({source})" if source else ""))
        if is_users:
            break
    return ", from ".join(places) or "an unknown line"


def _worst(x: Tensor) -> Tensor:
    """_NAN, _INFINITE or _FINITE, on the device."""
    with unobserved():
        parts = ("a.x", "a.y") if x.dtype is complex64 else ("a",)
        code = ", ".join(f"u32(is_inf({part})) + 2u * u32(is_nan({part}))" for part in parts)
        grades = compute("detect_anomaly", ComplexCode(f"max({code})" if len(parts) > 1 else code), uint32, a=x)
        return reduce(grades, "max", tuple(range(x.ndim)))


class _Trial:
    """The instructions of one running op, or of one node of a backward pass."""

    def __init__(self, subject: str | Node) -> None:
        self.call = _Call(subject if isinstance(subject, str) else None, _users_line())
        self.node = subject if isinstance(subject, Node) else None
        self.worst_scalar = _FINITE
        #: Inputs that are still intact, and the grades of those that the op has written over.
        self.inputs: dict[Storage, list[Tensor]] = {}
        self.grades: list[Tensor] = []
        self.written: set[Storage] = set()
        self.changed: list[Tensor] = []

    def note(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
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
        made = [
            each
            for each in map(all_examples, tensors_in(result))
            if has_gradients(each.dtype) and each._storage in self.written
        ]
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
            return f"{self.call.op} made {fault}, at {self.call.place}"
        if self.node.leaf is not None:
            return f"accumulating a gradient of shape {self.node.shape} made {fault}, at {self.call.place}"
        if (origin := self.node.origin) is None:
            return f"the backward of {self.node.name} made {fault}; run the forward pass in the block to see its line"
        return f"the backward of {origin.op or self.node.name} made {fault}; the op was called at {origin.place}"


class _Detector:
    def __init__(self) -> None:
        self._trial: _Trial | None = None
        #: The last launch outside any op, such as an optimiser's. What it changed is judged before the next work.
        self._stray: _Trial | None = None

    def origin(self) -> _Call:
        return _Call(None, _users_line()) if self._trial is None else self._trial.call

    def observe(self, label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if self._trial is None:
            self.settle()
            self._stray = _Trial(label)
        trial = self._trial or self._stray
        if trial is not None and outputs:
            trial.note(inputs, outputs)

    def settle(self) -> None:
        stray, self._stray = self._stray, None
        if stray is not None and stray.changed:
            with unobserved(), intercepting(inspector, None):
                stray.judge(None)

    def run(self, subject: str | Node, work: Callable[[], T]) -> T:
        if self._trial is not None:
            return work()
        self.settle()
        trial = self._trial = _Trial(subject)
        try:
            result = work()
        finally:
            self._trial = None
        with unobserved(), intercepting(inspector, None):
            trial.judge(result)
        return result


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
        if not replays.allows_readback():
            raise CaptureError("capture: detect_anomaly reads tensors back, so put it around the captured function")
    if inspector.get() is not None:
        yield
        return
    detector = _Detector()
    with intercepting(inspector, detector), observing(detector.observe):
        yield
        detector.settle()
