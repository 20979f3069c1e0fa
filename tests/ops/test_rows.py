"""The row kernels at each width where they change shape, with and without subgroups."""

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.ops import harness
from tests.ops.records.rows import RECORDS
from tests.support import gpu_kernels
from wgtensor.kernels.rows import MAX_ROW_WIDTH
from wgtensor.stream import stream

RECORD = {record.name: record for record in RECORDS}


def call_for(name, rows, width):
    random = np.random.default_rng(width)
    x, weight = random.normal(size=(rows, width)).astype("f4"), random.normal(size=width).astype("f4")
    rest = {"layer_norm": ((width,), weight, weight), "cross_entropy": (random.integers(0, width, rows, "i4"),)}
    return harness.Call(x, *rest.get(name, ()))


@pytest.mark.parametrize("subgroups", [True, False])
@pytest.mark.parametrize("width", [768, 20_001])
@pytest.mark.parametrize("name", ["softmax", "layer_norm", "cross_entropy"])
def test_workgroup_kernels(name, width, subgroups):
    with gpu_kernels(subgroups=subgroups and stream.caps.subgroups):
        harness.check_values(RECORD[name], call_for(name, 3, width))
        harness.check_gradients(RECORD[name], call_for(name, 3, width))


@pytest.mark.parametrize(("rows", "width"), [(700, 12), (150, 404)])
def test_a_layer_norms_weight_and_bias_share_a_kernel(rows, width):
    x, weight, bias = (
        wg.tensor(harness.noise(*shape), requires_grad=True) for shape in ((rows, width), (width,), (1, width))
    )
    g = harness.noise(width, rows).T
    with gpu_kernels(cores=2), wg.profile() as report:
        found = wg.autograd.grad(F.layer_norm(x, width, weight, bias[0]), [weight, bias], wg.tensor(g))
    values = x.detach().numpy().astype("f8")
    plain = (values - values.mean(1, keepdims=True)) / np.sqrt(values.var(1, keepdims=True) + 1e-5)
    for each, terms in zip(found, (g * plain, g.astype("f8")), strict=True):
        np.testing.assert_allclose(each.numpy().ravel(), terms.sum(0), atol=2e-5)
    assert [each.name for each in report.kernels if "sum" in each.name] == ["layer_norm_sums"]


@pytest.mark.parametrize("width", [MAX_ROW_WIDTH - 1, MAX_ROW_WIDTH + 1])
def test_widest_rows(width):
    for name in ("softmax", "log_softmax", "layer_norm", "cross_entropy"):
        harness.check_values(RECORD[name], call_for(name, 1, width))
    x = wg.zeros((1, width)).requires_grad_()
    wg.log_softmax(x)[0, -1].backward()
    np.testing.assert_allclose(x.grad[0, -2:].numpy(), [-1 / width, 1 - 1 / width], rtol=1e-5)


def test_a_confident_row_keeps_its_small_loss():
    assert F.cross_entropy(wg.tensor([[9.0, 0.0]]), [0]).item() == pytest.approx(np.log1p(np.exp(-9)), rel=1e-3)


@pytest.mark.parametrize("width", [3, 7, 100, MAX_ROW_WIDTH + 1])
def test_layer_norm_of_a_constant_row_is_zero(width):
    rows = np.repeat([[1000.1], [1e7 + 1], [-33.3]], width, axis=1)
    assert abs(F.layer_norm(rows, width)).max().item() < 1e-6


def test_label_smoothing_leaves_out_ignored_rows():
    logits = wg.tensor([[1.0, 0.0], [-np.inf, 0.0]], requires_grad=True)
    alone = F.cross_entropy(logits[:1], [0], label_smoothing=0.1).item()
    assert F.cross_entropy(logits, [0, -100], label_smoothing=0.1).item() == alone
    F.cross_entropy(logits, [-100, -100], label_smoothing=0.1).backward()
    assert logits.grad.tolist() == [[0, 0], [0, 0]]


def test_an_empty_list_of_targets():
    assert F.cross_entropy(wg.zeros((0, 3)), [], reduction="sum").item() == 0


def test_both_names_of_the_arguments():
    x = wg.tensor([[1.0, 3.0]])
    assert F.cross_entropy(logits=x, targets=[0]).item() == F.cross_entropy(input=x, target=[0]).item()
    for norm in (F.layer_norm, F.rms_norm):
        assert norm(x=x, normalized_shape=2).tolist() == norm(input=x, normalized_shape=2).tolist()
