import json

import numpy as np
import pytest

import wgtensor as wg
from tests.support import counting, gpu_kernels
from wgtensor.kernels import product, tuning
from wgtensor.kernels.tilings import Sizes, candidates
from wgtensor.runtime.profiles import NVIDIA
from wgtensor.stream import stream

A, B = np.random.default_rng(0).normal(size=(2, 48, 48)).astype("f4")


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Forgets what the tuner has read, as a new process would."""
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "_MAX_CANDIDATES", 2)

    def forget():
        monkeypatch.setattr(product, "tuner", tuning.Tuner())

    forget()
    with gpu_kernels(profile=NVIDIA):
        yield forget


def prefer_the_second_tiling(monkeypatch):
    default, *others = candidates(stream.caps, False, Sizes(1, 48, 48, 48))
    if not any(each.tiling != default.tiling and each.tiling.depth == default.tiling.depth for each in others):
        pytest.skip("no second tiling fits in this much workgroup memory")
    monkeypatch.setattr(tuning, "seconds_of", lambda works: [2.0, 1.0])
    return default


def multiply():
    return wg.tensor(A) @ wg.tensor(B).T


def stored_choices():
    return list(json.loads(tuning.cache_path().read_text())["choices"].values())


@pytest.mark.slow
def test_a_choice_is_stored_and_reused_and_changes_no_bit(new_process, monkeypatch):
    default, before = prefer_the_second_tiling(monkeypatch), multiply().numpy()
    with wg.autotune():
        np.testing.assert_array_equal(multiply().numpy(), before)
    (choice,) = stored_choices()
    assert choice != [*default.tiling, default.k_chunk]

    new_process()
    used, plan = [], product.tiled_plan
    monkeypatch.setattr(product, "tiled_plan", lambda *args: used.append(args[-1]) or plan(*args))
    with wg.autotune(), counting() as count:
        after = multiply()
    assert (count.kernels, [[*each.tiling, each.k_chunk] for each in used]) == (1, [choice])
    np.testing.assert_array_equal(after.numpy(), before)


@pytest.mark.slow
def test_a_faster_candidate_with_another_result_is_refused(new_process, monkeypatch):
    default, run_plan = prefer_the_second_tiling(monkeypatch), product.run_plan

    def sabotaged(plan, *rest):
        return run_plan(plan, *rest) + (plan.kernel.constants["t"] != default.tiling)

    monkeypatch.setattr(product, "run_plan", sabotaged)
    with wg.autotune():
        multiply()
    assert stored_choices() == [[*default.tiling, default.k_chunk]]


def test_a_search_works_inside_a_recording_and_draws_no_random_numbers(new_process):
    state = wg.random.get_state()
    with wg.autotune():
        found = wg.capture(multiply)()
    np.testing.assert_allclose(found.numpy(), A @ B.T, atol=2e-5)
    assert len(stored_choices()) == 1
    np.testing.assert_array_equal(wg.random.get_state(), state)


@pytest.mark.parametrize("damage", [lambda text: text[:40], lambda text: "[]", lambda text: text.replace("tiled", "x")])
def test_a_corrupt_cache_is_ignored(new_process, monkeypatch, damage):
    prefer_the_second_tiling(monkeypatch)
    with wg.autotune():
        expected = multiply().numpy()
    tuning.cache_path().write_text(damage(tuning.cache_path().read_text()))
    new_process()
    np.testing.assert_array_equal(multiply().numpy(), expected)
