import numpy as np
import pytest

import wgtensor as wg


def test_what_is_copied():
    x = wg.ones(2, requires_grad=True)
    assert wg.asarray(x) is x
    assert wg.asarray(x, wg.float32, device=wg.current_device(), copy=False) is x
    assert [each.requires_grad for each in (wg.array(x), wg.tensor(x), wg.tensor([x, x]))] == [True, False, False]
    base = wg.zeros(2)
    copies = [wg.asarray(base, copy=True), wg.array(base), wg.tensor(base)]
    base += 1
    assert [each.tolist() for each in copies] == [[0, 0]] * 3


def test_from_dlpack_takes_a_foreign_array():
    class Foreign:
        data = np.arange(6.0).reshape(2, 3).T
        __dlpack__, __dlpack_device__ = data.__dlpack__, data.__dlpack_device__

    np.testing.assert_array_equal(wg.from_dlpack(Foreign()).numpy(), Foreign.data)


def test_long_ranges_do_not_drift():
    count = 1_000_001
    np.testing.assert_array_equal(wg.arange(0, 1e5, 0.1).numpy(), np.arange(0, 1e5, 0.1).astype("f4"))
    np.testing.assert_allclose(wg.linspace(-1, 1, count).numpy(), np.linspace(-1, 1, count), rtol=1e-7, atol=1e-12)


def test_a_symmetric_range_passes_through_zero():
    assert [wg.linspace(-1, 1, count)[count // 2].item() for count in (7, 99, 10001)] == [0, 0, 0]


def test_questions_about_types():
    assert wg.result_type(wg.ones(1, wg.float16), 1.5, True) == wg.float16
    assert wg.result_type(wg.bool, 1) == wg.int32
    assert wg.promote_types(wg.int32, wg.float16) == wg.float32
    assert [wg.can_cast(wg.float16, wg.float32), wg.can_cast(wg.uint32, wg.int32)] == [True, False]
    assert [wg.isdtype(wg.uint32, kind) for kind in ("integral", "signed integer", ("bool", wg.uint32))] == [
        True,
        False,
        True,
    ]
    assert (wg.finfo(wg.ones(1)).eps, wg.finfo(wg.float16).max, wg.iinfo(wg.uint32).max) == (2**-23, 65504, 2**32 - 1)
    for call in (
        lambda: wg.finfo(wg.int32),
        lambda: wg.iinfo(wg.bool),
        lambda: wg.isdtype(wg.bool, "int"),
        wg.result_type,
    ):
        with pytest.raises(ValueError, match=r"finfo|iinfo|isdtype|result_type"):
            call()


def test_inspection():
    info = wg.__array_namespace_info__()
    assert info.devices() == [info.default_device()] == [wg.current_device()]
    assert info.dtypes(kind="integral") == {"int32": wg.int32, "uint32": wg.uint32}
    assert info.default_dtypes()["real floating"] == wg.zeros(1).dtype
    assert wg.zeros((1,) * info.capabilities()["max dimensions"]).size == 1


@pytest.mark.parametrize("convert", [wg.tensor, np.array, list])
def test_questions_about_shape(convert):
    x = convert([[1, 2, 3], [4, 5, 6]])
    assert (wg.shape(x), wg.ndim(x), wg.size(x), wg.size(x, -1)) == ((2, 3), 2, 6, 3)
