import json
import re
import sys
import time

import numpy as np
import pytest

import wgtensor as wg
from tests.cli.support import FINE_TUNE
from tests.training.support import TEXT, losses, read_metrics, write_bpe, write_tokens
from wgtensor import models, nn, optim
from wgtensor.stream import stream
from wgtensor.training import loop
from wgtensor.training.data import load_data
from wgtensor.training.trainer import Trainer

STEP_LINE = r"^step +(\d+)/(\d+): train loss (\d+\.\d{6}) \(\d+\.\d{6} ms, \d+ tok/s\)$"


def test_the_demo_needs_no_extra_and_learns(cli, monkeypatch):
    for extra in ("tokenizers", "huggingface_hub", "matplotlib"):
        monkeypatch.setitem(sys.modules, extra, None)
    out = cli("train --layers 1 --heads 2 --width 16 -b 4 -t 16 --steps 40 -l 0.01 -g 8").out
    before, after = map(float, re.findall(r"^val loss (\S+)$", out, re.MULTILINE))
    assert after < before - 1
    assert "pydoc_data" in out and "generating:\n---\n" in out
    assert ("software adapter" in out) == (wg.current_device().kind == "software")


@pytest.mark.plots
def test_a_run_prints_llmcs_lines_and_keeps_its_losses(train, tmp_path):
    out = train("--steps 5 -v 2 -m 2 --out run -o log.txt").out
    rows = read_metrics(tmp_path / "run")
    assert re.findall(STEP_LINE, out, re.MULTILINE) == [(str(r["step"]), "5", f"{r['train_loss']:f}") for r in rows]
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5]
    assert [row["step"] for row in rows if "val_loss" in row] == [2, 4, 5]
    assert all(row["train_loss"] == float(np.float32(row["train_loss"])) for row in rows)
    assert out.count("val loss") == 4 and wg.current_device().name in out and "peak device memory" in out
    log = (tmp_path / "log.txt").read_text().splitlines()
    assert log[:2] == [f"s:0 tel:{rows[0]['initial_val_loss']:.4f}", f"s:0 trl:{rows[0]['train_loss']:.4f}"]
    assert (tmp_path / "run/loss.png").exists() or "pip install" in out


def test_the_run_equals_a_plain_loop(cli, pretrained, tmp_path):
    cli(f"{FINE_TUNE} -x 6 -l 0.01 -u 2 -k cosine -q 0.1 -c 0.1 --clip 0.5 -j tokens.bin -v 6 -m 1 --out run")
    rates = [0.005, 0.01, *(0.001 + 0.0045 * (1 + np.cos(np.pi * step / 4)) for step in range(4))]
    optimizer, expected = optim.AdamW(pretrained.parameters(), weight_decay=0.1), []
    for rate, batch in zip(rates, load_data("tokens.bin", hold_out=False).train.shuffled(4, 16), strict=False):
        optimizer.zero_grad()
        (loss := pretrained.loss(batch.inputs, batch.targets)).backward()
        expected.append((loss.item(), nn.utils.clip_grad_norm_(pretrained.parameters(), 0.5).item(), rate))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
    rows = read_metrics(tmp_path / "run")
    np.testing.assert_allclose([(r["train_loss"], r["grad_norm"], r["learning_rate"]) for r in rows], expected, 1e-5)
    ids = np.frombuffer(TEXT.encode()[:65], np.uint8)
    for model in (pretrained, models.from_pretrained(tmp_path / "run")):
        loss = model.loss(ids[:-1].reshape(4, 16), ids[1:].reshape(4, 16)).item()
        assert loss == pytest.approx(rows[-1]["val_loss"], abs=1e-5)


def test_the_defaults_are_llmcs(cli, pretrained, tmp_path):
    cli(FINE_TUNE, "--out", "run")
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    expected = {"batch_size": 4, "learning_rate": 3e-4, "val_every": 20, "val_batches": 20, "sample_tokens": 64}
    expected |= {"weight_decay": 0, "clip": 0, "seq_len": 16, "steps": (len(TEXT.encode()) - 1) // 64}
    assert {name: settings[name] for name in expected} == expected
    assert {row["learning_rate"] for row in read_metrics(tmp_path / "run")} == {3e-4}


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [("-b 2 --accumulate 2", 1e-5), ("--recompute", 1e-5), ("-v 1 -s 2 -g 2 -n 1", 0), ("--precision mixed", 0.02)],
)
def test_flags_that_leave_the_losses_alone(train, tmp_path, flags, tolerance):
    if "mixed" in flags and not stream.caps.f16:
        assert "float16" in train(flags, status=1).err
        return
    train("--steps 5 --out plain")
    train(f"--steps 5 --out other {flags}")
    np.testing.assert_allclose(losses(tmp_path / "other"), losses(tmp_path / "plain"), rtol=0, atol=tolerance)


def test_seeds(train, tmp_path):
    for name, flags in {"a": "", "weights": "--seed 1", "order": "--data-seed 1"}.items():
        train(f"--steps 1 --out {name} {flags}")
    assert len({losses(tmp_path / name)[0] for name in ("a", "weights", "order")}) == 3


