"""Integer results that would have 64 bits in NumPy."""

import numpy as np
import pytest

import wgtensor as wg
from tests.support import gpu_kernels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SUMS, PRODUCTS = ("sum", "cumsum"), ("prod", "cumprod")
ROWS = [
    (SUMS, "i4", [2**31 - 2, 1]),
    (SUMS, "i4", [2**31 - 1, 1]),
    (SUMS, "i4", [1 - 2**31, -1]),
    (SUMS, "i4", [-(2**31), -1]),
    (SUMS, "i4", [2**31 - 1, 5, -7]),
    (SUMS, "i4", [2**30] * 4),
    (SUMS, "u4", [2**32 - 2, 1]),
    (SUMS, "u4", [2**32 - 1, 1]),
    (PRODUCTS, "i4", [2**16, -(2**15)]),
    (PRODUCTS, "i4", [2**16, 2**15]),
    (PRODUCTS, "i4", [2**30] * 9),
    (PRODUCTS, "i4", [2**30] * 9 + [0]),
]


@pytest.mark.parametrize(("name", "dtype", "row"), [(name, *rest) for names, *rest in ROWS for name in names])
def test_a_total_warns_exactly_when_it_wraps(name, dtype, row):
    function, reference = getattr(wg, name), getattr(np, name)
    x, wrapped = wg.tensor(row, dtype), reference(np.array(row, dtype), dtype=dtype).tolist()
    assert function(x, dtype=dtype).tolist() == wrapped
    if np.array_equal(reference(np.array(row, object)), wrapped):
        assert function(x).tolist() == wrapped
    else:
        with pytest.warns(RuntimeWarning, match="32 bits"):
            assert function(x).tolist() == wrapped


def test_replays_warn_too():
    total = wg.capture(lambda x: x.sum(dtype=wg.int64))
    assert total(wg.ones(100_000, wg.int32)).item() == 100_000
    with pytest.warns(RuntimeWarning, match="32 bits"):
        total(wg.arange(100_000)).item()


def test_the_warning_hides_no_error():
    x = wg.full(3, 2**30)
    with pytest.raises(IndexError):
        x[x.sum()].item()


ARITHMETIC = {
    "add": lambda x: x * 20_000 + x * 20_000,
    "subtract": lambda x: -2_147_400_000 - x,
    "multiply": lambda x: x * x,
    "pow": lambda x: x**4,
    "shift": lambda x: x[::-1] << 15,
    "matmul": lambda x: x @ x,
    "stacks": lambda x: x[None, None] @ x[None, :, None],
    "einsum": lambda x: np.einsum("i->", x * 20_000),
    "vecdot": lambda x: np.vecdot(x, x // 5),
}


@pytest.mark.parametrize("function", ARITHMETIC.values(), ids=ARITHMETIC)
def test_narrowed_integers_warn_when_they_wrap_and_chosen_ones_do_not(function):
    wide = np.array([100_000, 0, 99_999])
    wrapped = function(wide.astype("i4")).tolist()
    assert function(wg.tensor(wide // 1000)).tolist() == function(wide // 1000).tolist()
    for chosen in (wg.tensor(wide.astype("i4")), wg.tensor(wide, wg.int32), wg.tensor(wide).astype(wg.int32)):
        assert function(chosen).tolist() == wrapped
    for narrowed in (wg.tensor(wide), wg.tensor(wide.tolist()), wg.tensor(wide, wg.int32) | wg.tensor(wide)):
        with pytest.warns(RuntimeWarning, match="32 bits"):
            assert function(narrowed).tolist() == wrapped


def test_scatter_add_warns():
    with pytest.warns(RuntimeWarning, match="32 bits"):
        assert wg.scatter_add([0, 1], [1, 1], [2**30, 2**30]).tolist() == [0, 1 - 2**31]


def test_the_check_takes_one_binding_however_large_the_result():
    with gpu_kernels(binding_bytes=4096, max_bindings=8), pytest.warns(RuntimeWarning, match="32 bits"):
        assert (wg.tensor(np.arange(20_000)) * 107_380).numpy()[-2] == 19_998 * 107_380


def test_results_at_the_limits_do_not_warn():
    x = wg.tensor([2**31 - 2, 1 - 2**31])
    assert [(x + wg.tensor([1, -1])).tolist(), (-x * True).tolist()] == [[2**31 - 1, -(2**31)], [2 - 2**31, 2**31 - 1]]
