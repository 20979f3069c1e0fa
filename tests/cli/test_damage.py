"""A run whose files are damaged or gone is refused by name, and nothing in its folder changes."""

import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.cli.support import SMALL_RUN
from tests.export.support import contents_of
from tests.released.conftest import released  # noqa: F401
from tests.training.support import TEXT
from wgtensor._serialization import TensorFile
from wgtensor.cli import main

MOMENT = "optimizer/wpe.weight/exp_avg"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "text.txt").write_bytes(TEXT.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib.figure", None)
        patch.chdir(folder)
        assert main(f"{SMALL_RUN} --steps 2 --out run".split()) == 0
        shutil.copy("run/checkpoint.safetensors", "older.safetensors")
        assert main(["train", "--out", "run", "--resume", "--steps", "4"]) == 0
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished / "run", tmp_path / "run")


@pytest.fixture
def refusal(cli):
    def resume(run):
        before = contents_of(run)
        error = cli("train --resume --steps 9 --out", run, status=1).err
        assert contents_of(run) == before
        return error

    return resume


def rewrite(path, change):
    tensors, metadata = load_file(path), TensorFile(path).metadata
    change(tensors, metadata)
    save_file(tensors, path, metadata)


#: Even a checkpoint with no checksum shows these.
VISIBLE = {
    "a moment's name": lambda tensors, notes: tensors.update({MOMENT + "x": tensors.pop(MOMENT)}),
    "a lost moment": lambda tensors, notes: tensors.pop(MOMENT),
    "a weight's name": lambda tensors, notes: tensors.update({"model/x": tensors.pop("model/wpe.weight")}),
    "a moment's type": lambda tensors, notes: tensors.update({MOMENT: tensors[MOMENT].view(np.int32)}),
    "a weight's type": lambda tensors, notes: tensors.update({"model/wpe.weight": tensors[MOMENT].astype("f2")}),
    "the generator": lambda tensors, notes: tensors.update(random_state=tensors["random_state"].view(np.float32)),
    "a NaN": lambda tensors, notes: tensors.update({MOMENT: tensors[MOMENT] * np.nan}),
    "an earlier step": lambda tensors, notes: notes.update(step=str(int(notes["step"]) - 1)),
    "a later step": lambda tensors, notes: notes.update(step=str(int(notes["step"]) + 1)),
    "no step": lambda tensors, notes: notes.pop("step"),
}


@pytest.mark.parametrize("damage", VISIBLE)
def test_an_altered_checkpoint(run, released, refusal, damage):  # noqa: F811
    for folder in (run, released / "runs/plain"):
        rewrite(folder / "checkpoint.safetensors", VISIBLE[damage])
        assert "checkpoint.safetensors: damaged" in refusal(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "truncated"),
        (lambda data: data[:20000] + bytes(4096) + data[24096:], "checksum"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b'checkpoint":"2', b'checkpoint":"1'), "checksum"),
        (lambda data: data.replace(b'checkpoint":"2', b'checkpoint":"9'), "version 9"),
    ],
)
def test_damaged_bytes_in_a_checkpoint(run, refusal, damage, message):
    path = run / "checkpoint.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    error = refusal(run)
    assert path.name in error and message in error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record["settings"].update(batch_size=0), "batch_size must be a whole number, 1 or more"),
        (lambda record: record["settings"].update(precision="bf16"), "precision must be one of"),
        (lambda record: record["settings"].update(learning_rate="0.1"), "learning_rate must be"),
        (lambda record: record["settings"].update(data=[3]), "data must be"),
        (lambda record: record["settings"].update(steps=None), "steps must be"),
        (lambda record: record["settings"].update(colour=1), "'colour' is unknown"),
        (lambda record: record["settings"].pop("clip"), "'clip' is missing"),
        (lambda record: record["settings"].update(seq_len=4096), "seq_len"),
        (lambda record: record.update(config=None), "config must be"),
        (lambda record: record["config"].update(n_head=0), "n_head must be"),
        (lambda record: record.update(ranks="1"), "ranks must be"),
        (lambda record: record.update(version=9), "version 9"),
        (lambda record: record.clear(), "not the record of a run"),
    ],
)
def test_bad_settings(run, released, refusal, change, message):  # noqa: F811
    for folder in (run, released / "runs/plain"):
        record = json.loads((folder / "run.json").read_text())
        change(record)
        (folder / "run.json").write_text(json.dumps(record))
        error = refusal(folder)
        assert "run.json: " in error and message in error


def test_a_lost_or_older_checkpoint_costs_no_model_and_no_history(finished, run, released, refusal):  # noqa: F811
    shutil.copy(finished / "older.safetensors", run / "checkpoint.safetensors")
    assert "of step 2, but the run had reached step 4" in refusal(run)
    for folder in (run, released / "runs/plain"):
        (folder / "checkpoint.safetensors").unlink()
        assert "would replace the run's model" in refusal(folder)
    (run / "model.safetensors").unlink()
    assert "would replace the run's metrics" in refusal(run)


@pytest.mark.parametrize(
    ("line", "damage"),
    [
        pytest.param(0, (b"{", b"\xff"), marks=pytest.mark.plots),
        (1, (b": 2,", b": 9,")),
        (1, (b"\n", b"x")),
        (3, (b"step", b"stop")),
    ],
)
def test_a_bad_byte_in_the_metrics_costs_no_other_line(cli, run, line, damage):
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    lines[line] = lines[line].replace(*damage, 1)
    past_the_checkpoint = b'{"step": 5, "train_loss": 1.0}\n{"step": 6, "train_l'
    (run / "metrics.jsonl").write_bytes(b"".join(lines) + past_the_checkpoint)
    cli("train --out run --resume --steps 5")
    *kept, new = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    assert b"".join(kept) == b"".join(lines) and json.loads(new)["train_loss"] > 1


def test_damaged_cached_tokens_are_not_trained_on(cli, run, tmp_path):
    shutil.copytree(run, tmp_path / "sound")
    (path,) = run.glob("tokens-*/train.bin")
    path.write_bytes(path.read_bytes()[:1024] + bytes(path.stat().st_size - 1024))
    for name in ("run", "sound"):
        cli(f"train --out {name} --resume --steps 5")
    assert (run / "model.safetensors").read_bytes() == (tmp_path / "sound/model.safetensors").read_bytes()
