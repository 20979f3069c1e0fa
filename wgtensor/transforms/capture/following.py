"""Hears of each function that a recorded call runs, so that what it mentions is watched before it starts."""

from __future__ import annotations

import gc
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, TypeVar

from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.transforms.capture import origins
from wgtensor.transforms.capture.mentions import mentions, possible_mentions
from wgtensor.transforms.capture.origins import Origin, origin_of
from wgtensor.transforms.capture.reach import Reach

T = TypeVar("T")


class Follower:
    """`on_obstacle` hears why a replay could not stand for this call, as soon as that is known."""

    def __init__(self, on_obstacle: Callable[[str], object] = lambda reason: None) -> None:
        self.reach = Reach()
        self._on_obstacle = on_obstacle
        self._is_listening = True
        self._outer_profiler: Any = sys.getprofile()
        self._was_collecting = gc.isenabled()
        self._root: FrameType | None = None
        #: An import that the engine has begun. The finders and modules that it runs are no part of the function.
        self._import: FrameType | None = None
        #: By id, the engine's code that needs no second look; and other code, with the id of its globals.
        self._settled: dict[int, CodeType] = {}
        self._entered: dict[tuple[int, int, bool], CodeType] = {}
        #: The ids of code whose closures are watched, or are made during the call.
        self._known_closures: set[int] = set()
        self._origins: dict[int, tuple[Origin, object]] = {}

    def call(self, function: Callable[..., T], arguments: Any, roots: list[Any]) -> T:
        """`roots` are the objects among the arguments."""
        args, kwargs = arguments
        with DeferredInterrupt():
            self.reach.add_roots([("self", function), *(("argument", each) for each in roots)])
        self._report_blind_spots()
        settled, chained = self._settled, self._outer_profiler if callable(self._outer_profiler) else None

        def hear(frame: FrameType, event: str, argument: Any) -> None:
            if chained is not None:
                chained(frame, event, argument)
            if event == "call":
                if id(frame.f_code) not in settled and self._is_listening:
                    self._enter(frame)
            elif event == "c_call" and id(frame.f_code) not in settled and self._is_listening:
                self._judge(frame, argument)

        try:
            self._root = sys._getframe()
            if self._is_listening:
                # A collection would run finalisers and callbacks that are no part of the function.
                gc.disable()
                sys.setprofile(hear)
            result = function(*args, **kwargs)
            if self._is_listening and sys.getprofile() is not hear:
                self._on_obstacle("it starts or stops a profiler")
            return result
        finally:
            self._root = self._import = None
            if self._was_collecting:
                gc.enable()
            if sys.getprofile() in (hear, None):
                self.stop()

    def stop(self) -> None:
        """The rest of the call runs unheard."""
        self._is_listening = False
        if self._was_collecting:
            gc.enable()
        outer = self._outer_profiler
        sys.setprofile(outer if callable(outer) else None)
        # Before Python 3.12, cProfile takes the same hook, and is no function.
        if not callable(outer) and hasattr(outer, "enable"):
            outer.enable()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_listening, self._is_listening = self._is_listening, False
        try:
            with self.reach.watch.excusing():
                yield
        finally:
            self._is_listening = was_listening

    def _origin(self, frame: FrameType) -> Origin:
        table = frame.f_globals
        if id(table) not in self._origins:
            self._origins[id(table)] = origin_of(table), table
        return self._origins[id(table)][0]

    def _serves_user(self, frame: FrameType) -> bool:
        caller: FrameType | None = frame
        while caller is not None and self._origin(caller) is Origin.LIBRARY:
            caller = caller.f_back
        return caller is None or caller is self._root or self._origin(caller) is Origin.USER

    def _is_in_import(self, frame: FrameType) -> bool:
        if self._import is not None and all(each is not self._import for each, _ in traceback.walk_stack(frame)):
            self._import = None
        return self._import is not None

    def _judge(self, frame: FrameType, function: Any) -> None:
        if frame is self._root or self._is_in_import(frame):
            return
        if self._serves_user(frame) and (name := origins.impurity(function)):
            self._on_obstacle(f"it calls {name}")

    def _enter(self, frame: FrameType) -> None:
        if self._is_in_import(frame):
            return
        code, origin, is_users = frame.f_code, self._origin(frame), self._serves_user(frame)
        if not is_users and frame.f_globals.get("__name__") == "importlib._bootstrap":
            self._import = frame
            return
        if (key := (id(code), id(frame.f_globals), is_users)) not in self._entered:
            self._entered[key] = code
            with DeferredInterrupt():
                self._enter_first_time(frame, origin, is_users)
        if origin is Origin.CORE or (origin is Origin.LAYERS and not self._reflects(frame)):
            self._settled[id(code)] = code
        elif origin is Origin.LAYERS or (origin is Origin.LIBRARY and is_users and self._reflects(frame)):
            with DeferredInterrupt():
                self.reach.add_every_attribute(of=frame.f_locals.values())
        self._report_blind_spots()

    @staticmethod
    def _reflects(frame: FrameType) -> bool:
        # A module's methods reach only its members in that way, and those are in tables that they name.
        return possible_mentions(frame.f_code).reflects and frame.f_globals.get("__package__") != "wgtensor.nn"

    def _enter_first_time(self, frame: FrameType, origin: Origin, is_users: bool) -> None:
        code, reach = frame.f_code, self.reach
        self._known_closures.update([id(each) for each in code.co_consts if type(each) is CodeType])
        is_known = reach.will_run(code) or id(code) in self._known_closures
        if origin is Origin.CORE:
            return
        if not is_users or origins.is_dependency(frame.f_globals.get("__name__")):
            reach.add_attributes(possible_mentions(code).attributes, is_users=False)
            return
        mentioned = mentions(code)
        reach.add_attributes(mentioned.attributes, is_users=True)
        reach.add_globals(frame, mentioned)
        if origin is Origin.USER and mentioned.reflects:
            reach.add_every_attribute()
        if origin is Origin.USER and not is_known and set(code.co_freevars) - {"__class__"}:
            self._on_obstacle(f"it calls {code.co_qualname}, whose variables cannot be watched")

    def _report_blind_spots(self) -> None:
        if self.reach.blind_spots:
            spot = self.reach.blind_spots[0]
            self._on_obstacle(f"it uses {spot.name!r}, which {spot.problem}")
