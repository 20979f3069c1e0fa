"""Records of the elementwise families. `test_accuracy.py` adds wide sweeps and the signs of zeros."""

import numpy as np
from hypothesis import strategies as st
from scipy import special

import wgtensor as wg
from tests.ops.harness import SPECIAL_FLOATS, Call, Record, arrays, give_large_calls
from wgtensor.kernels import generator
from wgtensor.ops.neural import activations, dropout

# All these ops share one kernel template, so a few shapes cover it, and each new one costs a shader for every op.
SHAPES = st.sampled_from([(2, 3), (7,), (257,)])
FLOATS = ("float32", "float32", "float16")
NUMBERS = ("float32", "float32", "int32", "uint32")
INTEGERS = ("int32", "uint32")
EDGES = {
    "float32": SPECIAL_FLOATS,
    "int32": np.array([-(2**31), -(2**31) + 1, -768, -7, -1, 0, 1, 3, 31, 32, 33, 768, 2**31 - 1], "i4"),
    "uint32": np.array([0, 1, 3, 31, 32, 768, 2**31, 2**32 - 1], "u4"),
    "bool": np.array([False, True]),
}
ONES = np.ones(3, "f4")


def unary(function, reference, dtypes=("float32",), low=-3.0, high=3.0, errors=(), **options):
    calls = arrays(SHAPES, st.sampled_from(dtypes), low, high).map(Call)
    specials = [Call(EDGES[dtype]) for dtype in dict.fromkeys(dtypes) if dtype in EDGES]
    errors = [*errors, (Call("text"), TypeError, "not supported")]
    return Record(function, reference, calls, options.pop("specials", specials), errors, **options)


def binary(function, reference, dtypes=("float32",), low=-3.0, high=3.0, errors=(), **options):
    @st.composite
    def calls(draw):
        shape, dtype = draw(SHAPES), draw(st.sampled_from(dtypes))
        return Call(draw(arrays(shape, dtype, low, high)), draw(arrays(shape[-1:], dtype, low, high)))

    specials = [Call(EDGES[dtype][:, None], EDGES[dtype]) for dtype in dict.fromkeys(dtypes) if dtype in EDGES]
    errors = [*errors, (Call(np.ones(2, dtypes[0]), np.ones(3, dtypes[0])), ValueError, function.__name__)]
    return Record(function, reference, calls(), options.pop("specials", specials), errors, **options)


