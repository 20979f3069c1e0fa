"""Ops that users define: their gradients here, and their WGSL in `user_kernel`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from wgtensor import dtypes
from wgtensor.graph.history import History, record_several
from wgtensor.graph.modes import grad_mode, switched
from wgtensor.graph.nodes import Rule, Variable, needs_grad
from wgtensor.graph.observing import observing
from wgtensor.graph.trees import map_leaves, tensors_in
from wgtensor.kernels.core import as_tensor, converted, filled
from wgtensor.layout import Layout
from wgtensor.ops.batching import (
    Level,
    all_examples,
    batched_at,
    hide_all,
    inside,
    levels_of,
    on_all_examples,
    open_levels,
    show_all,
)
from wgtensor.transforms.user_kernel import kernel

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = ["Function", "kernel"]

#: Gives a tensor that `forward` has kept its place in the graph.
_Tie: TypeAlias = Callable[[History, "Tensor"], "Tensor"]
_NO_HISTORY = (
    "its gradient uses a tensor that forward computed, which has no history and so cannot be "
    "differentiated; save the inputs or outputs, and compute that tensor in backward"
)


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

    It has second derivatives if `backward` is written in ops, on saved inputs and outputs. Under `vmap` both
    methods are batched like any other code. If the class defines `setup_context(ctx, inputs, output)`, as in
    PyTorch, `forward` takes no `ctx`.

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
        rule = _UserRule(cls, context)
        args = rule.take_inputs(args)
        tracked = [(x._storage, x._storage.version) for x in map(all_examples, args) if needs_grad(x)]
        with switched(grad_mode, False), observing(rule.follow) if tracked else nullcontext():
            if set_up := getattr(cls, "setup_context", None):
                result = cls.forward(*args, **kwargs)
                set_up(context, args, result)
            else:
                result = cls.forward(context, *args, **kwargs)
        if any(storage.version != version for storage, version in tracked):
            raise RuntimeError(f"{name}: forward changed an input that needs a gradient in place; change a copy")
        is_single = not isinstance(result, tuple | list)
        results = [result] if is_single else list(result)
        if not any(isinstance(each, Variable | np.ndarray | np.generic) for each in results):
            raise TypeError(f"{name}: forward must return a tensor or a tuple of them, not {type(result).__name__}")

        constant = {id(each) for each in context._constant_outputs}
        taken = {all_examples(each)._storage for each in tensors_in((args, kwargs))}
        outputs = [_own_output(each, taken, name, rule.levels) for each in results]
        if tracked:
            rule.record(args, outputs, [id(each) not in constant for each in results])
        if is_single:
            return outputs[0]
        return type(result)(*outputs) if hasattr(result, "_fields") else tuple(outputs)


def _own_output(result: Any, taken: set[Any], name: str, levels: Sequence[Level]) -> Any:
    """A tensor with no history, which shares memory with no argument and no other output."""
    if not isinstance(result, Variable | np.ndarray | np.generic):
        return result

    def own(tensor: Tensor) -> Tensor:
        if tensor._storage in taken or (levels and tensor._layout.is_broadcast):
            return converted(tensor)
        taken.add(tensor._storage)
        return tensor.detach()

    return on_all_examples(own, batched_at(as_tensor(result, name), levels))


def _identity(x: Tensor) -> tuple[int, Layout]:
    """The same for two tensors that show the same elements. It keeps no memory alive."""
    return x._storage.serial, x._layout


class _UserRule(Rule):
    """Calls a `Function`'s backward. Under `vmap` the graph holds all the examples, and that method sees one.

    What `forward` computed has no history. So this follows which of it depends on the inputs, and a further
    derivative that would need that history raises.
    """

    def __init__(self, function: type[Function], context: FunctionContext) -> None:
        self.name, self._function, self._context = function.__name__, function, context
        self.levels = open_levels.get() if any(context.needs_input_grad) else ()
        self._inputs: dict[tuple[int, Layout], int] = {}
        self._outputs: dict[tuple[int, Layout], int] = {}
        #: The storages that depend on an input, and whether one of them was read back.
        self._derived: set[int] = set()
        self._has_left_device = False

    def take_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        args = tuple(batched_at(each, self.levels) if needs_grad(each) else each for each in args)
        self._inputs = {_identity(all_examples(each)): index for index, each in enumerate(args) if needs_grad(each)}
        self._derived = {serial for serial, _ in self._inputs}
        self._arguments = {i: weakref.ref(all_examples(x)) for i, x in enumerate(args) if isinstance(x, Variable)}
        return args

    def follow(self, label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if any(isinstance(x, Variable) and all_examples(x)._storage.serial in self._derived for x in inputs):
            self._derived.update(each._storage.serial for each in outputs if dtypes.has_gradients(each.dtype))
            self._has_left_device |= label == "readback"

    def record(self, args: tuple[Any, ...], outputs: list[Any], is_differentiable: list[bool]) -> None:
        context, whole = self._context, [all_examples(each) for each in outputs]
        self._kinds = [(each.shape, each.dtype) if isinstance(each, Variable) else None for each in outputs]
        self._positions = [
            position
            for position, kind in enumerate(self._kinds)
            if kind is not None and dtypes.has_gradients(kind[1]) and is_differentiable[position]
        ]
        self._outputs = {_identity(whole[position]): index for index, position in enumerate(self._positions)}
        saved, context.saved_tensors, context._constant_outputs = context.saved_tensors, (), ()
        self._saved_levels = [levels_of(each) for each in saved]
        # Decided now, since under a checkpoint backward gets other tensors with the same values.
        self._ties = [None if each is None else self._tie_for(all_examples(each)) for each in saved]
        differentiable = [whole[position] for position in self._positions]
        record_several(self, differentiable, [*map(all_examples, args)], [*map(all_examples, saved)])

    def backward(self, reached: Sequence[Tensor | None], /, *saved: Tensor | None) -> list[Tensor | None]:
        with inside(self.levels):
            return self._call(reached, saved)

    def _call(self, reached: Sequence[Tensor | None], saved: Sequence[Tensor | None]) -> list[Tensor | None]:
        context, given = self._context, dict(zip(self._positions, reached, strict=True))
        # Copies, which mostly fuse away, leave the user free to change or keep what passes through.
        gradients = [
            kind
            and (filled(kind[0], 0, kind[1]) if (g := given.get(place)) is None else hide_all(g.copy(), self.levels))
            for place, kind in enumerate(self._kinds)
        ]
        pairs = zip(saved, self._saved_levels, strict=True)
        context.saved_tensors = tuple(None if each is None else hide_all(each, levels) for each, levels in pairs)
        try:
            result = self._function.backward(context, *gradients)
        finally:
            context.saved_tensors = ()
        results = list(result) if isinstance(result, tuple | list) else [result]
        count = len(context.needs_input_grad)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(f"{self.name}: backward gave {len(results)} gradients for {count} arguments")
        return [
            show_all(as_tensor(each, self.name), self.levels).copy() if needed and each is not None else None
            for each, needed in zip(results, context.needs_input_grad, strict=False)
        ]

    def composed_backward(self, history: History, reached: Sequence[Any], /, *saved: Any) -> list[Tensor | None]:
        def tied(x: Any) -> Any:
            return on_all_examples(lambda each: self._tie_for(each)(history, each), x) if isinstance(x, Variable) else x

        readbacks: list[bool] = []

        def note_readback(label: str, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            if label == "readback" and dtypes.has_gradients(inputs[0].dtype):
                readbacks.append(True)

        attributes = vars(self._context)
        before = attributes.copy()
        try:
            attributes.update(map_leaves(tied, before))
            with observing(note_readback):
                results = self.backward(
                    reached, *(tie and tie(history, x) for tie, x in zip(self._ties, saved, strict=True))
                )
        finally:
            attributes.update(before)
        if not grad_mode.get() or not (readbacks or self._has_left_device):
            return results
        reason = "it reads tensors back to the host, so its gradient cannot be differentiated"
        zero = history.refusing(filled((), 0, dtypes.float32), reason, *(reached if readbacks else ()))
        return [None if each is None else each + zero for each in results]

    def _tie_for(self, kept: Tensor) -> _Tie:
        identity = _identity(kept)
        # Two arguments may show the same elements and yet have different histories.
        index = next((i for i, each in self._arguments.items() if each() is kept), self._inputs.get(identity))
        if index is not None:
            return lambda history, x: history.input(index, x)
        if (position := self._outputs.get(identity)) is not None:
            return lambda history, x: history.output(x, position)
        if identity[0] in self._derived and dtypes.has_gradients(kept.dtype):
            return lambda history, x: history.refusing(x, _NO_HISTORY)
        return lambda history, x: x
