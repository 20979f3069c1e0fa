"""The tensors that a module holds."""

from __future__ import annotations

from wgtensor._tensor import Tensor
from wgtensor.dtypes import DType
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


class Buffer(Tensor):
    """A tensor that a `Module` lists in `buffers()` once it is one of its attributes, as after `register_buffer`.

    It shares a tensor's memory. Only a `persistent` one is in `state_dict`.

    >>> layer = nn.Module()
    >>> layer.count = nn.Buffer(wg.zeros(()))
    >>> list(layer.state_dict())
    ['count']
    """

    def __init__(self, data: ArrayLike = (), *, persistent: bool = True) -> None:
        source = as_tensor(data, "Buffer")
        super().__init__(source, source.requires_grad)
        self.persistent = persistent


def change_type(leaf: Tensor, dtype: DType) -> None:
    """Converts a leaf and its gradient. It stays the object that optimisers and other modules hold."""
    copy, gradient = converted(leaf, dtype), leaf.grad
    leaf._storage, leaf._layout, leaf.dtype = copy._storage, copy._layout, dtype
    for node in (leaf._node, getattr(leaf, "_frozen", None)):
        if node is not None:
            node.dtype = dtype
    leaf.grad = None if gradient is None else converted(gradient, dtype)
