"""Whose code is running, and what can be known of code that is not written in Python."""

from __future__ import annotations

import enum
import os
import sysconfig
import types
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
#: The rooms whose only state is tensors, caches, and what they declare through `stream.replays`.
_CORE = (
    *("_tensor", "checking", "dtypes", "errors", "graph", "kernels", "layout", "ops", "runtime", "stream", "wgsl"),
    "transforms.capture",
)
_DEPENDENCIES = frozenset({"cffi", "jinja2", "markupsafe", "ml_dtypes", "numpy", "psutil", "wgpu", "wgpudawn"})
#: The built-in functions of these modules touch nothing but their arguments, except those named next.
_PURE_MODULES = {
    *("builtins", "math", "cmath", "itertools", "collections", "functools", "operator", "re", "struct", "decimal"),
    *("numpy", "ml_dtypes", "zlib", "_abc", "_bisect", "_collections", "_contextvars", "_functools", "_heapq"),
    *("_json", "_operator", "_sre", "_struct", "_weakref"),
}
_IMPURE = {"print", "input", "exec", "eval", "globals", "breakpoint", "__import__", "fromfile", "tofile", "dump"}
_NATIVE_MEMBERS = (types.WrapperDescriptorType, types.MethodDescriptorType)


class Origin(enum.Enum):
    #: The engine below its layers. Nothing in it is watched.
    CORE = enum.auto()
    #: The engine's layers, optimisers and models, whose objects are watched.
    LAYERS = enum.auto()
    #: The standard library and the engine's dependencies, which count as their caller does.
    LIBRARY = enum.auto()
    #: Anything else, wherever it is installed.
    USER = enum.auto()


def origin_of(module_globals: dict[str, Any]) -> Origin:
    path, name = str(module_globals.get("__file__")), str(module_globals.get("__name__"))
    if path.startswith(_PACKAGE):
        room = path.removeprefix(_PACKAGE).replace(os.sep, ".")
        if room.startswith("_serialization"):
            # It reads and writes the user's files.
            return Origin.USER
        return Origin.CORE if room.startswith(_CORE) else Origin.LAYERS
    if is_dependency(name) or (path.startswith(_STANDARD_LIBRARY) and "-packages" not in path):
        return Origin.LIBRARY
    return Origin.USER


def is_dependency(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _DEPENDENCIES


def is_engines(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] == "wgtensor"


def is_core(kind: type) -> bool:
    return is_engines(kind) and (kind.__module__ == "wgtensor" or kind.__module__.partition(".")[2].startswith(_CORE))


def is_native(kind: type) -> bool:
    """Whether a class is not written in Python, so that its objects may hold more than their attributes."""
    members = list(vars(kind).values())
    return (
        not kind.__flags__ & (1 << 9)  # Py_TPFLAGS_HEAPTYPE
        or any(isinstance(each, _NATIVE_MEMBERS) and each.__objclass__ is kind for each in members)
        or any(isinstance(each, types.BuiltinFunctionType) and each.__self__ is kind for each in members)
    )


def impurity(function: Any) -> str | None:
    """The name of a built-in function, unless it is known to touch nothing but its arguments."""
    name, home = function.__name__, function.__module__
    if home is None:
        owner = function.__self__
        kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
        kind = next((each for each in kinds if name in vars(each) and is_native(each)), object)
        home, name = kind.__module__, f"{kind.__name__}.{name}"
    elif home not in ("builtins", "io", "_io"):
        name = f"{home}.{name}"
    return None if home.partition(".")[0] in _PURE_MODULES and function.__name__ not in _IMPURE else name
