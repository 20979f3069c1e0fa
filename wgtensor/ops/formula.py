"""Elementwise ops as one WGSL expression and one derivative for each input."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout, wgsl
from wgtensor.dtypes import WGSL_TYPES, DType
from wgtensor.graph.history import History
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.nodes import Node, Rule, Variable, needs_grad
from wgtensor.graph.observing import interceptors
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, compute, dense
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.kernels.wraparound import check_elements, may_wrap
from wgtensor.ops import complexes
from wgtensor.ops.batching import Level, innermost, on_all_examples
from wgtensor.ops.op import Op, wide
from wgtensor.ops.raw import gate
from wgtensor.ops.terms import Term, as_wgsl, substituted
from wgtensor.ops.views import astype, unbroadcast
from wgtensor.stream import Expression, Fault, expression, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAMES = "abcdef"
_SCALAR_DTYPES = {bool: dtypes.bool_, int: dtypes.int32, float: dtypes.float32}


class Derivative:
    """The gradient of one operand, from `g` (the output's gradient), `y` (the output) and the operands.

    `rule` takes those that it needs by name, and only they are saved. It is written in elementwise ops, so it has
    derivatives itself. A first-order pass runs it as one WGSL expression.
    """

    def __init__(self, rule: Callable[..., Any], names: Sequence[str] | None = None) -> None:
        self.rule = rule
        self.names = tuple(inspect.signature(rule).parameters if names is None else names)
        self.uses = sorted(set(self.names) - {"g"})

    @cached_property
    def code(self) -> str:
        return as_wgsl(self.rule, self.names)


def piecewise(code: str) -> Derivative:
    """A derivative whose WGSL is `g` times something that is constant between its jumps."""

    def rule(g: Any, **others: Any) -> Any:
        if isinstance(g, Term):
            return substituted(code, {"g": g, **others})
        # The zeros keep the result in the graph of the operands, so that a further derivative is 0, not an error.
        zeros = [ZERO(each) for each in others.values() if needs_grad(each)]
        return sum(zeros, gate("piecewise_backward", code, g, **others))

    return Derivative(rule, ["g", *sorted(wgsl.names_in(code) & {*_NAMES, "y"})])


def unchanged(g: Any) -> Any:
    return g


def flat(g: Any) -> Any:
    return ZERO(g)


class Formula(Op):
    """An elementwise op of the operands `a`, `b`, `c`..., which are promoted to one type and broadcast.

    Args:
        floats, ints, uints, bools: The WGSL for each kind of type; `uints` defaults to `ints`. Without code
            of its own a bool computes as int32, and an integer as float32, if `promotes` allows it.
        gradients: For each operand, the rule of a `Derivative`, or one from `piecewise`. None where there is none.
        estimate: For an op whose int32 result may wrap around, WGSL that computes it in float32.
        predicate: The result is bool.
        conditional: `a` is a bool tensor, which stays one.
    """

    def __init__(
        self,
        name: str,
        floats: str | None,
        gradients: Sequence[Callable[..., Any] | Derivative | None] = (),
        *,
        ints: str | None = None,
        uints: str | None = None,
        bools: str | None = None,
        estimate: str | None = None,
        predicate: bool = False,
        promotes: bool = True,
        conditional: bool = False,
    ) -> None:
        self.name = name
        self.backward_name = f"{name}_backward"
        self._code = {"f": floats, "i": ints, "u": uints or ints, "b": bools}
        self.derivatives = [
            each if each is None or isinstance(each, Derivative) else Derivative(each) for each in gradients
        ]
        self._estimate = estimate
        self._predicate = predicate
        self._promotes = promotes
        self._unpromoted = int(conditional)
        self._resolved: dict[DType, tuple[DType, Expression]] = {}
        self._float_code: dict[DType, Expression] = {}

    def _resolve(self, given: DType, arity: int) -> tuple[DType, Expression]:
        if given is dtypes.complex64:
            raise dtypes.not_for_complex(self.name)
        wider = {"b": (dtypes.int32, dtypes.float32), "f": ()}.get(dtypes.kind_of(given), (dtypes.float32,))
        for dtype in (given, *wider) if self._promotes else (given,):
            if (code := self._code[dtypes.kind_of(dtype)]) is not None:
                types = ["u32" if index < self._unpromoted else WGSL_TYPES[dtype] for index in range(arity)]
                operands = tuple(zip(_NAMES, types, strict=False))
                result = dtypes.bool_ if self._predicate else dtype
                self._resolved[given] = dtype, expression(self.name, code, operands, result)
                if dtypes.is_float(given):
                    self._float_code[given] = self._resolved[given][1]
                return self._resolved[given]
        raise TypeError(f"{self.name}: not defined for {given}")

    def __call__(self, *given: ArrayLike) -> Any:
        name = self.name
        if interceptors:
            if any(isinstance(each, Term) for each in given):
                return substituted(self._code["f"] or "", dict(zip(_NAMES, given, strict=False)))
            if (level := innermost(given)) is not None:
                return self.batch(level, *given)
        elif (out := self._on_like_floats(given)) is not None:
            return out
        operands, common, shape = gather_operands(name, given)
        if common is dtypes.complex64 and name in complexes.FORMS:
            return complexes.FORMS[name](*operands)
        dtype, code = self._resolved.get(common) or self._resolve(common, len(given))
        inputs: list[Any] = []
        layouts: list[Any] = []
        tracked = False
        for index, operand in enumerate(operands):
            if type(operand) in _SCALAR_DTYPES:
                inputs.append(dtypes.operand_bits(operand, dtype, name, self._predicate))
                layouts.append(None)
                continue
            if (
                operand.dtype is not dtype
                and index >= self._unpromoted
                and not (dtypes.is_float(operand.dtype) and dtypes.is_float(dtype))
            ):
                operand = operands[index] = promoted(operand, dtype, name)
            through = operand._layout
            inputs.append(operand)
            layouts.append(through if through.shape == shape else layout.broadcast(through, shape, name))
            tracked = tracked or operand._node is not None or operand._base is not None
        out = allocate(shape, code.dtype)
        stream.step(code, inputs, out, layouts)
        if tracked and self.derivatives and grad_mode.get() and dtypes.has_gradients(dtype):
            self._record(out, operands, dtype)
        elif code.dtype is dtypes.int32:
            self._watch_wraparound(out, operands)
        return out

    def _on_like_floats(self, given: Sequence[Any]) -> Tensor | None:
        """The short way, for the commonest call: float tensors of one type and shape."""
        first, layouts, tracked = given[0], [], False
        for each in given:
            if (
                not isinstance(each, Variable)
                or each.dtype is not first.dtype
                or each._layout.shape != first._layout.shape
            ):
                return None
            layouts.append(each._layout)
            tracked = tracked or each._node is not None or each._base is not None
        if (code := self._float_code.get(first.dtype)) is None:
            return None
        out = allocate(first._layout.shape, code.dtype)
        stream.step(code, given, out, layouts)
        if tracked and self.derivatives and grad_mode.get():
            self._record(out, given, first.dtype)
        return out

    def _watch_wraparound(self, out: Tensor, operands: list[Any]) -> None:
        tensors = [each for each in operands if type(each) not in _SCALAR_DTYPES and each.dtype is dtypes.int32]
        out._storage.wraps_silently = bool(tensors) and not may_wrap(*tensors)
        if self._estimate is not None and not out._storage.wraps_silently:
            numbers = [int(each) if type(each) is bool else each for each in operands]
            check_elements(out, self._estimate, dict(zip(_NAMES, numbers, strict=False)))

    def batch(self, level: Level, /, *given: ArrayLike) -> Tensor:
        operands, _, shape = gather_operands(self.name, given)
        return level.hide(self(*[level.aligned(each, len(shape)) for each in operands]))

    def _record(self, out: Tensor, operands: Sequence[Any], dtype: DType) -> None:
        parents: list[Node | None] = [None] * len(operands)
        saved: dict[str, Tensor] = {}
        scalars: dict[str, float] = {}
        for index, operand in enumerate(operands):
            derivative = self.derivatives[index]
            if derivative is None or type(operand) in _SCALAR_DTYPES or (node := operand._graph_node()) is None:
                continue
            parents[index] = node
            for name in derivative.uses:
                used: Any = out if name == "y" else operands[_NAMES.index(name)]
                if type(used) in _SCALAR_DTYPES:
                    (scalars[name],) = struct.unpack("<f", dtypes.operand_bits(used, dtype, self.name, False))
                else:
                    saved[name] = used
        if any(parents):
            rule = _Derivatives(self, parents, tuple(saved), scalars)
            node = out._node = Node(rule, out._layout.shape, out.dtype, parents)
            if saved:
                node.save(list(saved.values()))


class _Derivatives(Rule):
    """A formula's backward rules, as one call of it needs them."""

    __slots__ = ("_formula", "_parents", "_saved_names", "_scalars", "name")

    def __init__(
        self, formula: Formula, parents: list[Node | None], saved_names: tuple[str, ...], scalars: dict[str, float]
    ) -> None:
        self.name, self._formula, self._parents = formula.name, formula, parents
        self._saved_names, self._scalars = saved_names, scalars

    def backward(self, gradient: Tensor, /, *saved: Tensor) -> list[Tensor | None]:
        values: dict[str, Any] = self._scalars | dict(zip(self._saved_names, saved, strict=True))
        label, shape = self._formula.backward_name, gradient._layout.shape
        results: list[Tensor | None] = []
        for parent, derivative in zip(self._parents, self._formula.derivatives, strict=True):
            if parent is None or derivative is None:
                results.append(None)
                continue
            result = gradient
            if derivative.rule is not unchanged:
                arguments = {name: values[name] for name in derivative.uses}
                kind = parent.dtype if parent.shape == shape else dtypes.float32
                result = compute(label, derivative.code, kind, shape, g=gradient, **arguments)
            results.append(sum_to_shape(result, parent.shape, parent.dtype))
        return results

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Tensor) -> list[Tensor | None]:
        values: dict[str, Any] = {"g": wide(gradient), **self._scalars}
        for name, each in zip(self._saved_names, saved, strict=True):
            each = history.output(each) if name == "y" else history.input(_NAMES.index(name), each)
            values[name] = wide(each) if dtypes.is_float(each.dtype) else each
        results: list[Tensor | None] = [None] * len(self._parents)
        for index, (parent, derivative) in enumerate(zip(self._parents, self._formula.derivatives, strict=True)):
            if parent is not None and derivative is not None and history.wants(index):
                terms = derivative.rule(**{name: values[name] for name in derivative.names})
                results[index] = unbroadcast(terms, parent.shape)
        return results


