"""Records a function for WebGPU's default limits, and refuses what would behave differently without Python."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.errors import CaptureError, DeviceError, format_bytes
from wgtensor.graph.modes import autocast_mode
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels.core import allocate, as_tensor, converted
from wgtensor.optim.lr_scheduler import LRScheduler
from wgtensor.runtime.capabilities import PORTABLE
from wgtensor.stream import Fault, Storage, stream
from wgtensor.stream.instructions import Launch
from wgtensor.stream.recording import Recorder
from wgtensor.transforms.capture import Trace

_NEEDS_FLOAT16 = "float16 is not part of standard WebGPU; use float32"
_WOULD_FREEZE = "which is Python's work and would not happen in a browser"


class ExportError(ValueError):
    """A function or model cannot run in a browser. The message gives the reason."""


def check_portable(what: str, dtype: dtypes.DType, nbytes: int) -> None:
    if dtype is dtypes.float16:
        raise ExportError(f"export: {what} is float16, but {_NEEDS_FLOAT16}")
    if dtype is dtypes.bfloat16 or dtype in dtypes.PACKED:
        raise ExportError(f"export: {what} is bfloat16 or quantised, which a web export cannot hold; use float32")
    if nbytes > PORTABLE.buffer_bytes:
        raise ExportError(
            f"export: {what} takes {format_bytes(nbytes)}, but WebGPU's default limit for one buffer is "
            f"{format_bytes(PORTABLE.buffer_bytes)}"
        )


class Recorded:
    """A function's trace. Making it runs none of the function's kernels."""

    def __init__(self, name: str, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.name, self._function = name, function
        #: Stand-ins for the tensor arguments, with their names. Their ports come first, in this order.
        self.inputs: list[tuple[str, Tensor]] = []
        self.faults: set[Fault] = set()
        self._undos: list[Callable[[], object]] = []
        if autocast_mode.get():
            self.refuse(f"is exported under autocast, but {_NEEDS_FLOAT16}")
        self._args = tuple(
            map_leaves(functools.partial(self._stand_in, label), each, (Tensor, np.ndarray))
            for label, each in zip(_parameter_names(function, len(args)), args, strict=True)
        )
        #: By port, what the function uses that existed before it.
        self.state: dict[int, Storage] = {}
        with self._settings_restored():
            self._record()
            is_settled = not self.trace.made_state and not any(each.half_copy for each in self.state.values())
            if is_settled:
                self._check_host_values()
        if not is_settled:
            # New state has no value, so a later call that reads it fails here.
            with self._settings_restored(), _without_half_copies(list(self.state.values())):
                self._record()
                self._check_host_values()
        if self.trace.writes_arguments:
            self.refuse("changes an argument in place, which a caller in JavaScript would not see; return it instead")
        for port in self.trace.recording.ports:
            check_portable(f"a tensor of {port.size:,} elements that {name} uses", port.dtype, port.capacity)

    def refuse(self, reason: str) -> NoReturn:
        raise ExportError(f"export: {self.name} {reason}") from None

    def _stand_in(self, label: str, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray):
            return leaf
        example = as_tensor(leaf, "export")
        if example.requires_grad:
            self.refuse(f"has an argument, {label}, that requires a gradient; detach it, or use it from a closure")
        check_portable(f"the argument {label} of {self.name}", example.dtype, 4 * example.size)
        self.inputs.append((label, allocate(example.shape, example.dtype)))
        return self.inputs[-1][1]

    @contextmanager
    def _settings_restored(self) -> Iterator[None]:
        """Takes back what the function sets while it is recorded, as with `model.eval()`."""
        try:
            yield
        finally:
            while self._undos:
                self._undos.pop()()

    def _record(self) -> None:
        @functools.wraps(self._function, updated=())
        def checked(*args: Any) -> Any:
            result = map_leaves(lambda leaf: converted(leaf) if isinstance(leaf, Tensor) else leaf, function(*args))
            assert stream.recorder is not None
            self._inspect(stream.recorder)
            return result

        function = self._function
        try:
            with stream.limited(PORTABLE):
                self.trace = Trace(checked, (self._args, {}), [tensor for _, tensor in self.inputs])
        except CaptureError as error:
            self.refuse(f"cannot be recorded: {str(error).removeprefix('capture: ')}")
        except MemoryError as error:
            self.refuse(f"does not fit WebGPU's default limits: {str(error).replace(' on this adapter', '')}")
        except DeviceError as error:
            if str(error).startswith("autocast"):
                self.refuse(f"uses autocast, but {_NEEDS_FLOAT16}")
            raise
        self.state = {}
        for each in self.trace.state:
            if (storage := each.storage()) is None:
                continue
            if self.trace.recording.ports[each.port].before is not None:
                self.state[each.port] = storage
            else:
                storage.error = (
                    f"{self.name} makes a tensor and keeps it, and that has no value because export runs nothing. "
                    f"Make such state beforehand, or call {self.name} once before exporting it"
                )

    def _inspect(self, recorder: Recorder) -> None:
        self._undos = recorder.undos
        self.faults = {each.fault for each in recorder.instructions if isinstance(each, Launch) and each.fault}
        if any(isinstance(getattr(action, "__self__", None), LRScheduler) for action in recorder.actions):
            self.refuse(f"steps a learning-rate schedule, {_WOULD_FREEZE}; move that out of the function")
        if any(setting() != expected for setting, expected in recorder.guards):
            self.refuse(f"uses a setting and then changes it, {_WOULD_FREEZE}; move that out of the function")

    def _check_host_values(self) -> None:
        surroundings = self.trace.surroundings
        changed = surroundings.changed()
        if name := surroundings.volatile or (changed and changed.name):
            self.refuse(f"changes the Python value {name!r}, {_WOULD_FREEZE}; keep it in a tensor, or pass it as one")
        # Between replays, these upload any host value that has changed.
        versions = [each.version for each in self.state.values()]
        for action in self.trace.actions:
            action()
        if versions != [each.version for each in self.state.values()]:
            self.refuse(f"gives its next call a new option or seed, {_WOULD_FREEZE}; move that out of the function")


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return names[:count] + [f"argument{number}" for number in range(len(names), count)]


@contextmanager
def _without_half_copies(storages: list[Storage]) -> Iterator[None]:
    """An optimiser would keep the float16 copies from earlier mixed-precision work up to date."""
    copies = [each.half_copy for each in storages]
    for storage in storages:
        storage.half_copy = None
    try:
        yield
    finally:
        for storage, copy in zip(storages, copies, strict=True):
            storage.half_copy = copy
