"""The Tensor class. Its methods are the free functions in `ops`, bound in the class body."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import gradients, interop, methods, pickling, printing
from wgtensor._tensor.pytorch import PyTorchMethods
from wgtensor.graph.nodes import Hook, Node, Variable, make_leaf
from wgtensor.graph.observing import interceptors
from wgtensor.kernels import core
from wgtensor.kernels.core import ArrayLike
from wgtensor.ops import views, writes
from wgtensor.ops.arrays import indexing, manipulation, repetition, searching, sorting
from wgtensor.ops.math import elementwise, logic, rounding
from wgtensor.ops.products import contractions, matmul
from wgtensor.ops.reducing import reductions, scans
from wgtensor.ops.writes import in_place
from wgtensor.runtime.adapters import Adapter
from wgtensor.stream import replays, stream

Operator = Callable[["Tensor", ArrayLike], "Tensor"]

_OPERANDS = (Variable, float, int, complex, list, tuple, range)


def _is_operand(other: object) -> bool:
    """An operator leaves anything else to that object's own methods, so that `tensor == None` is False."""
    return isinstance(other, _OPERANDS) or hasattr(type(other), "__array__")


def _operator(function: Callable[[Any, Any], Any]) -> Operator:
    direct = getattr(function, "__wrapped__", function)

    def method(self: Tensor, other: ArrayLike) -> Tensor:
        if not interceptors and isinstance(other, _OPERANDS):
            return direct(self, other)
        return function(self, other) if _is_operand(other) else NotImplemented

    return method


def _reflected(function: Callable[[Any, Any], Any]) -> Operator:
    return lambda self, other: function(other, self) if _is_operand(other) else NotImplemented


def _unary(function: Callable[[Any], Tensor]) -> Callable[[Tensor], Tensor]:
    """The Array API standard wants every operator's first parameter to be named `self`."""
    return lambda self: function(self)


def _operators(function: Callable[[Any, Any], Tensor]) -> tuple[Operator, Operator, Operator]:
    """The plain, reflected and in-place methods of a binary op."""
    return _operator(function), _reflected(function), _operator(in_place(function))


class HookHandle:
    """What `Tensor.register_hook` returns."""

    def __init__(self, hooks: dict[object, Hook]) -> None:
        self._hooks = hooks

    def remove(self) -> None:
        self._hooks.pop(self, None)