ZERO = Formula("zero", "0.0", (flat,))
#: Hides a value from the shader compiler's algebra.
OPAQUE = Formula("opaque", "opaque(a)", (unchanged,))


def gather_operands(op: str, given: Sequence[ArrayLike]) -> tuple[list[Any], DType, layout.Shape]:
    """The operands as tensors or Python scalars, their promoted type and their broadcast shape."""
    operands: list[Any] = []
    dtype = shape = None
    has_scalar = False
    for operand in given:
        if type(operand) in _SCALAR_DTYPES:
            has_scalar = True
        else:
            if not isinstance(operand, Variable):
                operand = as_tensor(operand, op)
            if dtype is None or shape is None:
                dtype, shape = operand.dtype, operand._layout.shape
            else:
                if operand.dtype is not dtype:
                    dtype = dtypes.promote(dtype, operand.dtype)
                if operand._layout.shape != shape:
                    shape = layout.broadcast_shapes((shape, operand._layout.shape), op)
        operands.append(operand)
    if dtype is None or shape is None:
        dtype, shape = dtypes.bool_, ()
    if has_scalar:
        for operand in operands:
            if type(operand) in _SCALAR_DTYPES:
                dtype = dtypes.promote_with_scalar(dtype, operand)
    return operands, dtype, shape


def promoted(x: Tensor, dtype: DType, op: str) -> Tensor:
    """`x` in the type that promotion chose. A uint32 that does not fit int32 raises by the next readback."""
    if x.dtype is not dtypes.uint32 or dtype is not dtypes.int32:
        # Integers that promotion makes stand for 64 bits.
        return astype(x, dtypes.int64 if x.dtype is dtypes.bool_ and dtype is dtypes.int32 else dtype, copy=False)
    return on_all_examples(lambda each: _checked_int32(each, op), x)


def _checked_int32(x: Tensor, op: str) -> Tensor:
    out = allocate(x.shape, dtypes.int32)
    stream.launch(
        kernel("core/checked_int32.wgsl", "astype", span=256, streams=("x", "out")),
        layout.ceil_div(x.size, 256),
        reads={"x": dense(x)},
        writes={"out": out},
        params={"count": x.size},
        fault=Fault(OverflowError, f"{op}: uint32 mixed with int32 becomes int32, which {{limit}} does not fit"),
    )
    return out
