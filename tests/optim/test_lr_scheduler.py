import importlib
import json
import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.optim.support import batch, make_model, make_step, snapshot
from wgtensor import nn, optim
from wgtensor.optim import lr_scheduler

SCHEDULES = {
    "lambda": lambda s, opt: [s.LambdaLR(opt, [lambda step: 1 / (step + 1), lambda step: step])],
    "constant": lambda s, opt: [s.ConstantLR(opt)],
    "linear": lambda s, opt: [s.LinearLR(opt, 0.1, 0.0, 7)],
    "step": lambda s, opt: [s.StepLR(opt, 3, 0.5)],
    "multi-step": lambda s, opt: [s.MultiStepLR(opt, [2, 5, 5])],
    "exponential": lambda s, opt: [s.ExponentialLR(opt, 0.9)],
    "cosine": lambda s, opt: [s.CosineAnnealingLR(opt, 6, 0.01)],
    "cosine through zero": lambda s, opt: [s.CosineAnnealingLR(opt, 4)],
    "sequential": lambda s, opt: [
        s.SequentialLR(opt, [s.LinearLR(opt, 0.2), s.CosineAnnealingLR(opt, 6), s.StepLR(opt, 2)], [3, 8])
    ],
    "two at once": lambda s, opt: [s.LinearLR(opt), s.StepLR(opt, 2)],
    "chained": lambda s, opt: [s.ChainedScheduler([s.LinearLR(opt), s.ExponentialLR(opt, 0.9)])],
    "multiplicative": lambda s, opt: [s.MultiplicativeLR(opt, lambda step: 1 - step / 20), s.StepLR(opt, 2)],
    "polynomial": lambda s, opt: [s.PolynomialLR(opt, 9, 2.0)],
    "restarts": lambda s, opt: [s.CosineAnnealingWarmRestarts(opt, 4)],
    "longer restarts": lambda s, opt: [s.CosineAnnealingWarmRestarts(opt, 2, 2, 0.01)],
    "one cycle": lambda s, opt: [s.OneCycleLR(opt, [1.0, 3.0], epochs=2, steps_per_epoch=7)],
    "three phases": lambda s, opt: [
        s.OneCycleLR(opt, 1.0, 14, None, None, 0.25, "linear", True, [0.5, 0.6], three_phase=True)
    ],
    "cyclic": lambda s, opt: [s.CyclicLR(opt, 0.1, [1.0, 2.0], 2, 3, "triangular2")],
    "shrinking cycles": lambda s, opt: [s.CyclicLR(opt, 0.1, 1.0, 3, mode="exp_range", gamma=0.9)],
    "own cycles": lambda s, opt: [s.CyclicLR(opt, 0.1, 1.0, 2, scale_fn=lambda n: 1 / n, cycle_momentum=False)],
    "swa": lambda s, opt: [swa_beside(s).SWALR(opt, [0.1, 0.2], 7)],
    "linear swa": lambda s, opt: [swa_beside(s).SWALR(opt, 0.1, 7, "linear")],
    "swa at once": lambda s, opt: [swa_beside(s).SWALR(opt, 0.1, 0)],
}
each_schedule = pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)


def swa_beside(schedules):
    return importlib.import_module(schedules.__name__.replace("lr_scheduler", "swa_utils"))


def two_groups(library=optim, parameter=lambda: nn.Parameter([0.0])):
    return library.SGD([{"params": [parameter()]}, {"params": [parameter()], "lr": 2.0}], lr=0.5)


def rates(optimizer, schedules, steps, keys=("lr", "momentum")):
    history = []
    for _ in range(steps):
        history.append([group[key] for key in keys for group in optimizer.param_groups])
        assert history[-1][:2] == schedules[-1].get_last_lr()
        optimizer.step()
        for schedule in schedules:
            schedule.step()
    return history


