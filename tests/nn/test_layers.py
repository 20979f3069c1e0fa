import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.nn.peer import assert_same_function, normal, torch, twins
from wgtensor import nn
from wgtensor.stream import stream

X = normal(2, 3, 6)
SCORES, OTHER, WEIGHT = normal(5, 4), normal(5, 4, seed=1), np.array([0.5, 1, 2, 3], "f4")
PROBS, SHARES = 1 / (1 + np.exp(SCORES)), 1 / (1 + np.exp(OTHER))
LABELS = np.array([0, 3, 1, 1, 2])


def case(name, *args, inputs=(X,), **kwargs):
    return pytest.param(name, args, kwargs, inputs, id=name)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "inputs"),
    [
        case("Linear", 6, 5),
        case("Linear", 6, 5, bias=False),
        case("Embedding", 4, 3, inputs=[LABELS]),
        case("Embedding", 4, 3, padding_idx=-3, inputs=[LABELS]),
        case("LayerNorm", 6),
        case("LayerNorm", (3, 6), 0.1, bias=False),
        case("LayerNorm", 6, elementwise_affine=False),
        case("RMSNorm", 6),
        case("RMSNorm", 6, 0.1, False),
        case("Identity", 3, unused=True),
        case("Flatten"),
        case("Flatten", 0, 1),
        case("Dropout", 0.0),
        case("ReLU"),
        case("LeakyReLU", 0.2),
        case("ELU", 0.5),
        case("GELU"),
        case("GELU", "tanh"),
        case("SiLU"),
        case("Sigmoid"),
        case("Tanh"),
        case("Softplus", 2.0),
        case("Softmax", 1),
        case("LogSoftmax", -1),
        case("MSELoss", inputs=[SCORES, OTHER]),
        case("L1Loss", reduction="sum", inputs=[SCORES, OTHER]),
        case("HuberLoss", "none", 0.5, inputs=[SCORES, OTHER]),
        case("SmoothL1Loss", beta=0.5, inputs=[SCORES, OTHER]),
        case("BCELoss", WEIGHT, inputs=[PROBS, SHARES]),
        case("BCEWithLogitsLoss", WEIGHT, inputs=[SCORES, SHARES]),
        case("KLDivLoss", reduction="batchmean", inputs=[SCORES, SHARES]),
        case("KLDivLoss", reduction="sum", log_target=True, inputs=[SCORES, OTHER]),
        case("NLLLoss", WEIGHT, ignore_index=1, inputs=[SCORES, LABELS]),
        case("CrossEntropyLoss", inputs=[SCORES, LABELS]),
        case("CrossEntropyLoss", WEIGHT, ignore_index=1, label_smoothing=0.1, inputs=[SCORES, LABELS]),
    ],
)
def test_equals_pytorch(name, args, kwargs, inputs):
    assert_same_function(*twins(name, *args, **kwargs), *inputs)


def test_positive_weight_equals_pytorch():
    ours, theirs = twins("BCEWithLogitsLoss", pos_weight=WEIGHT)
    labels = torch.tensor(SHARES)
    assert ours(SCORES, SHARES).item() == pytest.approx(theirs(torch.tensor(SCORES), labels).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("uniform_", (-1.0, 3.0)),
        ("normal_", (1.0, 0.5)),
        ("trunc_normal_", (0.5, 1.0, -0.5, 3.0)),
        ("trunc_normal_", (0.0, 0.02)),
        ("xavier_uniform_", (2.0,)),
        ("xavier_normal_", ()),
        ("kaiming_uniform_", (5**0.5,)),
        ("kaiming_normal_", (0, "fan_out", "relu")),
        ("constant_", (3,)),
        ("zeros_", ()),
        ("ones_", ()),
    ],
)
def test_initialisers_draw_from_pytorchs_distributions(name, args):
    wg.random.seed(0)
    torch.manual_seed(0)
    parameter = nn.Parameter(wg.zeros((200, 50, 4)))
    assert getattr(nn.init, name)(parameter, *args) is parameter and parameter.is_leaf
    expected = getattr(torch.nn.init, name)(torch.zeros(parameter.shape), *args).numpy()
    marks = [0.02, 0.2, 0.5, 0.8, 0.98]
    np.testing.assert_allclose(
        np.quantile(parameter.numpy(), marks), np.quantile(expected, marks), atol=0.07 * expected.std()
    )


def test_default_weights():
    linear, embedding = nn.Linear(100, 50), nn.Embedding(100, 50, padding_idx=2)
    assert 0.099 < np.abs(linear.weight.numpy()).max() <= 0.1 and 0.05 < np.abs(linear.bias.numpy()).max() <= 0.1
    assert embedding.weight.numpy().std() == pytest.approx(1, abs=0.06) and not embedding.weight.numpy()[2].any()
    np.testing.assert_array_equal(nn.init.eye_(wg.ones((2, 3))).numpy(), np.eye(2, 3))


def test_skipped_initialisers_draw_no_numbers():
    before = wg.random.get_state()
    with nn.init.skipped():
        assert not nn.Linear(3, 3).weight.numpy().any()
    np.testing.assert_array_equal(wg.random.get_state(), before)


def test_a_target_that_only_broadcasts_is_warned_of():
    with pytest.warns(UserWarning, match=r"broadcast to \(3, 3\)"):
        F.mse_loss(wg.ones((3, 1)), wg.ones(3))


def test_losses_of_float16_are_summed_in_float32():
    big, zero = wg.tensor([300.0, 0, 0, 0], wg.float16), wg.zeros(4, wg.float16)
    assert F.mse_loss(big, zero).dtype == wg.float16 and F.mse_loss(big, zero).item() == np.float16(22500)
    assert F.log_loss(zero, 0).item() == pytest.approx(34.54, abs=0.03)
    if stream.caps.f16:
        with wg.autocast():
            assert F.mse_loss(big, zero, reduction="sum").item() == 90000


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(-1, 2), "Linear"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx 3"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.Flatten(2, 1)(X), "after end_dim"),
        (lambda: nn.init.xavier_normal_(wg.zeros(3)), "2 dimensions"),
        (lambda: nn.init.calculate_gain("swish"), "swish"),
    ],
)
def test_bad_options_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
