"""Made `fixtures/` with release 0.1.0, commit dca77c5. They are never made again with later code.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/make_fixtures.py

A run stores absolute paths, so the folder that it ran in is replaced by `$FIXTURES` in each run.json.
"""

import inspect
import json
import os
import pickle
import shutil
from pathlib import Path

import programs
import tokenizers

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import cli, models, nn
from wgtensor.ops import tuning
from wgtensor.stream import stream

FIXTURES = Path(__file__).resolve().parent / "fixtures"
TEXT = "".join(f"Scene {n}:\nThe café is {'very ' * (n % 4)}hot.\n\n" for n in range(40))
LLAMA = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LLAMA |= {"num_key_value_heads": 1, "max_position_embeddings": 16}


def write_json(name, value, indent=1):
    Path(name).write_text(json.dumps(value, indent=indent) + "\n")


def command(words):
    assert cli.main(words.split()) == 0


def pin_names():
    rows = []
    for path, target in programs.public_names().items():
        row = {"name": path}
        if inspect.isclass(target) or inspect.isfunction(target):
            row["parameters"] = programs.parameters_of(target)
            try:
                pickle.dumps(target)
                row["pickled_as"] = [target.__module__, target.__qualname__]
            except (pickle.PicklingError, AttributeError):
                pass
        rows.append(row)
        for name in programs.members_of(target) if inspect.isclass(target) else ():
            is_inherited = any(hasattr(base, name) and base is nn.Module for base in target.__mro__[1:])
            if not is_inherited or name in vars(target):
                rows.append({"name": f"{path}.{name}", "parameters": programs.parameters_of(getattr(target, name))})
    Path("names.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_json("flags.json", programs.flags(), None)


def pin_runs():
    Path("text.txt").write_bytes(TEXT.encode())
    # This release trained on the letters of a special token that a record spells.
    records = [{"text": f"Kettle {n} is {'very ' * (n % 3)}hot.<|end|>"} for n in range(40)]
    Path("records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    command("tokenize text.txt --tokenizer bytes --out tokens")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    options = {"vocab_size": 48, "special_tokens": ["<|endoftext|>", "<s>", "<|end|>"], "show_progress": False}
    tokenizer.train_from_iterator([each["text"] for each in records], tokenizers.trainers.BpeTrainer(**options))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    models.Llama(models.LlamaConfig(vocab_size=48, initializer_range=0.2, **LLAMA)).save_pretrained("llama")
    tokenizer.save("llama/tokenizer.json", pretty=False)
    expected = {}
    for name, flags in programs.RUNS.items():
        run = Path("runs", name)
        command(f"train {flags} -x {programs.STOPPED_AT} --out {run}")
        (run / "loss.png").unlink(missing_ok=True)
        shutil.copytree(run, "resumed")
        command(f"train --out resumed --resume -x {programs.RESUMED_TO}")
        rows = [json.loads(line) for line in Path("resumed/metrics.jsonl").read_text().splitlines()]
        expected[name] = {key: [row.get(key) for row in rows] for key in ("train_loss", "val_loss", "learning_rate")}
        expected[name]["logits"] = programs.outputs_of(models.from_pretrained(run))[0, -1, :8].tolist()
        shutil.rmtree("resumed")
        (run / "run.json").write_text((run / "run.json").read_text().replace(str(FIXTURES), "$FIXTURES"))
    write_json("runs/expected.json", expected, None)


def dump(name, value):
    Path("pickles", f"{name}.pickle").write_bytes(pickle.dumps(value))


def pin_pickles():
    Path("pickles").mkdir()
    leaf = wg.tensor(programs.X, requires_grad=True)
    tensors = {"leaf": leaf, "view": leaf.T, "parameter": nn.Parameter(programs.X)}
    dump("tensors", tensors | {kind: wg.tensor((programs.X * 4 + 4).astype(kind)) for kind in ("f2", "i4", "u4", "?")})
    shape = {"vocab_size": 24, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2, "initializer_range": 0.2}
    scaling = {"rope_type": "linear", "factor": 2.0}
    llama = models.LlamaConfig(vocab_size=24, initializer_range=0.2, rope_scaling=scaling, **LLAMA)
    layers = [nn.Linear(8, 8), nn.GELU("tanh"), nn.LayerNorm(8), nn.SiLU(), nn.BatchNorm1d(8), nn.Dropout(0.5)]
    layers += [nn.RMSNorm(8), nn.LeakyReLU(0.1), nn.Softmax()]
    built = {
        "gpt2": models.GPT2(models.GPT2Config(**shape)),
        "llama": models.Llama(llama),
        "lora": models.Llama(llama),
        "layers": nn.Sequential(*layers),
        "encoder": nn.TransformerEncoderLayer(8, 2, 16, activation=F.silu, batch_first=True),
    }
    models.add_lora(built["lora"], 2, alpha=4, targets=["q_proj", "down_proj"])
    for name, parameter in built["lora"].named_parameters():
        if name.endswith("lora_b"):
            nn.init.normal_(parameter, std=0.3)
    for name, model in built.items():
        dump(name, (model.eval(), programs.outputs_of(model)))
    for kind in ("adam", "sgd"):
        parts = programs.trainer(kind)
        programs.train(*parts, 2)
        states = pickle.dumps([each.state_dict() for each in parts])
        # A scaler that has stepped could not be pickled in this release, so its state stands in for it.
        objects = pickle.dumps((*parts[:3], parts[3].state_dict()))
        Path("pickles", f"{kind}-states.pickle").write_bytes(states)
        Path("pickles", f"{kind}-objects.pickle").write_bytes(objects)
        write_json(f"pickles/{kind}-losses.json", programs.train(*parts, 4), None)


def pin_files():
    tensors = {kind: wg.tensor((programs.X * 4 + 4).astype(kind)) for kind in ("f4", "f2", "i4", "u4", "?")}
    wg.save(tensors, "tensors.safetensors", {"note": "café"})
    os.environ["WGTENSOR_CACHE_DIR"] = "."
    with stream.limited(is_cpu=False, vector_threshold=0), wg.autotune():
        (wg.ones((48, 48)) @ wg.ones((48, 48)).T).numpy()
    tuning.cache_path().rename("tuning.json")
    model = nn.Linear(8, 2)
    wg.export(model, (programs.X,), "export", metadata={"outputs": model(programs.X).numpy().ravel().tolist()})


if __name__ == "__main__":
    FIXTURES.mkdir()
    os.chdir(FIXTURES)
    wg.random.seed(0)
    for pin in (pin_names, pin_runs, pin_pickles, pin_files):
        pin()
