"""`capture`: records a function once for each kind of call, and replays it with almost no Python."""

from __future__ import annotations

import functools
import gc
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from wgtensor._tensor import Tensor
from wgtensor.autograd.graph import Variable, wrap
from wgtensor.autograd.modes import autocast_mode, grad_mode
from wgtensor.autograd.observing import observers
from wgtensor.autograd.trees import map_leaves
from wgtensor.errors import CaptureError
from wgtensor.layout import Layout
from wgtensor.ops.core import as_tensor
from wgtensor.stream import Storage, stream
from wgtensor.stream.recording import Recorder, Recording

P = ParamSpec("P")
R = TypeVar("R")

MAX_RECORDINGS = 16
_REPLACED = (
    "capture: a parameter or other tensor that {} uses was replaced, so replays would go on using the old one. "
    "Change tensors in place (x += step, x[...] = new, load_state_dict), or capture the function again"
)


def _describe(tensor: Tensor | None) -> tuple[Any, ...] | None:
    """All that a recording assumes of a tensor whose contents may change."""
    if tensor is None:
        return None
    place = tensor._layout
    return place.shape, place.strides, place.offset, tensor.dtype, tensor._storage.value.size


@dataclass(frozen=True, slots=True)
class PortView:
    """A tensor in terms of a recording's ports."""

    port: int
    layout: Layout


@dataclass(slots=True)
class _GradUse:
    leaf: weakref.ref[Tensor]
    #: Whether the function looked at the gradient before setting it, and what it found.
    was_read: bool
    found: tuple[Any, ...] | None
    storage: Storage | None
    was_written: bool = False
    port: int | None = None
    result: PortView | None = None


@dataclass(slots=True)
class _State:
    """A storage that outlives a call: it existed before, or the function made it and kept it."""

    port: int
    storage: weakref.ref[Storage]
    edition: int
    replacements: int


