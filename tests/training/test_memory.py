"""The planner's peak is the real one, it allocates nothing, and its advice works."""

import dataclasses
import gc
import re
from contextlib import contextmanager

import numpy as np
import pytest

import wgtensor as wg
from tests.cli.conftest import cli, pretrained  # noqa: F401
from tests.cli.support import FINE_TUNE
from tests.export.support import contents_of
from tests.support import counting
from tests.training.support import write_tokens
from wgtensor import models, training
from wgtensor.stream import stream
from wgtensor.training import memory
from wgtensor.training.memory import MemoryPlanner

GIB = 1 << 30
#: Llama 3.2 1B with four of its layers.
LARGE = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 4}
LARGE |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}


def in_use():
    gc.collect()
    return wg.memory_stats()["allocated_bytes"]


@contextmanager
def room_for(count):
    wg.set_memory_budget(in_use() + count)
    try:
        yield
    finally:
        wg.set_memory_budget(None)


@pytest.mark.parametrize("changes", [{}, {"lora": 2, "recompute": True, "accumulate": 2}])
def test_the_plan_is_what_a_run_takes(pretrained, tmp_path, changes):  # noqa: F811
    before = in_use()
    wg.reset_peak_memory_stats()
    result = training.train(tmp_path / "base", tmp_path / "tokens.bin", steps=3, val_every=0, sample_every=0, **changes)
    taken = wg.memory_stats()["peak_allocated_bytes"] - before
    assert MemoryPlanner(pretrained.config, False).peak(result.settings) == pytest.approx(taken, rel=0.03)


def test_planning_leaves_the_device_and_the_random_numbers_alone():
    state = wg.random.get_state()
    wg.reset_peak_memory_stats()
    before = in_use(), wg.memory_stats()["peak_reserved_bytes"]
    with counting() as count:
        peak = MemoryPlanner(models.LlamaConfig(**LARGE), True).peak(training.Settings(lora=16, weights="nf4"))
    assert 0.4 * GIB < peak < 8 * GIB and count.kernels == 0
    assert (in_use(), wg.memory_stats()["peak_reserved_bytes"]) == before
    np.testing.assert_array_equal(wg.random.get_state(), state)


@pytest.mark.slow
def test_advice_takes_only_what_helps():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    planner, settings = MemoryPlanner(models.LlamaConfig(**LARGE), True), training.Settings(lora=16, seq_len=256)
    smallest = dataclasses.replace(settings, batch_size=1, recompute=True)
    assert planner.peak(dataclasses.replace(smallest, precision="mixed")) > planner.peak(smallest)
    assert planner.advise(settings, planner.peak(settings) - 1) == {"batch_size": 2, "accumulate": 2}
    assert "precision" not in planner.advise(settings, planner.peak(smallest))
    changes = planner.advise(settings, limit := planner.peak(smallest) - 1)
    assert changes["weights"] == "bfloat16"
    assert planner.peak(dataclasses.replace(settings, **changes)) <= limit
    assert planner.advise(settings, GIB // 8) is None


def test_a_run_that_will_not_fit_is_told_flags_that_do(cli, pretrained, tmp_path):  # noqa: F811
    write_tokens(tmp_path / "tokens.bin", np.zeros(2000))
    cli(f"{FINE_TUNE} -x 1 --out run")
    before, settings = contents_of(tmp_path / "run"), training.Settings(seq_len=16, accumulate=4)
    with room_for(int(1.1 * MemoryPlanner(pretrained.config, False).peak(settings))):
        error = cli(f"{FINE_TUNE} -b 16 --out run --overwrite", status=1).err
        assert contents_of(tmp_path / "run") == before
        advice = re.search(r"-b 16 -t 16 does not fit in memory: a step needs .* with: (.*)", error)[1]
        assert advice == "-b 4 --accumulate 4"
        cli(f"{FINE_TUNE} -x 2 {advice}")


@pytest.mark.slow
def test_a_device_that_fills_up_gets_advice_that_fits_what_the_run_had(cli, pretrained, tmp_path, monkeypatch):  # noqa: F811
    write_tokens(tmp_path / "tokens.bin", np.zeros(2000))
    peak = MemoryPlanner(pretrained.config, False).peak(training.Settings(batch_size=16, seq_len=16))
    monkeypatch.setattr(memory, "free_bytes", lambda: GIB)
    with room_for(int(0.7 * peak)):
        wg.reset_peak_memory_stats()
        error = cli(f"{FINE_TUNE} -b 16", status=1).err
        cli(f"{FINE_TUNE} -x 2", *re.search(r"memory budget.* with: (.*)", error)[1].split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--width 4096 --layers 200", r"40,2\d\d,\d+,\d+ parameters does not fit in memory.* the limit is"),
        ("--layers 1000000", "does not fit in memory"),
        ("--layers 1000 --width 4", "the limit is 512"),
        ("-t 2000000000", "does not fit in memory"),
        ("--model base -i tokens.bin --lora 2000000000", "optimiser state alone"),
    ],
)
@pytest.mark.parametrize("is_size_known", [True, False])
def test_a_model_too_large_is_refused_unbuilt(cli, pretrained, monkeypatch, flags, message, is_size_known):  # noqa: F811
    monkeypatch.setattr(stream.device.pool, "budget", 8 * GIB if is_size_known else None)
    monkeypatch.setattr(models, "from_config", None)
    assert re.search(message, cli(f"train {flags}", status=1).err)
