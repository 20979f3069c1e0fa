import json

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.optim.support import batch, each_optimizer, make_model, make_step, snapshot
from wgtensor import nn, optim
from wgtensor.stream import stream


@each_optimizer
@pytest.mark.parametrize("unscales", [False, True])
@pytest.mark.parametrize("enabled", [True, False])
def test_a_power_of_two_scale_changes_no_bit_in_float32(make, unscales, enabled):
    model, plain = make_model(), make_model()
    optimizer, plain_optimizer = make(model.parameters()), make(plain.parameters())
    scaler = optim.GradScaler(growth_interval=2, enabled=enabled)
    for number in range(3):
        x, y = batch(number)
        make_step(plain, plain_optimizer)(x, y)
        optimizer.zero_grad()
        scaler.scale(F.mse_loss(model(x), y)).backward()
        if unscales:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    np.testing.assert_equal(snapshot(model, optimizer), snapshot(plain, plain_optimizer))
    assert scaler.get_scale() == (2**17 if enabled else 1)


def test_scales_and_skips_equal_pytorchs_with_two_optimisers():
    torch = pytest.importorskip("torch")

    def run(make_tensor, library, make_scaler):
        weights = [make_tensor([1.0, 2.0], requires_grad=True) for _ in range(2)]
        optimizers, history = [library.Adam([each], lr=0.1) for each in weights], []
        scaler = make_scaler(1000.0, 3.0, 0.25, 2)
        for factor in (1, np.inf, 2, 3, 4, np.nan, np.inf, 5, 6):
            scaler.scale((weights[0] ** 2).sum() * factor + (weights[1] ** 2).sum()).backward()
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            history.append([scaler.get_scale(), *weights[0].tolist(), *weights[1].tolist()])
        return history, scaler.state_dict()

    ours, state = run(wg.tensor, optim, optim.GradScaler)
    theirs, expected = run(torch.tensor, torch.optim, lambda *options: torch.amp.GradScaler("cpu", *options))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert state == expected


def mixed_run(wrap, scaler, steps):
    """Training in three functions, each of which `wrap` may capture."""
    model = make_model()
    optimizer = optim.AdamW(model.parameters(), lr=0.02)

    def backward(x, y):
        optimizer.zero_grad()
        with wg.autocast():
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        return loss

    def clip():
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)

    def update():
        scaler.step(optimizer)
        scaler.update()
        return scaler.overflowed(optimizer)

    backward, clip, update = wrap(backward), wrap(clip), wrap(update)
    losses, skipped = [], []
    for number in range(steps):
        losses.append(backward(*batch(0)).item())
        if number % 3:
            clip()
        skipped.append(update().item())
    return losses, skipped, scaler.state_dict(), snapshot(model, optimizer)


def test_float16_overflow_skips_steps_until_the_scale_fits_also_under_capture():
    if not stream.caps.f16:
        pytest.skip("needs float16")
    eager = losses, skipped, state, (_, saved) = mixed_run(lambda function: function, optim.GradScaler(2.0**22), 24)
    assert skipped[:3] == [True] * 3 and losses[0] == losses[3] and losses[-1] < 0.5 * losses[0]
    assert state["scale"] == 2.0 ** (22 - sum(skipped)) and saved["state"][0]["step"] == 24 - sum(skipped)
    np.testing.assert_equal(mixed_run(wg.capture, optim.GradScaler(2.0**22), 24), eager)


def scaled_step(scaler, optimizer, gradient, **options):
    (parameter,) = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    scaler.scale((parameter * gradient).sum()).backward()
    scaler.step(optimizer, **options)
    scaler.update()
    return parameter.item()


def test_an_outside_skip_is_no_overflow():
    scaler, optimizer = optim.GradScaler(8.0), optim.SGD([nn.Parameter([0.0])], lr=1)
    assert scaled_step(scaler, optimizer, 1.0, skip=wg.tensor(True)) == 0
    assert scaled_step(scaler, optimizer, 1.0, skip=False) == -1
    assert scaler.get_scale() == 8


def test_the_scale_reaches_neither_zero_nor_infinity():
    optimizer = optim.SGD([nn.Parameter([0.0])], lr=1)
    scaler = optim.GradScaler(1.0, backoff_factor=2.0**-100)
    for _ in range(3):
        scaled_step(scaler, optimizer, np.nan)
    assert scaled_step(scaler, optimizer, 1.0) == -1
    scaler = optim.GradScaler(2.0**120, growth_factor=1024, growth_interval=1)
    assert scaled_step(scaler, optimizer, 1.0) == -2 and scaler.get_scale() == 2.0**120


def test_an_overridden_step_is_called_with_unscaled_gradients():
    seen = []

    class Watched(optim.SGD):
        def step(self):
            seen.append(self.param_groups[0]["params"][0].grad.item())

    scaler, optimizer = optim.GradScaler(), Watched([nn.Parameter([0.0])])
    for gradient in (2.0, np.inf, 3.0):
        scaled_step(scaler, optimizer, gradient)
    assert seen == [2, 3]


def test_state_survives_json():
    first, second = optim.GradScaler(10.0, growth_interval=2), optim.GradScaler()
    optimizer = optim.SGD([nn.Parameter([0.0])])
    scaled_step(first, optimizer, 1.0)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    scaled_step(second, optimizer, 1.0)
    assert second.get_scale() == 20
    second.update(new_scale=3.0)
    assert second.get_scale() == 3


def test_calls_out_of_order_are_refused():
    scaler, optimizer = optim.GradScaler(), optim.SGD([nn.Parameter([0.0])])
    with pytest.raises(RuntimeError, match=r"step\(\) first"):
        scaler.update()
    for call in (scaler.unscale_, scaler.step):
        call(optimizer)
        with pytest.raises(RuntimeError, match="already called"):
            call(optimizer)
    with pytest.raises(ValueError, match="backoff_factor"):
        optim.GradScaler(backoff_factor=2)
