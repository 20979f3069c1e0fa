"""The base of layers that only remember a function's settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from wgtensor.kernels.core import ArrayLike
from wgtensor.nn.module import Module


class FunctionLayer(Module):
    """Calls its function with settings that it keeps as attributes of the same names."""

    _function: ClassVar[Callable[..., Any]]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        vars(self).update(settings)

    def forward(self, x: ArrayLike) -> Any:
        return type(self)._function(x, **{name: getattr(self, name) for name in self._setting_names})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._setting_names)
