import copy
from contextlib import nullcontext

import numpy as np
import pytest

import wgtensor as wg
from tests.optim.support import batch, each_optimizer, make_model, make_step, saved, snapshot
from tests.support import counting, gpu_kernels
from wgtensor import nn, optim
from wgtensor.stream import stream
from wgtensor.transforms.capture import Trace

SHAPES = [(), (3, 5), (0,), (1031,), (50, 51)]


def split_bindings():
    return gpu_kernels(binding_bytes=4096, max_groups=2, max_bindings=8)


@pytest.mark.parametrize("path", [nullcontext, split_bindings])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
        ("Adam", {}),
        ("Adam", {"betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.8, 0.9999999), "weight_decay": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
        ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
    ],
)
def test_equals_pytorch_with_groups_missing_gradients_and_exchanged_state(name, options, path):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    start = [random.normal(size=shape).astype("f4") for shape in SHAPES]

    def build(library, parameters):
        return getattr(library, name)([{"params": parameters[:2], "lr": 0.1}, {"params": parameters[2:]}], **options)

    with path():
        ours, theirs = [nn.Parameter(each) for each in start], [torch.tensor(each).double() for each in start]
        optimizer, peer = build(optim, ours), build(torch.optim, theirs)
        for step in range(7):
            for number, (a, b) in enumerate(zip(ours, theirs, strict=True)):
                gradient = None if (step + number) % 3 == 0 else random.normal(size=a.shape).astype("f4")
                a.grad, b.grad = gradient, None if gradient is None else torch.tensor(gradient).double()
            optimizer.step()
            peer.step()
            optimizer.param_groups[1]["lr"] = peer.param_groups[1]["lr"] = 0.01 * step
            if step == 3:
                optimizer = build(optim, ours)
                optimizer.load_state_dict(peer.state_dict())
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [("AdamW", {"amsgrad": True}), ("Adagrad", {"initial_accumulator_value": 0.5})]
)
def test_complex_parameters_equal_pytorch_under_capture_and_with_exchanged_state(name, options):
    torch = pytest.importorskip("torch")
    start, *gradients = np.random.default_rng(0).normal(size=(7, 3, 10)).astype("f4").view("c8")
    ours, theirs = nn.Parameter(start), torch.tensor(start)
    optimizer, peer = getattr(optim, name)([ours], 0.1, **options), getattr(torch.optim, name)([theirs], 0.1, **options)

    @wg.capture
    def step(gradient):
        ours.grad = gradient
        optimizer.step()

    for number, gradient in enumerate(gradients):
        step(gradient)
        theirs.grad = torch.tensor(gradient)
        peer.step()
        if number == 1:
            optimizer.load_state_dict(peer.state_dict())
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)
    assert step.is_replaying
    with pytest.raises(TypeError, match=r"GradScaler.*complex64"):
        optim.GradScaler().step(optimizer)


def test_centered_rmsprop_stays_finite_on_a_steady_gradient():
    parameter = nn.Parameter(wg.zeros(64))
    optimizer, parameter.grad = optim.RMSprop([parameter], alpha=0.3, centered=True), wg.linspace(0.1, 3, 64)
    for _ in range(30):
        optimizer.step()
    assert np.isfinite(parameter.numpy()).all()


def test_the_first_adam_step_has_the_size_of_the_rate():
    parameter = nn.Parameter(wg.zeros(2))
    parameter.grad = wg.tensor([3.0, -0.01])
    optim.Adam([parameter], lr=1, betas=(0.9999, 0.999999), eps=0).step()
    np.testing.assert_allclose(parameter.numpy(), [-1, 1], rtol=2e-6)


@each_optimizer
@pytest.mark.parametrize("is_inside", [True, False], ids=["schedule inside", "schedule outside"])
def test_replays_equal_eager_steps_bit_for_bit(make, is_inside):
    def run(wrap):
        model = make_model()
        optimizer = make(model.parameters())
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
        step = wrap(make_step(model, optimizer, schedule.step if is_inside else lambda: None))
        losses = []
        for number in range(6):
            losses.append(step(*batch(number)).item())
            if not is_inside:
                schedule.step()
            optimizer.param_groups[0]["weight_decay"] = 0.1 * number
        return step, (losses, snapshot(model, optimizer))

    step, replayed = run(wg.capture)
    np.testing.assert_equal(replayed, run(lambda step: step)[1])
    assert step.is_replaying


