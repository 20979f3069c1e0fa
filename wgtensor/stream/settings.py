"""Host values that recordings follow instead of freezing."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from wgtensor.stream.queue import stream

#: For each recording in progress, the entries that it has met: True for those that differ on each replay.
_met: weakref.WeakKeyDictionary[object, dict[tuple[int, Any], bool]] = weakref.WeakKeyDictionary()


class Settings(dict[Any, Any]):
    """A dict for captured functions: replays repeat their writes, and they record again if what they read changes.

    Only subscripts are followed. `get` and `update` pass unseen, for values that go through `core.feed`.
    """

    def __getitem__(self, key: Any) -> Any:
        if stream.recorder is not None:
            with stream.lock:
                varies = self._meet(key)
                if varies is None:
                    stream.guard(lambda: self.get(key))
                elif varies:
                    # No two objects are equal, so every call records again.
                    stream.guard(object)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        with stream.lock:
            if stream.recorder is not None:
                self._meet(key)
                self._restore_on_failure(key)
                stream.on_replay(lambda: self.update({key: value}))
            super().__setitem__(key, value)

    def _restore_on_failure(self, key: Any) -> None:
        if stream.recorder is not None and key in self:
            stream.recorder.undos.append(functools.partial(self.update, {key: self.get(key)}))

    def mark_varying(self, key: Any) -> None:
        """Says that the recording in progress is about to give `key` another value on each replay."""
        with stream.lock:
            if stream.recorder is not None:
                _met.setdefault(stream.recorder, {})[id(self), key] = True
                self._restore_on_failure(key)

    def _meet(self, key: Any) -> bool | None:
        """None the first time that the recording meets `key`, and after that whether it varies."""
        met = {} if stream.recorder is None else _met.setdefault(stream.recorder, {})
        varies = met.get((id(self), key))
        met.setdefault((id(self), key), False)
        return varies
