"""Derivatives of functions. They share the one graph, and tell their own inputs from any other by new nodes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor._tensor.gradients import gradients
from wgtensor.graph.backward import ancestors
from wgtensor.graph.history import alias
from wgtensor.graph.modes import grad_mode, is_differentiated, switched
from wgtensor.graph.nodes import Variable, needs_grad, next_order, recomputer
from wgtensor.graph.trees import leaves_of, map_leaves, matched, tensors_in, with_leaves
from wgtensor.kernels.core import as_tensor, filled
from wgtensor.ops.batching import batched_at, on_all_examples, open_levels, writable_like

ArgNums: TypeAlias = int | Sequence[int]
#: What counts as a tensor among nested arguments.
ARRAYS = (Variable, np.ndarray)


def float_tensors(op: str, what: str, tree: Any) -> list[Tensor]:
    tensors = []
    for leaf in leaves_of(tree, ARRAYS):
        if not isinstance(leaf, (*ARRAYS, float, np.floating)):
            raise TypeError(f"{op}: {what} must be float tensors, perhaps in containers, not {type(leaf).__name__}")
        tensors.append(as_tensor(leaf, op))
        if not dtypes.has_gradients(tensors[-1].dtype):
            raise TypeError(f"{op}: {what} must be float tensors, not {tensors[-1].dtype}")
    if not tensors:
        raise ValueError(f"{op}: {what} hold no tensor")
    return tensors


def _directions(op: str, what: str, tree: Any, given: Any, tensors: Sequence[Tensor]) -> list[Tensor]:
    """What `given` has for each of `tensors`, which are the leaves of `tree`."""
    found = [as_tensor(each, op) for each in matched(tree, given, f"{op}: the {what}", ARRAYS)]
    for each, tensor in zip(found, tensors, strict=True):
        if each.shape != tensor.shape:
            raise ValueError(f"{op}: one of the {what} has shape {each.shape}, where {tensor.shape} is needed")
        if each.dtype is dtypes.complex64:
            dtypes.check_keeps_imaginary(tensor.dtype, op)
    return found


def _own_input(x: Tensor) -> Tensor:
    return alias(x) if x._graph_node() is not None else x.detach().requires_grad_()


class Linearized:
    """One run of a function, from which gradients can be pulled back to its arguments.

    Attributes:
        is_watched: Something outside needs the gradients of these derivatives. If not, they are first-order
            work for the fused kernels, and the results have no history.
    """

    def __init__(self, op: str, function: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool = False) -> None:
        self._op, self.primals, self._levels = op, primals, open_levels.get()
        self._is_recording, self._start = grad_mode.get(), next_order()
        given = float_tensors(op, "the arguments to differentiate", primals)
        # An enclosing checkpoint could not run again to serve a pass that is part of it.
        with switched(grad_mode, True), switched(recomputer, None), switched(is_differentiated, True):
            # Under vmap every example gets its own view of an argument, and so its own gradient.
            sources = [batched_at(x if self._is_recording else x.detach(), self._levels) for x in given]
            self.inputs = [on_all_examples(_own_input, x) for x in sources]
            result = function(*with_leaves(primals, self.inputs, ARRAYS))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{op}: with has_aux=True the function must return a pair, (output, aux)")
        self._result, aux = result if has_aux else (result, None)
        self.outputs = float_tensors(op, "the function's results", self._result)
        self.is_watched = self._reaches_outside(self.outputs)
        self.result = self._result if self.is_watched else _detached(self._result)
        self.aux = aux if self._reaches_outside(tensors_in(aux)) else _detached(aux)

    def _reaches_outside(self, tensors: Sequence[Tensor]) -> bool:
        roots = [node for each in tensors if (node := each._graph_node()) is not None]
        return self._is_recording and any(node.order < self._start for node in ancestors(roots, self._start))

    def pull_back(
        self,
        seeds: Sequence[Tensor],
        retain_graph: bool = True,
        create_graph: bool | None = None,
        calls_hooks: bool = True,
    ) -> list[Tensor]:
        """The gradient of each input, from one for each output."""
        if create_graph is None:
            create_graph = grad_mode.get() and (self.is_watched or any(map(needs_grad, seeds)))
        with switched(recomputer, None):
            found = gradients(
                self.outputs, seeds, self.inputs, retain_graph or create_graph, create_graph, self._levels, calls_hooks
            )
        pairs = zip(found, self.inputs, strict=True)
        return [writable_like(filled(x.shape, 0, x.dtype), x) if each is None else each for each, x in pairs]

    def transposed(self) -> Linearized:
        """A run of `pull_back`, which is linear. Pulling back through it takes the inputs' changes to the outputs'."""
        zeros = tuple(filled(each.shape, 0, each.dtype) for each in self.outputs)
        pulled = Linearized(self._op, lambda *seeds: self.pull_back(seeds, calls_hooks=False), zeros)
        pulled.is_watched = self.is_watched
        return pulled


def _detached(tree: Any) -> Any:
    return map_leaves(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, tree)


def partly_applied(
    op: str, function: Callable[..., Any], argnums: ArgNums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function` of only the arguments at `argnums`, and those arguments."""
    places = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not places or not all(isinstance(each, int) and -len(args) <= each < len(args) for each in places):
        raise ValueError(f"{op}: argnums={argnums!r} does not pick from {len(args)} positional arguments")
    places = tuple(each % len(args) for each in places)
    if len(set(places)) < len(places):
        raise ValueError(f"{op}: argnums={argnums!r} picks an argument twice")

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(places, chosen, strict=True))
        return function(*(replaced.get(place, each) for place, each in enumerate(args)), **kwargs)

    return of_chosen, tuple(args[place] for place in places)


