import inspect
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.scripts import run
from wgtensor.runtime import commands, pipelines
from wgtensor.stream import stream


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_works_or_gets_an_error_and_can_exit():
    lines = run("""
        def fork(action):
            if not (child := os.fork()):
                signal.alarm(60)
                try:
                    print(action())
                except wg.DeviceError as error:
                    print("spawn" in str(error))
                sys.exit(7)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

        fork(lambda: (wg.ones(1) + 1).item())
        wg.devices()
        fork(lambda: wg.ones(1).item())
        x = wg.tensor(np.ones(1 << 19))
        step = wg.capture(lambda: x * 2)
        y = step()
        for action in (y.numpy, step, lambda: x + 1):
            fork(action)
        print(y.numpy().min())
    """)
    assert lines == ["2.0", "7", *["True", "7"] * 4, "2.0"]


def test_a_lost_device_raises_from_then_on_even_with_logging_off():
    lines = run("""
        import logging
        logging.disable()
        x = wg.tensor([1.0]) + 1
        step = wg.capture(lambda: x * 2)
        step().item()
        pending = x + 1
        stream.device.api.lib.wgpuDeviceDestroy(stream.device.handle)
        for action in (pending.item, x.item, step, lambda: wg.tensor([1.0]), wg.synchronize, wg.empty_cache):
            try:
                print(action())
            except wg.DeviceError as error:
                print("lost" in str(error))
    """)
    assert lines == ["True"] * 6


def test_exit_with_work_in_flight_and_a_busy_daemon_thread():
    code = """
        import threading
        from wgtensor.kernels.core import download_later
        x = wg.tensor(np.ones((512, 1024)))
        for _ in range(60):
            x = x.T + 1
        result = download_later(x)
        started = threading.Event()

        def work():
            while True:
                (x.T + 1).numpy()
                started.set()

        threading.Thread(target=work, daemon=True).start()
        started.wait()
        sys.exit(3)
    """
    assert run(code, status=3) == []


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as executor:
        yield executor
    sys.setswitchinterval(interval)


def test_threads_train_side_by_side(threads):
    def fit(target):
        weight = wg.zeros(5).requires_grad_()

        def step():
            weight.grad = None
            ((weight - target) ** 2).sum().backward()
            with wg.no_grad():
                weight[...] -= 0.25 * weight.grad

        step = wg.capture(step) if target % 2 else step
        for done in range(1, 16):
            step()
            assert weight.tolist() == [target * (1 - 0.5**done)] * 5
        return target

    assert list(threads.map(fit, range(4))) == [0, 1, 2, 3]


def test_threads_lose_no_update_to_a_shared_tensor(threads):
    weight, count = wg.zeros(1).requires_grad_(), wg.zeros(1)

    def work(_):
        for _ in range(100):
            (weight * 2).backward()
            count.__iadd__(1)

    list(threads.map(work, range(4)))
    assert (weight.grad.item(), count.item()) == (800, 400)


@pytest.fixture
def ctrl_c():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("wrap", [lambda step: step, wg.capture])
def test_ctrl_c_at_any_call_leaves_the_engine_right(ctrl_c, wrap):
    total, matrix = wg.zeros((4, 4)), np.arange(16, dtype="f4").reshape(4, 4)
    step = wrap(lambda x: total.__iadd__(1) * 0 + (x.T + 1).sum(axis=0))
    expected = np.tile((matrix.T + 1).sum(axis=0), (4, 1))
    step(wg.tensor(matrix)).numpy()
    allocated = wg.memory_stats()["allocated_bytes"]

    def count_down(frame, event, argument):
        nonlocal remaining
        # Python runs signal handlers as a function starts, and after a built-in one returns.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        remaining -= event == "c_return" or (event == "call" and not is_generator)
        if not remaining:
            sys.setprofile(None)
            ctrl_c()

    for moment in range(1, 10_000, 2):
        before, remaining = total.numpy(), moment
        with suppress(KeyboardInterrupt):
            sys.setprofile(count_down)
            step(wg.tensor(matrix)).numpy()
            sys.setprofile(None)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert wg.is_grad_enabled()
        assert set((total.numpy() - before).flat) in ({0}, {1})
        np.testing.assert_array_equal(step(wg.tensor(matrix)).numpy(), expected)
        if remaining > 0:
            break
    assert moment > 100
    assert wg.memory_stats()["allocated_bytes"] <= allocated


def test_ctrl_c_does_not_wait_for_the_device(ctrl_c, monkeypatch):
    device, x = stream.device, wg.ones(3) + 1
    real_map, polls = device.map, []

    class Unfinished:
        @property
        def status(self):
            polls.append(None)
            assert len(polls) < 100
            if len(polls) == 10:
                ctrl_c()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "map", lambda *args, **kwargs: real_map(*args, **kwargs) and Unfinished())
        x.numpy()
    assert x.tolist() == [2, 2, 2]


def test_the_bind_group_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(pipelines, "MAX_BIND_GROUPS", 8)
    stream.device.pipelines.forget_bind_groups()
    results = [wg.tensor([float(n)]) + 1 for n in range(50)]
    assert [each.item() for each in results] == list(range(1, 51))
    assert len(stream.device.pipelines.bind_groups) <= 8


@pytest.mark.parametrize("wrap", [lambda step: step, wg.capture])
def test_no_submission_is_estimated_past_the_watchdog_cap(monkeypatch, wrap):
    estimates, take_batch = [], commands.Commands._take_batch

    def spy(self, limit):
        batch, seconds = take_batch(self, limit)
        estimates.append(seconds)
        return batch, seconds

    def products(x):
        for _ in range(3):
            x = x @ x / 512
        return x

    # On a device this slow, each product would take over a second.
    with stream.limited(flops_per_second=2e8, cores=1):
        monkeypatch.setattr(commands.Commands, "_take_batch", spy)
        assert np.all(wrap(products)(wg.ones((512, 512))).numpy() == 1)
    assert max(estimates) <= commands.MAX_SECONDS
    assert sum(estimates) > 3
