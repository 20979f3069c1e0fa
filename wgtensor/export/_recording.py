"""Records a function for WebGPU's default limits, and refuses what would behave differently without Python."""

from __future__ import annotations

import functools
import inspect
import warnings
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
from wgtensor.runtime.capabilities import PORTABLE
from wgtensor.stream import Storage, stream
from wgtensor.transforms.capture import Trace
from wgtensor.transforms.capture.following import Follower

_NEEDS_FLOAT16 = "float16 is not part of standard WebGPU; use float32"
_WOULD_FREEZE = "which is Python's work and would not happen in a browser"


class ExportError(ValueError):
    """A function or model cannot run in a browser. The message gives the reason."""


def check_portable(what: str, dtype: dtypes.DType, nbytes: int) -> None:
    if dtype is dtypes.float16:
        raise ExportError(f"export: {what} is float16, but {_NEEDS_FLOAT16}")
    if dtype in (dtypes.bfloat16, dtypes.complex64) or dtype in dtypes.PACKED:
        raise ExportError(
            f"export: {what} is bfloat16, complex or quantised, which a web export cannot hold; use float32"
        )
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
        if autocast_mode.get():
            self.refuse(f"is exported under autocast, but {_NEEDS_FLOAT16}")
        self._args = tuple(
            map_leaves(functools.partial(self._stand_in, label), each, (Tensor, np.ndarray))
            for label, each in zip(_parameter_names(function, len(args)), args, strict=True)
        )
        #: By port, what the function uses that existed before it.
        self.state: dict[int, Storage] = {}
        self._record()
        with _without_half_copies(list(self.state.values())) as had_copies:
            if had_copies or self.trace.made_state:
                # New state has no value, so a later call that reads it fails here.
                self._record()
            self._check_python_state()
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

    def _record(self) -> None:
        def copying_results(*args: Any) -> Any:
            return map_leaves(lambda leaf: converted(leaf) if isinstance(leaf, Tensor) else leaf, function(*args))

        function, inputs = self._function, [tensor for _, tensor in self.inputs]
        self._obstacles: list[str] = []
        follower = Follower(self._obstacles.append)
        self._reach = follower.reach
        self._reach.add_roots([("argument", self._args)])
        try:
            with stream.limited(PORTABLE):
                self.trace = Trace(copying_results, (self._args, {}), inputs, follower)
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
        try:
            self._check_settings()
        finally:
            self.trace.restore_settings()

    def _check_settings(self) -> None:
        if self.trace.steps_schedule:
            self.refuse(f"steps a learning-rate schedule, {_WOULD_FREEZE}; move that out of the function")
        if any(read() != expected for _, read, expected in self.trace.guards):
            self.refuse(f"uses a setting and then changes it, {_WOULD_FREEZE}; move that out of the function")
        # Between replays, these upload any host value that has changed.
        versions = [each.version for each in self.state.values()]
        for action in self.trace.actions:
            action()
        if versions != [each.version for each in self.state.values()]:
            self.refuse(f"gives its next call a new option or seed, {_WOULD_FREEZE}; move that out of the function")

    def _check_python_state(self) -> None:
        """Side effects, such as a log, are left behind, unless the next call shows that its kernels depend on them."""
        reach, first, obstacles = self._reach, self.trace, self._obstacles
        writes = reach.watch.writes()
        drawn = reach.drawn_from() or next((each.name for each in reach.blind_spots if each.is_iterator), None)
        if not (drawn or writes or obstacles):
            return
        if drawn is None:
            self._record()
        name = drawn or next((each.name for each in sorted(writes, key=lambda each: each.has_grown)), None)
        problem = f"changes the Python value {name!r}" if name else obstacles[0].removeprefix("it ")
        if drawn or self.trace.difference_from(first):
            self.refuse(f"{problem}, {_WOULD_FREEZE}; keep it in a tensor, or pass it as one")
        if not all(each.has_grown for each in writes):
            warnings.warn(f"export: {self.name} {problem}, {_WOULD_FREEZE}", RuntimeWarning, stacklevel=2)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return names[:count] + [f"argument{number}" for number in range(len(names), count)]


@contextmanager
def _without_half_copies(storages: list[Storage]) -> Iterator[bool]:
    """Hides any float16 copies from mixed-precision work, which an optimiser would keep up to date."""
    copies = [each.half_copy for each in storages]
    for storage in storages:
        storage.half_copy = None
    try:
        yield any(copies)
    finally:
        for storage, copy in zip(storages, copies, strict=True):
            storage.half_copy = copy
