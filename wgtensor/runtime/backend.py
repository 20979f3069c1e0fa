"""Loads wgpu or Dawn. Both implement webgpu.h, so the rest of the runtime calls them alike."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from wgtensor.errors import DeviceError, missing_extra
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.runtime.systems import wgpu_instance_extras

_DAWN_INSTANCE_TOGGLES = ["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
AFTER_FORK = 'the device cannot be used after fork(); start processes with the "spawn" method'

_is_forked = False
_native_owners: list[object] = []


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
    #: Hears of the errors that belong to no call, such as the loss of a device.
    error_handler: Any


@contextmanager
def quiet_stderr() -> Iterator[None]:
    """Hides what drivers print while they load. They also call back into Python, so signals wait."""
    with DeferredInterrupt(), ExitStack() as undo:
        with suppress(AttributeError, OSError, ValueError), open(os.devnull, "wb") as null:
            sys.stderr.flush()
            saved = os.dup(2)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, 2)
            os.dup2(null.fileno(), 2)
        yield


def load(name: str) -> Backend:
    if _is_forked:
        raise DeviceError(AFTER_FORK)
    return _load(name)


@cache
def _load(name: str) -> Backend:
    api = _load_dawn() if name == "dawn" else _load_wgpu()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_abandon_drivers)
    return api


def _abandon_drivers() -> None:
    """A driver's threads do not survive a fork, and any call into it, even to clean up, may wait for them."""
    global _is_forked
    _is_forked = True
    for each in _native_owners:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
    # The last exit handler to be added runs first, once Python has shut down, and this one skips the driver's.
    with suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)


def keep_after_fork(owner: object) -> None:
    """Has a forked child never free `owner`, nor the native objects that it holds."""
    _native_owners.append(owner)


def _load_wgpu() -> Backend:
    import wgpu
    from wgpu.backends.wgpu_native import _api, _helpers, _mappings, extras

    settings, _kept = wgpu_instance_extras(_api.ffi, _api.lib, _mappings.native_flags)
    with quiet_stderr():
        # This fails if the program already uses wgpu itself.
        with suppress(RuntimeError):
            _helpers.get_wgpu_instance(extras=settings)
        return Backend(
            "wgpu", wgpu, extras, _api.ffi, _api.lib, _api.libf, _helpers.get_wgpu_instance(), _api.error_handler
        )


def _load_dawn() -> Backend:
    try:
        import wgpudawn
        from wgpudawn.backends.dawn import _api, _helpers, extras
    except ImportError:
        raise missing_extra("The Dawn runtime", "dawn") from None

    with quiet_stderr():
        with suppress(RuntimeError):
            extras.set_instance_extras(enable_toggles=_DAWN_INSTANCE_TOGGLES)
        return Backend(
            "dawn", wgpudawn, extras, _api.ffi, _api.lib, _api.libf, _helpers.get_wgpu_instance(), _api.error_handler
        )