def for_argnums(argnums: ArgNums, primals: tuple[Any, ...], leaves: Sequence[Tensor]) -> Any:
    """`leaves` nested as the chosen arguments are: in a tuple, unless `argnums` is one number."""
    nested = with_leaves(primals, leaves, ARRAYS)
    return nested if isinstance(argnums, Sequence) else nested[0]


def _gradient_and_run(
    op: str, func: Callable[..., Any], argnums: ArgNums, has_aux: bool, *call: Any
) -> tuple[Any, Linearized]:
    run = Linearized(op, *partly_applied(op, func, argnums, *call), has_aux)
    if not isinstance(run.result, Variable) or run.result.shape != ():
        found = f"shape {run.result.shape}" if isinstance(run.result, Variable) else type(run.result).__name__
        raise ValueError(f"{op}: the function must return a scalar tensor, not {found}; sum it, or use jacrev or vjp")
    if run.result.dtype is dtypes.complex64:
        raise TypeError(f"{op}: the function must return a real number, not a complex one")
    pulled = run.pull_back([filled((), 1, run.result.dtype)], retain_graph=any(map(needs_grad, tensors_in(run.aux))))
    return for_argnums(argnums, run.primals, pulled), run


def grad(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function that gives the gradient of the scalar `func` for the arguments at `argnums`.

    An argument may be a tensor, or tensors nested in tuples, lists, dicts and dataclasses. With `has_aux`, `func`
    returns `(scalar, aux)`, and the result is `(gradient, aux)`.

    >>> wg.func.grad(wg.func.grad(lambda x: x**3))(wg.tensor(2.0)).item()
    12.0
    """

    @functools.wraps(func, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, run = _gradient_and_run("grad", func, argnums, has_aux, args, kwargs)
        return (found, run.aux) if has_aux else found

    return gradient


def grad_and_value(func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `grad`, but the result is `(gradient, value)`, or with `has_aux` `(gradient, (value, aux))`."""

    @functools.wraps(func, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        found, run = _gradient_and_run("grad_and_value", func, argnums, has_aux, args, kwargs)
        return found, (run.result, run.aux) if has_aux else run.result

    return both


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from gradients of that result to a tuple of gradients of the `primals`.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` comes third.

    >>> y, pull_back = wg.func.vjp(lambda x: x * x, wg.tensor([1.0, 2.0]))
    >>> pull_back(wg.tensor([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    run = Linearized("vjp", func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> tuple[Any, ...]:
        seeds = _directions("vjp", "cotangents", run.result, cotangents, run.outputs)
        return with_leaves(primals, run.pull_back(seeds, retain_graph, create_graph), ARRAYS)

    return (run.result, pull_back, run.aux) if has_aux else (run.result, pull_back)


def jvp(
    func: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and its derivative in the direction `tangents`. With `has_aux`, `aux` comes third.

    With `strict`, a result that does not depend on the `primals` is an error.

    >>> wg.func.jvp(lambda x: x * x, (wg.tensor(3.0),), (wg.tensor(0.5),))[1].item()
    3.0
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents must be tuples, with an item for each argument")
    run = Linearized("jvp", func, tuple(primals), has_aux)
    for index, each in enumerate(run.outputs if strict else ()):
        node = each._graph_node()
        if node is None or ancestors([node]).isdisjoint(x._graph_node() for x in run.inputs):
            raise RuntimeError(f"jvp: result {index} does not depend on the primals, which strict=True forbids")
    directions = _directions("jvp", "tangents", run.primals, tangents, run.inputs)
    pair = run.result, with_leaves(run.result, run.transposed().pull_back(directions), ARRAYS)
    return (*pair, run.aux) if has_aux else pair
