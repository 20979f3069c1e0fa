"""One call while it is being recorded: it can be run for real at any point, or taken back."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wgtensor._tensor import Tensor
from wgtensor.graph.nodes import Variable
from wgtensor.stream import Storage, stream
from wgtensor.stream.recorder import Recorder
from wgtensor.stream.recording import Recording
from wgtensor.transforms.capture.arguments import describe

if TYPE_CHECKING:
    from wgtensor.transforms.capture.program import PortView


@dataclass(slots=True)
class GradUse:
    """What a recorded function did with one leaf's `grad`."""

    leaf: weakref.ref[Tensor]
    #: Whether the function looked at the gradient before setting it, and what it found.
    was_read: bool
    found: tuple[Any, ...] | None
    was_written: bool = False
    port: int | None = None
    result: PortView | None = None


class Tape:
    """Hold the stream's lock from `start` until it has been run or abandoned."""

    def __init__(self, inputs: Iterable[Tensor]) -> None:
        stream.flush()
        self.recorder = Recorder()
        self.arguments = list(dict.fromkeys(each._storage for each in inputs))
        for storage in self.arguments:
            self.recorder.stand_in(storage)
        #: By the id of each leaf whose gradient the function read or set: how, and the leaf with its old gradient.
        self.grads: dict[int, GradUse] = {}
        self.old_grads: dict[int, tuple[Tensor, Tensor | None]] = {}
        #: What the function returned. It is kept here alone, so that dropping it shows what else survives.
        self.result: Any = None
        self.has_run = False
        self._thread = threading.get_ident()

    def start(self) -> None:
        Variable._grad_watcher = self._watch_grad
        stream.redirect(self.recorder)

    def stop(self) -> None:
        if not self.has_run:
            Variable._grad_watcher = None
        if stream.recorder is self.recorder:
            stream.redirect(None)

    def _watch_grad(self, leaf: Tensor, is_write: bool) -> None:
        if stream.recorder is None or threading.get_ident() != self._thread or self.recorder.has_made(leaf._storage):
            return
        if id(leaf) not in self.grads:
            self.old_grads[id(leaf)] = leaf, leaf._grad
            self.grads[id(leaf)] = GradUse(weakref.ref(leaf), not is_write, describe(None if is_write else leaf._grad))
        self.grads[id(leaf)].was_written |= is_write

    def run(self, recording: Recording, storages: list[Storage]) -> None:
        """Gives the call's own tensors their values."""
        unread = [key for key, use in self.grads.items() if not use.was_read]
        recording.check_budget(self.old_grads[key][1] for key in unread)
        # Dropping an old gradient first lets the new one use its buffer.
        self.old_grads |= {key: (self.old_grads[key][0], None) for key in unread}
        recording.replay(storages)
        self.has_run = True
        self.old_grads.clear()

    def commit(self) -> None:
        """Runs what has been recorded. Whatever the function goes on to do is plain."""
        self.stop()
        storages = [*self.recorder.existing(), *self.recorder.survivors()]
        self.run(self.recorder.finish(storages), storages)

    def restore_gradients(self) -> None:
        for leaf, gradient in self.old_grads.values():
            leaf._grad = gradient

    def abandon(self) -> None:
        self.stop()
        self.restore_gradients()
        self.recorder.abandon()
