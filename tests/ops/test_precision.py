import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.support import counting
from wgtensor import nn, optim
from wgtensor.stream import stream


@pytest.fixture
def layer():
    if not stream.caps.f16:
        pytest.skip("this adapter has no float16")
    return nn.Linear(16, 16, bias=False)


def test_an_adapter_without_float16_says_so():
    with stream.limited(f16=False), pytest.raises(wg.DeviceError, match="needs float16"), wg.autocast():
        pass


def test_products_are_float16_and_the_rest_float32(layer):
    x = wg.ones((16, 16))
    with wg.autocast():
        hidden = layer(x)
        kept = [F.layer_norm(hidden, 16), wg.softmax(hidden), F.cross_entropy(hidden, [0] * 16)]
        assert hidden.dtype == F.scaled_dot_product_attention(x, x, x).dtype == (x @ x).dtype == wg.float16
    kept[-1].backward()
    assert {each.dtype for each in (*kept, layer.weight.grad, x @ x)} == {wg.float32}


def test_products_accumulate_in_float32(layer):
    with wg.autocast():
        assert (wg.ones((16, 8192)) @ wg.ones((8192, 16))).numpy().tolist() == [[8192] * 16] * 16


def test_the_float16_weights_are_kept_and_follow_every_change(layer):
    x, optimizer = wg.eye(16, dtype=wg.float16), optim.AdamW(layer.parameters(), lr=0.1)

    def kernels_in_forward():
        with counting() as count, wg.autocast():
            out = layer(x)
        np.testing.assert_array_equal(out.numpy(), layer.weight.numpy().astype("f2").T)
        out.sum().backward()
        return count.kernels

    assert [kernels_in_forward(), kernels_in_forward()] == [2, 1]
    optimizer.step()
    assert kernels_in_forward() == 1
    with wg.no_grad():
        layer.weight[3] = 7.0
    assert kernels_in_forward() == 2


def test_fused_classifier_follows_float32(layer):
    random = np.random.default_rng(0)
    data, targets = (random.normal(size=(40, 16)), 0.3 * random.normal(size=(1001, 16))), random.integers(0, 1001, 40)

    def run(mixed):
        x, weight = (wg.tensor(each, requires_grad=True) for each in data)
        with wg.autocast(mixed):
            loss = F.linear_cross_entropy(x, weight, targets)
        loss.backward()
        return loss.numpy(), x.grad.numpy(), weight.grad.numpy()

    for found, expected in zip(run(True), run(False), strict=True):
        assert found.dtype == np.float32
        assert np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)