@each_schedule
def test_equals_pytorch(make):
    torch = pytest.importorskip("torch")
    ours, theirs = two_groups(), two_groups(torch.optim, lambda: torch.zeros(1))
    expected = rates(theirs, make(torch.optim.lr_scheduler, theirs), 14)
    np.testing.assert_allclose(rates(ours, make(lr_scheduler, ours), 14), expected, rtol=1e-12, atol=1e-15)


@each_schedule
def test_resumes_exactly_through_json(make):
    first, second = two_groups(), two_groups()
    running, resumed = make(lr_scheduler, first), make(lr_scheduler, second)
    rates(first, running, 5)
    for source, target in zip([first, *running], [second, *resumed], strict=True):
        target.load_state_dict(json.loads(json.dumps(source.state_dict())))
    assert rates(second, resumed, 8) == rates(first, running, 8)


def test_warm_up_then_cosine():
    optimizer = two_groups()
    history = rates(optimizer, [lr_scheduler.WarmupCosineLR(optimizer, 4, 7, 0.2)], 9, ["lr"])
    np.testing.assert_allclose(history, np.outer([0.25, 0.5, 0.75, 1, 1, 0.8, 0.4, 0.2, 0.2], [0.5, 2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda opt: lr_scheduler.StepLR(opt, 0),
        lambda opt: lr_scheduler.LinearLR(opt, 0.0),
        lambda opt: lr_scheduler.LambdaLR(opt, [abs]),
        lambda opt: lr_scheduler.WarmupCosineLR(opt, -1, 5),
        lambda opt: lr_scheduler.SequentialLR(opt, [lr_scheduler.ConstantLR(opt)], [2]),
        lambda opt: lr_scheduler.OneCycleLR(opt, 1.0, epochs=3),
        lambda opt: lr_scheduler.OneCycleLR(opt, [1.0], 5),
        lambda opt: lr_scheduler.OneCycleLR(opt, 1.0, 5, anneal_strategy="step"),
        lambda opt: lr_scheduler.OneCycleLR(optim.Adagrad([nn.Parameter([0.0])]), 1.0, 5),
        lambda opt: rates(opt, [lr_scheduler.OneCycleLR(opt, 1.0, 5)], 6),
        lambda opt: lr_scheduler.CyclicLR(opt, 0.1, 1.0, mode="square"),
        lambda opt: lr_scheduler.ReduceLROnPlateau(opt, factor=1.0),
        lambda opt: lr_scheduler.ReduceLROnPlateau(opt, "lowest"),
        lambda opt: lr_scheduler.SequentialLR(opt, [lr_scheduler.ReduceLROnPlateau(opt)], []),
        lambda opt: lr_scheduler.StepLR(opt, 1).load_state_dict({}),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(ValueError, match="LR"):
        make(two_groups())


@each_schedule
@pytest.mark.parametrize("steps", [0, 4])
def test_a_schedule_built_after_the_optimiser_is_loaded_resumes_exactly(make, steps):
    first, second = two_groups(), two_groups()
    running = make(lr_scheduler, first)
    rates(first, running, steps)
    second.load_state_dict(first.state_dict())
    resumed = make(lr_scheduler, second)
    for source, target in zip(running, resumed, strict=True):
        target.load_state_dict(source.state_dict())
    assert rates(second, resumed, 8) == rates(first, running, 8)


@pytest.mark.parametrize("saved_after", [3, 4], ids=["saved before the schedule's step", "saved after it"])
def test_a_schedule_resumes_from_last_epoch(saved_after):
    first, second = two_groups(), two_groups()
    running = [lr_scheduler.LinearLR(first, 0.1, 1, 5)]
    rates(first, running, saved_after)
    second.load_state_dict(first.state_dict())
    rates(first, running, 4 - saved_after)
    resumed = [lr_scheduler.LinearLR(second, 0.1, 1, 5, last_epoch=3)]
    np.testing.assert_allclose(rates(second, resumed, 4), rates(first, running, 4), rtol=1e-12)


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
@pytest.mark.parametrize("is_inside", [True, False], ids=["schedule inside", "schedule outside"])
def test_one_cycle_changes_the_momentum_of_replays(name, is_inside):
    torch = pytest.importorskip("torch")

    def run(library, weight, ones, wrap):
        optimizer = getattr(library, name)([weight])
        schedule = library.lr_scheduler.OneCycleLR(optimizer, 0.5, 10, base_momentum=0.2)

        @wrap
        def step():
            weight.grad = weight.detach() - ones
            optimizer.step()
            if is_inside:
                schedule.step()

        for _ in range(10):
            step()
            if not is_inside:
                schedule.step()
        return step, weight.numpy()

    step, found = run(optim, nn.Parameter([0.0, 3.0]), wg.ones(2), wg.capture)
    _, expected = run(torch.optim, torch.tensor([0.0, 3.0]), torch.ones(2), lambda step: step)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert step.is_replaying


def test_a_finished_cycle_can_be_loaded_and_a_rise_may_take_no_steps():
    first, second = two_groups(), two_groups()
    history = rates(first, [lr_scheduler.OneCycleLR(first, 1.0, 4, pct_start=0.25, anneal_strategy="linear")], 4)
    np.testing.assert_allclose(np.array(history)[:, 0], [1, 2 / 3, 1 / 3, 0], atol=1e-5)
    second.load_state_dict(first.state_dict())
    assert second.param_groups[0]["lr"] == first.param_groups[0]["lr"]


def test_restarts_take_fractions_of_epochs():
    torch = pytest.importorskip("torch")
    ours = lr_scheduler.CosineAnnealingWarmRestarts(two_groups(), 2, 3)
    theirs = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(two_groups(torch.optim, lambda: torch.zeros(1)), 2, 3)
    for epoch in (0.5, 1.75, 2.0, None, 7.5, None, 1.25):
        ours.step(epoch)
        theirs.step(epoch)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr())


def test_restarts_replay_when_stepped_inside_a_captured_function():
    captured, plain = (lr_scheduler.CosineAnnealingWarmRestarts(two_groups(), 2, 2) for _ in range(2))
    step = wg.capture(lambda: captured.step())
    for _ in range(5):
        step()
        plain.step()
        assert captured.get_last_lr() == plain.get_last_lr()
    assert step.is_replaying, step.why_not_replaying


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "options", [{"threshold": 0.1}, {"threshold_mode": "abs", "threshold": 0.3, "cooldown": 2, "min_lr": [0.1, 0.0]}]
)
def test_plateaus_equal_pytorch_with_exchanged_state(mode, options):
    torch = pytest.importorskip("torch")
    options = {"mode": mode, "factor": 0.5, "patience": 1, "eps": 0.01} | options
    ours = lr_scheduler.ReduceLROnPlateau(two_groups(), **options)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(two_groups(torch.optim, lambda: torch.zeros(1)), **options)
    metrics = 5 + np.random.default_rng(3).normal(size=40).cumsum() / 2
    metrics[7] = np.nan
    for number, metric in enumerate(metrics):
        ours.step(wg.tensor(metric) if number % 2 else metric)
        theirs.step(metric)
        assert (ours.get_last_lr(), ours.num_bad_epochs) == (theirs.get_last_lr(), theirs.num_bad_epochs)
        if number % 9 == 0:
            state = theirs.state_dict() if number % 2 else json.loads(json.dumps(ours.state_dict()))
            ours = lr_scheduler.ReduceLROnPlateau(ours.optimizer)
            ours.load_state_dict(state)
    assert ours.get_last_lr()[1] < 0.2


def test_a_pickled_model_optimiser_and_schedule_continue_exactly():
    model = make_model()
    optimizer = optim.RMSprop(model.parameters(), centered=True)
    parts = model, optimizer, lr_scheduler.OneCycleLR(optimizer, 0.1, 9)
    make_step(model, optimizer, parts[2].step)(*batch(0))
    results = []
    for model, optimizer, schedule in (pickle.loads(pickle.dumps(parts)), parts):
        for number in range(2):
            make_step(model, optimizer, schedule.step)(*batch(number))
        results.append(snapshot(model, optimizer))
    np.testing.assert_equal(*results)
