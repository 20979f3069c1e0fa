"""The paths that pickles name. New pickles name public ones, and the internal ones in released pickles still load."""

from __future__ import annotations

import importlib
import inspect
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

_OLD_OPS = (
    "activations anomaly attention batch_norm contractions convolution creation cross_entropy custom dropout "
    "elementwise embedding exponentials indexing logic losses manipulation matmul normalization pickling pooling "
    "recompute reductions repetition rotary rounding scans searching sets softmax sorting statistics trigonometry "
    "tuning user_kernel"
)
#: Modules that a release had and that are gone. The public names that they held are found by name.
_GONE = [*(f"ops.{name}" for name in _OLD_OPS.split()), "autograd.modes", "_capture.captured", "models._llama"]
#: Where the internal names that they held are now.
_MOVED = {
    "ops.pickling.restore": "_tensor.pickling:restore",
    "ops.pickling.restore_contents": "_tensor.pickling:restore_contents",
    **{f"models._llama.{name}": f"models._decoder:{name}" for name in ("Attention", "MLP", "Block")},
}
_PUBLIC_HOMES = ("wgtensor", "wgtensor.nn.functional", "wgtensor.nn", "wgtensor.optim", "wgtensor.models")

_published: set[str] = set()


class _Forwarder(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if target := _MOVED.get(f"{self.__name__.removeprefix('wgtensor.')}.{name}"):
            module, _, attribute = target.partition(":")
            return getattr(importlib.import_module(f"wgtensor.{module}"), attribute)
        for home in () if name.startswith("_") else map(importlib.import_module, _PUBLIC_HOMES):
            if name in home.__all__:
                return getattr(home, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def register_old_paths() -> None:
    sys.modules.update({f"wgtensor.{old}": _Forwarder(f"wgtensor.{old}") for old in _GONE})


def publish(module_name: str) -> None:
    """Makes a public module the home of the classes and functions in its `__all__`, which is what pickles record."""
    module = sys.modules[module_name]
    _published.add(module_name)
    for name in module.__all__:
        _rehome(getattr(module, name), module, name)


def _rehome(target: Any, module: ModuleType, path: str) -> None:
    if not (inspect.isclass(target) or inspect.isfunction(target)):
        return
    if not target.__module__.startswith("wgtensor.") or target.__module__ in _published:
        return
    if inspect.isclass(target) and vars(target).get("__annotations__"):
        # `typing.get_type_hints` would look their names up in the new home.
        with suppress(NameError):
            target.__annotations__ = inspect.get_annotations(target, eval_str=True)
    target.__module__ = module.__name__
    if getattr(module, target.__qualname__, None) is not target:
        target.__qualname__ = path
    for name, member in vars(target).items() if inspect.isclass(target) else ():
        if inspect.isclass(member) and not name.startswith("_"):
            _rehome(member, module, f"{path}.{name}")
