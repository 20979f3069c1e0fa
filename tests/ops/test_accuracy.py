"""Elementwise functions over all of float32's range, in units in the last place, and at their special values."""

import numpy as np
import pytest
from scipy import special

import wgtensor as wg
from tests.ops.records.elementwise import gelu, silu, standard_floor_divide, tanh_gelu
from wgtensor.kernels.core import compute
from wgtensor.ops.neural import activations

COUNT = 20_000
LARGEST = np.finfo("f4").max
TINY = np.finfo("f4").smallest_normal
SPECIALS = np.array([0, 0.5, 1, 2, 2.5, 3, 45, 1000, 2**24, 1e30, LARGEST, np.inf], "f4")
SPECIALS = np.concatenate([SPECIALS, -SPECIALS, np.float32([np.nan])])

#: The reference, and the most units in the last place that a result may be off.
UNARY = {
    "exp": (np.exp, 2),
    "exp2": (np.exp2, 2),
    "expm1": (np.expm1, 3),
    "log": (np.log, 2),
    "log1p": (np.log1p, 3),
    "log2": (np.log2, 3),
    "log10": (np.log10, 3),
    "sigmoid": (special.expit, 5),
    "erf": (special.erf, 4),
    "sin": (np.sin, 4),
    "cos": (np.cos, 4),
    "tan": (np.tan, 6),
    "asin": (np.arcsin, 6),
    "acos": (np.arccos, 6),
    "atan": (np.arctan, 5),
    "sinh": (np.sinh, 4),
    "cosh": (np.cosh, 3),
    "tanh": (np.tanh, 5),
    "asinh": (np.arcsinh, 5),
    "acosh": (np.arccosh, 4),
    "atanh": (np.arctanh, 5),
    "sqrt": (np.sqrt, 1),
    "reciprocal": (np.reciprocal, 2),
    "floor": (np.floor, 0),
    "ceil": (np.ceil, 0),
    "trunc": (np.trunc, 0),
    "round": (np.round, 0),
    "abs": (np.abs, 0),
    "negative": (np.negative, 0),
}
BINARY = {
    "add": (np.add, 0.5),
    "subtract": (np.subtract, 0.5),
    "multiply": (np.multiply, 0.5),
    "divide": (np.divide, 2),
    "floor_divide": (standard_floor_divide, 1),
    "remainder": (np.remainder, 0.5),
    "fmod": (np.fmod, 0),
    "pow": (np.power, 5),
    "hypot": (np.hypot, 2),
    "atan2": (np.arctan2, 6),
}


def sweep(seed):
    """Normal floats of every size, with more where functions change fastest or are hardest."""
    random = np.random.default_rng(seed)
    magnitudes = np.concatenate(
        [
            random.integers(0x00800000, 0x7F800000, COUNT, "u4").view("f4"),
            random.uniform(0, 1, COUNT),
            random.uniform(0, 10, COUNT),
            random.uniform(0, 130, COUNT),
            1 + random.choice([-1, 1], COUNT) * 10 ** random.uniform(-7, 0, COUNT),
            random.integers(1, 10**5, COUNT) * np.pi / 2,
        ]
    )
    return random.permutation(magnitudes * random.choice([-1, 1], magnitudes.size)).astype("f4")


def assert_within(actual, reference, inputs, ulps):
    with np.errstate(all="ignore"):
        exact = reference(*(each.astype("f8") for each in inputs))
        rounded = exact.astype("f4")
        spacing = np.spacing(np.minimum(np.abs(rounded), np.nextafter(LARGEST, 0)))
        error = np.where(np.isfinite(rounded), np.abs(actual - exact) / spacing, 0)
    special_value = ~np.isfinite(rounded)
    np.testing.assert_array_equal(actual[special_value], rounded[special_value])
    # An adapter may flush a subnormal result to zero.
    error[(np.abs(exact) < TINY) & (np.abs(actual) <= TINY)] = 0
    worst = np.argmax(error)
    assert error[worst] <= ulps, f"at {[each[worst] for each in inputs]}: {actual[worst]}, not {exact[worst]}"
    zero = exact == 0
    np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(exact[zero]))


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    x = np.concatenate([SPECIALS, sweep(0)])
    reference, ulps = UNARY[name]
    assert_within(getattr(wg, name)(x).numpy(), reference, [x], ulps)


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    grid = np.meshgrid(SPECIALS, SPECIALS)
    a, b = (np.concatenate([edges.ravel(), sweep(seed)]) for seed, edges in enumerate(grid))
    reference, ulps = BINARY[name]
    assert_within(getattr(wg, name)(a, b).numpy(), reference, [a, b], ulps)


