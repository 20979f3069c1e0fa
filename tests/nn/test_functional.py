"""The spellings that PyTorch users bring."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F


@pytest.mark.parametrize("function", [F.relu, F.silu, F.elu, F.leaky_relu, F.dropout])
def test_inplace_changes_the_argument_and_keeps_the_gradient(function):
    def run(inplace):
        wg.random.seed(0)
        leaf = wg.linspace(-2, 2, 8).requires_grad_()
        x = leaf * 1
        out = function(x, inplace=inplace)
        assert (out is x) == inplace
        out.sum().backward()
        return out.tolist(), leaf.grad.tolist()

    assert run(True) == run(False)


def test_attention_takes_the_long_names():
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 4))
    attend = F.scaled_dot_product_attention
    assert attend(value=v, query=q, key=k).tolist() == attend(q, k, v).tolist()
    with pytest.raises(TypeError, match="q or query"):
        attend(q=q, query=q, k=k, v=v)


def test_an_anomaly_names_an_op_that_has_second_names():
    huge = wg.full((2, 4), 1e30)
    with pytest.raises(wg.AnomalyError, match=r"^scaled_dot_product_attention .*test_functional"), wg.detect_anomaly():
        F.scaled_dot_product_attention(huge, huge, huge)
