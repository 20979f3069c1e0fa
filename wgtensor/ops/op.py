"""What an op is: one object with a name, a forward rule, a backward rule and a batching rule.

A public function checks its arguments and calls ops, and so is differentiable and batched if they are.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, cast

from wgtensor.dtypes import complex64, float32, has_gradients
from wgtensor.errors import warn
from wgtensor.graph.history import record_several
from wgtensor.graph.nodes import Rule, Variable, record
from wgtensor.graph.observing import inspector, interceptors
from wgtensor.graph.trees import map_leaves, tensors_in
from wgtensor.ops.batching import Level, Unbatchable, innermost
from wgtensor.ops.keywords import Spellings

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
#: What `Op.forward` returns: a new tensor, or a tuple of them, and the tensors that `backward` gets.
Result: TypeAlias = tuple[Any, Sequence["Tensor | None"]]


class Op(Rule):
    """One call of an op. The object holds the call's settings, and whatever `forward` notes for `backward`.

    An op with no `backward` has no gradient. `Rule` describes the backward rules.
    """

    __slots__ = ()

    def forward(self, *inputs: Any) -> Result:
        """Queues the kernels. No input is batched."""
        raise NotImplementedError

    def batch(self, level: Level, /, *inputs: Any) -> Any:
        """The result when some inputs are batched at `level`, from other ops or from this one on more axes."""
        raise Unbatchable(f"vmap: {self.name} has no batching rule")

    def __call__(self, *inputs: Any) -> Any:
        if interceptors and (level := innermost(inputs)) is not None:
            return self.batch(level, *inputs)
        out, saved = self.forward(*inputs)
        if type(self).backward is Rule.backward:
            return out
        if type(out) is not tuple:
            return record(self, out, inputs, saved)
        floats = [each for each in out if each is not None and has_gradients(each.dtype)]
        if len(floats) == 1:
            record(self, floats[0], inputs, saved)
        else:
            record_several(self, floats, inputs, saved)
        return out

    def changed(self, **settings: Any) -> Self:
        """The same op with some other settings."""
        other = copy.copy(self)
        for name, value in settings.items():
            setattr(other, name, value)
        return other


def wide(x: Tensor) -> Tensor:
    """`x` in float32, unless it is complex. Composed rules work in that, as fused kernels do in their registers."""
    return x if x.dtype is float32 or x.dtype is complex64 else x.astype(float32)


def public_op(function: Function) -> Function:
    """Marks a function as one op to its users: NumPy dispatches to it, and `detect_anomaly` judges it whole.

    Under `vmap` it loops over the examples if it is not made of ops that have batching rules. It also takes
    PyTorch's names for its arguments.
    """
    name, spellings = function.__name__, Spellings(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and not spellings.keywords.isdisjoint(kwargs):
            return spellings.call(call, args, kwargs)
        if not interceptors:
            return function(*args, **kwargs)
        return intercepted(name, function, args, kwargs)

    vars(call).update(op_name=name, spellings=spellings)
    return cast(Function, call)


def is_public_op(function: object) -> bool:
    return hasattr(function, "op_name")


def intercepted(name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        if (judge := inspector.get()) is None:
            return function(*args, **kwargs)
        return judge.run(name, lambda: function(*args, **kwargs))
    except Unbatchable:
        if (level := innermost(tensors_in((args, kwargs)))) is None or not level.size:
            raise
    return for_each_example(name, level, lambda *each, **named: intercepted(name, function, each, named), args, kwargs)


def for_each_example(name: str, level: Level, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` with each example of the positional and named `arguments`, and batches the results."""

    def example(index: int, tree: Any) -> Any:
        return map_leaves(lambda x: level.show(x)[index, ...] if level.holds(x) else x, tree)

    results = []
    for index in range(level.size):
        args, kwargs = example(index, arguments)
        results.append(example(index, function(*args, **kwargs)))
    columns = zip(*map(tensors_in, results), strict=True)

    def stacked(first: Any) -> Any:
        if first is None:
            return None
        if not isinstance(first, Variable):
            raise RuntimeError(f"vmap: {name} gives a Python value, which cannot differ from example to example")
        column = next(columns)
        if any(each.shape != first.shape for each in column):
            raise RuntimeError(f"vmap: the shape of the result of {name} differs from example to example")
        return level.hide(column[0].__array_namespace__().stack(column))

    result = map_leaves(stacked, results[0])
    warn(f"vmap: {name} has no batching rule for these arguments, so it runs once an example")
    return result
