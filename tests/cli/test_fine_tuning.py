"""Training on chats, adapters, and `wgtensor eval`."""

import json
import math
import re
import sys

import numpy as np
import pytest

import wgtensor as wg
from tests.cli.support import FINE_TUNE
from tests.export.support import contents_of
from tests.training.chats import CHATS, write_chat_model, write_chats
from tests.training.support import TEXT, losses, read_metrics
from wgtensor import models, training
from wgtensor._serialization import TensorFile
from wgtensor.training.trainer import Trainer

CHAT_RUN = "train --model chat --data chats.jsonl"


@pytest.fixture
def chat(tmp_path):
    write_chats(tmp_path / "chats.jsonl")
    return write_chat_model(tmp_path / "chat")


def scores(cli, words):
    return {name: float(value) for name, value in map(str.split, cli(f"eval {words}").out.splitlines()[-3:])}


def test_the_loss_is_the_mean_over_trained_tokens_however_they_are_batched(cli, chat, tmp_path):
    model, form = models.from_pretrained(chat), training.ChatFormat(training.load_tokenizer(str(chat)))
    examples = [form.encode(each) for each in CHATS]
    count = sum(int(trained[1:].sum()) for _, trained in examples)
    total = 0
    for ids, trained in examples:
        padding = (0, 65 - len(ids))
        targets = np.pad(np.where(trained, ids, -100)[1:], padding, constant_values=-100)
        total = total + model.loss(np.pad(ids[:-1], padding), targets, reduction="sum") / count
    total.backward()
    norm = wg.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()
    # Eight rows hold the whole epoch, and some of them only padding.
    cli(f"{CHAT_RUN} --val-data chats.jsonl -t 64 -b 1 --accumulate 8 --out run")
    (row,) = read_metrics(tmp_path / "run")
    assert [row["train_loss"], row["initial_val_loss"]] == pytest.approx([total.item()] * 2, abs=1e-5)
    assert row["grad_norm"] == pytest.approx(norm, rel=1e-4)
    expected = {"loss": row["val_loss"], "perplexity": math.exp(row["val_loss"]), "tokens": count}
    assert scores(cli, "--model run --data chats.jsonl") == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_packed_steps_equal_transformers_on_one_example_at_a_time(cli, chat, tmp_path):
    transformers, torch, peft = map(pytest.importorskip, ("transformers", "torch", "peft"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat)

    def mean_loss(model):
        total = count = 0
        for messages in CHATS:
            ids = tokenizer.apply_chat_template(messages, return_dict=False)[:-1]
            start = len(tokenizer.apply_chat_template(messages[:1], add_generation_prompt=True, return_dict=False))
            labels = torch.tensor([[-100] * start + ids[start:]])
            total = total + model(torch.tensor([ids]), labels=labels).loss * (len(ids) - start)
            count += len(ids) - start
        return total / count

    load = transformers.AutoModelForCausalLM.from_pretrained
    model, expected = load(chat), []
    optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=0)
    for _ in range(3):
        optimizer.zero_grad()
        (loss := mean_loss(model)).backward()
        optimizer.step()
        expected.append(loss.item())
    whole_epochs = f"{CHAT_RUN} -t 128 -b 2 --accumulate 2 --epochs 3 -u 0 -k constant --clip 0"
    cli(f"{whole_epochs} -l 0.003 --out run")
    np.testing.assert_allclose(losses(tmp_path / "run"), expected, rtol=0, atol=1e-4)

    cli(f"{whole_epochs} -l 0.05 --lora 2 --lora-alpha 6 --out lora")
    tuned = scores(cli, "--model lora/adapter --data chats.jsonl")["loss"]
    assert tuned < expected[0] - 0.1
    for model in (load(tmp_path / "lora"), peft.PeftModel.from_pretrained(load(chat), tmp_path / "lora/adapter")):
        assert mean_loss(model).item() == pytest.approx(tuned, abs=1e-4)


def test_chats_get_their_own_defaults_and_the_step_replays(cli, chat, tmp_path, monkeypatch):
    trainers, queue = [], Trainer.queue
    monkeypatch.setattr(Trainer, "queue", lambda self, step: trainers.append(self) or queue(self, step))
    write_chats(tmp_path / "chats.jsonl", CHATS * 12)
    out = cli(f"{CHAT_RUN} --lora 2 --epochs 0.25 --show-example --out run").out
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    expected = {"seq_len": 64, "batch_size": 1, "accumulate": 1, "schedule": "cosine", "clip": 1, "learning_rate": 1e-3}
    assert {name: settings[name] for name in expected} == expected
    assert settings["steps"] == math.ceil(int(re.search(r"(\d+) make an epoch", out)[1]) / 4) == len(trainers)
    assert "hot<|im_end|>]]" in out and "val loss" in out and "generating" not in out
    for captured in (trainers[0]._accumulate, trainers[0].update):
        assert captured.is_replaying, captured.why_not_replaying


