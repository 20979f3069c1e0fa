import json
import os
from pathlib import Path

import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.platforms import PLATFORMS, planning_for
from tests.runtime.scripts import run
from tests.support import counting
from wgtensor.checking import examining, first_use, trials
from wgtensor.checking.cases import Case
from wgtensor.checking.isolation import chosen_by
from wgtensor.checking.verdicts import Choice, Entry, Verdict
from wgtensor.cli import main
from wgtensor.runtime import commands
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.runtime.profiles import AMD_RDNA, NVIDIA, SOFTWARE
from wgtensor.stream import stream
from wgtensor.stream.rehearsal import rehearsing

A, B = np.random.default_rng(0).normal(size=(2, 256, 136)).astype("f4")
#: The portable kernel, the launcher's pick, then the profile's tilings of 64 and of 32.
SMALL_TILES_WIN, PORTABLE_WINS = (9, 4, 4, 1), (1, 4, 4, 4)


@pytest.fixture(autouse=True)
def one_case(monkeypatch, request):
    """Compiling is the cost. `wgtensor check` has a test that runs every case."""
    cases = trials.product_cases
    if "new_process" in request.fixturenames:
        monkeypatch.setattr(trials, "product_cases", lambda dtype: cases(dtype)[:1])


def multiply():
    """The label of the kernel that ran, once its result has been checked."""
    labels, launch = [], stream.launch
    with pytest.MonkeyPatch.context() as patch:
        wg.tensor(A) @ wg.tensor(B).T
        patch.setitem(
            vars(stream), "launch", lambda k, *rest, **more: labels.append(k.label) or launch(k, *rest, **more)
        )
        result = wg.tensor(A) @ wg.tensor(B).T
    np.testing.assert_allclose(result.numpy(), A @ B.T, atol=1e-4)
    return labels[0]


def cache_files():
    return sorted(Path(os.environ["WGTENSOR_CACHE_DIR"]).rglob("*.json"))


def test_only_what_the_program_needs_is_checked_and_only_once(new_process, capsys):
    new_process()
    assert (wg.ones(3) + 1).sum().item() == 6 and not capsys.readouterr().err
    assert "64x64" in multiply()
    (said,) = capsys.readouterr().err.splitlines()
    assert "checking and timing matrix products" in said
    new_process(SMALL_TILES_WIN)
    assert "64x64" in multiply() and not capsys.readouterr().err


def test_timings_pick_the_tiling_and_a_slower_family_gives_way(new_process, monkeypatch, tmp_path):
    new_process(SMALL_TILES_WIN)
    assert "32x32" in multiply()
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path / "another"))
    new_process(PORTABLE_WINS)
    assert "simple" in multiply()


@pytest.mark.parametrize(("label", "used"), [("tiled.*64x64", "32x32"), ("tiled", "simple")])
def test_a_wrong_kernel_gives_way_with_a_warning_in_every_run(new_process, plant, label, used):
    plant(label, "skipped")
    for _ in range(2):
        new_process()
        with pytest.warns(RuntimeWarning, match="matrix products gave wrong answers"):
            assert used in multiply()


@pytest.mark.filterwarnings("error")
def test_a_kernel_that_does_not_compile_gives_way_and_loses_nothing(new_process, plant):
    plant("tiled.*64x64", "refused")
    new_process()
    queued = wg.ones(3) * 5
    assert "32x32" in multiply() and queued.tolist() == [5, 5, 5]


def test_wrong_subgroup_sums_give_way(new_process, plant):
    if not stream.caps.subgroups:
        pytest.skip("needs subgroups")
    plant("", "miscompiled")
    new_process()
    with pytest.warns(RuntimeWarning, match="sums, norms and softmax gave wrong answers"):
        np.testing.assert_allclose(wg.softmax(wg.zeros((2, 20004))).numpy(), 1 / 20004, rtol=1e-5)


