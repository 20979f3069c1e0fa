"""Audits catch what nothing can watch."""

import ctypes
import types
from unittest import mock

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import nn, optim
from wgtensor.stream import stream
from wgtensor.transforms.capture.captured import Captured


@pytest.fixture
def hidden():
    """A number, and a function that reads it by its address, which cannot be watched."""
    number = ctypes.c_int(1)
    interface = {"shape": (1,), "typestr": np.dtype(np.intc).str, "data": (ctypes.addressof(number), True)}
    return number, lambda: int(np.asarray(types.SimpleNamespace(__array_interface__=interface))[0])


@pytest.mark.parametrize(
    ("use", "difference"),
    [
        (lambda x, n: x * n, "a number in operation 1, multiply, was 1 and is now 2"),
        (lambda x, n: x + x if n == 1 else x * x, "operation 1 was add and is now multiply"),
        (lambda x, n: x * np.full(2, n), r"an array of shape \(2,\) has changed"),
        (lambda x, n: x[:n] + 1, "other shapes"),
        (lambda x, n: (x, n)[1], "a result was 1 and is now 2"),
        (lambda x, n: x + 1 if n == 1 else x.sum().item(), "reads a tensor back"),
    ],
)
def test_an_audit_gives_the_plain_result_and_says_what_changed(hidden, use, difference):
    (number, read), x = hidden, wg.full(2, 3.0)
    step = wg.capture(lambda x: use(x, read()))
    for _ in range(5):
        step(x)
    assert step.is_replaying
    number.value = 2
    with pytest.warns(RuntimeWarning, match=difference) as caught:
        assert np.array_equal(step(x), use(x, 2))
    assert caught[0].filename == __file__ and step.why_not_replaying.startswith("an audit found")
    number.value = 1
    assert np.array_equal(step(x), use(x, 1))


def test_audits_thin_out_and_plan_nothing():
    step, audited = wg.capture(lambda x: x + 1), []
    step(x := wg.ones(1))
    recording = step._entries[0].program.recording
    with mock.patch.object(Captured, "_audit", autospec=True, side_effect=Captured._audit) as audit:
        for call in range(2, 200):
            step(x)
            audited += [call] * (audit.call_count - len(audited))
    assert audited == [2, 6, 18, 54, 162] and step._entries[0].program.recording is recording


def test_an_audit_needs_no_more_memory_than_a_replay():
    weight, peaks = nn.Parameter(wg.ones(100_000)), []
    optimizer = optim.SGD([weight], momentum=0.5)
    step = wg.capture(lambda: (optimizer.zero_grad(), (weight * weight).sum().backward(), optimizer.step()))
    for _ in range(7):
        wg.reset_peak_memory_stats()
        step()
        peaks.append(wg.memory_stats()["peak_allocated_bytes"])
    assert max(peaks) < peaks[-1] + 4096


@pytest.mark.filterwarnings("error:capture")
def test_the_engines_own_choices_pass_an_audit():
    if not stream.caps.f16:
        pytest.skip("needs shader-f16")
    layer = nn.Linear(4, 4)
    step = wg.capture(optim.SGD(layer.parameters()).step)
    layer(wg.ones(4)).sum().backward()
    for number in range(7):
        step()
        with wg.autocast(number == 3):
            layer(wg.ones(4))
    assert step.is_replaying
