"""Host values that recordings follow instead of freezing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from wgtensor.stream import replays
from wgtensor.stream.queue import stream
from wgtensor.stream.recorder import contents


class Settings(dict[Any, Any]):
    """A dict for captured functions: replays repeat their writes, and they record again if what they read changes.

    `contents` reads it unseen, for values that go through `core.feed`. It pickles and copies as a plain dict.
    """

    def __getitem__(self, key: Any) -> Any:
        if stream.recorder is not None:
            self._note_read(key)
        return super().__getitem__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._note_read(key)
        return super().get(key, default)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __iter__(self) -> Iterator[Any]:
        # With this defined, `dict(self)`, `copy` and `**self` go through `__getitem__`.
        return super().__iter__()

    def items(self) -> Any:
        self._note_read(*self)
        return super().items()

    def values(self) -> Any:
        self._note_read(*self)
        return super().values()

    def __setitem__(self, key: Any, value: Any) -> None:
        with stream.lock:
            if (recorder := stream.recorder) is not None:
                recorder.will_change(self)
                recorder.known.add((id(self), key))
                recorder.host_values.append((f"the setting {key!r}", value))
                replays.on_replay(lambda: dict.__setitem__(self, key, value))
            super().__setitem__(key, value)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(contents(self).items())

    def _note_read(self, *keys: Any) -> None:
        with stream.lock:
            if (recorder := stream.recorder) is None:
                return
            for key in keys:
                if (id(self), key) in recorder.varying:
                    # No two objects are the same, so this recording never serves again.
                    replays.guard(key, object)
                elif (id(self), key) not in recorder.known:
                    recorder.known.add((id(self), key))
                    replays.guard(key, partial(dict.get, self, key))


def as_settings(table: dict[Any, Any]) -> Settings:
    return table if isinstance(table, Settings) else Settings(table)
