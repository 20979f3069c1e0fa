"""One recording of a function, tied to the program's arguments, state, gradients and results."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from wgtensor._tensor import Tensor
from wgtensor.errors import CaptureError
from wgtensor.graph.history import Refusal
from wgtensor.graph.nodes import Node, Variable, wrap
from wgtensor.graph.trees import map_leaves
from wgtensor.kernels.core import converted
from wgtensor.layout import Layout, dense
from wgtensor.stream import Storage, stream
from wgtensor.stream.recording import Recorder, Recording
from wgtensor.transforms.capture.arguments import describe
from wgtensor.transforms.capture.surroundings import Surroundings

_REPLACED = (
    "capture: {what} that {function} uses was replaced, so replays would go on using the old one. Pass it as an "
    "argument, change it in place (x += step, x[...] = new, load_state_dict), or capture the function again"
)


@dataclass(frozen=True, slots=True)
class PortView:
    """A tensor in terms of a recording's ports."""

    port: int
    layout: Layout
    #: Whether the plain function's result could be differentiated.
    has_history: bool = False


@dataclass(slots=True)
class GradUse:
    """What a recorded function did with one leaf's `grad`."""

    leaf: weakref.ref[Tensor]
    #: Whether the function looked at the gradient before setting it, and what it found.
    was_read: bool
    found: tuple[Any, ...] | None
    storage: Storage | None
    hooks: tuple[object, ...]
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
        #: By the id of each leaf whose gradient the function read or set.
        self.grads: dict[int, GradUse] = {}
        self._old_grads: list[tuple[Tensor, Tensor | None]] = []
        self._thread = threading.get_ident()
        stream.flush()
        # Fresh storages keep an argument apart from the same tensor reached through a closure.
        stand_ins = {each._storage: _blank_like(each._storage) for each in inputs}
        proxies = {id(each): _at_edge(stand_ins[each._storage], each._layout, each.requires_grad) for each in inputs}
        settings: list[Any] = []
        args, kwargs = map_leaves(lambda leaf: proxies.get(id(leaf), leaf), arguments)
        map_leaves(settings.append, arguments)
        self.surroundings = Surroundings(function, settings)
        ports = {storage: number for number, storage in enumerate(stand_ins.values())}
        self.argument_count = len(ports)

        def to_port(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            recorder.stand_in(leaf._storage)
            node = leaf._graph_node()
            has_history = node is not None and node.rule is not None
            return PortView(ports.setdefault(leaf._storage, len(ports)), leaf._layout, has_history)

        recorder = Recorder()
        for storage in ports:
            recorder.stand_in(storage)
        Variable._grad_watcher = self._watch_grad
        try:
            stream.redirect(recorder)
            self.result = map_leaves(to_port, function(*args, **kwargs))
            stream.redirect(None)
            self._settle(recorder, ports, to_port)
        except BaseException:
            stream.redirect(None)
            recorder.abandon()
            raise
        finally:
            Variable._grad_watcher = None
            for leaf, gradient in self._old_grads:
                leaf._grad = gradient
            self._old_grads.clear()
        ports.clear()
        self._find_kept_results()

    def _find_kept_results(self) -> None:
        """A result that the function also stored somewhere is state, and the caller gets a copy of it."""
        if any(each.storage() for each in self.state if each.port in self._fresh):
            gc.collect()
        self._kept_results = {each.port for each in self.state if each.port in self._fresh and each.storage()}
        self._fresh -= self._kept_results
        self.made_state |= bool(self._kept_results)

    def _watch_grad(self, leaf: Tensor, is_write: bool) -> None:
        recorder = stream.recorder
        if recorder is None or threading.get_ident() != self._thread or recorder.is_inside(leaf._storage):
            return
        if id(leaf) not in self.grads:
            old = None if is_write else leaf._grad
            storage = None if old is None else old._storage
            self.grads[id(leaf)] = GradUse(weakref.ref(leaf), not is_write, describe(old), storage, _hooks(leaf))
            self._old_grads.append((leaf, leaf._grad))
        self.grads[id(leaf)].was_written |= is_write

    def _settle(self, recorder: Recorder, ports: dict[Storage, int], to_port: Callable[[Any], Any]) -> None:
        supplied = set(range(self.argument_count))
        for (leaf, _), use in zip(self._old_grads, self.grads.values(), strict=True):
            if use.storage is not None:
                recorder.stand_in(use.storage)
                use.port, use.storage = ports.setdefault(use.storage, len(ports)), None
                supplied.add(use.port)
            if use.was_written:
                use.result, leaf._grad = to_port(leaf._grad), None

        outsiders = recorder.outsiders()
        self.surroundings.settle(set(outsiders))
        self._check_variables()
        if None in outsiders:
            self._refuse_replaced()
        fresh = {port for storage, port in ports.items() if recorder.is_inside(storage)}
        if any(storage not in ports for storage in recorder.survivors()):
            gc.collect()
        kept = [storage for storage in recorder.survivors() if storage not in ports]
        #: State made on first use is only an input from the second call on, so that call records again.
        self.made_state = bool(kept)
        for storage in (*outsiders, *kept):
            ports.setdefault(storage, len(ports))  # type: ignore[arg-type]

        self.recording: Recording = recorder.finish(list(ports))
        self.actions, self._guards = recorder.actions, recorder.guards
        #: Never read: `state` refers to these only weakly, so this keeps them alive.
        self._constants = recorder.constants
        self.state = [
            _State(port, weakref.ref(storage), storage.edition, storage.replacements)
            for storage, port in ports.items()
            if port not in supplied
        ]
        self.writes_arguments = any(port.after is not None for port in self.recording.ports[: self.argument_count])
        #: Results and gradients, for which each call makes new storages.
        self._fresh = fresh
        self._is_first = True

    def is_current(self) -> bool:
        """Whether the gradients, tensors and guarded settings still look as they did when this was recorded."""
        for use in self.grads.values():
            if (leaf := use.leaf()) is None:
                continue
            if use.was_read and describe(leaf._grad) != use.found:
                return False
            if (use.hooks or (leaf._node is not None and leaf._node.hooks)) and _hooks(leaf) != use.hooks:
                return False
        for each in self.state:
            storage = each.storage()
            if storage is None:
                # The program has let go of a tensor that the function stored, so the function must store another.
                if each.port not in self._fresh and self.recording.ports[each.port].before is None:
                    return False
            elif storage.edition != each.edition:
                return False
        return all(setting() == expected for setting, expected in self._guards)

    def check_for_replacements(self) -> None:
        """Raises if a module has been given another parameter in place of one that this uses."""
        if any((storage := each.storage()) and storage.replacements != each.replacements for each in self.state):
            self._refuse_replaced()

    def _check_variables(self) -> None:
        if (name := self.surroundings.replaced_tensor()) is not None:
            self._refuse_replaced(f"the parameter or other tensor {name!r}")

    def _refuse_replaced(self, what: str = "a parameter or other tensor") -> NoReturn:
        raise CaptureError(_REPLACED.format(what=what, function=self.name))

    def _storages(self, inputs: list[Tensor]) -> list[Any]:
        """A storage for each port but the gradients'."""
        ports = self.recording.ports
        storages: list[Any] = list(dict.fromkeys([each._storage for each in inputs]))
        storages += [None] * (len(ports) - len(storages))
        for each in self.state:
            storage, port = each.storage(), ports[each.port]
            if storage is None and port.before is None:
                storage = Storage(port.size, port.dtype, port.capacity)
            elif storage is None or storage.replacements != each.replacements:
                self._refuse_replaced()
            storages[each.port] = storage
        return storages

    def run(self, inputs: list[Tensor], sources: Mapping[Storage, Storage] | None = None) -> Any:
        """Replays with these inputs. For any that is a copy, `sources` has the storage that it came from."""
        self._check_variables()
        storages = self._storages(inputs)
        written = []
        for use in self.grads.values():
            if (leaf := use.leaf()) is None:
                if use.port is not None:
                    self._refuse_replaced()
                continue
            if use.port is not None and leaf._grad is not None:
                storages[use.port] = leaf._grad._storage
            if use.was_written:
                written.append((leaf, use))
        origins = [sources.get(each, each) for each in storages] if sources else storages
        if len(set(origins)) < len(origins):
            self._refuse_aliases(origins)
        if not self._is_first:
            for action in self.actions:
                action()
        self._is_first = False

        def to_tensor(leaf: Any) -> Any:
            return _at_edge(storages[leaf.port], leaf.layout, leaf.has_history) if type(leaf) is PortView else leaf

        for leaf, use in written:
            if not use.was_read:
                # Dropping the old gradient first lets the new one use its buffer.
                leaf._grad = None
        try:
            self.recording.replay(storages)
        finally:
            for leaf, use in written:
                if use.result is None or storages[use.result.port].value.buffer or not leaf.size:
                    leaf._grad = to_tensor(use.result)
        for port in self._kept_results:
            storages[port] = converted(wrap(storages[port], dense((storages[port].value.size,))))._storage
        return map_leaves(to_tensor, self.result, PortView)

    def _refuse_aliases(self, storages: list[Storage]) -> None:
        for port, storage in zip(self.recording.ports, storages, strict=True):
            if port.after is not None and storages.count(storage) > 1:
                raise CaptureError(
                    f"capture: {self.name} changes a tensor that shares memory with an argument; pass a copy"
                )


def _hooks(leaf: Tensor) -> tuple[object, ...]:
    node = leaf._node
    return tuple(node.hooks) if node is not None and node.hooks else ()


def _at_edge(storage: Storage, layout: Layout, has_history: bool) -> Tensor:
    """An argument or a result. Its history is not carried over, so a gradient that reaches it must not vanish."""
    tensor = wrap(storage, layout)
    if has_history:
        tensor._node = Node(_NO_GRADIENT, layout.shape, tensor.dtype, ())
    return tensor


_NO_GRADIENT = Refusal(
    "capture",
    "gradients cannot flow into or out of a captured function; call backward inside it, or detach() "
    "its arguments and results",
    CaptureError,
)


def _blank_like(storage: Storage) -> Storage:
    return Storage(storage.value.size, storage.value.dtype, storage.value.capacity)
