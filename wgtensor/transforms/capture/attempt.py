"""Runs a function's Python once, to the plain function's effect, and keeps a recording if a replay could do so too."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from wgtensor._tensor import Tensor
from wgtensor.errors import CaptureError
from wgtensor.graph.trees import map_leaves
from wgtensor.runtime.interrupts import DeferredInterrupt, is_from_handler
from wgtensor.stream import Storage, stream
from wgtensor.transforms.capture.arguments import Call
from wgtensor.transforms.capture.following import Follower
from wgtensor.transforms.capture.origins import Origin, origin_of
from wgtensor.transforms.capture.program import Program
from wgtensor.transforms.capture.tape import Tape
from wgtensor.transforms.capture.watch import Watch, is_constant


class Attempt:
    """As soon as it meets an obstacle to replaying, it runs what has been recorded, and the call goes on plainly.

    Args:
        earlier: A recording whose plan may serve again.
        watch: For an audit, what is watched already. The function then runs unheard, which is quicker.
        refuses_readback: Whether a readback raises, so long as the function has had no side effect.
    """

    def __init__(
        self, call: Call, earlier: Program | None, watch: Watch | None = None, refuses_readback: bool = False
    ) -> None:
        self._call, self._earlier, self._refuses_readback = call, earlier, refuses_readback
        self._tape: Tape = None  # type: ignore[assignment]
        self._follower = Follower(self._meet) if watch is None else None
        self.watch: Watch = self._follower.reach.watch if self._follower else watch  # type: ignore[assignment]
        #: Afterwards there is a program, or an obstacle.
        self.program: Program | None = None
        self.obstacle: str | None = None
        #: By port, the arguments that the function can also reach by itself. It may tell the two apart.
        self.pinned: dict[int, Storage] = {}
        #: False if the call raised and was taken back. Also if it only changed an array, which it can do again.
        self.has_run = False

    def run(self, function: Callable[..., Any]) -> Any:
        # Other threads must be able to work once the call is plain, since it may wait for them.
        self._lock: Any = threading.RLock() if stream.lock._is_owned() else stream.lock  # type: ignore[attr-defined]
        try:
            self._lock.acquire()
            self._tape = Tape(self._call.inputs)
            result = self._record(function)
        finally:
            # A handler that raises inside the profiling hook can skip the end of a `with` block.
            try:
                while True:
                    self._lock.release()
            except RuntimeError as error:
                if is_from_handler(error):
                    raise
                self.has_run = self._tape is not None and self._tape.has_run
                # Both refer back to this object, and hold the call's tensors.
                self._tape = self._follower = None  # type: ignore[assignment]
        with stream.lock:
            stream.device.commands.drain()
        return result

    def _record(self, function: Callable[..., Any]) -> Any:
        tape, follower, call = self._tape, self._follower, self._call
        tape.recorder.give_way = self._give_way
        tape.recorder.during_pause = follower.paused if follower else self.watch.excusing
        is_over = False
        try:
            tape.start()
            args, kwargs = call.arguments
            tape.result = (
                follower.call(function, call.arguments, call.objects) if follower else function(*args, **kwargs)
            )
            with DeferredInterrupt():
                result, is_over = self._finish(), True
            return result
        except BaseException as error:
            # The handlers are asked for first, since holding them back hides them.
            is_interrupted = is_from_handler(error)
            with DeferredInterrupt():
                if not (is_over or tape.has_run):
                    self._fail(is_interrupted or isinstance(error, CaptureError | MemoryError | KeyboardInterrupt))
            raise

    def _finish(self) -> Any:
        tape, call = self._tape, self._call
        if tape.has_run:
            return tape.result
        tape.stop()
        self.obstacle = self.obstacle or self._side_effect()
        if self.obstacle is None and call.has_written_array():
            self.obstacle = "it changes an array argument in place"
            tape.abandon()
            return None
        self.obstacle = self.obstacle or self._late_obstacle()
        if self.obstacle is not None:
            self._commit()
            return tape.result
        program = Program(tape, self._earlier)
        storages, program.storages = program.storages, []
        if program.overlaps(storages, call):
            raise CaptureError("capture: the function changes a tensor that shares memory with a slice; pass a copy")
        tape.run(program.recording, storages)
        if program.made_state:
            self.obstacle = "it keeps a tensor that it has made"
        else:
            self.program = program
            self.watch.settle()
            reached = self._follower.reach.storages if self._follower else ()
            self.pinned = {port: storage for storage, port in call.ports.items() if storage in reached}
        return program.result_in(storages)

    def _fail(self, is_refused: bool) -> None:
        """Tensors get as far as the Python did, but a refused or interrupted call is taken back if it can be."""
        self._tape.stop()
        if not self._tape.recorder.is_spent and (not is_refused or self.obstacle or self._side_effect()):
            with suppress(MemoryError):
                self._commit()
        if not self._tape.has_run:
            self._tape.abandon()

    def _commit(self) -> None:
        try:
            self._tape.commit()
        except BaseException:
            self._tape.abandon()
            raise

    def _side_effect(self) -> str | None:
        if writes := self.watch.writes():
            return f"it changes {writes[0].name!r}"
        if self._follower and (name := self._follower.reach.drawn_from()):
            return f"it draws from {name!r}"
        if self._follower and (name := self._follower.reach.may_reseed()):
            return f"it may reseed {name!r}"
        if kind := self._tape.recorder.new_state:
            return f"it makes a new {kind}"
        return self._call.side_effect()

    def _late_obstacle(self) -> str | None:
        tape, reach = self._tape, self._follower.reach if self._follower else None
        if any(id(each) in tape.grads for each, _ in self._call.identities):
            return "it uses the gradient of an argument that is not a leaf"
        if reach is None:
            return None
        for table, key in tape.recorder.varying:
            if reach.watches(table, key):
                return f"it reads {key!r}, which its schedule changes"
        leaves: list[Any] = []
        map_leaves(leaves.append, tape.result)
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                if type(leaf) is not Tensor or (leaf.requires_grad and leaf.is_leaf):
                    return "it returns a leaf or a parameter"
            elif not (is_constant(leaf) or reach.has_reached(leaf)):
                return f"it returns a new {type(leaf).__name__}"
        return None

    def _give_way(self) -> bool:
        if not self._refuses_readback or self._side_effect():
            self._meet("it reads a tensor back")
        return self._tape.has_run

    def _meet(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle
        if not self._tape.has_run and stream.recorder is self._tape.recorder and not _is_mid_instruction():
            with DeferredInterrupt():
                if self._follower:
                    self._follower.stop()
                self._commit()
                self._lock.release()


def _is_mid_instruction() -> bool:
    """Whether this is a finaliser or a signal's handler that has broken into the queue's own code."""
    frame: FrameType | None = sys._getframe()
    is_intruder = False
    while frame is not None and frame.f_code is not Attempt.run.__code__:
        if is_intruder and frame.f_globals.get("__package__") == "wgtensor.stream":
            return True
        is_intruder |= origin_of(frame.f_globals) is Origin.USER
        frame = frame.f_back
    return False
