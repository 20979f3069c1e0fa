from contextlib import nullcontext

import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting, gpu_kernels, tight_limits
from wgtensor import nn
from wgtensor.nn.utils import all_finite, clip_grad_norm_, clip_grad_value_, get_total_norm

SHAPES = [(), (1,), (3, 5), (0, 2), (255,), (4097,), (2, 3, 4), (9001,), (7,), (4,)]
on_each_path = pytest.mark.parametrize("path", [nullcontext, gpu_kernels, tight_limits])


def with_gradients(gradients):
    parameters = [nn.Parameter(wg.zeros(each.shape, each.dtype)) for each in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return parameters


def random_arrays():
    return [np.asarray(np.random.default_rng(0).normal(size=shape), "f4") for shape in SHAPES]


def check_clipping(limit, order):
    arrays = random_arrays()
    parameters = with_gradients(arrays)
    expected = np.linalg.norm(np.concatenate([each.ravel() for each in arrays]).astype(float), order)
    norm = clip_grad_norm_([*parameters, nn.Parameter([1.0])], limit, order)
    assert norm.shape == () and norm.item() == pytest.approx(expected, rel=1e-5)
    for parameter, array in zip(parameters, arrays, strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), array * min(limit / expected, 1), rtol=1e-5)


@on_each_path
@pytest.mark.parametrize("limit", [0.5, 1e4])
def test_clipping_by_norm(path, limit):
    with path():
        check_clipping(limit, 2)


@pytest.mark.parametrize("order", [1, 3, np.inf])
def test_other_norms(order):
    check_clipping(0.5, order)


def test_clipping_equals_pytorch():
    torch = pytest.importorskip("torch")
    ours, theirs = with_gradients(random_arrays()), [torch.zeros(shape) for shape in SHAPES]
    for parameter, gradient in zip(theirs, random_arrays(), strict=True):
        parameter.grad = torch.tensor(gradient)
    clip_grad_value_(ours, 0.7)
    torch.nn.utils.clip_grad_value_(theirs, 0.7)
    assert clip_grad_norm_(ours, 2).item() == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 2).item(), rel=1e-5)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.grad.numpy(), b.grad.numpy(), rtol=1e-5)


def test_a_norm_whose_square_overflows():
    (parameter,) = with_gradients([np.array([3e30, -4e30], "f4")])
    assert clip_grad_norm_(parameter, 10).item() == pytest.approx(5e30, rel=1e-6)
    np.testing.assert_allclose(parameter.grad.numpy(), [6, -8], rtol=1e-6)
    assert all_finite(wg.full(5000, 3e38)).item()


@on_each_path
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_bad_element_is_found(path, bad):
    with path():
        for place in (0, 5, 7, 9):
            arrays = random_arrays()
            assert all_finite(map(wg.tensor, arrays)).item()
            arrays[place].flat[-1] = bad
            assert not all_finite(map(wg.tensor, arrays)).item()
            np.testing.assert_equal(get_total_norm(map(wg.tensor, arrays)).item(), abs(bad))


def test_views_and_float16_gradients():
    base = wg.tensor([3.0, np.nan, 0.0, 0.0])
    parameters = with_gradients([base[:1], wg.tensor([[0.0, 4.0], [0.0, 0.0]]).T, wg.tensor([12.0], wg.float16)])
    assert clip_grad_norm_(parameters, 6.5).item() == pytest.approx(13)
    np.testing.assert_allclose(base.numpy(), [1.5, np.nan, 0, 0], rtol=1e-6)
    np.testing.assert_allclose(parameters[1].grad.numpy(), [[0, 0], [2, 0]], rtol=1e-6)
    assert parameters[2].grad.tolist() == [6]


def test_clipping_by_value_keeps_nan():
    (parameter,) = with_gradients([np.array([-9, 1, np.inf, np.nan], "f4")])
    clip_grad_value_(parameter, 7)
    np.testing.assert_array_equal(parameter.grad.numpy(), [-7, 1, 7, np.nan])


def test_many_gradients_share_dispatches():
    parameters = with_gradients([np.ones(10, "f4")] * 70)
    with counting() as count:
        clip_grad_norm_(parameters, 1)
    assert count.kernels <= 24


def test_nothing_to_clip_and_bad_arguments():
    assert clip_grad_norm_([nn.Parameter([1.0])], 1).item() == 0 and all_finite([]).item()
    with pytest.raises(ValueError, match="max_norm"):
        clip_grad_norm_([], -1)
    with pytest.raises(TypeError, match="float tensors"):
        clip_grad_value_(nn.Linear(1, 1).named_parameters(), 1)
    with pytest.raises(RuntimeError, match="non-finite"):
        get_total_norm(wg.tensor([np.inf]), error_if_nonfinite=True)
