import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.optim.support import batch, make_model, make_step
from tests.support import counting
from wgtensor import nn, optim
from wgtensor.optim import swa_utils


def halfway(averages, currents, count):
    for average, current in zip(averages, currents, strict=True):
        average.copy_((average + current) / 2)


OPTIONS = {
    "mean": lambda s: {},
    "mean of buffers": lambda s: {"use_buffers": True, "avg_fn": s.get_swa_avg_fn()},
    "mean of lists": lambda s: {"multi_avg_fn": s.get_swa_multi_avg_fn()},
    "moving mean": lambda s: {"avg_fn": s.get_ema_avg_fn(0.8)},
    "moving mean of lists": lambda s: {"use_buffers": True, "multi_avg_fn": s.get_ema_multi_avg_fn(0.75)},
    "own": lambda s: {"avg_fn": lambda average, current, count: average + current / int(count)},
    "own lists": lambda s: {"use_buffers": True, "multi_avg_fn": halfway},
}


def normed(layers):
    return layers.Sequential(layers.Linear(4, 3), layers.BatchNorm1d(3, momentum=0.3))


def assert_same_state(ours, theirs):
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for name, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[name].numpy(), value.numpy(), atol=1e-6, err_msg=name)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_averages_equal_pytorch(options):
    torch = pytest.importorskip("torch")
    model, peer, random = normed(nn), normed(torch.nn), np.random.default_rng(0)
    ours = swa_utils.AveragedModel(model, **options(swa_utils))
    theirs = torch.optim.swa_utils.AveragedModel(peer, **options(torch.optim.swa_utils))
    for number in range(4):
        state = {k: random.random(v.shape) if v.ndim else np.array(7 * number) for k, v in peer.state_dict().items()}
        model.load_state_dict(state)
        peer.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
        ours.update_parameters(model)
        theirs.update_parameters(peer)
        assert_same_state(ours, theirs)


def test_update_bn_equals_pytorch_and_restores_the_layers_after_an_error():
    torch = pytest.importorskip("torch")
    model, peer = normed(nn).eval(), normed(torch.nn).eval()
    model.load_state_dict({name: value.numpy() for name, value in peer.state_dict().items()})
    with pytest.raises(ValueError, match="shape"):
        swa_utils.update_bn([batch(5), wg.ones((2, 5))], model)
    batches = [batch(number) for number in range(3)]
    swa_utils.update_bn(batches, model)
    torch.optim.swa_utils.update_bn([torch.tensor(x.numpy()) for x, _ in batches], peer)
    assert_same_state(model, peer)
    assert (model[1].momentum, model[1].training) == (0.3, False)


@pytest.mark.parametrize("name", ["mean", "moving mean of lists", "own lists"])
def test_replays_equal_plain_updates(name):
    def run(wrap):
        model = make_model()
        averaged = swa_utils.AveragedModel(model, **OPTIONS[name](swa_utils))
        step = wrap(make_step(model, optim.SGD(model.parameters(), 0.1), lambda: averaged.update_parameters(model)))
        for number in range(6):
            step(*batch(number))
        averaged = pickle.loads(pickle.dumps(averaged))
        return step, [averaged.n_averaged.item(), averaged(batch(0)[0]).numpy()]

    step, replayed = run(wg.capture)
    np.testing.assert_equal(replayed, run(lambda step: step)[1])
    assert step.is_replaying and replayed[0] == 6


def test_an_update_is_one_kernel_a_parameter():
    model = make_model()
    averaged = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn())
    with counting() as count:
        averaged.update_parameters(model)
    assert count.kernels <= 4 + 3


def test_masks_survive_averaging():
    model = nn.Module()
    model.register_buffer("added", wg.tensor([0.0, -np.inf]))
    model.register_buffer("kept", wg.tensor([True, False]))
    averaged = swa_utils.AveragedModel(model, use_buffers=True)
    for _ in range(2):
        averaged.update_parameters(model)
    assert (averaged.module.added.tolist(), averaged.module.kept.tolist()) == ([0, -np.inf], [True, False])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: swa_utils.get_ema_multi_avg_fn(1.5), "decay"),
        (lambda: swa_utils.AveragedModel(make_model(), avg_fn=max, multi_avg_fn=max), "not both"),
        (lambda: swa_utils.AveragedModel(make_model()).update_parameters(normed(nn)), "number or shape"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