def test_a_lora_run_keeps_only_its_adapter_and_knows_its_base(cli, pretrained, tmp_path):
    lora = f"{FINE_TUNE} --lora 2 --lora-alpha 8 --lora-targets c_attn,c_fc -l 0.01"
    cli(f"{lora} --steps 4 --out whole")
    cli(f"{lora} --steps 2 --no-merge --out run")
    run = tmp_path / "run"
    assert all("lora_" in name for name in TensorFile(run / "checkpoint.safetensors").shapes if "/" in name)
    assert not (run / "model.safetensors").exists()
    settings = json.loads((run / "adapter/adapter_config.json").read_text())
    assert (settings["r"], settings["lora_alpha"], settings["target_modules"]) == (2, 8, ["c_attn", "c_fc"])

    before = contents_of(run)
    (tmp_path / "base").rename(tmp_path / "moved")
    assert re.search(r"an adapter for .*base.*--model", cli("train --out run --resume -x 4", status=1).err)
    models.GPT2(pretrained.config).save_pretrained(tmp_path / "base")
    assert "does not have the weights" in cli("train --out run --resume -x 4", status=1).err
    assert contents_of(run) == before
    cli("train --out run --resume -x 4 --model moved --merge")
    for name in ("model.safetensors", "adapter/adapter_model.safetensors"):
        assert (run / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert "behind the adapter" in cli("train --out run --resume --no-merge", status=1).err
    assert "the run reads this" in cli("train --model run/adapter -i tokens.bin --out moved --overwrite", status=1).err

    cli("train --model run/adapter -i tokens.bin -j tokens.bin -m 1 -s 0 -x 1 --out further")
    start = read_metrics(tmp_path / "further")[0]["initial_val_loss"]
    assert start == pytest.approx(scores(cli, "--model run --data tokens.bin -b 4 -m 1")["loss"], abs=1e-5)
    cli("train --model moved -i tokens.bin -s 0 -x 1 --out run --overwrite")
    assert not contents_of(run / "adapter")


@pytest.mark.slow
def test_small_weights_train_resume_and_merge_into_the_original_ones(cli, pretrained, tmp_path):
    lora = f"{FINE_TUNE} --lora 2 --lora-targets c_fc --weights int8 -l 0.01 -j tokens.bin -m 1"
    cli(f"{lora} --steps 2 --out whole")
    cli(f"{lora} --steps 1 --out run")
    cli("train --out run --resume --steps 2")
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")
    merged = models.from_pretrained(tmp_path / "run").state_dict()
    moved = [name for name, each in pretrained.state_dict().items() if (each != merged[name]).any().item()]
    assert moved == ["h.0.mlp.c_fc.weight"]
    found = scores(cli, "--model run/adapter --weights int8 --data tokens.bin -b 4 -m 1")["loss"]
    assert found == pytest.approx(read_metrics(tmp_path / "run")[-1]["val_loss"], abs=1e-5)


def test_eval_scores_every_token_whatever_the_batch(cli, pretrained, tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT[:300].encode())
    one, four = (scores(cli, f"--model base --data text.txt -b {rows}") for rows in (1, 4))
    assert one == pytest.approx(four, rel=1e-5) and one["tokens"] == len(TEXT[:300].encode()) - 1
    pretrained.ln_f.bias.detach()[0] = np.nan
    pretrained.save_pretrained(tmp_path / "base")
    assert "non-finite" in cli("eval --model base --data text.txt", status=1).err


def test_epochs(cli, pretrained, tmp_path):
    (tmp_path / "tokens.bin").write_bytes(np.arange(3 * 64 + 1, dtype="<u2").tobytes())
    for flags, steps in {"--epochs 1.5": 5, "--resume --epochs 2": 6, "--overwrite --epochs 2 -x 2": 2}.items():
        cli(f"{FINE_TUNE} {flags} --out run")
        assert len(losses(tmp_path / "run")) == steps


@pytest.mark.slow
def test_tensorboard_gets_the_losses(train, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    train("--steps 2 -v 2 -m 1 --tensorboard --out run")
    (path,) = (tmp_path / "run/tensorboard").iterdir()
    data, found = path.read_bytes(), {}
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = events.Event.FromString(data[12:end]), data[end + 4 :]
        found |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    first, second = read_metrics(tmp_path / "run")
    expected = [first["train_loss"], second["train_loss"], first["initial_val_loss"], second["val_loss"]]
    places = [("train/loss", 1), ("train/loss", 2), ("val/loss", 0), ("val/loss", 2)]
    assert [found[each] for each in places] == pytest.approx(expected)
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert '"tensorboard" extra' in train("--tensorboard --out run --overwrite", status=1).err
    assert path.exists()