def test_a_wrong_portable_kernel_is_an_error_every_time(new_process, plant):
    plant("matmul_simple", "skipped")
    new_process()
    for _ in range(2):
        with pytest.raises(wg.DeviceError, match="portable kernel for matrix products gave wrong answers"):
            multiply()
    assert not cache_files()


def test_first_use_inside_a_recording_leaves_no_trace(new_process):
    new_process()
    a, b = wg.tensor(A, requires_grad=True), wg.tensor(B)
    stream.flush()
    step, state, budget = wg.capture(lambda: (a * 2) @ b.T), wg.random.get_state(), 4 << 20
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    wg.set_memory_budget(before + budget)
    try:
        with wg.no_grad():
            with counting() as first:
                found = step()
            with counting() as second:
                again = step()
        assert wg.memory_stats()["peak_allocated_bytes"] < before + budget == wg.memory_stats()["budget_bytes"]
    finally:
        wg.set_memory_budget(None)
    assert cache_files() and first.kernels == second.kernels and step.is_replaying, step.why_not_replaying
    np.testing.assert_allclose(found.numpy(), 2 * A @ B.T, atol=2e-4)
    np.testing.assert_array_equal(again.numpy(), found.numpy())
    np.testing.assert_array_equal(wg.random.get_state(), state)


def test_first_use_inside_a_rehearsal_runs_for_real(new_process):
    new_process(SMALL_TILES_WIN)
    with rehearsing() as pool:
        wg.tensor(A) @ wg.tensor(B).T
    assert cache_files() and pool.peak_reserved < 1 << 20 and "32x32" in multiply()


@pytest.mark.slow
def test_the_very_first_op_of_a_program_is_checked(tmp_path):
    code = "print(stream.caps.judge is not None, (wg.ones((128, 128)) @ wg.ones((128, 128))).sum().item())"
    assert run(code, WGTENSOR_CHECK="", WGTENSOR_CACHE_DIR=str(tmp_path)) == [f"True {128.0**3}"]
    assert list(tmp_path.glob("check-*/product_tiles/*.json"))


def test_the_programs_own_fault_still_reaches_it(new_process):
    new_process()
    picked = wg.ones(3)[wg.tensor([1]) + 6]
    stream.flush()
    wg.tensor(A) @ wg.tensor(B).T
    with pytest.raises(IndexError, match="7"):
        picked.numpy()


def test_without_a_usable_cache_the_profile_serves(new_process, capsys):
    Path(os.environ["WGTENSOR_CACHE_DIR"]).write_text("a file where the folder should be")
    new_process(SMALL_TILES_WIN)
    assert "64x64" in multiply() and "checking matrix products" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:60],
        lambda text: "[]",
        lambda text: text.replace("{}", '{"x": NaN}').replace('second": ', 'second": -'),
    ],
)
def test_a_damaged_cache_is_replaced(new_process, damage):
    new_process()
    multiply()
    whole = [each.read_text() for each in cache_files()]
    for each in cache_files():
        each.write_text(damage(each.read_text()))
    new_process()
    assert "64x64" in multiply() and [each.read_text() for each in cache_files()] == whole


def test_of_two_processes_that_check_at_once_the_first_decides(tmp_path):
    entry, first = Entry(tmp_path / "family"), Verdict({}, Choice(True, {"a": 1.0}))
    entry.write(first)
    entry.write(Verdict())
    assert entry.read() == first and [each.name for each in tmp_path.iterdir()] == ["family"]


def test_work_is_cut_by_the_measured_rates(new_process):
    new_process((9000, 1000, 1000, 1000))
    multiply()
    pieces, commands_ready = [], stream.device.commands
    with pytest.MonkeyPatch.context() as patch:
        drain = commands_ready.drain
        patch.setattr(commands_ready, "drain", lambda: pieces.extend(commands_ready.ready) or drain())
        multiply()
    assert sum(each.seconds for each in pieces if "matmul" in each.pipeline.label) > 20 * commands.MAX_SECONDS
    assert sum("matmul" in each.pipeline.label for each in pieces) > 4


