"""The Tensor class and its protocols."""

from wgtensor._tensor.tensor import HookHandle, Tensor

__all__ = ["HookHandle", "Tensor"]
