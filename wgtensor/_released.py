"""Keeps the internal paths that released pickles name loading, wherever their contents now live."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

#: For each room, the modules in it that used to lie directly in `ops`.
_FROM_OPS = {
    "kernels": "tuning",
    "ops.math": "elementwise exponentials trigonometry rounding logic",
    "ops.arrays": "creation manipulation repetition indexing selection subscripts searching sets sorting",
    "ops.reducing": "reductions scans statistics",
    "ops.products": "matmul contractions",
    "ops.neural": "activations attention batch_norm convolution cross_entropy dropout embedding losses "
    "normalization pooling rotary softmax",
    "transforms": "anomaly recompute custom user_kernel",
    "_tensor": "methods interop printing pickling",
}
_MOVED = {f"ops.{name}": f"{room}.{name}" for room, names in _FROM_OPS.items() for name in names.split()}
_MOVED["autograd.modes"] = "graph.modes"


class _Forwarder(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module("wgtensor." + _MOVED[self.__name__.removeprefix("wgtensor.")]), name)


def register_old_paths() -> None:
    sys.modules.update({f"wgtensor.{old}": _Forwarder(f"wgtensor.{old}") for old in _MOVED})
