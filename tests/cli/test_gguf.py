import json
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.cli import llama_cpp
from tests.models.families import LLAMA3_SCALING, in_transformers
from tests.training.data.styles import STYLES, write_tokenizer
from tests.training.support import TEXT
from wgtensor.export._gguf import writing
from wgtensor.models._loading import read_config
from wgtensor.training.data import load_tokenizer
from wgtensor.training.data.tokenizers import ByteTokenizer

gguf = pytest.importorskip("gguf")
tokenizers = pytest.importorskip("tokenizers")

PROMPT = "Scene 12:\nThe café's ☕ is  very hot, 1234 THE endScene (é):\n\n5"
LLAMA = {"model_type": "llama", "vocab_size": 384, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256, "rope_theta": 500.0}
LLAMA |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"))
GPT2 = {"model_type": "gpt2", "vocab_size": 384, "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256}
GEMMA = LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 12, "sliding_window": 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.5, 2.0, 3.0, 5.0]}
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITTERS = {"smaug-bpe": _WORDS % r"\p{N}{1,3}", "qwen2": _WORDS % r"\p{N}", "unknown": r"\w+"}
_UPPER, _LOWER, _LEAD = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", r"[^\r\n\p{L}\p{N}]?"
_CASED = rf"{_LEAD}(?:{_UPPER}*{_LOWER}+|{_UPPER}+{_LOWER}*)%s| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITTERS |= {"tekken": _CASED % r"|\p{N}", "gpt-4o": _CASED % r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}"}
SPLITTERS["llama-bpe"] = SPLITTERS["smaug-bpe"]
MODELS = {
    "gpt2": (GPT2, "gpt-2"),
    "bytes": (GPT2 | {"vocab_size": 256}, "bytes"),
    "llama3": (LLAMA | {"rope_scaling": LLAMA3_SCALING, "tie_word_embeddings": True}, "llama-bpe"),
    "llama-biased": (
        LLAMA | {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        "smollm",
    ),
    "mistral": (LLAMA | {"model_type": "mistral", "head_dim": 32, "sliding_window": 128}, "sentencepiece"),
    "qwen2": (LLAMA | {"model_type": "qwen2", "rope_scaling": YARN}, "qwen2"),
    "qwen3": (LLAMA | {"model_type": "qwen3", "head_dim": 32}, "qwen2"),
    "gemma2": (
        GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        "sentencepiece",
    ),
    "gemma3": (
        GEMMA
        | {"model_type": "gemma3_text", "num_hidden_layers": 6, "rope_local_base_freq": 20.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "sentencepiece",
    ),
    "phi3": (
        LLAMA
        | {"model_type": "phi3", "partial_rotary_factor": 0.5}
        | {"rope_scaling": LONGROPE, "original_max_position_embeddings": 16},
        "sentencepiece",
    ),
    "smollm3": (LLAMA | {"model_type": "smollm3", "num_hidden_layers": 4}, "smaug-bpe"),
}


def write_vocabulary(folder, kind):
    if kind == "bytes":
        return (folder / "tokenizer.json").write_bytes(ByteTokenizer().files()["tokenizer.json"])
    native, parts = write_tokenizer(folder, "chatml"), tokenizers.pre_tokenizers
    if kind == "smollm":
        native.pre_tokenizer = parts.Sequence([parts.Digits(individual_digits=True), native.pre_tokenizer])
    elif kind in SPLITTERS:
        native.model.ignore_merges = kind == "llama-bpe"
        splitter = parts.Split(tokenizers.Regex(SPLITTERS[kind]), "isolated")
        native.pre_tokenizer = parts.Sequence([splitter, parts.ByteLevel(add_prefix_space=False, use_regex=False)])
    elif kind in ("sentencepiece", "phi"):
        first = ["<unk>", "<s>", "</s>", *(f"<0x{value:02X}>" for value in range(256))]
        learner = tokenizers.SentencePieceBPETokenizer()
        learner.train_from_iterator([TEXT], vocab_size=340, special_tokens=first, show_progress=False)
        model = json.loads(learner.to_str())["model"]
        merges = list(map(tuple, model["merges"]))
        native = tokenizers.Tokenizer(
            tokenizers.models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True)
        )
        native.pre_tokenizer = parts.Metaspace(prepend_scheme="first", split=False)
        more = [
            tokenizers.AddedToken(each, rstrip=kind == "phi", normalized=False) for each in STYLES["chatml"].special
        ]
        native.add_special_tokens([*first[:3], *more])
        native.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return native.save(str(folder / "tokenizer.json"))


def write_model(folder, settings, vocabulary="gpt-2"):
    """Saves random weights, and returns them under the names that the model has for them."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(settings))
    write_vocabulary(folder, vocabulary)
    config, random = read_config(folder), np.random.default_rng(0)
    weights, stored = {}, {}
    for name, shape in config._all_shapes().items():
        is_gain = len(shape) == 1 and name.endswith("weight") and not getattr(config, "norm_offset", 0)
        weights[name] = each = (random.normal(0, 0.15, shape) + is_gain).astype(np.float16).astype(np.float32)
        key = name if name == "lm_head.weight" else config._naming.prefix + name
        stored[key] = each.T.copy() if name.endswith(config._naming.transposed) else each
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return weights


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_llama_cpp_gives_the_tokens_and_logits_of_each_family(cli, tmp_path, name):
    torch = pytest.importorskip("torch")
    write_model(tmp_path / "model", *MODELS[name])
    cli("export model --format gguf --out model.gguf")
    tokens, logits = llama_cpp.tokens_and_logits(tmp_path / "model.gguf", PROMPT)
    assert tokens == load_tokenizer("model").encode_prompt(PROMPT)
    expected = in_transformers(tmp_path / "model")(torch.tensor([tokens])).logits[0, -1].detach().numpy()
    # It rounds the operands of each product to float16.
    np.testing.assert_allclose(logits, expected, rtol=0, atol=5e-3 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["gpt-2", "smollm", "llama-bpe", "smaug-bpe", "qwen2", "tekken", "gpt-4o"])
def test_the_rule_for_splitting_words_is_recognised(cli, tmp_path, kind):
    write_model(tmp_path / "model", LLAMA, kind)
    cli("export model --format gguf --out a.gguf")
    assert gguf.GGUFReader(tmp_path / "a.gguf").fields["tokenizer.ggml.pre"].contents() == kind


@pytest.mark.slow
def test_llama_cpp_lets_special_tokens_take_the_spaces_after_them(cli, tmp_path):
    write_model(tmp_path / "model", LLAMA, "phi")
    cli("export model --format gguf --out a.gguf")
    prompt = "<|im_start|>\n<|im_end|> \n<|im_end|>"
    tokens = llama_cpp.run("llama-tokenize", "-m", "a.gguf", "-p", prompt, "--ids")
    assert json.loads(tokens) == load_tokenizer("model").encode_prompt(prompt)


@pytest.mark.parametrize(("kind", "bits"), [("F16", 16), ("Q8_0", 8), ("Q4_0", 4)])
def test_each_type_holds_the_weights_and_the_tokenizer(cli, tmp_path, monkeypatch, kind, bits):
    monkeypatch.setattr(writing, "_PIECE_VALUES", 1)
    weights = write_model(tmp_path / "model", LLAMA | {"intermediate_size": 40})
    cli(f"export model --format gguf --quantize {kind.lower()} --out new/model.gguf")
    file = gguf.GGUFReader(tmp_path / "new/model.gguf")
    tensors = {each.name: each for each in file.tensors}
    keys = weights["layers.1.self_attn.k_proj.weight"]
    for name, expected, stored_as in (
        ("blk.1.attn_k", keys[[head + pair + half for head in (0, 16) for pair in range(8) for half in (0, 8)]], kind),
        ("blk.0.ffn_down", weights["layers.0.mlp.down_proj.weight"], "F16"),
        ("output", weights["lm_head.weight"], "F16" if kind == "F16" else "Q8_0"),
        ("output_norm", weights["norm.weight"], "F32"),
    ):
        tensor = tensors[f"{name}.weight"]
        assert tensor.tensor_type.name == stored_as
        error = np.abs(gguf.dequantize(tensor.data, tensor.tensor_type) - expected).max()
        assert error <= np.abs(expected).max() / 2 ** (bits - 1)
    fields = {name.removeprefix("tokenizer."): each.contents() for name, each in file.fields.items()}
    assert fields["chat_template"] == STYLES["chatml"].template and len(fields["ggml.tokens"]) == 384
    assert fields["ggml.tokens"][fields["ggml.eos_token_id"]] == "<|im_end|>" and len(tensors) == len(weights)


@pytest.mark.parametrize(
    ("changes", "vocabulary", "reason"),
    [
        ({"hidden_act": "relu"}, "gpt-2", "not relu"),
        ({"model_type": "qwen3", "attention_bias": True}, "gpt-2", "no attention_bias"),
        ({"model_type": "qwen2", "head_dim": 8}, "gpt-2", "needs a head_dim"),
        ({"model_type": "gemma3_text", "sliding_window_pattern": 2}, "gpt-2", "last of every 6"),
        ({"rope_scaling": YARN | {"beta_fast": 8}}, "gpt-2", "yarn's beta_fast"),
        ({}, "unknown", "splits text into words by a rule"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(cli, tmp_path, changes, vocabulary, reason):
    write_model(tmp_path / "model", LLAMA | changes, vocabulary)
    assert reason in cli("export model --format gguf --out a.gguf", status=1).err
    assert not list(tmp_path.glob("*gguf*"))


def test_a_window_that_llama_cpp_lacks_shortens_the_context(cli, tmp_path):
    write_model(tmp_path / "model", *MODELS["mistral"])
    assert "context is 128 tokens" in cli("export model --format gguf --out a.gguf").err
    assert gguf.GGUFReader(tmp_path / "a.gguf").fields["llama.context_length"].contents() == 128


def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(cli, tmp_path, monkeypatch):
    weights = write_model(tmp_path / "model", LLAMA)
    (tmp_path / "a.gguf").write_text("mine")
    assert "--overwrite" in cli("export model --format gguf --out a.gguf", status=1).err
    assert "--format gguf" in cli("export model --out a.gguf", status=1).err
    cli("export model --format gguf --out a.gguf --overwrite")
    whole = (tmp_path / "a.gguf").read_bytes()
    weights["lm_head.weight"][5, 5] = 1e6
    save_file(weights, tmp_path / "model/model.safetensors")
    assert "too large for float16" in cli("export model --format gguf --out a.gguf --overwrite", status=1).err
    assert [each.read_bytes() for each in tmp_path.glob("*gguf*")] == [whole] and whole.startswith(b"GGUF")
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert "[gguf]" in cli("export model --format gguf --out b.gguf", status=1).err
