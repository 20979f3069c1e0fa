"""Elementwise ops as one WGSL expression and one derivative for each input."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout, wgsl
from wgtensor.dtypes import WGSL_TYPES, DType
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.nodes import Variable, needs_grad, record
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, compute, converted, dense
from wgtensor.kernels.reducer import sum_to_shape
from wgtensor.ops.views import assign, astype, check_writable, copy
from wgtensor.stream import Expression, Fault, expression, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAMES = "abcdef"
_SCALAR_DTYPES = {bool: dtypes.bool_, int: dtypes.int32, float: dtypes.float32}


class Formula:
    """An elementwise op of the operands `a`, `b`, `c`..., which are promoted to one type and broadcast.

    Args:
        floats, ints, uints, bools: The WGSL for each kind of type; `uints` defaults to `ints`. Without code
            of its own a bool computes as int32, and an integer as float32, if `promotes` allows it.
        gradients: For each operand, the WGSL of its gradient from `g` (the output's gradient), `y` (the
            output) and the operands. None where there is none. Only the names that appear are saved.
        predicate: The result is bool.
        conditional: `a` is a bool tensor, which stays one.
    """

    def __init__(
        self,
        name: str,
        floats: str | None,
        gradients: Sequence[str | None] = (),
        *,
        ints: str | None = None,
        uints: str | None = None,
        bools: str | None = None,
        predicate: bool = False,
        promotes: bool = True,
        conditional: bool = False,
    ) -> None:
        self.name = name
        self._backward_name = f"{name}_backward"
        self._code = {"f": floats, "i": ints, "u": uints or ints, "b": bools}
        self._gradients = gradients
        self._uses = [sorted(wgsl.names_in(code or "") & {*_NAMES, "y"}) for code in gradients]
        self._predicate = predicate
        self._promotes = promotes
        self._unpromoted = int(conditional)
        self._resolved: dict[DType, tuple[DType, Expression]] = {}

    def _resolve(self, given: DType, arity: int) -> tuple[DType, Expression]:
        wider = {"b": (dtypes.int32, dtypes.float32), "f": ()}.get(dtypes.kind_of(given), (dtypes.float32,))
        for dtype in (given, *wider) if self._promotes else (given,):
            if (code := self._code[dtypes.kind_of(dtype)]) is not None:
                types = ["u32" if index < self._unpromoted else WGSL_TYPES[dtype] for index in range(arity)]
                operands = tuple(zip(_NAMES, types, strict=False))
                result = dtypes.bool_ if self._predicate else dtype
                self._resolved[given] = dtype, expression(self.name, code, operands, result)
                return self._resolved[given]
        raise TypeError(f"{self.name}: not defined for {given}")

    def __call__(self, *given: ArrayLike) -> Tensor:
        name = self.name
        operands, common, shape = gather_operands(name, given)
        dtype, code = self._resolved.get(common) or self._resolve(common, len(given))
        inputs: list[Any] = []
        layouts: list[Any] = []
        tracked = False
        for index, operand in enumerate(operands):
            if type(operand) in _SCALAR_DTYPES:
                inputs.append(dtypes.scalar_bits(operand, dtype, name))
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
        if tracked and self._gradients and grad_mode.get() and dtypes.has_gradients(dtype):
            self._record(out, operands, dtype)
        return out

    def _record(self, out: Tensor, operands: list[Any], dtype: DType) -> None:
        inputs: list[Tensor | None] = [None] * len(operands)
        targets: dict[int, tuple[layout.Shape, DType]] = {}
        saved: dict[str, Tensor] = {}
        scalars: dict[str, float] = {}
        for index, operand in enumerate(operands):
            if self._gradients[index] and needs_grad(operand):
                inputs[index], targets[index] = operand, (operand._layout.shape, operand.dtype)
                for name in self._uses[index]:
                    used = out if name == "y" else operands[_NAMES.index(name)]
                    if isinstance(used, Variable):
                        saved[name] = used  # type: ignore[assignment]
                    else:
                        (scalars[name],) = struct.unpack("<f", dtypes.scalar_bits(used, dtype, self.name))
        if not targets:
            return
        names, arity = tuple(saved), len(operands)

        def backward(gradient: Tensor, *tensors: Tensor) -> list[Tensor | None]:
            values: dict[str, Any] = scalars | dict(zip(names, tensors, strict=True))
            results: list[Tensor | None] = [None] * arity
            for index, (shape, target) in targets.items():
                result, code = gradient, self._gradients[index]
                if code and code != "g":
                    arguments = {name: values[name] for name in self._uses[index]}
                    kind = target if shape == gradient.shape else dtypes.float32
                    result = compute(self._backward_name, code, kind, gradient.shape, g=gradient, **arguments)
                results[index] = sum_to_shape(result, shape, target)
            return results

        record(self.name, out, inputs, backward, list(saved.values()))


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
        return astype(x, dtype, copy=False) if dtypes.is_float(x.dtype) or x.dtype is dtype else converted(x, dtype)
    out = allocate(x.shape, dtype)
    stream.launch(
        kernel("core/checked_int32.wgsl", "astype", span=256, streams=("x", "out")),
        layout.ceil_div(x.size, 256),
        reads={"x": dense(x)},
        writes={"out": out},
        params={"count": x.size},
        fault=Fault(OverflowError, f"{op}: uint32 mixed with int32 becomes int32, which {{limit}} does not fit"),
    )
    return out


def in_place(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, ArrayLike], Tensor]:
    """The augmented assignment for a binary op, such as `x += y` for `add`."""
    name = f"in-place {function.__name__}"

    def update(target: Tensor, other: ArrayLike) -> Tensor:
        # The lock keeps another thread's update from landing between the read and the write.
        with stream.lock:
            check_writable(target, name)
            first = target
            if needs_grad(target) or needs_grad(other):
                # The gradient may need the old contents. A copy that nothing saves costs nothing once fused.
                first = copy(target)
                if isinstance(other, Variable) and other._storage is target._storage:
                    other = copy(other)
            result = function(first, other)
            if result.shape != target.shape:
                raise ValueError(f"{name}: the result has shape {result.shape}, but the target has {target.shape}")
            if result.dtype is not target.dtype and not dtypes.can_cast(result.dtype, target.dtype):
                raise TypeError(f"{name}: cannot store a {result.dtype} result in a {target.dtype} tensor")
            assign(target, result, name)
        return target

    return update