def test_a_rate_set_inside_a_captured_function_is_set_on_each_replay():
    parameter = nn.Parameter([0.0])
    optimizer, parameter.grad = optim.SGD([parameter]), wg.ones(1)

    @wg.capture
    def step(lr):
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()

    for lr in (1.0, 10.0, 1.0, 10.0, 1.0):
        step(lr)
    assert parameter.item() == -23


def test_an_optimiser_of_ones_own_follows_its_schedule_under_capture():
    class Plain(optim.Optimizer):
        @wg.no_grad()
        def step(self):
            for group in self.param_groups:
                for each in group["params"]:
                    each -= group["lr"] * each.grad

    for schedule_first, expected in ((False, -1.875), (True, -0.9375)):
        parameter = nn.Parameter([0.0])
        optimizer, parameter.grad = Plain([parameter], {"lr": 1.0}), wg.ones(1)
        calls = [optimizer.step, optim.lr_scheduler.ExponentialLR(optimizer, 0.5).step][:: -1 if schedule_first else 1]
        step = wg.capture(lambda calls=calls: [call() for call in calls])
        for _ in range(4):
            step()
        assert parameter.item() == expected


def test_new_groups_and_unfrozen_parameters_reach_a_captured_step():
    def run(wrap):
        model = make_model()
        model[2].bias.requires_grad = False
        optimizer = optim.Adam(model[2].parameters(), lr=0.1)
        step = wrap(make_step(model, optimizer))
        for number in range(6):
            step(*batch(number))
            if number == 1:
                optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.01})
            model[2].bias.requires_grad = number >= 3
        assert [optimizer.state[each]["step"].item() for each in model.parameters()] == [4, 4, 6, 2]
        return snapshot(model, optimizer)

    np.testing.assert_equal(run(wg.capture), run(lambda step: step))


@each_optimizer
@pytest.mark.parametrize("saved_after", [0, 2])
@pytest.mark.parametrize("is_fresh", [True, False], ids=["new optimiser", "rolled back under capture"])
def test_resuming_is_exact(make, saved_after, is_fresh):
    model = make_model()
    optimizer = make(model.parameters())
    step = wg.capture(make_step(model, optimizer))
    for number in range(4):
        if number == saved_after:
            weights, state = copy.deepcopy(model.state_dict()), saved(optimizer)
        step(*batch(number))
    expected = snapshot(model, optimizer)
    if is_fresh:
        optimizer = make(model.parameters(), lr=123.0)
        step = make_step(model, optimizer)
    model.load_state_dict(weights)
    optimizer.load_state_dict(state)
    for number in range(saved_after, 4):
        step(*batch(number))
    np.testing.assert_equal(snapshot(model, optimizer), expected)


def test_loaded_state_is_a_copy_and_bad_state_changes_nothing():
    model = make_model()
    first, second = optim.Adam(model.parameters()), optim.Adam(model.parameters())
    make_step(model, first)(*batch(0))
    second.load_state_dict(first.state_dict())
    before = saved(first)
    second.step()
    damaged = saved(second)
    damaged["state"][3]["exp_avg"] = np.zeros(7)
    with pytest.raises(ValueError, match=r"'exp_avg' has shape \(7,\)"):
        first.load_state_dict(damaged)
    with pytest.raises(ValueError, match=r"have \[2\] parameters, but these have \[4\]"):
        first.load_state_dict(optim.Adam(model[0].parameters()).state_dict())
    np.testing.assert_equal(saved(first), before)


@each_optimizer
def test_a_skipped_step_leaves_no_trace(make):
    def run(factors):
        model = make_model()
        optimizer = make(model.parameters())

        @wg.capture
        def step(x, factor):
            optimizer.zero_grad()
            (model(x).sum() * factor).backward()
            optimizer.step(skip=~nn.utils.all_finite(each.grad for each in model.parameters()))

        for factor in factors:
            step(batch(0)[0], wg.tensor(factor))
        return snapshot(model, optimizer)

    np.testing.assert_equal(run([np.nan, 1.0, np.inf, 2.0]), run([1.0, 2.0]))


@each_optimizer
def test_a_step_is_one_kernel_a_parameter_and_keeps_the_float16_copies_current(make):
    if not stream.caps.f16:
        pytest.skip("needs float16")
    model = make_model()
    optimizer = make(model.parameters())
    with wg.autocast():
        make_step(model, optimizer)(*batch(0))
    with stream.limited(is_cpu=True), counting() as count:
        optimizer.step()
    assert count.kernels == 1 + 4
    for layer in (model[0], model[2]):
        half = wg.ops.precision.current_half_copy(layer.weight)
        np.testing.assert_array_equal(half.numpy(), layer.weight.numpy().astype("f2"))


