"""One recording of a function, tied to the caller's arguments, state, gradients and results."""

from __future__ import annotations

import gc
import reprlib
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wgtensor._tensor import Tensor
from wgtensor.graph.trees import map_leaves
from wgtensor.layout import Layout
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream import Storage, stream
from wgtensor.stream.instructions import Launch
from wgtensor.stream.recorder import contents, restore
from wgtensor.stream.recording import Recording
from wgtensor.transforms.capture.arguments import Call, at_edge, describe
from wgtensor.transforms.capture.fingerprint import Fingerprint
from wgtensor.transforms.capture.following import Follower
from wgtensor.transforms.capture.tape import Tape
from wgtensor.transforms.capture.watch import is_same


@dataclass(frozen=True, slots=True)
class PortView:
    """A tensor in terms of a recording's ports."""

    port: int
    layout: Layout
    #: Whether the plain function's result could be differentiated.
    has_history: bool = False


@dataclass(slots=True)
class _State:
    """A storage that no call supplies: it existed before, or the function makes it."""

    port: int
    storage: weakref.ref[Storage]
    wraps_silently: bool


class Program:
    """What a stopped tape holds, planned. Ports start with the tensor arguments, in order.

    If `earlier` queued the same work, its plan serves again.
    """

    def __init__(self, tape: Tape, earlier: Program | None = None) -> None:
        recorder = tape.recorder
        ports = {storage: number for number, storage in enumerate(tape.arguments)}
        self.argument_count = len(ports)
        self.grads = tape.grads
        self._leaves: list[Any] = []
        made: list[weakref.ref[Tensor]] = []

        def to_port(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                recorder.stand_in(leaf._storage)
                node = leaf._graph_node()
                made.extend([weakref.ref(leaf)] * recorder.has_made(leaf._storage))
                has_history = node is not None and node.rule is not None
                leaf = PortView(ports.setdefault(leaf._storage, len(ports)), leaf._layout, has_history)
            self._leaves.append(leaf)
            return leaf

        self.result, tape.result = map_leaves(to_port, tape.result), None
        supplied, gradients = set(range(self.argument_count)), set()
        for key, use in self.grads.items():
            leaf, old = tape.old_grads[key]
            if use.was_read and old is not None:
                use.port = to_port(old).port
                supplied.add(use.port)
            if use.was_written:
                use.result = to_port(leaf._grad)
                gradients.add(id(leaf._grad))

        def keeps_tensors() -> bool:
            is_held = any((tensor := each()) is not None and id(tensor) not in gradients for each in made)
            return is_held or any(storage not in ports for storage in recorder.survivors())

        #: Whether the function has stored a tensor that it made, which no replay would do again.
        self.made_state = keeps_tensors() and (gc.collect() == 0 or keeps_tensors())
        for storage in (*recorder.existing(), *recorder.survivors()):
            ports.setdefault(storage, len(ports))
        #: The storages of the recorded call itself, until `Tape.run` has had them.
        self.storages = list(ports)
        self.fingerprint = Fingerprint(recorder, self.storages)
        self.recording: Recording
        if earlier is not None and earlier.fingerprint.work == self.fingerprint.work:
            self.recording = earlier.recording
            recorder.rewind()
        else:
            self.recording = recorder.finish(self.storages)
        self.state = [
            _State(port, weakref.ref(each), each.wraps_silently) for each, port in ports.items() if port not in supplied
        ]
        self.writes_arguments = any(port.after is not None for port in self.recording.ports[: self.argument_count])
        self.actions, self.guards, self.choices = recorder.actions, recorder.guards, recorder.choices
        #: Never read: `state` refers to these only weakly, so this keeps them alive.
        self._constants = recorder.constants
        self._host_values = recorder.host_values
        self._tables = [table for table, _ in recorder.tables.values()]
        self._serials = {
            port: each.serial for each, port in ports.items() if port not in supplied and recorder.is_older(each)
        }

    def difference_from(self, earlier: Program) -> str | None:
        """How a replay of `earlier` would have differed from this call."""
        if (difference := self.fingerprint.difference_from(earlier.fingerprint)) is not None:
            return difference
        for (name, old), (_, new) in zip(earlier._host_values, self._host_values, strict=False):
            if not is_same(old, new):
                return f"{name} has changed"
        for old, new in zip(earlier._leaves, self._leaves, strict=False):
            if not is_same(_comparable(old), _comparable(new)):
                return f"a result was {reprlib.repr(old)} and is now {reprlib.repr(new)}"
        if any(earlier._serials.get(port, serial) != serial for port, serial in self._serials.items()):
            return "it uses another tensor"
        sizes = [(len(each.actions), len(each._leaves), len(each.grads)) for each in (self, earlier)]
        return None if sizes[0] == sizes[1] else "it has other results or settings"

    def bind(self, call: Call) -> list[Storage] | str:
        """A storage for each port, or the reason that this recording does not serve the call."""
        for name, read, expected in self.guards:
            if (value := read()) is not expected and not is_same(value, expected):
                return f"{name!r} has changed"
        ports = self.recording.ports
        storages: list[Any] = [*call.ports, *[None] * (len(ports) - self.argument_count)]
        for use in self.grads.values():
            if use.was_read:
                gradient = None if (leaf := use.leaf()) is None else leaf._grad
                if describe(gradient) != use.found:
                    return "a gradient has come or gone"
                if gradient is not None and use.port is not None:
                    if storages[use.port] not in (None, gradient._storage):
                        return "its gradients share memory in another way"
                    storages[use.port] = gradient._storage
        for each in self.state:
            if (port := ports[each.port]).before is None:
                storages[each.port] = Storage(port.size, port.dtype, port.capacity)
                storages[each.port].wraps_silently = each.wraps_silently
            else:
                storages[each.port] = each.storage()
        if None in storages:
            return "a tensor that it uses has been replaced"
        return "it changes a tensor that shares memory with an argument" if self.overlaps(storages, call) else storages

    def overlaps(self, storages: list[Storage], call: Call) -> bool:
        """Whether a port that is written is, or was copied from, the same memory as another."""
        sources = {passed._storage: given._storage for given, passed, _ in call.copies if isinstance(given, Tensor)}
        origins = [sources.get(each, each) for each in storages] if sources else storages
        if len(set(origins)) == len(origins):
            return False
        pairs = zip(self.recording.ports, origins, strict=True)
        return any(port.after is not None and origins.count(storage) > 1 for port, storage in pairs)

    def replay(self, storages: list[Storage]) -> Any:
        """Does all of a call, or raises and does none of it."""
        stream.flush()
        written = [(leaf, use) for use in self.grads.values() if use.was_written and (leaf := use.leaf()) is not None]
        with DeferredInterrupt():
            self.recording.check_budget(leaf._grad for leaf, use in written if not use.was_read)
            saved = [(table, contents(table)) for table in self._tables]
            try:
                for action in self.actions:
                    action()
                for leaf, use in written:
                    if not use.was_read:
                        # Dropping the old gradient first lets the new one use its buffer.
                        leaf._grad = None
                self.recording.replay(storages)
            except BaseException:
                restore(saved)
                raise
            for leaf, use in written:
                leaf._grad = _to_tensor(use.result, storages)
        stream.device.commands.drain()
        return self.result_in(storages)

    def result_in(self, storages: list[Storage]) -> Any:
        return map_leaves(lambda leaf: _to_tensor(leaf, storages), self.result, PortView)


class Trace(Program):
    """Records and plans a function, to see what it would do. Nothing runs on the device.

    A `follower` hears the call, and afterwards knows what Python state it reached.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: Any, inputs: list[Tensor], follower: Follower | None = None
    ) -> None:
        args, kwargs = arguments
        with stream.lock:
            tape = Tape(inputs)
            recorder = tape.recorder
            recorder.is_dry_run = True
            try:
                tape.start()
                if follower is None:
                    tape.result = function(*args, **kwargs)
                else:
                    recorder.during_pause = follower.paused
                    tape.result = follower.call(function, arguments, [])
                tape.stop()
                self.faults = {each.fault for each in recorder.instructions if isinstance(each, Launch) and each.fault}
                super().__init__(tape)
            except BaseException:
                tape.abandon()
                raise
            tape.restore_gradients()
            self.storages.clear()
        self.steps_schedule = bool(recorder.varying)
        self._settings = list(recorder.tables.values())

    def restore_settings(self) -> None:
        """Takes back what the function set while it was recorded, as with `model.eval()`."""
        restore(self._settings)


def _to_tensor(leaf: Any, storages: list[Storage]) -> Any:
    return at_edge(storages[leaf.port], leaf.layout, leaf.has_history) if type(leaf) is PortView else leaf


def _comparable(leaf: Any) -> Any:
    return (leaf.port, repr(leaf.layout), leaf.has_history) if type(leaf) is PortView else leaf
