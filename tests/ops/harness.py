"""One record for each op, and the checks that `test_records.py` runs on every record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import wgtensor as wg
from wgtensor.dtypes import canonical
from wgtensor.graph.trees import map_leaves, tensors_in

#: What one binding holds under `tight_limits`.
SPANNING_BYTES = 4096
SPECIAL_FLOATS = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, 1e30, -1e30], "f4")


class Call:
    """Arguments for an op. NumPy arrays among them, also in lists and tuples, become tensors."""

    def __init__(self, *args, **kwargs):
        self.tree = args, kwargs

    def arrays(self):
        return tensors_in(self.tree, np.ndarray)

    def apply(self, function, replacements):
        """Calls `function` with `replacements` in place of the arrays, and returns its results as a list."""
        rest = iter(replacements)
        args, kwargs = map_leaves(lambda leaf: next(rest) if isinstance(leaf, np.ndarray) else leaf, self.tree)
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, tuple | list) else [result]

    def with_arrays(self, replacements):
        return self.apply(Call, replacements)[0]

    def __repr__(self):
        def brief(leaf):
            return f"{leaf.dtype}{list(leaf.shape)}" if isinstance(leaf, np.ndarray) and leaf.size > 24 else leaf

        return f"Call{map_leaves(brief, self.tree)}"


@dataclass
class Record:
    """
    Args:
        function: The op.
        reference: The same in NumPy. It gets floats as float64.
        calls: A Hypothesis strategy of `Call`s.
        specials: Fixed calls with NaNs, infinities, empty tensors and the like, checked for values only.
        errors: (call, exception, pattern of its message).
        differentiable: Whether gradients flow to the float arrays of a call.
        replays: False for an op that must read back, such as one whose shape depends on the data.
        loops: `vmap` runs it once an example, with a warning.
        slow: Its shaders take so long to compile that it is checked only with --slow.
        flips: Whether an array of a call is still a valid argument when reversed, which gives `vmap` a second example.
        large: A call with a tensor of more than `SPANNING_BYTES`, if `calls` draws none. Or a shape, to which
            each array of a drawn call can be resized.
        learns: Whether the float array at that place among a call's arrays may require a gradient.
        covers: Public functions that this record stands for, if `function` only wraps them.
    """

    function: Callable[..., Any]
    reference: Callable[..., Any]
    calls: st.SearchStrategy
    specials: Sequence[Call] = ()
    errors: Sequence[tuple[Call, type[Exception], str]] = ()
    differentiable: bool = True
    replays: bool = True
    loops: bool = False
    slow: bool = False
    large: Call | tuple[int, ...] | None = None
    learns: Callable[[Call, int], bool] = lambda call, place: True
    flips: Callable[[np.ndarray], bool] = lambda array: True
    rtol: float = 2e-5
    atol: float = 2e-6
    name: str = ""
    covers: Sequence[Callable[..., Any]] = ()

    def __post_init__(self):
        self.name = self.name or self.function.__name__

    def _repr_pretty_(self, printer, cycle):
        """How Hypothesis shows a record in a failure."""
        printer.text(self.name)


def shapes(min_dims=0, max_dims=3, min_side=1, max_side=5):
    """Small shapes, and now and then one with a long last axis that leaves tail lanes."""
    small = hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)
    if max_dims == 0:
        return small
    outer = hnp.array_shapes(min_dims=max(min_dims - 1, 0), max_dims=max_dims - 1, max_side=2)
    long = st.builds(lambda lead, last: (*lead, last), outer, st.sampled_from([255, 257, 260, 1031]))
    return st.one_of(small, small, long)


@st.composite
def arrays(draw, shape, dtype="float32", low=-3.0, high=3.0):
    """Uniform random data. `shape` and `dtype` may be strategies."""
    shape, dtype = (draw(each) if isinstance(each, st.SearchStrategy) else each for each in (shape, dtype))
    # Hypothesis likes to draw the same number twice, so each array's place in the example joins the seed.
    earlier = draw(st.shared(st.builds(list), key="arrays"))
    earlier.append(None)
    random = np.random.default_rng([draw(st.integers(0, 2**32)), len(earlier)])
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if kind == "f":
        return np.asarray(random.uniform(low, high, shape), dtype)
    return np.asarray(random.integers(max(int(low), 0) if kind == "u" else int(low), int(high) + 1, shape), dtype)


def widened(array):
    return array.astype(np.float64) if array.dtype.kind == "f" else array.copy()


def scattered(array):
    """A tensor of the same values whose layout is transposed, reversed, stepped and offset."""
    if array.ndim == 0:
        return wg.tensor(np.stack([np.zeros_like(array), array]))[1]
    key = (slice(None, 0, -2), *[slice(1, None)] * (array.ndim - 1))
    host = np.ones((2 * array.shape[-1] + 1, *(size + 1 for size in array.shape[-2::-1])), array.dtype)
    host[key] = array.T
    return wg.tensor(host)[key].T


def expected_results(record, call):
    with np.errstate(all="ignore"):
        return [np.asarray(each) for each in call.apply(record.reference, map(widened, call.arrays()))]


def check_values(record, call, make_tensor=wg.tensor):
    compare_values(record, call, call.apply(record.function, [make_tensor(array) for array in call.arrays()]))


def compare_values(record, call, results):
    has_half = any(array.dtype == np.float16 for array in call.arrays())
    for result, expected in zip(results, expected_results(record, call), strict=True):
        actual = result.numpy()
        assert actual.shape == expected.shape
        if expected.dtype.kind != "f":
            assert actual.dtype == canonical(expected.dtype) or {actual.dtype.kind, expected.dtype.kind} == {"u"}
            np.testing.assert_array_equal(actual, expected.astype(actual.dtype))
            continue
        assert actual.dtype.kind == "f"
        assert has_half or actual.dtype == canonical(expected.dtype)
        # One float16 rounding is 5e-4, and an op made of others has a few.
        rtol, atol = (2e-3, 2e-3) if actual.dtype == np.float16 else (0, 0)
        with np.errstate(over="ignore"):
            rounded = expected.astype(actual.dtype)
        np.testing.assert_allclose(actual, rounded, rtol=max(rtol, record.rtol), atol=max(atol, record.atol))


def weights_like(results):
    random = np.random.default_rng(1)
    return [np.asarray(random.uniform(-1, 1, each.shape), np.float32) for each in results]


def gradients(record, call, make_tensor=wg.tensor):
    """The op's results, and the gradient of a fixed weighted sum of them for each float array."""
    tensors = [
        make_tensor(array).detach().requires_grad_(array.dtype.kind == "f" and record.learns(call, place))
        for place, array in enumerate(call.arrays())
    ]
    results = call.apply(record.function, tensors)
    terms = [(each * weight).sum() for each, weight in zip(results, weights_like(results), strict=True)]
    if (loss := sum(terms)).requires_grad:
        loss.backward()
    return results, [tensor.grad for tensor in tensors]


