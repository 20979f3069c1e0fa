"""The random generator. Its state lives on the device, so a replayed step draws what an eager one would."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.kernels.core import allocate, converted, overwrite, upload, with_layout
from wgtensor.stream import kernel, replays, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: In elementwise code: the element's 64 random bits, as a vec2u.
BITS = "threefry(vec2u(key_low, key_high), vec2u(u32(index), 0u))"


def seeded_state(seed: int | None) -> np.ndarray:
    """Two words of seed, then two that count the draws. None takes a seed from the operating system."""
    high, low = divmod(secrets.randbits(64) if seed is None else seed, 2**32)
    return np.array([low, high, 0, 0], np.uint32)


class _Generator:
    """Keeps its state on the host until the first draw, so that seeding does not open a device."""

    def __init__(self, tensor: Tensor | None = None) -> None:
        self.initial = seeded_state(None)
        self.tensor = tensor


_shared = _Generator()
_current = ContextVar("generator", default=_shared)


def current() -> object:
    """The generator that this thread draws from."""
    return _current.get()


def state() -> Tensor:
    generator = _current.get()
    with stream.lock:
        if generator.tensor is None:
            generator.tensor = replays.outside(lambda: upload(generator.initial))
        return generator.tensor


def set_state(words: np.ndarray) -> None:
    """Writes in place, so that existing recordings follow."""
    generator = _current.get()
    with stream.lock:
        if generator.tensor is None and not replays.is_recording():
            generator.initial = words.copy()
        else:
            overwrite(state(), upload(words))


def next_key() -> Tensor:
    """Two uint32 words that no other draw gets, for `threefry(key, counter)` in a kernel."""
    key = allocate((2,), dtypes.uint32)
    stream.launch(kernel("math/next_key.wgsl", "random_key"), 1, writes={"key": key}, updates={"state": state()})
    return key


def key_words(key: Tensor) -> dict[str, Tensor]:
    """The operands that `BITS` takes from a key. It also takes `index`, a number for each element."""
    low, high = (with_layout(key, layout.select(key._layout, 0, word)) for word in (0, 1))
    return {"key_low": low, "key_high": high}


def snapshot() -> Tensor:
    """A copy of the state, on the device."""
    return converted(state())


@contextmanager
def restored(saved: Tensor) -> Iterator[None]:
    """Inside the block, this thread repeats the draws that followed a `snapshot`. Later draws are unaffected."""
    token = _current.set(_Generator(converted(saved)))
    try:
        yield
    finally:
        _current.reset(token)