def standard_floor_divide(a, b):
    """NumPy's, but for infinite operands, where the Array API's answer is the plain quotient."""
    return np.where(np.isinf(a) | np.isinf(b), a / b, a // b) if a.dtype.kind == "f" else a // b


def in_float32(function):
    return lambda *arguments: function(*(each.astype("f4") for each in arguments))


def gelu(x):
    return np.where(x == -np.inf, 0, x * special.ndtr(x))


def tanh_gelu(x):
    return np.where(x == -np.inf, 0, x * special.expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def silu(x):
    return np.where(x == -np.inf, 0, x * special.expit(x))


def fixed_dropout(x, p):
    with generator.restored(wg.tensor([5, 0, 0, 0], wg.uint32)):
        return dropout.dropout(x, p)


def fixed_dropout_reference(x, p):
    from tests.test_random import host_bits

    return np.where(host_bits(5, 0, x.size)[0].reshape(x.shape) < p * 2**32, 0, x / np.float64(1 - p))


@st.composite
def clip_calls(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from(NUMBERS))
    bound = st.sampled_from([None, 1]) | arrays(shape, dtype)
    return Call(draw(arrays(shape, dtype)), draw(bound), draw(bound))


@st.composite
def where_calls(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from((*NUMBERS, "bool")))
    return Call(draw(arrays(shape, "bool")), draw(arrays(shape[-1:], dtype)), draw(st.just(2) | arrays(shape, dtype)))


def with_setting(settings):
    return st.builds(Call, arrays(SHAPES), st.sampled_from(settings))


EXACT = {"differentiable": False}
NO_BOOL = [(Call(EDGES["bool"]), TypeError, "not defined for bool")]
NO_FLOATS = [(Call(ONES, ONES), TypeError, "not defined for float32")]
ALL_KINDS = ("float32", "int32", "uint32", "bool")
GRID = Call(SPECIAL_FLOATS[:, None], SPECIAL_FLOATS)
POWERS = [Call(SPECIAL_FLOATS, power) for power in (0, 2, 3, -1, 2.5, np.inf)]

ARITHMETIC = [
    binary(wg.add, np.add, (*FLOATS, *INTEGERS, "bool")),
    binary(wg.subtract, np.subtract, NUMBERS, errors=[(Call(EDGES["bool"], True), TypeError, "not defined for bool")]),
    binary(wg.multiply, np.multiply, (*NUMBERS, "bool")),
    binary(wg.divide, np.divide, (*FLOATS, "int32"), low=1),
    binary(wg.floor_divide, standard_floor_divide, NUMBERS),
    binary(wg.remainder, np.remainder, NUMBERS),
    binary(wg.fmod, np.fmod, NUMBERS),
    binary(wg.divmod, np.divmod, ("int32",), **EXACT),
    binary(
        wg.pow,
        np.power,
        NUMBERS,
        low=0.2,
        specials=[GRID, *POWERS, Call(EDGES["int32"][:, None], EDGES["int32"][5:])],
        errors=[
            (Call(EDGES["int32"], -1), ValueError, "pow: .*negative power"),
            (Call(2, np.array([1, -4], "i4")), ValueError, "pow: .*such as -4"),
        ],
    ),
    Record(
        wg.pow,
        np.power,
        st.builds(Call, arrays(SHAPES, low=0.2), st.sampled_from([2, 3, 0.5, -0.5, -1, 0])),
        name="pow_of_scalar",
    ),
    binary(wg.maximum, np.maximum, (*NUMBERS, "bool")),
    binary(wg.minimum, np.minimum, (*NUMBERS, "bool")),
    binary(wg.fmax, np.fmax),
    binary(wg.fmin, np.fmin),
    binary(wg.hypot, np.hypot),
    binary(wg.copysign, np.copysign, specials=[Call(SPECIAL_FLOATS[:, None], SPECIAL_FLOATS[1:])]),
    binary(wg.nextafter, in_float32(np.nextafter), rtol=0, atol=0, **EXACT),
    unary(wg.negative, np.negative, NUMBERS, errors=NO_BOOL),
    unary(wg.positive, np.positive, errors=NO_BOOL),
    unary(wg.abs, np.abs, NUMBERS),
    unary(wg.sign, np.sign, NUMBERS, errors=NO_BOOL),
    unary(wg.square, np.square, NUMBERS),
    unary(wg.sqrt, np.sqrt, FLOATS, low=0.1),
    unary(wg.reciprocal, np.reciprocal, low=0.2),
    unary(wg.real, np.real),
    unary(wg.imag, np.imag, **EXACT),
    unary(wg.conj, np.conj),
    unary(wg.nan_to_num, lambda x: np.nan_to_num(x, posinf=3.4028235e38, neginf=-3.4028235e38)),
    Record(
        wg.clip,
        np.clip,
        clip_calls(),
        specials=[
            Call(SPECIAL_FLOATS[:, None, None], SPECIAL_FLOATS[:, None], SPECIAL_FLOATS),
            Call(EDGES["int32"], -0.5, 2.5),
            Call(SPECIAL_FLOATS, a_min=0, a_max=1),
        ],
        errors=[(Call(ONES, np.ones(2, "f4")), ValueError, "clip"), (Call(ONES, 0, a_min=0), TypeError, "twice")],
    ),
    unary(wg.floor, np.floor),
    unary(wg.ceil, np.ceil),
    unary(wg.trunc, np.trunc),
    unary(wg.rint, np.rint),
    Record(
        wg.round,
        np.round,
        with_setting([0, 1]),
        specials=[
            Call(np.array([0.5, 1.5, 2.5, -0.5, 8388609, np.inf, np.nan], "f4")),
            Call(np.array([14.9, 15, 25, -1e30, np.inf], "f4"), -1),
            Call(np.array([14, 15, 25, -35, 2**30], "i4"), -1),
            Call(EDGES["int32"], 2),
        ],
        errors=[(Call(ONES, 0.5), TypeError, "round: decimals")],
    ),
]

TRANSCENDENTAL = [
    unary(wg.exp, np.exp, (*FLOATS, "int32")),
    unary(wg.exp2, np.exp2),
    unary(wg.expm1, np.expm1),
    unary(wg.log, np.log, low=0.1),
    unary(wg.log1p, np.log1p, low=-0.9),
    unary(wg.log2, np.log2, low=0.1),
    unary(wg.log10, np.log10, low=0.1),
    binary(wg.logaddexp, np.logaddexp),
    unary(wg.sigmoid, special.expit),
    unary(wg.erf, special.erf),
    unary(wg.sin, np.sin),
    unary(wg.cos, np.cos),
    unary(wg.tan, np.tan, low=-1.5, high=1.5),
    unary(wg.asin, np.arcsin, low=-0.99, high=0.99),
    unary(wg.acos, np.arccos, low=-0.99, high=0.99),
    unary(wg.atan, np.arctan),
    binary(wg.atan2, np.arctan2),
    unary(wg.sinh, np.sinh),
    unary(wg.cosh, np.cosh),
    unary(wg.tanh, np.tanh),
    unary(wg.asinh, np.arcsinh),
    unary(wg.acosh, np.arccosh, low=1.01),
    unary(wg.atanh, np.arctanh, low=-0.99, high=0.99),
    unary(wg.deg2rad, np.deg2rad),
    unary(wg.rad2deg, np.rad2deg),
]

LOGIC = [
    *(
        binary(getattr(wg, name), getattr(np, name), ALL_KINDS, **EXACT)
        for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
    ),
    *(
        unary(getattr(wg, name), getattr(np, name), ("float32", "int32"), **EXACT)
        for name in ("isnan", "isinf", "isposinf", "isneginf", "isfinite", "signbit", "logical_not")
    ),
    *(
        binary(getattr(wg, name), getattr(np, name), ("bool", "float32"), **EXACT)
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    *(
        binary(getattr(wg, name), getattr(np, name), (*INTEGERS, "bool"), errors=NO_FLOATS, **EXACT)
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ),
    binary(wg.bitwise_left_shift, np.left_shift, INTEGERS, high=40, errors=NO_FLOATS, **EXACT),
    binary(wg.bitwise_right_shift, np.right_shift, INTEGERS, high=40, errors=NO_FLOATS, **EXACT),
    unary(wg.bitwise_invert, np.invert, (*INTEGERS, "bool"), **EXACT),
    binary(wg.isclose, np.isclose, low=1, high=1.00003, **EXACT),
    Record(
        wg.where,
        np.where,
        where_calls(),
        specials=[Call(SPECIAL_FLOATS[:, None], SPECIAL_FLOATS, -np.inf), Call(EDGES["bool"], 1, 2.5)],
        errors=[(Call(ONES, ONES), ValueError, "where: give both"), (Call(np.ones(2), ONES, 0), ValueError, "where")],
    ),
]

ACTIVATIONS = [
    unary(activations.relu, lambda x: np.maximum(x, 0), (*FLOATS, "int32")),
    Record(
        activations.gelu,
        lambda x, approximate: {"none": gelu, "tanh": tanh_gelu}[approximate](x),
        with_setting(["none", "tanh"]),
        specials=[Call(np.append(SPECIAL_FLOATS, np.float32([20.625, -14])), kind) for kind in ("none", "tanh")],
        errors=[(Call(ONES, "fast"), ValueError, "gelu: approximate")],
    ),
    unary(activations.silu, silu),
    unary(activations.leaky_relu, lambda x: np.where(x > 0, x, 0.01 * x)),
    unary(activations.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
    unary(activations.softplus, lambda x: np.logaddexp(x, 0)),
    Record(
        fixed_dropout,
        fixed_dropout_reference,
        with_setting([0.1, 0.5]),
        specials=[Call(ONES, 0), Call(ONES, 1), Call(ONES[:0], 0.5)],
        errors=[(Call(ONES, 1.5), ValueError, "dropout: p"), (Call(EDGES["int32"], 0.5), TypeError, "dropout")],
        covers=[dropout.dropout],
    ),
]

RECORDS = ARITHMETIC + TRANSCENDENTAL + LOGIC + ACTIVATIONS
# These return a Python bool; `test_elementwise.py` checks them.
NOT_OPS = [wg.allclose, wg.array_equal]
give_large_calls(RECORDS, **{record.name: (9, 257) for record in RECORDS})
