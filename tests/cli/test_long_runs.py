"""Resuming, stopping and failing: none of them may lose work."""

import os
import signal
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import wgtensor as wg
from tests.cli.support import FINE_TUNE, SMALL_RUN, launch
from tests.training.support import TEXT, losses, read_metrics
from wgtensor._serialization import TensorFile, atomic_file
from wgtensor.models import GPT2
from wgtensor.stream import stream
from wgtensor.training import loop
from wgtensor.training.run.folder import RunFolder
from wgtensor.training.trainer import Trainer

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
STATEFUL = "--dropout 0.1 --warmup 2 --schedule cosine --weight-decay 0.1 --steps 8"

# Dies part of the way through the tensors of its second checkpoint.
KILLED_IN_A_SAVE = """
import os, signal, sys
from pathlib import Path
from wgtensor import Tensor
from wgtensor.cli import main

download = Tensor.numpy

def numpy(self):
    partial = list(Path("run").glob(".checkpoint*.partial"))
    if partial and partial[0].stat().st_size and Path("run/checkpoint.safetensors").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return download(self)

Tensor.numpy = numpy
main(sys.argv[1:])
"""


@pytest.fixture
def at_step(monkeypatch):
    """Calls `action(trainer)` once, just before that step is queued, with steps overlapping."""
    monkeypatch.setattr(loop, "OVERLAP_BELOW_SECONDS", 1e9)

    def arrange(step, action):
        queue, trainers = Trainer.queue, []

        def spy(self, batch):
            trainers.append(self)
            if len(trainers) == step:
                action(self)
            return queue(self, batch)

        monkeypatch.setattr(Trainer, "queue", spy)
        return trainers

    return arrange


def saved_step(folder):
    return int(TensorFile(folder / "checkpoint.safetensors").metadata["step"])


def assert_same_run(folder, other):
    rows = [[(row["step"], row["train_loss"]) for row in read_metrics(each)] for each in (folder, other)]
    assert rows[0] == rows[1]
    for name in ("model.safetensors", "checkpoint.safetensors"):
        assert (folder / name).read_bytes() == (other / name).read_bytes()
    assert not list(folder.glob(".*"))


@posix_only
@pytest.mark.parametrize(
    ("number", "flags"), [(signal.SIGINT, ""), (signal.SIGTERM, ""), (signal.SIGTERM, "--precision mixed")]
)
def test_a_signal_saves_first_and_the_run_resumes_exactly(cli, train, at_step, tmp_path, monkeypatch, number, flags):
    if flags and not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    train(f"{STATEFUL} {flags} --out whole -o whole.log")
    at_step(4, lambda trainer: os.kill(os.getpid(), number))
    assert "--resume" in train(f"{STATEFUL} {flags} --out run -o run.log", status=128 + number).out
    assert saved_step(tmp_path / "run") == len(losses(tmp_path / "run")) == 4
    monkeypatch.chdir(tmp_path / "run")
    assert "resuming after step 4" in cli("train --out . --resume").out
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    assert (tmp_path / "run.log").read_text() == (tmp_path / "whole.log").read_text()


@posix_only
def test_resume_after_being_killed_in_a_save(train, tmp_path):
    process = launch(f"{SMALL_RUN} {STATEFUL} -n 3 --out run", tmp_path, program=("-c", KILLED_IN_A_SAVE))
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert list((tmp_path / "run").glob(".checkpoint*")) and saved_step(tmp_path / "run") == 3
    with (tmp_path / "run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 7, "train_l')
    train(f"{STATEFUL} --out run --resume")
    train(f"{STATEFUL} --out whole")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("step", "message"), [(2, "Nothing was saved"), (5, "checkpoint of step 3 is intact")])