def check_gradients(record, call, make_tensor=wg.tensor, step=1e-6):
    """Compares with central differences of the float64 reference, at up to 24 elements of each array."""
    results, found = gradients(record, call, make_tensor)
    has_half = any(each.dtype == np.float16 for each in (*results, *call.arrays()))
    weights, inputs = weights_like(results), [widened(array) for array in call.arrays()]

    def outputs():
        return [np.array(each, np.float64) for each in call.apply(record.reference, [x.copy() for x in inputs])]

    def slope(high, low):
        return sum(((a - b) * w).sum() for a, b, w in zip(high, low, weights, strict=True)) / step

    middle = outputs()
    for index, (array, wide, gradient) in enumerate(zip(call.arrays(), inputs, found, strict=True)):
        if array.dtype.kind != "f" or not array.size or not record.learns(call, index):
            continue
        actual = np.zeros(array.shape, array.dtype) if gradient is None else gradient.numpy()
        assert (actual.shape, actual.dtype) == (array.shape, array.dtype)
        expected = {}
        for place in {0, array.size - 1, *np.random.default_rng(2).permutation(array.size)[:22].tolist()}:
            centre = wide.flat[place]
            wide.flat[place] = centre + step
            above = slope(outputs(), middle)
            wide.flat[place] = centre - step
            below = slope(middle, outputs())
            wide.flat[place] = centre
            # float16 has few enough values for ties, where there is no one slope.
            if not has_half or abs(above - below) <= 1e-3 * max(abs(above), 1):
                expected[place] = (above + below) / 2
        values = np.array(list(expected.values()))
        # The result's gradient is rounded to float16 on the way in, and so is each part of an op made of others.
        rounds = array.dtype == np.float16 or any(each.dtype == np.float16 for each in results)
        rtol, atol = (4e-3, 4e-3) if rounds else (10 * record.rtol, 10 * record.atol)
        assert np.isfinite(actual).all() or (rounds and not np.isnan(actual).any())
        scale = np.abs(values).max(initial=1.0)
        np.testing.assert_allclose(
            actual.flat[list(expected)], values.astype(actual.dtype), rtol=rtol, atol=atol * scale
        )


def _bits(array):
    """Hardware may give a NaN any sign and payload, so all count as one."""
    return np.where(array != array, 1, array.view(f"u{array.itemsize}"))


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        assert (a is None) == (b is None)
        if a is not None:
            first, second = a.numpy(), b.numpy()
            assert (first.shape, first.dtype) == (second.shape, second.dtype)
            np.testing.assert_array_equal(_bits(first), _bits(second))


def largest_bytes(record, call):
    """Of the call's tensors and results, on the device."""
    tensors = [*call.arrays(), *expected_results(record, call)]
    has_half = any(each.dtype == np.float16 for each in call.arrays())
    return max(each.size * (2 if has_half and each.dtype.kind == "f" else 4) for each in tensors)


def large_call(record):
    """The record's own, or the smallest of a fixed series of draws that is large enough."""
    if isinstance(record.large, Call):
        return record.large
    drawn = []

    def merit(call):
        is_float32 = all(each.dtype == np.float32 for each in call.arrays()[:1])
        return largest_bytes(record, call) > SPANNING_BYTES, is_float32, -largest_bytes(record, call)

    for examples in (40, 400):
        draws = given(record.calls)(lambda call: drawn.append(call))
        seed(0)(settings(max_examples=examples, phases=[Phase.generate])(draws))()
        call = max(drawn, key=merit)
        if record.large is not None or merit(call)[0]:
            break
    return call if record.large is None else call.with_arrays([np.resize(x, record.large) for x in call.arrays()])


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1.5, 1.5, shape).astype("f4")


def give_large_calls(records, **calls):
    for record in records:
        record.large = calls.pop(record.name, record.large)
    assert not calls
