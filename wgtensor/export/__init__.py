"""Turns functions of tensors, training steps included, into a folder that runs in a browser."""

import sys
import types
from typing import Any

from wgtensor._released import publish
from wgtensor.export._export import export
from wgtensor.export._recording import ExportError

__all__ = ["ExportError", "export"]
publish(__name__)


class _CallableModule(types.ModuleType):
    """`wg.export` is this package, and `wg.export(...)` means its function."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return export(*args, **kwargs)


sys.modules[__name__].__class__ = _CallableModule
