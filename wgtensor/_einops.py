"""Teaches einops about tensors, whichever of the two is imported first, without importing it."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from wgtensor._tensor import Tensor
from wgtensor.dtypes import is_float
from wgtensor.ops.arrays import creation, manipulation, repetition
from wgtensor.ops.products import contractions


@cache
def _define_backend(base: type) -> type:
    """einops finds its backends among the subclasses of `base`. The cache keeps this one alive."""

    class Backend(base):
        framework_name = "wgtensor"

        from_numpy = staticmethod(creation.asarray)
        to_numpy = staticmethod(Tensor.numpy)
        arange = staticmethod(creation.arange)
        stack_on_zeroth_dimension = staticmethod(manipulation.stack)
        add_axis = staticmethod(manipulation.expand_dims)
        concat = staticmethod(manipulation.concat)
        tile = staticmethod(repetition.tile)
        einsum = staticmethod(contractions.einsum)

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Tensor)

        def is_float_type(self, x: Tensor) -> bool:
            return is_float(x.dtype)

    return Backend


def _register() -> bool:
    base = getattr(sys.modules.get("einops._backends"), "AbstractBackend", None)
    return base is not None and bool(_define_backend(base))


class _ImportWatcher:
    """Finds no module. It only hears of einops importing its later modules, by when its backends are loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("einops."):
            _register()


def register_when_imported() -> None:
    if not _register():
        sys.meta_path.insert(0, _ImportWatcher())
