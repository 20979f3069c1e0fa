"""The Tensor class. Its methods are the free functions in `ops`, bound in the class body."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wgtensor.autograd.backward import run_backward
from wgtensor.autograd.graph import Hook, Variable, make_leaf, wrap
from wgtensor.ops import core, elementwise, indexing, reductions, views
from wgtensor.ops.core import ArrayLike
from wgtensor.ops.formula import in_place


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, ArrayLike], Tensor]:
    return lambda self, other: function(other, self)


class HookHandle:
    """What `Tensor.register_hook` returns."""

    def __init__(self, hooks: dict[object, Hook]) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Tensor(Variable):
    """An array on the device that records the ops applied to it. Make one with `tensor` or `asarray`."""

    __slots__ = ()

    def __init__(self, data: ArrayLike, requires_grad: bool = False) -> None:
        source = core.as_tensor(data, type(self).__name__)
        self._storage, self._layout, self.dtype = source._storage, source._layout, source.dtype
        self._node = self._base = self._base_node = self._grad = None
        self.requires_grad = requires_grad

    @property
    def requires_grad(self) -> bool:
        """Whether backward passes compute a gradient for this tensor."""
        return self._graph_node() is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        node = self._graph_node()
        if bool(wanted) == (node is not None):
            return
        if node is not None and node.leaf is None:
            raise RuntimeError("requires_grad: only a leaf can be switched off; use detach()")
        if wanted and self.dtype.kind != "f":
            raise TypeError(f"requires_grad: only float tensors have gradients, not {self.dtype}")
        self._storage.edition += 1
        if wanted:
            make_leaf(self)
        else:
            self._node = None

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Sets `requires_grad`, and returns this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor. Only leaves keep a `grad`."""
        node = self._graph_node()
        return node is None or node.leaf is not None

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that backward passes have sent to this leaf."""
        if Variable._grad_watcher is not None:
            Variable._grad_watcher(self, False)
        return self._grad

    @grad.setter
    def grad(self, gradient: ArrayLike | None) -> None:
        if gradient is not None:
            gradient = core.as_tensor(gradient, "grad")
            if gradient.shape != self.shape or gradient.dtype is not self.dtype:
                raise ValueError(
                    f"grad: needs {self.dtype} of shape {self.shape}, not {gradient.dtype} of shape {gradient.shape}"
                )
        if Variable._grad_watcher is not None:
            Variable._grad_watcher(self, True)
        self._grad = gradient

    def backward(self, gradient: ArrayLike | None = None, retain_graph: bool = False) -> None:
        """Adds the gradient of this tensor to the `grad` of each leaf that it depends on.

        >>> x = wg.tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad.tolist()
        [2.0, 4.0]
        """
        node = self._graph_node()
        if node is None:
            raise RuntimeError("backward: this tensor does not depend on any that requires a gradient")
        if gradient is None and self.size != 1:
            raise ValueError(f"backward: a tensor of shape {self.shape} needs a gradient argument of that shape")
        seed = core.filled(self.shape, 1, self.dtype) if gradient is None else core.as_tensor(gradient, "backward")
        if seed.shape != self.shape:
            raise ValueError(f"backward: the gradient has shape {seed.shape}, but the tensor has {self.shape}")
        run_backward([(node, seed)], retain_graph)

    def register_hook(self, hook: Hook) -> HookHandle:
        """Has backward call `hook(gradient)` for this tensor. What it returns, if not None, flows on instead."""
        node = self._graph_node()
        if node is None:
            raise RuntimeError("register_hook: this tensor does not require a gradient")
        if node.hooks is None:
            node.hooks = {}
        handle = HookHandle(node.hooks)
        node.hooks[handle] = hook
        return handle

    def detach(self) -> Tensor:
        """The same memory, with no history."""
        return wrap(self._storage, self._layout)

    def numpy(self) -> np.ndarray:
        """A copy on the host. It waits for the work that computes the tensor."""
        return core.download(self)

    def item(self) -> Any:
        """The only element, as a Python scalar."""
        if self.size != 1:
            raise ValueError(f"item: needs exactly one element, not shape {self.shape}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The elements as nested lists of Python scalars."""
        return self.numpy().tolist()

    def reshape(self, *shape: Any, copy: bool | None = None) -> Tensor:
        """As `reshape`, with the sizes as one argument or several."""
        return views.reshape(self, shape[0] if len(shape) == 1 else shape, copy=copy)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return views.permute_dims(self, range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        return views.matrix_transpose(self)

    _follow_base = views.follow_base
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    astype = views.astype
    copy = views.copy
    sum = reductions.sum
    mean = reductions.mean
    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    min = reductions.min
    prod = reductions.prod
    std = reductions.std
    var = reductions.var

    __neg__ = elementwise.negative
    __add__ = elementwise.add
    __radd__ = _reflected(elementwise.add)
    __iadd__ = in_place(elementwise.add)
    __sub__ = elementwise.subtract
    __rsub__ = _reflected(elementwise.subtract)
    __isub__ = in_place(elementwise.subtract)
    __mul__ = elementwise.multiply
    __rmul__ = _reflected(elementwise.multiply)
    __imul__ = in_place(elementwise.multiply)
    __truediv__ = elementwise.divide
    __rtruediv__ = _reflected(elementwise.divide)
    __itruediv__ = in_place(elementwise.divide)