def test_resume_after_the_disk_fills(cli, train, at_step, tmp_path, monkeypatch, step, message):
    @contextmanager
    def filling_up(path):
        with atomic_file(path) as file, open("/dev/full", "wb") as full:

            def write(data):
                if file.tell() > 50_000:
                    os.dup2(full.fileno(), file.fileno())
                    file.raw.write(data)
                file.write(data)

            yield SimpleNamespace(write=write)

    train(f"{STATEFUL} --out whole")
    with monkeypatch.context() as disk:
        at_step(step, lambda trainer: disk.setattr("wgtensor._serialization.atomic_file", filling_up))
        error = train(f"{STATEFUL} -n 3 --out run", status=1).err
    assert "checkpoint.safetensors: No space left" in error and message in error
    cli("train --out run --resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_finished_run_goes_further_without_the_model_that_it_began_with(cli, pretrained, tmp_path):
    cli(f"{FINE_TUNE} --steps 5 --out whole")
    cli(f"{FINE_TUNE} --steps 2 --out run")
    (tmp_path / "base").rename(tmp_path / "gone")
    (tmp_path / "tokens.bin").rename(tmp_path / "moved.bin")
    cli("train --out run --resume --steps 5 -i moved.bin")
    assert "train loss" not in cli("train --out run --resume").out
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_checkpoints_follow_the_clock_by_default(train, monkeypatch):
    assert train("--steps 3 --out a").out.count("saved the checkpoint") == 1
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    assert train("--steps 3 --out b").out.count("saved the checkpoint") == 3


def test_resume_refuses_what_would_make_it_another_run(train, tmp_path):
    train("--steps 3 --out run")
    before = (tmp_path / "run/metrics.jsonl").read_bytes()
    assert "--learning-rate is 0.5 but was" in train("--out run --resume -l 0.5", status=1).err
    assert "text.txt already exists" in train("--out run --resume -o text.txt", status=1).err
    assert "already taken 3 steps" in train("--out run --resume --steps 2", status=1).err
    (tmp_path / "text.txt").write_bytes(TEXT.replace("Scene 40", "Scene 04").encode())
    assert "text.txt has changed" in train("--out run --resume --steps 4", status=1).err
    assert (tmp_path / "run/metrics.jsonl").read_bytes() == before


def test_an_old_run_is_replaced_only_when_asked(train, tmp_path):
    train("--steps 3 --out run")
    (tmp_path / "run/notes.txt").write_text("mine")
    error = train("--steps 1 --out run", status=1).err
    assert "--resume" in error and "--overwrite" in error and len(losses(tmp_path / "run")) == 3
    (tmp_path / "text.txt").write_bytes(TEXT.upper().encode())
    train("--steps 1 --out run --overwrite")
    assert saved_step(tmp_path / "run") == len(losses(tmp_path / "run")) == 1
    assert (tmp_path / "run/notes.txt").read_text() == "mine" and len(list(tmp_path.glob("run/tokens-*"))) == 1


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with RunFolder(tmp_path / "run").locked():
        assert "another run is using" in train("--steps 1 --out run --overwrite", status=1).err


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda x: wg.log(x), "step 4: the loss is non-finite (NaN or infinite); the first op at fault: log made"),
        (lambda x: wg.sqrt(x), "step 4: the gradient is non-finite (NaN or infinite); the first op at fault: the back"),
    ],
)
def test_a_bad_batch_reaches_no_weights_nor_does_the_step_behind_it(
    train, at_step, tmp_path, monkeypatch, term, message
):
    """The fault lies in one batch, so the step that is queued behind it would be fine by itself."""
    loss, bad_batch, batches = GPT2.loss, wg.zeros((4, 16), dtype=wg.int32), []

    def faulty(self, ids, targets):
        is_fine = wg.any(wg.asarray(ids) != bad_batch).astype(wg.float32)
        return loss(self, ids, targets) + term(is_fine + 0 * self.ln_f.bias.sum())

    monkeypatch.setattr(GPT2, "loss", faulty)
    queue = Trainer.queue
    monkeypatch.setattr(Trainer, "queue", lambda self, step: batches.append(step.parts[0].batch) or queue(self, step))
    train("--steps 4 --out probe")
    train("--steps 3 --out good")
    bad_batch[...] = batches[3].inputs
    trainers = at_step(0, None)
    assert message in train("--steps 8 -n 2 --out run", status=1).err
    assert (saved_step(tmp_path / "run"), len(losses(tmp_path / "run"))) == (2, 3)
    assert not (tmp_path / "run/model.safetensors").exists()
    trainers.clear()
    assert message in train("--steps 8", status=1).err
    assert len(trainers) == 5
    good = GPT2.from_pretrained(tmp_path / "good").state_dict()
    for name, weight in trainers[-1].model.state_dict().items():
        np.testing.assert_array_equal(weight.numpy(), good[name].numpy())


@pytest.mark.parametrize(("flags", "when"), [("", "step 1: the loss"), ("-j tokens.bin", "before step 1")])
def test_a_weight_that_starts_non_finite_is_named(cli, pretrained, tmp_path, flags, when):
    pretrained.h[0].ln_2.weight.detach()[3] = np.nan
    pretrained.save_pretrained(tmp_path / "base")
    error = cli(f"{FINE_TUNE} {flags} --out run", status=1).err
    assert when in error and "h.0.ln_2.weight" in error and "layer_norm" in error
    assert not list(tmp_path.glob("run/*.safetensors"))


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_an_update_that_overflows_is_not_saved(train, tmp_path):
    assert "non-finite" in train("--steps 1 -l 1e30 -c 1e30 --out run", status=1).err
    assert not list(tmp_path.glob("run/*.safetensors"))


def test_a_float16_overflow_skips_the_step(train, at_step, tmp_path):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    at_step(1, lambda trainer: trainer.scaler.load_state_dict(trainer.scaler.state_dict() | {"scale": 2.0**26}))
    assert "update skipped" in train("--steps 14 --precision mixed --out run").out
    rows = read_metrics(tmp_path / "run")
    assert rows[0]["skipped"] and rows[0]["loss_scale"] == 2**25 and "skipped" not in rows[-1]
    assert np.isfinite(losses(tmp_path / "run")).all()