class Trace:
    """One recording of a function, and how its ports map to arguments, state, gradients and results.

    Ports start with the tensor arguments, in order. Making a trace runs nothing on the device.
    """

    def __init__(self, function: Callable[..., Any], arguments: Any, inputs: list[Tensor]) -> None:
        self.name = getattr(function, "__name__", "the function")
        self._grads: dict[int, _GradUse] = {}
        self._old_grads: list[tuple[Tensor, Tensor | None]] = []
        self._thread = threading.get_ident()
        stream.flush()
        # Fresh storages keep an argument apart from the same tensor reached through a closure.
        stand_ins = {each._storage: _blank_like(each._storage) for each in inputs}
        proxies = {id(each): wrap(stand_ins[each._storage], each._layout) for each in inputs}
        args, kwargs = map_leaves(lambda leaf: proxies.get(id(leaf), leaf), arguments)
        ports = {storage: number for number, storage in enumerate(stand_ins.values())}
        self.argument_count = len(ports)

        def to_port(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            recorder.stand_in(leaf._storage)
            return PortView(ports.setdefault(leaf._storage, len(ports)), leaf._layout)

        recorder = Recorder()
        for storage in ports:
            recorder.stand_in(storage)
        Variable._grad_watcher = self._watch_grad
        try:
            with stream.redirected(recorder):
                self.result = map_leaves(to_port, function(*args, **kwargs))
            self._settle(recorder, ports, to_port)
        except BaseException:
            recorder.abandon()
            raise
        finally:
            Variable._grad_watcher = None
            for leaf, gradient in self._old_grads:
                leaf._grad = gradient
            self._old_grads.clear()
        ports.clear()
        self.made_state |= any(each.storage() is not None for each in self.state if each.port in self._fresh)

    def _watch_grad(self, leaf: Tensor, is_write: bool) -> None:
        recorder = stream.recorder
        if recorder is None or threading.get_ident() != self._thread or recorder.is_inside(leaf._storage):
            return
        if id(leaf) not in self._grads:
            old = None if is_write else leaf._grad
            storage = None if old is None else old._storage
            self._grads[id(leaf)] = _GradUse(weakref.ref(leaf), not is_write, _describe(old), storage)
            self._old_grads.append((leaf, leaf._grad))
        self._grads[id(leaf)].was_written |= is_write

    def _settle(self, recorder: Recorder, ports: dict[Storage, int], to_port: Callable[[Any], Any]) -> None:
        supplied = set(range(self.argument_count))
        for (leaf, _), use in zip(self._old_grads, self._grads.values(), strict=True):
            if use.storage is not None:
                recorder.stand_in(use.storage)
                use.port, use.storage = ports.setdefault(use.storage, len(ports)), None
                supplied.add(use.port)
            if use.was_written:
                use.result, leaf._grad = to_port(leaf._grad), None

        outsiders = recorder.outsiders()
        if None in outsiders:
            raise CaptureError(_REPLACED.format(self.name))
        fresh = {port for storage, port in ports.items() if recorder.is_inside(storage)}
        if any(storage not in ports for storage in recorder.survivors()):
            gc.collect()
        kept = [storage for storage in recorder.survivors() if storage not in ports]
        #: State made on first use is only an input from the second call on, so that call records again.
        self.made_state = bool(kept)
        for storage in (*outsiders, *kept):
            ports.setdefault(storage, len(ports))  # type: ignore[arg-type]

        self.recording: Recording = recorder.finish(list(ports))
        self.actions, self._guards, self._constants = recorder.actions, recorder.guards, recorder.constants
        self.state = [
            _State(port, weakref.ref(storage), storage.edition, storage.replacements)
            for storage, port in ports.items()
            if port not in supplied
        ]
        #: Results and gradients, for which each call makes new storages.
        self._fresh = fresh
        self._is_first = True

    def is_current(self) -> bool:
        """Whether the program still looks as it did when this was recorded."""
        for use in self._grads.values():
            if use.was_read and ((leaf := use.leaf()) is None or _describe(leaf._grad) != use.found):
                return False
        for each in self.state:
            storage = each.storage()
            if storage is not None and storage.edition != each.edition:
                return False
        return all(setting() == expected for setting, expected in self._guards)

    def _state_storages(self) -> Iterator[tuple[int, Storage]]:
        for each in self.state:
            storage, port = each.storage(), self.recording.ports[each.port]
            if port.before is None:
                if storage is None or (each.port in self._fresh and not self._is_first):
                    storage = Storage(port.size, port.dtype, port.capacity)
            elif storage is None or storage.replacements != each.replacements:
                raise CaptureError(_REPLACED.format(self.name))
            yield each.port, storage

    def run(self, inputs: list[Tensor]) -> Any:
        storages: list[Any] = list(dict.fromkeys([each._storage for each in inputs]))
        storages += [None] * (len(self.recording.ports) - len(storages))
        for port, storage in self._state_storages():
            storages[port] = storage
        leaves = [(leaf, use) for use in self._grads.values() if (leaf := use.leaf()) is not None]
        for leaf, use in leaves:
            if use.port is not None and leaf._grad is not None:
                storages[use.port] = leaf._grad._storage
        if len(set(storages)) < len(storages):
            self._refuse_aliases(storages)
        if not self._is_first:
            for action in self.actions:
                action()
        self._is_first = False

        def to_tensor(leaf: Any) -> Any:
            return wrap(storages[leaf.port], leaf.layout) if type(leaf) is PortView else leaf

        for leaf, use in leaves:
            if use.was_written and not use.was_read:
                # Dropping the old gradient first lets the new one use its buffer.
                leaf._grad = None
        try:
            self.recording.replay(storages)
        finally:
            for leaf, use in leaves:
                if use.was_written and (use.result is None or storages[use.result.port].value.buffer or not leaf.size):
                    leaf._grad = to_tensor(use.result)
        return map_leaves(to_tensor, self.result)

    def _refuse_aliases(self, storages: list[Storage]) -> None:
        for port, storage in zip(self.recording.ports, storages, strict=True):
            if port.after is not None and storages.count(storage) > 1:
                raise CaptureError(
                    f"capture: {self.name} changes a tensor that it also receives as an argument; pass a copy"
                )


def _blank_like(storage: Storage) -> Storage:
    return Storage(storage.value.size, storage.value.dtype, storage.value.capacity)


class _Identity:
    """Compares an argument by identity, and keeps it alive so that no other object takes its id."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


def split_arguments(args: Any, kwargs: Any) -> tuple[Any, list[Tensor], Any]:
    """The arguments with arrays uploaded, the tensors that are inputs, and a key for all the rest."""
    inputs: list[Tensor] = []
    storages: dict[Storage, int] = {}

    def key_of(tree: Any) -> Any:
        if isinstance(tree, Tensor):
            if tree._graph_node() is None:
                inputs.append(tree)
                return _describe(tree), storages.setdefault(tree._storage, len(storages))
            if not tree.is_leaf:
                raise CaptureError("capture: gradients cannot flow out through an argument; detach() it")
            return _Identity(tree)
        if type(tree) is dict:
            return dict, tuple([(name, key_of(each)) for name, each in tree.items()])
        if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
            return type(tree), tuple([key_of(each) for each in tree])
        try:
            hash(tree)
        except TypeError:
            raise TypeError(
                f"capture: arguments must be tensors, arrays or hashable settings, not {type(tree).__name__}"
            ) from None
        return type(tree), repr(tree) if isinstance(tree, float) else tree

    def uploaded(leaf: Any) -> Any:
        return as_tensor(leaf, "capture") if isinstance(leaf, np.ndarray) else leaf

    arguments = map_leaves(uploaded, (args, kwargs))
    return arguments, inputs, (key_of(arguments), grad_mode.get(), autocast_mode.get(), stream.caps)


class Captured(Generic[P, R]):
    """What `capture` returns."""

    def __init__(self, function: Callable[P, R]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        #: (key, trace, whether it is final), least recently used first.
        self._traces: list[tuple[Any, Trace, bool]] = []

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        with stream.lock:
            if stream.recorder is not None or observers.get():
                return self.function(*args, **kwargs)
            arguments, inputs, key = split_arguments(args, kwargs)
            return self._trace_for(key, arguments, inputs).run(inputs)

    def _trace_for(self, key: Any, arguments: Any, inputs: list[Tensor]) -> Trace:
        traces, is_second = self._traces, False
        for index in reversed(range(len(traces))):
            known, trace, is_final = traces[index]
            if known == key and trace.is_current():
                entry = traces.pop(index)
                if is_final:
                    traces.append(entry)
                    return trace
                is_second = True
                break
        trace = Trace(self.function, arguments, inputs)
        traces.append((key, trace, is_second or not trace.made_state))
        del traces[:-MAX_RECORDINGS]
        return trace


def capture(function: Callable[P, R]) -> Captured[P, R]:
    """Records `function` on its first call, and from then on replays its kernels without running it.

    Tensor and array arguments may hold new data each time. Another shape, type or non-tensor argument
    records again; the last 16 recordings are kept. Results equal the plain function's, but have no history.
    Optimisers, schedules, gradients and random numbers carry on. Other Python values are frozen.

    >>> double = wg.capture(lambda x: x * 2)
    >>> double(wg.tensor([1.0])).tolist(), double(wg.tensor([4.0])).tolist()
    ([2.0], [8.0])
    """
    if not callable(function):
        raise TypeError(f"capture: needs a function, not {type(function).__name__}")
    return Captured(function)
