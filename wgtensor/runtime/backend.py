"""Loads wgpu or Dawn. Both implement webgpu.h, so the rest of the runtime calls them alike."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from wgtensor.errors import missing_extra

_DAWN_INSTANCE_TOGGLES = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]


@dataclass(frozen=True)
class Backend:
    name: str
    package: Any
    extras: Any
    ffi: Any
    #: The C functions. Calling them directly halves the host time of a dispatch.
    lib: Any
    #: The same functions, raising the errors that they cause.
    checked: Any
    instance: Any


@contextmanager
def quiet_stderr() -> Iterator[None]:
    """Hides what drivers print while they load."""
    try:
        sys.stderr.flush()
        saved = os.dup(2)
    except (AttributeError, OSError, ValueError):
        yield
        return
    try:
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@cache
def load(name: str) -> Backend:
    return _load_dawn() if name == "dawn" else _load_wgpu()


def _load_wgpu() -> Backend:
    import wgpu
    from wgpu.backends.wgpu_native import _api, _helpers, extras

    with quiet_stderr():
        # This leaves out OpenGL, the silent fallback. It fails if the program already uses wgpu itself.
        with suppress(RuntimeError):
            extras.set_instance_extras(backends=["Primary"])
        return Backend("wgpu", wgpu, extras, _api.ffi, _api.lib, _api.libf, _helpers.get_wgpu_instance())


def _load_dawn() -> Backend:
    try:
        import wgpudawn
        from wgpudawn.backends.dawn import _api, _helpers, extras
    except ImportError:
        raise missing_extra("The Dawn runtime", "dawn") from None

    with quiet_stderr():
        with suppress(RuntimeError):
            extras.set_instance_extras(enable_toggles=_DAWN_INSTANCE_TOGGLES)
        return Backend("dawn", wgpudawn, extras, _api.ffi, _api.lib, _api.libf, _helpers.get_wgpu_instance())