class Tensor(Variable, PyTorchMethods):
    """An array on the device that records the ops applied to it. Make one with `tensor` or `asarray`.

    Attributes:
        dtype: The type of its elements, which is a NumPy dtype.
    """

    __slots__ = ("_frozen", "_guard", "_view_advice")

    #: Unset on most tensors.
    _guard: views.Guard
    #: Set on a copy where PyTorch would have given a view: the advice for someone who writes to it as if it were one.
    _view_advice: str
    #: The node, with its hooks, of a leaf whose `requires_grad` was switched off.
    _frozen: Node | None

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
        if wanted and not dtypes.has_gradients(self.dtype):
            raise TypeError(f"requires_grad: only float tensors have gradients, not {self.dtype}")
        if wanted and self._storage.is_packed:
            raise TypeError("requires_grad: a quantised weight cannot be trained; train an adapter, or a copy() of it")
        if not wanted:
            self._node, self._frozen = None, node
        elif hasattr(self, "_frozen"):
            self._node = self._frozen
        else:
            make_leaf(self)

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

    backward = gradients.backward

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

    def retain_grad(self) -> None:
        """Has backward passes fill `grad` although this tensor is not a leaf."""
        node = self._graph_node()
        if node is None:
            raise RuntimeError("retain_grad: this tensor does not require a gradient")
        if node.leaf is not None:
            return
        owner = weakref.ref(self)

        def keep(gradient: Tensor) -> None:
            if (tensor := owner()) is not None:
                tensor.grad = gradient.copy() if tensor.grad is None else tensor.grad + gradient

        if node.hooks is None:
            node.hooks = {}
        node.hooks["retain_grad"] = keep

    detach = views.detach

    def numpy(self) -> np.ndarray:
        """A copy on the host. It waits for the work that computes the tensor."""
        return core.download(self)

    def item(self, *index: Any) -> Any:
        """The only element, or the one at a flat index or at an index for each axis, as a Python scalar."""
        if len(index) == 1 and not isinstance(index[0], tuple):
            return self.detach().reshape(self.size)[index].item()
        if index:
            return self.detach()[index[0] if len(index) == 1 else index].item()
        return interop.item(self, "item", ValueError)

    def tolist(self) -> Any:
        """The elements as nested lists of Python scalars."""
        return self.numpy().tolist()

    def tobytes(self) -> bytes:
        """The elements as `ndarray.tobytes` gives them."""
        return self.numpy().tobytes()

    @property
    def data(self) -> Tensor:
        """As `detach`. Assigning to it gives this tensor a copy of other elements, in its own shape and type.

        Earlier aliases, such as an earlier `data`, keep the old elements. A view is overwritten in place.
        """
        return self.detach()

    @data.setter
    def data(self, source: ArrayLike) -> None:
        source = core.as_tensor(source, "data")
        if source.shape != self.shape:
            raise ValueError(f"data: a tensor keeps its shape {self.shape}, and cannot take {source.shape}")
        if source._storage is self._storage and source._layout is self._layout:
            return
        if self._base is not None or hasattr(self, "_guard") or self._storage.is_packed or replays.is_dry_run():
            writes.assign(self.detach(), source.detach(), "data")
        else:
            copy = core.converted(source, self.dtype)
            self._storage, self._layout = copy._storage, copy._layout

    @property
    def device(self) -> Adapter:
        """The adapter that holds every tensor of this process."""
        return stream.device.adapter

    @property
    def itemsize(self) -> int:
        """The bytes of one element on the host."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements on the host."""
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in units of `itemsize` bytes an element, as in NumPy."""
        return tuple(stride * self.dtype.itemsize for stride in self._layout.strides)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return manipulation.transpose(self)

    mT = property(views.matrix_transpose)
    real = property(elementwise.real)
    imag = property(elementwise.imag)

    # ndarray's methods.
    all = reductions.all
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    prod = reductions.prod
    std = reductions.std
    sum = reductions.sum
    trace = reductions.trace
    var = reductions.var
    astype = views.astype
    copy = views.copy
    diagonal = manipulation.diagonal
    ravel = manipulation.ravel
    squeeze = manipulation.squeeze
    swapaxes = manipulation.swapaxes
    fill = methods.fill
    flatten = methods.flatten
    reshape = methods.reshape
    sort = methods.sort
    to_device = methods.to_device
    transpose = methods.transpose
    view = methods.view
    clip = elementwise.clip
    conj = elementwise.conj
    conjugate = elementwise.conjugate
    dot = contractions.dot
    repeat = repetition.repeat
    round = rounding.round
    argsort = sorting.argsort
    cumprod = scans.cumprod
    cumsum = scans.cumsum
    nonzero = searching.nonzero
    searchsorted = searching.searchsorted
    take = indexing.take

    __add__, __radd__, __iadd__ = _operators(elementwise.add)
    __sub__, __rsub__, __isub__ = _operators(elementwise.subtract)
    __mul__, __rmul__, __imul__ = _operators(elementwise.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(elementwise.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(elementwise.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(elementwise.remainder)
    __pow__, __rpow__, __ipow__ = _operators(elementwise.pow)
    __matmul__, __rmatmul__, __imatmul__ = _operators(matmul.matmul)
    __and__, __rand__, __iand__ = _operators(logic.bitwise_and)
    __or__, __ror__, __ior__ = _operators(logic.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(logic.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(logic.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(logic.bitwise_right_shift)
    __divmod__, __rdivmod__ = _operator(elementwise.divmod), _reflected(elementwise.divmod)
    __neg__ = _unary(elementwise.negative)
    __pos__ = _unary(elementwise.positive)
    __abs__ = _unary(elementwise.abs)
    __invert__ = _unary(logic.bitwise_invert)
    __round__ = rounding.round

    __eq__ = _operator(logic.equal)  # type: ignore[assignment]
    __ne__ = _operator(logic.not_equal)  # type: ignore[assignment]
    __lt__ = _operator(logic.less)
    __le__ = _operator(logic.less_equal)
    __gt__ = _operator(logic.greater)
    __ge__ = _operator(logic.greater_equal)
    # By identity, so that parameters can be keys.
    __hash__ = object.__hash__

    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __len__ = methods.length
    __iter__ = methods.iterate
    __contains__ = methods.contains

    __bool__ = interop.to_bool
    __index__ = interop.to_index

    def __int__(self) -> int:
        return int(interop.item(self, "int"))

    def __float__(self) -> float:
        return float(interop.item(self, "float"))

    def __complex__(self) -> complex:
        return complex(interop.item(self, "complex"))

    __repr__ = printing.to_repr
    __str__ = printing.to_str
    __format__ = printing.to_format

    __reduce__ = pickling.reduce_tensor
    __setstate__ = pickling.set_state
    __copy__ = pickling.shallow_copy
    __deepcopy__ = pickling.deep_copy

    __array__ = interop.to_array
    __array_function__ = interop.array_function
    __array_namespace__ = interop.array_namespace
    __array_ufunc__ = interop.array_ufunc
    __dlpack__ = interop.to_dlpack
    __dlpack_device__ = interop.dlpack_device

    _follow_base = writes.follow_base