def test_views_and_float16_parameters():
    table = wg.ones((2, 3))
    parameters = [each.detach().requires_grad_() for each in (table[0, :2], table[:, 2], wg.ones(3, wg.float16))]
    optimizer = optim.SGD(parameters, lr=0.25, momentum=0.5)
    assert optimizer.step(lambda: sum(each.sum() for each in parameters).backward() or "loss") == "loss"
    assert table.tolist() == [[0.75] * 3, [1, 1, 0.75]] and parameters[2].tolist() == [0.75] * 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: optim.SGD([]), ValueError, "empty"),
        (lambda w: optim.SGD(w), TypeError, "needs a list"),
        (lambda w: optim.SGD([wg.tensor([1])]), TypeError, "int32"),
        (lambda w: optim.SGD([w * 2]), ValueError, "non-leaf"),
        (lambda w: optim.SGD([{"params": w}, {"params": [w]}]), ValueError, "more than one group"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "nesterov"),
        (lambda w: optim.RMSprop([w], alpha=1.5), ValueError, "alpha"),
        (lambda w: optim.Adagrad([w], lr_decay=-1), ValueError, "lr_decay"),
        (lambda w: optim.Adam([w], lr=np.nan), ValueError, "lr"),
        (lambda w: optim.Adam([{"params": w, "betas": (0.9, 1.0)}]), ValueError, "betas"),
        (lambda w: optim.Adam([w]).step(skip=wg.tensor(1.0)), TypeError, "skip"),
        (lambda w: optim.Adam([w]).step(skip=[True, False]), ValueError, "skip"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.Parameter([1.0]))


def test_a_recording_that_fails_leaves_the_schedule_and_the_scaler_where_they_were():
    parameter = nn.Parameter([0.0])
    optimizer, scaler, parameter.grad = optim.SGD([parameter], lr=1.0), optim.GradScaler(1.0), wg.ones(1)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with pytest.raises(wg.CaptureError, match="readback"):
        wg.capture(lambda: (scaler.step(optimizer), schedule.step(), parameter.item()))()
    scaler.step(optimizer)
    assert (parameter.item(), schedule.last_epoch) == (-1, 0)


@each_optimizer
def test_small_parameters_share_a_kernel_on_a_gpu(make):
    def two_steps(is_cpu):
        parameters = [nn.Parameter(wg.linspace(1, 2, size)) for size in (5, 2000, 0, 1, 1030)]
        optimizer = make(parameters)
        for parameter in parameters:
            parameter.grad = parameter.detach() * 2
        with stream.limited(is_cpu=is_cpu):
            optimizer.step()
            with counting() as count:
                optimizer.step()
        return count.kernels, np.concatenate([parameter.numpy() for parameter in parameters])

    (shared, found), (alone, expected) = two_steps(is_cpu=False), two_steps(is_cpu=True)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert shared < alone or stream.caps.max_bindings < 16


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_a_step_that_runs_out_of_memory_changes_nothing(steps_before, is_scaled):
    def run(is_refused):
        parameters = [nn.Parameter(wg.ones(size)) for size in (4, 300_000)]
        optimizer = optim.Adam([{"params": each} for each in parameters], lr=0.1)
        scaler = optim.GradScaler(1.0, enabled=is_scaled)
        for number in range(steps_before + 1):
            for each in parameters:
                each.grad = each.detach() * 2
            if is_refused and number == steps_before:
                before = [each.numpy() for each in parameters]
                wg.set_memory_budget(wg.memory_stats()["allocated_bytes"] + 3_000_000)
                try:
                    with pytest.raises(MemoryError):
                        scaler.step(optimizer)
                finally:
                    wg.set_memory_budget(None)
                np.testing.assert_equal([each.numpy() for each in parameters], before)
            scaler.step(optimizer)
            scaler.update()
        return [each.numpy() for each in parameters], saved(optimizer)

    np.testing.assert_equal(run(is_refused=True), run(is_refused=False))


@pytest.mark.parametrize("limit", [8, 29])
def test_shared_kernels_fit_the_adapters_bindings(limit):
    parameters = [nn.Parameter(wg.ones(3)) for _ in range(20)]
    optimizer = optim.Adam(parameters, amsgrad=True)
    for each in parameters:
        each.grad = wg.ones(3)
    with stream.limited(is_cpu=False, max_bindings=limit):
        dispatches = Trace(optimizer.step, ((), {}), []).recording.dispatches
    assert limit - 5 < max(len(each.buffers) for each in dispatches) <= limit
