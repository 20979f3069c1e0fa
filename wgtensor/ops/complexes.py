"""Elementwise ops on complex64, and the way from a complex tensor to its real parts and back.

As in PyTorch, the gradient of z = x + iy is dL/dx + i dL/dy. So an op with derivative f' multiplies it by conj(f').
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from wgtensor import layout
from wgtensor.dtypes import DType, bool_, complex64, float32
from wgtensor.graph.history import History
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, ComplexCode, as_tensor, compute
from wgtensor.ops.batching import Level, all_examples
from wgtensor.ops.op import Op, Result
from wgtensor.ops.views import astype, unbroadcast

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_NAMES = "abcde"
#: An operand's gradient, from those that it names of `g` (the output's gradient), `y` (the output) and the operands.
_Rule = Callable[..., "Tensor"]


@cache
def _names_of(rule: _Rule) -> tuple[str, ...]:
    return tuple(inspect.signature(rule).parameters)


class _Function:
    """WGSL of the operands `a`, `b`..., which are converted to the types in `takes`, or else to complex64."""

    def __init__(
        self, name: str, code: str, *rules: _Rule | None, takes: Sequence[DType] = (), gives: DType = complex64
    ) -> None:
        self.name, self.code, self.rules, self._takes, self.gives = name, ComplexCode(code), rules, takes, gives

    def __call__(self, *given: ArrayLike) -> Tensor:
        types = self._takes or [complex64] * len(given)
        operands = [as_tensor(float(x) if type(x) is int else x, self.name) for x in given]
        return _Call(self)(*(astype(x, dtype, copy=False) for x, dtype in zip(operands, types, strict=True)))


class _Call(Op):
    __slots__ = ("_function", "_saved_names", "_shapes", "name")

    def __init__(self, function: _Function) -> None:
        self._function, self.name = function, function.name

    def forward(self, *operands: Tensor) -> Result:
        function, values = self._function, dict(zip(_NAMES, operands, strict=False))
        values["y"] = compute(self.name, function.code, function.gives, **values)
        rules = {index: rule for index, rule in enumerate(function.rules) if rule and needs_grad(operands[index])}
        self._shapes = [x.shape if index in rules else None for index, x in enumerate(operands)]
        self._saved_names = sorted({name for rule in rules.values() for name in _names_of(rule)} - {"g"})
        return values["y"], [values[name] for name in self._saved_names]

    def backward(self, gradient: Tensor, /, *saved: Tensor) -> list[Tensor | None]:
        values = dict(zip(self._saved_names, saved, strict=True), g=gradient)
        return [
            unbroadcast(rule(*(values[name] for name in _names_of(rule))), shape)
            if rule and shape is not None
            else None
            for rule, shape in zip(self._function.rules, self._shapes, strict=True)
        ]

    def composed_backward(self, history: History, gradient: Tensor, /, *saved: Tensor) -> list[Tensor | None]:
        pairs = zip(self._saved_names, saved, strict=True)
        linked = [history.output(x) if name == "y" else history.input(_NAMES.index(name), x) for name, x in pairs]
        return self.backward(gradient, *linked)

    def batch(self, level: Level, /, *operands: Tensor) -> Tensor:
        rank = len(layout.broadcast_shapes(tuple(each.shape for each in operands), self.name))
        return level.hide(_Call(self._function)(*(level.aligned(each, rank) for each in operands)))


def by_parts(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """Applies a real function, such as a linear one, to the two parts of `z` alike."""
    return JOIN(function(REAL(z)), function(IMAG(z)))


def conjugated(x: Tensor) -> Tensor:
    """Unlike `conj`, it does not copy a real tensor."""
    return CONJ(x) if x.dtype is complex64 else x


def read_only(part: Tensor) -> Tensor:
    """In NumPy a part is a view, so a write to this copy would be lost without a word."""
    all_examples(part)._guard = "read-only"
    return part


def _sign_gradient(g: Tensor, a: Tensor, y: Tensor) -> Tensor:
    is_zero = a == 0
    return _WHERE(is_zero, 0.0, (g - y * y * CONJ(g)) / (2.0 * abs(a) + is_zero))


def _predicate(name: str, code: str, takes: Sequence[DType] = ()) -> _Function:
    return _Function(name, code, takes=takes, gives=bool_)


REAL: _Function = _Function("real", "a.x", lambda g: JOIN(g, 0.0), gives=float32)
IMAG: _Function = _Function("imag", "a.y", lambda g: JOIN(0.0, g), gives=float32)
JOIN: _Function = _Function("complex", "vec2f(a, b)", lambda g: REAL(g), lambda g: IMAG(g), takes=(float32, float32))
CONJ: _Function = _Function("conj", "complex_conj(a)", lambda g: CONJ(g))
_WHERE: _Function = _Function(
    "where",
    "select(c, b, a != 0u)",
    None,
    lambda g, a: _WHERE(a, g, 0.0),
    lambda g, a: _WHERE(a, 0.0, g),
    takes=(bool_, complex64, complex64),
)
_SIGN = _Function("sign", "complex_sign(a)", _sign_gradient)
_SQRT = _Function("sqrt", "complex_sqrt(a)", lambda g, y: 0.5 * g / CONJ(y))
_EXP = _Function("exp", "complex_exp(a)", lambda g, y: g * CONJ(y))
_LOG = _Function("log", "complex_log(a)", lambda g, a: g / CONJ(a))
# Swapping the parts turns an odd circular function into its hyperbolic twin.
_SIN: _Function = _Function("sin", "complex_sinh(a.yx).yx", lambda g, a: g * CONJ(_COS(a)))
_COS: _Function = _Function("cos", "complex_conj(complex_cosh(a.yx))", lambda g, a: -g * CONJ(_SIN(a)))
_SINH: _Function = _Function("sinh", "complex_sinh(a)", lambda g, a: g * CONJ(_COSH(a)))
_COSH: _Function = _Function("cosh", "complex_cosh(a)", lambda g, a: g * CONJ(_SINH(a)))

#: The complex form of each `Formula` that has one, by its name.
FORMS = {
    function.name: function
    for function in (
        *(_WHERE, _SIGN, _SQRT, _EXP, _LOG, _SIN, _COS, _SINH, _COSH),
        _Function("add", "a + b", lambda g: g, lambda g: g),
        _Function("subtract", "a - complex_opaque(b)", lambda g: g, lambda g: -g),
        _Function("positive", "a", lambda g: g),
        _Function("negative", "complex_negative(a)", lambda g: -g),
        _Function("multiply", "complex_multiply(a, b)", lambda g, b: g * CONJ(b), lambda g, a: g * CONJ(a)),
        _Function("square", "complex_multiply(a, a)", lambda g, a: 2.0 * g * CONJ(a)),
        _Function("divide", "complex_divide(a, b)", lambda g, b: g / CONJ(b), lambda g, a, b: -g * CONJ(a / b / b)),
        _Function("reciprocal", "complex_divide(vec2f(1.0, 0.0), a)", lambda g, y: -g * CONJ(y * y)),
        # The comparisons keep a slope of zero from becoming zero times infinity.
        _Function(
            "pow",
            "complex_pow(a, b)",
            lambda g, a, b: g * CONJ(b * a ** (b - (b != 0))),
            lambda g, a, y: g * CONJ(y * _LOG(a + (a == 0))),
        ),
        _Function("abs", "complex_abs(a)", lambda g, a: g * _SIGN(a), gives=float32),
        _Function("round", "vec2f(with_sign(round(a.x), a.x), with_sign(round(a.y), a.y))", lambda g: 0.0 * g),
        _Function("exp2", "complex_exp(LN_2 * a)", lambda g, y: math.log(2) * g * CONJ(y)),
        _Function("expm1", "complex_expm1(a)", lambda g, a: g * CONJ(_EXP(a))),
        _Function("log2", "LOG2_E * complex_log(a)", lambda g, a: g / CONJ(a) / math.log(2)),
        _Function("log10", "LOG10_E * complex_log(a)", lambda g, a: g / CONJ(a) / math.log(10)),
        _Function("log1p", "complex_log1p(a)", lambda g, a: g / CONJ(1.0 + a)),
        _Function("tan", "complex_tanh(a.yx).yx", lambda g, y: g * CONJ(1.0 + y * y)),
        _Function("tanh", "complex_tanh(a)", lambda g, y: g * CONJ(1.0 - y * y)),
        _Function("asin", "complex_asin(a)", lambda g, y: g / CONJ(_COS(y))),
        _Function("acos", "complex_acos(a)", lambda g, y: -g / CONJ(_SIN(y))),
        _Function("atan", "complex_atanh(a.yx).yx", lambda g, a: g / CONJ(1.0 + a * a)),
        _Function("asinh", "complex_asin(a.yx).yx", lambda g, y: g / CONJ(_COSH(y))),
        _Function("acosh", "complex_acosh(a)", lambda g, y: g / CONJ(_SINH(y))),
        _Function("atanh", "complex_atanh(a)", lambda g, a: g / CONJ(1.0 - a * a)),
        _predicate("equal", "complex_equal(a, b)"),
        _predicate("not_equal", "!complex_equal(a, b)"),
        _predicate("isnan", "complex_is_nan(a)"),
        _predicate("isinf", "is_inf(a.x) || is_inf(a.y)"),
        _predicate("isfinite", "complex_is_finite(a)"),
        _predicate(
            "isclose",
            "complex_is_close(a, b, c, d) || (e != 0u && complex_is_nan(a) && complex_is_nan(b))",
            (complex64, complex64, float32, float32, bool_),
        ),
    )
}
