"""The tensors that a module trains."""

from __future__ import annotations

from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor, converted


class Parameter(Tensor):
    """A tensor that a `Module` lists in `parameters()` once it is one of its attributes.

    It shares the memory of a contiguous tensor, and copies anything else.

    >>> nn.Parameter(np.zeros((2, 3))).requires_grad
    True
    """

    _keeps_half_copy = True

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        source = as_tensor(data, "Parameter")
        # Optimisers update a whole storage in one pass.
        is_whole = source._layout.is_dense and source.size == source._storage.value.size
        super().__init__(source if is_whole else converted(source), requires_grad)