def test_subnormal_operands_where_the_adapter_keeps_them():
    small = np.float32([1e-45, 3e-42, 1e-38, -1e-45, -7e-40])
    if not (wg.tensor(small) * 2.0).numpy().all():
        pytest.skip("this adapter flushes subnormals to zero")
    values = np.concatenate([small, SPECIALS])
    grid = [each.ravel() for each in np.meshgrid(values, values)]
    for table, inputs in ((UNARY, [small]), (BINARY, grid)):
        for name, (reference, ulps) in table.items():
            assert_within(getattr(wg, name)(*inputs).numpy(), reference, inputs, ulps)


def test_powers_near_the_ends_of_the_range():
    random = np.random.default_rng(0)
    base = random.uniform(0.5, 2, COUNT).astype("f4")
    exponent = (random.uniform(-87, 88, COUNT) / np.log(base)).astype("f4")
    assert_within(wg.pow(base, exponent).numpy(), np.power, [base, exponent], 6)


def test_results_that_float32_can_hold_are_exact():
    whole = np.arange(1, 4096, dtype="f4")
    np.testing.assert_array_equal(wg.divide(whole * whole[::-1], whole).numpy(), whole[::-1])
    np.testing.assert_array_equal(wg.sqrt(whole * whole).numpy(), whole)
    base, exponent = np.meshgrid(np.arange(-15, 16, dtype="f4"), np.arange(7, dtype="f4"))
    np.testing.assert_array_equal(wg.pow(base, exponent).numpy(), base.astype(int) ** exponent.astype(int))
    exponents = np.arange(-126, 128, dtype="f4")
    np.testing.assert_array_equal(wg.log2(wg.exp2(exponents)).numpy(), exponents)
    np.testing.assert_array_equal(wg.log10(10.0 ** np.arange(-10, 20)).numpy(), np.arange(-10, 20))


@pytest.mark.parametrize("offset", [-3, -1, 1, 3])
def test_approximate_hardware_is_corrected(offset):
    """Software adapters round these correctly, so the estimates of a GPU are imitated."""
    a, b = (np.random.default_rng(seed).uniform(0.01, 100, COUNT).astype("f4") for seed in (0, 1))
    a[:100], b[:50] = 4, 4
    for code, exact in (("corrected_quotient(a, b, guess)", a / b), ("corrected_root(a, guess)", np.sqrt(a))):
        operands = {"a": a, "b": b, "guess": (exact.view("i4") + offset).view("f4")}
        result = compute("test", code, wg.float32, **{name: wg.tensor(each) for name, each in operands.items()})
        np.testing.assert_array_equal(result.numpy(), exact)


@pytest.mark.parametrize(
    ("function", "reference"),
    [(activations.gelu, gelu), (lambda x: activations.gelu(x, "tanh"), tanh_gelu), (activations.silu, silu)],
)
def test_activations_and_their_slopes(function, reference):
    values = sweep(0)
    x, wide = wg.tensor(values, requires_grad=True), values.astype("f8")
    y = function(x)
    y.backward(wg.ones_like(y))
    with np.errstate(all="ignore"):
        exact = reference(wide)
        step = 1e-6 * np.maximum(np.abs(wide), 1)
        slope = (reference(wide + step) - reference(wide - step)) / (2 * step)
        # Far down the tail, rounding the exponent's argument alone costs this much.
        allowed = 1e-6 + 3e-7 * np.abs(np.log(exact / wide))
    assert np.all(np.abs(y.numpy() - exact) <= np.minimum(allowed, 3e-5) * np.abs(exact) + 1e-35)
    np.testing.assert_allclose(x.grad.numpy(), slope, rtol=5e-7, atol=3e-7)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_nextafter(dtype):
    info = np.finfo(dtype)
    edges = np.array([0, info.smallest_subnormal, info.smallest_normal, 1, 1.5, info.max, np.inf, np.nan], dtype)
    a, b = np.meshgrid(*[np.concatenate([edges, -edges])] * 2)
    with np.errstate(all="ignore"):
        expected = np.where(a == b, b, np.nextafter(a, b))
    actual = wg.nextafter(a, b).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))
