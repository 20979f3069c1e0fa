"""Runs every op's record through the same checks."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops import harness
from tests.ops.records import NOT_OPS, RECORDS
from tests.support import tight_limits, unfused
from wgtensor.stream import cutting, planner, stream


def each_record(wanted=lambda record: True):
    chosen = [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * each.slow) for each in RECORDS if wanted(each)
    ]
    return pytest.mark.parametrize("record", chosen)


def share(fraction):
    return settings(max_examples=max(int(settings.default.max_examples * fraction), 2))


def results_and_gradients(record, call):
    if not record.differentiable:
        return call.apply(record.function, [wg.tensor(array) for array in call.arrays()])
    results, gradients = harness.gradients(record, call)
    return results + gradients


@each_record()
@given(data=st.data())
def test_values(record, data):
    harness.check_values(record, data.draw(record.calls))


@each_record(lambda record: record.differentiable)
@share(0.67)
@given(data=st.data())
def test_gradients(record, data):
    harness.check_gradients(record, data.draw(record.calls))


@pytest.mark.slow
@each_record()
@share(0.34)
@given(data=st.data())
def test_strided_inputs(record, data):
    call = data.draw(record.calls)
    harness.check_values(record, call, harness.scattered)
    if record.differentiable:
        harness.check_gradients(record, call, harness.scattered)


@each_record()
def test_gpu_kernels_with_split_bindings_and_grids(record, monkeypatch):
    call = harness.large_call(record)
    assert harness.largest_bytes(record, call) > harness.SPANNING_BYTES, "give this record a large call"
    spans = []

    def cut(whole, tensors, *rest):
        spans.extend(parts != 1 for _, parts in tensors)
        return cutting.cut(whole, tensors, *rest)

    monkeypatch.setattr(planner, "cut", cut)
    with tight_limits():
        before = stream.planner.dispatches
        harness.check_values(record, call)
        if record.differentiable:
            harness.check_gradients(record, call)
    assert any(spans) or stream.planner.dispatches == before


@pytest.mark.slow
@each_record()
@share(0.25)
@given(data=st.data())
def test_fusion_changes_no_bit(record, data):
    call = data.draw(record.calls)
    with unfused():
        plain = results_and_gradients(record, call)
    harness.assert_same_bits(results_and_gradients(record, call), plain)


@each_record(lambda record: record.replays)
@share(0.25)
@given(data=st.data())
def test_replay_equals_eager(record, data):
    call = data.draw(record.calls)
    captured = wg.capture(lambda *tensors: call.apply(record.function, tensors))
    for arrays in (
        # The second call is an audit, so only the third skips the Python.
        *[call.arrays()] * 2,
        [np.flip(each) if each.dtype.kind == "f" else each for each in call.arrays()],
    ):
        tensors = [wg.tensor(array) for array in arrays]
        harness.assert_same_bits(captured(*tensors), call.apply(record.function, tensors))


@each_record(lambda record: record.specials)
def test_special_values(record):
    for call in record.specials:
        harness.check_values(record, call)


@each_record(lambda record: record.errors)
def test_errors(record):
    for call, error, pattern in record.errors:
        with pytest.raises(error, match=pattern):
            for result in call.apply(record.function, [wg.tensor(array) for array in call.arrays()]):
                result.numpy()


def test_every_public_op_has_a_record():
    import wgtensor.nn.functional as functional

    known = {*NOT_OPS, *(function for record in RECORDS for function in (record.function, *record.covers))}
    public = {name: getattr(module, name) for module in (wg, functional) for name in module.__all__}
    assert [name for name, each in public.items() if inspect.isfunction(each) and each not in known] == []


def test_a_wrong_gradient_is_caught():
    def wrong_square(x):
        return x * x.detach()

    record = harness.Record(wrong_square, np.square, st.nothing())
    call = harness.Call(np.array([1.0, 2.0], "f4"))
    harness.check_values(record, call)
    with pytest.raises(AssertionError):
        harness.check_gradients(record, call)


def test_bits_tell_the_zeros_apart():
    with pytest.raises(AssertionError):
        harness.assert_same_bits([wg.tensor(0.0)], [wg.tensor(-0.0)])
