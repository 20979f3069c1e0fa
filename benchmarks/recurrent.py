"""A training step of an LSTM beside cuDNN's, also at ten times the work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.harness import DEVICE, Row, check, is_small, normal, peer_seconds, seconds, to_peer, torch
from benchmarks.overheads import classifier_step
from wgtensor import nn, optim


def _row(steps: int, width: int, batch: int, at_most: float | None) -> Row:
    model, twin = nn.LSTM(width, width), torch.nn.LSTM(width, width).to(DEVICE)
    twin.load_state_dict({name: to_peer(each.numpy()) for name, each in model.state_dict().items()})

    def training(layer: Any, optimizers: Any, functions: Any) -> Any:
        optimizer = optimizers.SGD(layer.parameters(), 0.1)
        return classifier_step(layer, optimizer, lambda result, targets: functions.mse_loss(result[0], targets))

    step, peer = wg.capture(training(model, optim, F)), training(twin, torch.optim, torch.nn.functional)
    (x, peer_x), (targets, peer_targets) = normal(steps, batch, width), normal(steps, batch, width)
    for _ in range(3):
        check("LSTM", step(x, targets), peer(peer_x, peer_targets), 1e-4)
    check("LSTM's gradient", model.weight_hh_l0.grad, twin.weight_hh_l0.grad, 1e-3)
    times = seconds(lambda: step(x, targets)), peer_seconds(lambda: peer(peer_x, peer_targets))
    if not step.is_replaying:
        raise AssertionError(f"the step was not replayed: {step.why_not_replaying}")
    name = f"LSTM step, {steps} time steps, width {width}, batch {batch}, captured"
    return Row(name, "ms", 1e3 * times[0], 1e3 * times[1], at_most=at_most)


def lstm() -> Iterator[Row]:
    if torch is None:
        return
    steps, width, batch = (8, 32, 4) if is_small() else (64, 256, 64)
    yield _row(steps, width, batch, 2)
    yield _row(steps, width, 10 * batch, None)