def test_a_record_of_the_choices_outlasts_the_cache(new_process, monkeypatch, tmp_path):
    new_process(SMALL_TILES_WIN)
    multiply()
    record = json.loads(json.dumps(first_use.choices()))
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path / "another"))
    for has_chosen in (False, True):
        new_process()
        first_use.impose(record | {"adapter": "another"})
        assert not has_chosen or "64x64" in multiply()
        first_use.impose(record)
        assert "32x32" in multiply() and first_use.choices() == record
    for damaged in ([], record | {"version": 2}, record | {"families": {"product_tiles": {"is_used": 1}}}):
        with pytest.raises(ValueError, match="kernel choices"):
            first_use.impose(damaged)


def test_a_record_does_not_bring_back_a_wrong_kernel(new_process, plant, monkeypatch, tmp_path):
    new_process(SMALL_TILES_WIN)
    multiply()
    record = first_use.choices()
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path / "another driver"))
    plant("tiled.*32x32", "skipped")
    new_process()
    first_use.impose(record)
    with pytest.warns(RuntimeWarning, match="wrong answers"):
        assert "64x64" in multiply()


@pytest.mark.parametrize(("profile", "is_used"), [(NVIDIA, True), (AMD_RDNA, False)])
def test_switched_off_it_does_nothing_and_untried_fragments_stay_off(
    new_process, monkeypatch, capsys, profile, is_used
):
    monkeypatch.setenv("WGTENSOR_CHECK", "0")
    new_process(profile=profile, matrices=MatrixUnits(16, 16, 16, 32))
    families = first_use.choices(settle=True)["families"]
    assert families["product_tiles"]["is_used"] and families["attention_fragments"]["is_used"] == is_used
    assert not capsys.readouterr().err and not cache_files()


@pytest.mark.parametrize("family", trials.TRIALS)
def test_a_trial_reaches_each_of_its_kernels_and_its_fallback(family):
    def kernels(caps, work):
        device.planned.clear()
        kept = chosen_by(caps, work)
        stream.flush()
        del kept
        return {each.pipeline.source for each in device.planned}

    trial = trials.TRIALS[family]
    with planning_for(PLATFORMS["vulkan-amd"]) as device:
        device.caps = stream.planner.caps = device.caps.changed(matrices=MatrixUnits(16, 16, 16, 32))
        tuned, fallback = examining.only(family), examining.only(trial.gives_way_to)
        cases = trial.cases(tuned)
        works = [case.start for case in cases] + ([trial.workload(60)[0]] if trial.workload else [])
        stream.flush()
        for work in works:
            assert kernels(tuned, work) - kernels(fallback, work)
        alone = examining._each_alone(family, trial.candidates(tuned))
        assert len({frozenset(kernels(caps, cases[0].start)) for caps in alone}) == len(alone)


def test_a_case_notices_a_wrong_gradient():
    for function, is_right in ((lambda x: x * x, True), (lambda x: x * x.detach(), False)):
        case = Case("square", function, np.square, ((50,),), with_gradients=True)
        assert case.is_right(case.start()) == is_right


@pytest.mark.slow
def test_a_run_resumes_on_the_kernels_that_it_began_with(new_process, monkeypatch, tmp_path):
    monkeypatch.setenv("WGTENSOR_CHECK", "0")
    monkeypatch.chdir(tmp_path)
    portable = {"product_tiles": {"is_used": False, "rates": {}}}
    new_process(profile=SOFTWARE)
    first_use.impose(first_use.choices() | {"families": portable})
    command = "train --layers 1 --width 8 --heads 1 -b 1 -t 8 -x 1 -v 0 -s 0 --out run"
    assert main(command.split()) == 0
    new_process(profile=SOFTWARE)
    assert main(["train", "--out", "run", "--resume"]) == 0
    assert "simple" in multiply()