def test_steps_overlap_and_their_times_add_up(train, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "OVERLAP_BELOW_SECONDS", 1e9)
    written, queue = [], Trainer.queue

    def spy(self, batch):
        written.append(len(read_metrics(tmp_path / "run")))
        return queue(self, batch)

    monkeypatch.setattr(Trainer, "queue", spy)
    start = time.perf_counter()
    train("--steps 5 --out run")
    times = [row["step_ms"] for row in read_metrics(tmp_path / "run")]
    assert written == [0, 1, 1, 2, 3]
    assert min(times) > 0 and sum(times) < 1000 * (time.perf_counter() - start)


def test_lora_saves_a_merged_model_and_moves_only_the_matrices(cli, pretrained, tmp_path):
    out = cli(f"{FINE_TUNE} --lora 2 -x 3 -l 0.01 --out run --save-llmc").out
    assert "rank 2 trains 512" in out
    before = pretrained.state_dict()
    for source in ("run", "run/model_llmc.bin"):
        after = models.from_pretrained(tmp_path / source).state_dict()
        moved = {name for name in before if not np.array_equal(before[name].numpy(), after[name].numpy())}
        assert moved == {name for name in before if name.startswith("h.") and before[name].ndim == 2}


def test_a_llama_trains_on_text_and_its_folder_has_the_tokenizer(cli, train, tmp_path):
    native = write_bpe(tmp_path / "llama")
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    models.Llama(models.LlamaConfig(vocab_size=native.get_vocab_size(), **shape)).save_pretrained(tmp_path / "llama")
    cli("train --model llama --from-scratch --data text.txt -t 16 -x 10 -l 0.02 -v 0 -s 0 --out run")
    assert losses(tmp_path / "run")[-1] < losses(tmp_path / "run")[0] - 1
    assert (tmp_path / "run/tokenizer.json").read_bytes() == (tmp_path / "llama/tokenizer.json").read_bytes()


@pytest.mark.slow
def test_transformers_loads_the_folder(cli, train, tmp_path):
    transformers = pytest.importorskip("transformers")
    train("--steps 60 --out run")
    prompt = transformers.AutoTokenizer.from_pretrained(tmp_path / "run")("The café", return_tensors="pt")
    ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run").generate(**prompt, max_new_tokens=6)
    expected = bytes(ids[0].tolist()).decode(errors="replace")
    assert cli("generate --model run --greedy -g 6", "The café").out == expected + "\n"


def test_a_built_in_size_needs_no_tokenizer(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    write_tokens(tmp_path / "tokens.bin", range(50200, 50257))
    out = cli("train --model d12 --layers 1 --heads 2 --width 16 -i tokens.bin -j tokens.bin -b 1 -t 16 -g 2").out
    assert "1024 positions, vocabulary 50257" in out
    assert re.search(r"---\n\d+ \d+ \n---", out)


def test_a_model_folder_wins_over_a_built_in_name(cli, pretrained, tmp_path):
    (tmp_path / "base").rename(tmp_path / "tiny")
    assert "random weights" not in cli("train --model tiny -i tokens.bin -x 1 -s 0").out


def test_a_corpus_that_holds_out_less_than_a_batch_still_validates(train, tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT[:100].encode())
    assert train("--steps 1 -v 1").out.count("val loss") == 2


def test_a_terminal_gets_a_bar(train, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = train("--steps 3").out
    assert re.search(r"\rstep 3/3 \|.*\| loss \d\.\d{4}, .* tok/s, \S+ left", out)
    assert "train loss" not in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data nothing.txt", "nothing.txt: no such file"),
        ("-i none*.bin", "none*.bin: no file matches"),
        ("-i text.txt", "text.txt: not a token file"),
        ("--data text.txt tokens.bin", "name files of one kind"),
        ("--model base -i high.bin", "high.bin: token 256 is outside the model's vocabulary of 256"),
        ("--model base -i tokens.bin -j high.bin", "high.bin: token 256"),
        ("--model base -i tokens.bin -t 17", "-t 17 is longer than the model's 16"),
        ("--model base -i tokens.bin -b 1000", "tokens.bin: too small for one batch"),
        ("--model base -i tokens.bin --layers 2", "--layers reshapes a built-in model"),
        ("--model ./nothing -i tokens.bin", "no such model"),
        ("--model base -i tokens.bin --out base --overwrite", "base: the run reads this"),
        ("-i tokens.bin --width 30", "multiple of --heads"),
        ("-i tokens.bin --lora 2", "random weights"),
        ("--model base -i tokens.bin --weights nf4", "needs --lora"),
        ("--model base -i tokens.bin --lora-alpha 4", "--lora-alpha has no effect without --lora"),
        ("--model base -i tokens.bin --lora 2 --lora-targets q_proj", "c_attn"),
        ("--model base -i tokens.bin --keep-best", "--keep-best needs validation"),
        ("-i tokens.bin -o text.txt", "text.txt already exists"),
        ("-i tokens.bin -o base", "use --out"),
        ("-i tokens.bin --out text.txt", "must be a folder"),
        ("-i tokens.bin --device no-such-adapter", "no adapter matches"),
        ("--data text.txt --encoding klingon", "--encoding klingon"),
        ("--resume", "no run to resume"),
    ],
)
def test_refusals_name_the_cause_and_leave_nothing(cli, train, pretrained, tmp_path, flags, message):
    write_tokens(tmp_path / "high.bin", [256] * 100)
    assert message in cli(f"train --out run {flags}", status=1).err
    assert not (tmp_path / "run").exists()
