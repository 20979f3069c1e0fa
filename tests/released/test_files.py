"""What users stored with the release opens whole."""

import json
import shutil

import numpy as np
import pytest

import wgtensor as wg
from tests.export.conftest import browser, page, site  # noqa: F401
from tests.export.support import contents_of
from tests.released import programs
from tests.released.conftest import FIXTURES
from tests.support import gpu_kernels
from tests.training.support import read_metrics
from wgtensor import models, nn
from wgtensor.cli import main
from wgtensor.kernels import product, tuning

EXPECTED = json.loads((FIXTURES / "runs" / "expected.json").read_text())


@pytest.mark.parametrize("name", programs.RUNS)
def test_a_run_resumes_to_the_losses_that_the_release_gave(released, name):
    run, expected = released / "runs" / name, EXPECTED[name]
    logits = programs.outputs_of(models.from_pretrained(run))[0, -1, :8]
    np.testing.assert_allclose(logits, expected["logits"], atol=2e-5)
    # A released checkpoint holds the base too.
    shutil.rmtree(released / "llama")
    assert main(["train", "--out", str(run), "--resume", "-x", str(programs.RESUMED_TO - 1)]) == 0
    # The second time it is today's checkpoint, and the tokens must come out the same from the text.
    for cache in run.glob("tokens-*"):
        shutil.rmtree(cache)
    assert main(["train", "--out", str(run), "--resume", "-x", str(programs.RESUMED_TO)]) == 0
    rows = read_metrics(run)
    for key in ("train_loss", "val_loss", "learning_rate"):
        assert [row.get(key) for row in rows] == pytest.approx(expected[key], abs=2e-3 if name == "mixed" else 2e-5)


def test_the_command_of_a_run_still_gives_its_losses(released):
    assert main(["train", *programs.RUNS["plain"].split(), "-x", "2", "--out", "again"]) == 0
    found = [row["train_loss"] for row in read_metrics(released / "again")]
    assert found == pytest.approx(EXPECTED["plain"]["train_loss"][:2], abs=2e-5)


def test_a_tensor_file():
    tensors = wg.load(FIXTURES / "tensors.safetensors")
    assert tensors.keys() == {"f4", "f2", "i4", "u4", "?"}
    for kind, tensor in tensors.items():
        np.testing.assert_array_equal(tensor.numpy(), (programs.X * 4 + 4).astype(kind), strict=True)


def test_token_files_come_out_byte_for_byte(released):
    assert main(["tokenize", "text.txt", "--tokenizer", "bytes", "--out", "again"]) == 0
    assert contents_of(released / "tokens").items() <= contents_of(released / "again").items()


def test_a_tuning_cache_is_read_and_its_choices_are_kept(released, monkeypatch):
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(released))
    monkeypatch.setattr(product, "tuner", tuning.Tuner())
    monkeypatch.setattr(tuning, "_MAX_CANDIDATES", 1)
    choices = json.loads((released / "tuning.json").read_text())["choices"]
    shutil.copy(released / "tuning.json", tuning.cache_path())
    with gpu_kernels(), wg.autotune():
        for size in (48, 64):
            np.testing.assert_array_equal((wg.ones((size, size)) @ wg.ones((size, size)).T).numpy(), size)
    stored = json.loads(tuning.cache_path().read_text())["choices"]
    assert choices.keys() < stored.keys()


def test_a_web_export_gives_its_weights_and_can_be_exported_over(released):
    model, export = nn.Linear(8, 2), released / "export"
    model.load_state_dict(wg.load(export / "model.safetensors"))
    outputs = json.loads((export / "manifest.json").read_text())["metadata"]["outputs"]
    np.testing.assert_allclose(model(programs.X).numpy().ravel(), outputs, atol=1e-6)
    wg.export(model, (programs.X,), export)
    assert json.loads((export / "manifest.json").read_text())["metadata"] is None


@pytest.mark.slow
def test_a_web_export_runs_under_its_own_runner_and_under_todays(released, page, site):  # noqa: F811
    script = """async (x) => {
      const program = await (await import("./wgtensor.js")).load();
      return [[...(await program.call("forward", x))], program.metadata.outputs];
    }"""
    shutil.copytree(released / "export", released / "updated")
    wg.export(nn.Linear(8, 2), (programs.X,), released / "new")
    shutil.copy(released / "new" / "wgtensor.js", released / "updated")
    for folder in ("export", "updated"):
        page.goto(f"{site}/{folder}/")
        np.testing.assert_allclose(*page.evaluate(script, programs.X.ravel().tolist()), atol=1e-6)
