import json

import numpy as np
import pytest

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
}
each_schedule = pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)


def two_groups(library=optim, parameter=lambda: nn.Parameter([0.0])):
    return library.SGD([{"params": [parameter()]}, {"params": [parameter()], "lr": 2.0}], lr=0.5)


def rates(optimizer, schedules, steps):
    history = []
    for _ in range(steps):
        history.append([group["lr"] for group in optimizer.param_groups])
        assert history[-1] == schedules[-1].get_last_lr()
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
    history = rates(optimizer, [lr_scheduler.WarmupCosineLR(optimizer, 4, 7, 0.2)], 9)
    np.testing.assert_allclose(history, np.outer([0.25, 0.5, 0.75, 1, 1, 0.8, 0.4, 0.2, 0.2], [0.5, 2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda opt: lr_scheduler.StepLR(opt, 0),
        lambda opt: lr_scheduler.LinearLR(opt, 0.0),
        lambda opt: lr_scheduler.LambdaLR(opt, [abs]),
        lambda opt: lr_scheduler.WarmupCosineLR(opt, -1, 5),
        lambda opt: lr_scheduler.SequentialLR(opt, [lr_scheduler.ConstantLR(opt)], [2]),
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
