"""An exception from any signal's handler, at any moment, arrives promptly and loses nothing."""

import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import nn, optim
from wgtensor.runtime.interrupts import DeferredInterrupt

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")


class Stop(Exception):
    pass


@pytest.fixture
def heard(monkeypatch):
    """The signals whose handler has run. It raises `Stop`, which nothing may swallow."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    numbers, swallowed = [], []

    def stop(number, frame):
        numbers.append(number)
        raise Stop

    monkeypatch.setattr(sys, "unraisablehook", swallowed.append)
    before = {each: signal.signal(each, stop) for each in (signal.SIGALRM, signal.SIGTERM, signal.SIGUSR1)}
    yield numbers
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert [signal.signal(number, handler) for number, handler in before.items()] == [stop] * 3
    assert not swallowed


def test_every_held_handler_runs_when_the_outermost_block_ends(heard):
    with pytest.raises(Stop), DeferredInterrupt():
        with DeferredInterrupt():
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGUSR1)
        assert not heard
    assert heard == [signal.SIGTERM, signal.SIGUSR1]


@pytest.mark.parametrize("count", [70, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["eager", "replayed", "recorded anew"])
def test_hundreds_of_timed_signals_leave_every_step_whole(heard, mode, count):
    parameters = [nn.Parameter(wg.zeros(size)) for size in (3, 5, 7)]
    optimizer = optim.SGD([{"params": each} for each in parameters], lr=1.0, momentum=1e-30)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 1.0)

    def train(x):
        optimizer.zero_grad()
        loss = sum((each * x).sum() for each in parameters)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    def run_step():
        return (wg.capture(train) if mode == "recorded anew" else step)(np.full(1, -1.0))

    step, losses, delays = train if mode == "eager" else wg.capture(train), [], random.Random(0)
    for _ in range(3):
        started = time.perf_counter()
        run_step().item()
    longest = 2 * (time.perf_counter() - started)
    for sent in range(1, count + 1):
        with pytest.raises(Stop), wg.enable_grad():
            signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-5, min(longest, 0.05)))
            while len(heard) < sent:
                losses.append(run_step())
                losses[-1].item()
        steps = {each for parameter in parameters for each in parameter.tolist()}
        assert steps == {state["step"].item() for state in optimizer.state.values()} and len(steps) == 1
        assert mode != "replayed" or steps == {schedule.last_epoch}
        for tensor in [each.grad for each in parameters if each.grad is not None] + losses:
            assert np.isfinite(tensor.numpy()).all()
        losses.clear()
    assert len(heard) == count
