"""Teaches einops about tensors, whichever of the two is imported first."""

from __future__ import annotations

from contextlib import suppress
from functools import cache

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


def register() -> None:
    """einops has no way to find a backend later, so where it is installed, it is imported now."""
    with suppress(ImportError):
        from einops._backends import AbstractBackend

        _define_backend(AbstractBackend)
