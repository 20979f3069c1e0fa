"""What a call queued, in a form that can be compared with another call's."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from wgtensor.layout import Layout
from wgtensor.stream import Storage
from wgtensor.stream.instructions import Launch, Step
from wgtensor.stream.recorder import Recorder
from wgtensor.stream.values import Value

_SCALARS = {"f32": "<f", "i32": "<i", "u32": "<I"}


class Operation(NamedTuple):
    label: str
    #: The Python numbers that were built into it, as bytes with their WGSL types.
    numbers: list[tuple[bytes, str]]
    rest: tuple[Any, ...]


class Fingerprint:
    """Calls whose `work` is equal can share a plan."""

    def __init__(self, recorder: Recorder, storages: Sequence[Storage]) -> None:
        self._numbers: dict[Value, tuple[Any, ...]] = {}
        self.operations = [
            self._step(each) if isinstance(each, Step) else self._launch(each) for each in recorder.instructions
        ]
        ports = [
            (
                self._value(recorder.first_values.get(each.serial)),
                self._value(recorder.stand_in(each).value),
                recorder.writes_to(each),
            )
            for each in storages
        ]
        self.work = self.operations, ports
        # A value that stayed alive would keep its slot while the recording is planned.
        self._numbers.clear()

    def _value(self, value: Value | None) -> tuple[Any, ...] | None:
        if value is not None and value not in self._numbers:
            self._numbers[value] = len(self._numbers), value.size, value.dtype
        return None if value is None else self._numbers[value]

    def _step(self, step: Step) -> Operation:
        numbers, operands = [], []
        for operand, (_, kind) in zip(step.operands, step.expression.operands, strict=True):
            if isinstance(operand, bytes):
                numbers.append((operand, kind))
            operands.append(None if isinstance(operand, bytes) else (self._value(operand[0]), _plain(operand[1])))
        return Operation(step.expression.label, numbers, (step.expression, operands, self._value(step.out)))

    def _launch(self, launch: Launch) -> Operation:
        tables = launch.inputs, launch.previous, launch.outputs
        values = [[(name, self._value(value)) for name, value in table.items()] for table in tables]
        numbers = [(struct.pack("<f", each), "f32") for each in launch.params.values() if _fits_float32(each)]
        params = [(name, _plain(each)) for name, each in launch.params.items() if not _fits_float32(each)]
        rest = vars(launch.kernel), launch.groups, values, params, launch.fault, launch.fuses
        return Operation(launch.kernel.label, numbers, rest)

    def difference_from(self, earlier: Fingerprint) -> str | None:
        if self.work == earlier.work:
            return None
        for number, (old, new) in enumerate(zip(earlier.operations, self.operations, strict=False), 1):
            if old.label != new.label:
                return f"its operation {number} was {old.label} and is now {new.label}"
            for was, now in zip(old.numbers, new.numbers, strict=False):
                if was != now:
                    return f"a number in operation {number}, {new.label}, was {_text(*was)} and is now {_text(*now)}"
            if old != new:
                return f"its operation {number}, {new.label}, has other shapes, operands or options"
        if len(self.operations) != len(earlier.operations):
            return f"it had {len(earlier.operations)} operations and now has {len(self.operations)}"
        return "it returns or keeps other tensors"


def _fits_float32(param: object) -> bool:
    return isinstance(param, float) and not abs(param) > 3e38


def _plain(param: object) -> object:
    return (param.shape, param.strides, param.offset) if isinstance(param, Layout) else param


def _text(bits: bytes, kind: str) -> str:
    return f"{struct.unpack(_SCALARS.get(kind, '<I'), bits)[0]:.9g}"
