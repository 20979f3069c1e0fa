"""Whatever Python state a function reads or writes, capturing it changes nothing."""

import collections
import cProfile
import dataclasses
import gc
import importlib
import sys
import time
import types

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import wgtensor as wg
from tests.capture.loops import MOVING, WATCHED
from tests.capture.support import counting_recordings
from wgtensor import nn

pytestmark = pytest.mark.filterwarnings("error:capture")
LOOPS = WATCHED | MOVING
SEEDED = np.random.RandomState(0).get_state()


def plain(function):
    return function


def run(wrap, names, changes):
    """A step made of the named ones. Before each call, `changes` says which of them have their state changed."""
    loops = [(*LOOPS[name](), None)[:3] for name in names]
    parts = [part for part, _, _ in loops]
    step, results = wrap(parts[0] if len(parts) == 1 else lambda x: [part(x) for part in parts]), []
    for number, changed in enumerate(changes):
        for index, (_, change, _) in enumerate(loops):
            if change is not None and index in changed:
                change(number + 2.0)
        results.append(step(wg.full(1, number + 1.0)))
    values = [[each.tolist() for each in result] for result in results]
    return step, (values, [show() for _, _, show in loops if show])


@pytest.mark.parametrize("name", LOOPS)
def test_each_kind_of_state(name):
    # The changes fall between audits, and are followed by enough calls to record again.
    changes = [[0] * (number in (3, 7)) for number in range(11)]
    step, found = run(wg.capture, [name], changes)
    assert found == run(plain, [name], changes)[1]
    assert step.is_replaying == (name in WATCHED), step.why_not_replaying


@hypothesis.settings(max_examples=15)
@hypothesis.given(
    st.lists(st.sampled_from(sorted(WATCHED)), min_size=1, max_size=4, unique=True),
    st.lists(st.sampled_from(sorted(MOVING)), max_size=1),
    st.lists(st.one_of(st.just(()), st.just(()), st.sets(st.integers(0, 4), max_size=2)), min_size=4, max_size=12),
    st.randoms(use_true_random=True),
)
def test_loops_of_many_kinds_of_state(watched, moving, changes, shuffler):
    names = shuffler.sample(watched + moving, len(watched + moving))
    assert run(wg.capture, names, changes)[1] == run(plain, names, changes)[1]


