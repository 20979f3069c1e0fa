"""The Tensor class and its protocols."""

from wgtensor._tensor.batched import BatchedTensor
from wgtensor._tensor.tensor import HookHandle, Tensor

__all__ = ["BatchedTensor", "HookHandle", "Tensor"]
