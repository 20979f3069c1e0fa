"""Ops that users define: their gradients here, and their WGSL in `user_kernel`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor.dtypes import DType, has_gradients
from wgtensor.graph.backward import record_several
from wgtensor.graph.modes import grad_mode, switched
from wgtensor.graph.nodes import Variable, needs_grad
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels.core import as_tensor, converted, filled
from wgtensor.layout import Shape
from wgtensor.transforms.user_kernel import kernel

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["Function", "kernel"]


class FunctionContext:
    """Carries whatever `Function.forward` stores on it to `Function.backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        #: For each argument of `apply`, whether backward must give its gradient.
        self.needs_input_grad = needs_input_grad
        #: In backward, the tensors that were given to `save_for_backward`.
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._constant_outputs: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for backward, which raises if one of them has been changed in place by then."""
        for each in tensors:
            if each is not None and not isinstance(each, Variable):
                raise TypeError(f"save_for_backward: takes tensors; store a {type(each).__name__} as an attribute")
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Names outputs through which no gradient flows."""
        self._constant_outputs += outputs


class Function:
    """An op with its own gradient. Subclass it, write `forward` and `backward`, and call `apply`.

    >>> class Square(wg.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x * x
    ...     @staticmethod
    ...     def backward(ctx, gradient):
    ...         (x,) = ctx.saved_tensors
    ...         return 2 * x * gradient
    >>> x = wg.tensor([3.0], requires_grad=True)
    >>> Square.apply(x).backward()
    >>> x.grad.tolist()
    [6.0]
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Returns a tensor or a tuple. No graph is recorded inside it."""
        raise NotImplementedError("a subclass of Function must define forward")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """Takes a gradient for each output, and returns one, or None, for each positional argument."""
        raise NotImplementedError("a subclass of Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and has backward passes call `backward`."""
        name = cls.__name__
        if any(map(needs_grad, tensors_in([kwargs, *(each for each in args if not isinstance(each, Variable))]))):
            raise TypeError(f"{name}: a tensor that needs a gradient must be a positional argument of its own")
        context = FunctionContext(tuple(map(needs_grad, args)))
        tracked = [(each._storage, each._storage.version) for each in args if needs_grad(each)]
        with switched(grad_mode, False):
            result = cls.forward(context, *args, **kwargs)
        if any(storage.version != version for storage, version in tracked):
            raise RuntimeError(f"{name}: forward changed an input that needs a gradient in place; change a copy")
        is_single = not isinstance(result, tuple | list)
        results = [result] if is_single else list(result)
        if not any(isinstance(each, Variable | np.ndarray | np.generic) for each in results):
            raise TypeError(f"{name}: forward must return a tensor or a tuple of them, not {type(result).__name__}")

        constant = {id(each) for each in context._constant_outputs}
        taken = {each._storage for each in tensors_in((args, kwargs))}
        outputs = [_own_output(each, taken, name) for each in results]
        positions = [
            position
            for position, each in enumerate(outputs)
            if isinstance(each, Variable) and has_gradients(each.dtype) and id(results[position]) not in constant
        ]
        saved, context.saved_tensors, context._constant_outputs = context.saved_tensors, (), ()
        kinds = [(each.shape, each.dtype) if isinstance(each, Variable) else None for each in outputs]
        backward = _Backward(cls, context, kinds, positions)
        record_several(name, [outputs[position] for position in positions], args, backward, saved)
        if is_single:
            return outputs[0]
        return type(result)(*outputs) if hasattr(result, "_fields") else tuple(outputs)


def _own_output(result: Any, taken: set[Any], name: str) -> Any:
    """A tensor with no history, which shares memory with no argument and no other output."""
    if not isinstance(result, Variable | np.ndarray | np.generic):
        return result
    tensor = as_tensor(result, name)
    if tensor._storage in taken:
        return converted(tensor)
    taken.add(tensor._storage)
    return tensor.detach()


class _Backward:
    def __init__(
        self, op: type[Function], context: FunctionContext, kinds: list[tuple[Shape, DType] | None], wanted: list[int]
    ) -> None:
        self._op = op
        self._context = context
        self._kinds = kinds
        self._positions = wanted

    def __call__(self, reached: Sequence[Tensor | None], *saved: Tensor | None) -> list[Tensor | None]:
        name, context = self._op.__name__, self._context
        given = dict(zip(self._positions, reached, strict=True))
        # Copies, which mostly fuse away, leave the user free to change or keep what passes through.
        gradients = [
            kind and (filled(kind[0], 0, kind[1]) if (each := given.get(position)) is None else converted(each))
            for position, kind in enumerate(self._kinds)
        ]
        context.saved_tensors = saved
        try:
            result = self._op.backward(context, *gradients)
        finally:
            context.saved_tensors = ()
        results = list(result) if isinstance(result, tuple | list) else [result]
        count = len(context.needs_input_grad)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(f"{name}: backward gave {len(results)} gradients for {count} arguments")
        return [
            converted(as_tensor(each, name)) if needed and each is not None else None
            for each, needed in zip(results, context.needs_input_grad, strict=False)
        ]