def test_installed_code_is_watched_like_any_other(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_step.py").write_text("OPTIONS = {'by': 1}\ndef step(x):\n    return x * OPTIONS['by']\n")
    monkeypatch.syspath_prepend(folder)
    module = importlib.import_module("installed_step")
    step = wg.capture(module.step)
    for module.OPTIONS["by"] in (1, 1, 1, 5, 5):
        assert step(wg.ones(1)).item() == module.OPTIONS["by"]
    assert step.is_replaying


def test_files_and_clocks_are_read_at_every_call(tmp_path):
    path = tmp_path / "scale"
    from_file, timed = wg.capture(lambda x: x * int(path.read_text())), wg.capture(lambda x: (x, time.monotonic_ns()))
    for number in (1, 1, 1, 2, 3):
        path.write_text(str(number))
        started = time.monotonic_ns()
        assert from_file(wg.ones(1)).item() == number and timed(wg.ones(1))[1] >= started
    assert timed.why_not_replaying == "it calls time.monotonic_ns"


@pytest.mark.parametrize("box", [types.SimpleNamespace, collections.UserDict, collections.defaultdict])
def test_results_in_other_objects_are_new_at_each_call(box):
    step = wg.capture(lambda x: box(loss=x * 2))
    kept = [step(wg.full(1, n)) for n in range(5)]
    assert [(each.loss if box is types.SimpleNamespace else each["loss"]).item() for each in kept] == [0, 2, 4, 6, 8]
    assert step.why_not_replaying == f"it returns a new {box.__name__}"


def test_arguments_in_other_objects():
    step, batch = wg.capture(lambda batch: wg.asarray(batch["ids"]) + 1), collections.UserDict(ids=np.zeros(1))
    for number in range(30):
        assert step(collections.UserDict(ids=np.full(1, number))).item() == number + 1
    for batch["ids"][0] in (1, 1, 1, 2):
        assert step(batch).item() == batch["ids"][0] + 1


def test_pytorch_tensors_as_arguments():
    torch = pytest.importorskip("torch")
    step, batch = wg.capture(lambda x: wg.asarray(x) * 2), torch.zeros(1)
    assert [step(batch.add_(1)).item() for _ in range(5)] == [2, 4, 6, 8, 10]
    assert [step(torch.tensor([n])).item() for n in range(30)] == list(range(0, 60, 2))


@pytest.mark.parametrize("logs", [False, True])
def test_an_array_that_the_function_changes_in_place(logs):
    def halve(x):
        log.extend([None] * logs)
        x[:1] /= 2
        return wg.asarray(x).sum()

    step, values, log = wg.capture(halve), np.array([8.0, 0.1]), []
    assert [round(step(values).item(), 3) for _ in range(4)] == [4.1, 2.1, 1.1, 0.6]
    assert values.tolist() == [0.5, 0.1] and len(log) == 4 * logs


@pytest.mark.parametrize("make", [np.ones, wg.ones])
def test_containers_that_the_function_changes(make):
    counter = dataclasses.make_dataclass("Counter", ["calls"])(0)

    def count(x, counter):
        counter.calls += 1
        return x

    step, counted = wg.capture(lambda batch: batch.pop("y") + wg.ones(1)), wg.capture(count)
    for _ in range(4):
        batch = {"x": (x := make(1)), "y": make(1)}
        assert counted(step(batch), counter).item() == 2 and list(batch) == ["x"] and batch["x"] is x
    assert counter.calls == 4


def test_an_argument_that_the_function_makes_a_leaf_gets_its_gradient():
    step = wg.capture(lambda x: (x.requires_grad_() * x).sum().backward())
    for number in range(4):
        step(x := wg.full(1, float(number)))
        assert x.grad.item() == 2 * number


def test_a_function_with_side_effects_may_read_back_and_fail_as_the_plain_one_does():
    total, log = wg.zeros(1), []

    @wg.capture
    def step():
        log.append(total.__iadd__(1) * 2)
        if len(log) == 1:
            raise KeyError
        return total.item()

    with pytest.raises(KeyError):
        step()
    assert [step() for _ in range(3)] == [2, 3, 4] and [each.item() for each in log] == [2, 4, 6, 8]


def test_state_that_the_function_does_not_mention_costs_no_replay(monkeypatch):
    class Trainer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.history, self.batches, self.verbose = nn.Linear(1, 1), [], iter(range(9)), False

        def step(self, x):
            if self.verbose:
                print("a step")
            return self.layer(x + wg.random.normal(size=1).astype(np.float32))

    trainer = Trainer()

    @wg.capture
    def step(x):
        return trainer.step(x)

    with counting_recordings() as count:
        for number in trainer.batches:
            monkeypatch.setitem(globals(), "step", number)
            trainer.history.append(step(np.random.rand(1)))
    assert (step.why_not_replaying, count.call_count) == (None, 1)


def test_a_value_that_keeps_changing_is_rarely_recorded_and_replays_once_it_stops():
    options = {"by": 0}
    step = wg.capture(lambda x: x * options["by"])
    assert (step.is_replaying, step.why_not_replaying) == (False, "it has not been called")
    with counting_recordings() as count:
        for options["by"] in range(100):
            assert step(wg.ones(1)).item() == options["by"]
    assert count.call_count < 10 and step.why_not_replaying == "'options' has changed"
    for _ in range(100):
        step(wg.ones(1))
    assert step.is_replaying


def test_a_flag_that_alternates_has_a_recording_for_each_value():
    options = types.SimpleNamespace(doubles=False)
    step = wg.capture(lambda x: x * 2 if options.doubles else x + 0)
    with counting_recordings() as count:
        for options.doubles in [False, True] * 10:
            assert step(wg.ones(1)).item() == 1 + options.doubles
    assert count.call_count == 2


def test_a_collection_is_no_part_of_the_function():
    gc.callbacks.append(timer := lambda phase, info: time.perf_counter())
    try:
        step = wg.capture(lambda x: x * len([[] for _ in range(5000)]))
        assert [step(wg.ones(1)).item() for _ in range(2)] == [5000] * 2
    finally:
        gc.callbacks.remove(timer)
    assert step.is_replaying and gc.isenabled()


def test_a_profiler_carries_on():
    step = wg.capture(lambda x: x + 1)
    with cProfile.Profile() as profiler:
        before = sys.getprofile()
        step(wg.ones(1))
        assert sys.getprofile() is before
        step(wg.ones(1))
    assert step.is_replaying and profiler.getstats()


@pytest.mark.parametrize("reseed", [lambda: np.random.seed(0), lambda: np.random.set_state(SEEDED)])
def test_reseeding_is_repeated_even_if_it_changed_nothing_when_recorded(reseed):
    def step(x):
        reseed()
        return 2 * x

    captured, x = wg.capture(step), wg.ones(2)
    np.random.set_state(SEEDED)
    for _ in range(3):
        captured(x)
    first = np.random.random()
    captured(x)
    assert np.random.random() == first
