import json
import sys

import numpy as np
import pytest
import safetensors.numpy

import wgtensor as wg
from tests.models.families import (
    CONTEXT,
    GPT2_SETTINGS,
    LLAMA_SETTINGS,
    VOCABULARY,
    assert_close,
    each_family,
    each_variant,
    peers,
    tiny,
    token_ids,
)
from wgtensor import nn
from wgtensor.models import GPT2, Llama, from_pretrained
from wgtensor.models._loading import fingerprint, stop_tokens
from wgtensor.nn import functional as F


def assert_same_weights(first, second):
    assert list(first.state_dict()) == list(second.state_dict())
    for a, b in zip(first.parameters(), second.parameters(), strict=True):
        assert_close(a, b, 0)


@pytest.fixture
def folder(tmp_path):
    tiny(GPT2_SETTINGS).save_pretrained(tmp_path / "módel")
    return tmp_path / "módel"


@each_variant
def test_loads_the_bfloat16_shards_that_transformers_writes(settings, tmp_path):
    torch, transformers = peers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(settings)), initializer_range=0.2)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(tmp_path, max_shard_size="10KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    twin, ids = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), token_ids(2, 11)
    assert_close(from_pretrained(tmp_path)(ids), twin(torch.tensor(ids)).logits)

    max(tmp_path.glob("*.safetensors")).unlink()
    with pytest.raises(FileNotFoundError, match=r"model-0.*shard is missing"):
        from_pretrained(tmp_path)


@each_family
def test_round_trip_keeps_the_tokenizer_and_draws_no_random_numbers(settings, tmp_path):
    model = tiny(settings)
    model.save_pretrained(tmp_path / "a")
    companions = ("tokenizer.json", "additional_chat_templates/tools.jinja")
    (tmp_path / "a" / "additional_chat_templates").mkdir()
    for name in companions:
        (tmp_path / "a" / name).write_text("{}")
    state = wg.random.get_state()
    loaded = type(model).from_pretrained(str(tmp_path / "a"))
    np.testing.assert_array_equal(wg.random.get_state(), state)
    assert loaded.config == model.config
    for target in ("a", "b"):
        loaded.save_pretrained(tmp_path / target)
        assert [(tmp_path / target / name).read_text() for name in companions] == ["{}", "{}"]
        assert_same_weights(from_pretrained(tmp_path / target), model)


def test_a_head_that_was_tied_or_replaced_is_used_and_saved(tmp_path):
    ids, tied, replaced = token_ids(2, 11), tiny(LLAMA_SETTINGS), tiny(GPT2_SETTINGS)
    tied.lm_head.weight = tied.embed_tokens.weight
    tied.layers[1].mlp.up_proj.weight = tied.layers[0].mlp.up_proj.weight
    before = replaced(ids).numpy()
    replaced.lm_head = nn.Linear(32, VOCABULARY, bias=False)
    assert np.abs(replaced(ids).numpy() - before).max() > 0.1
    for model, is_tied in ((tied, True), (replaced, False)):
        model.save_pretrained(tmp_path)
        assert from_pretrained(tmp_path).config.tie_word_embeddings == is_tied
        assert_close(from_pretrained(tmp_path)(ids), model(ids), 0)
    for head, name in ((nn.Linear(32, VOCABULARY), "lm_head.bias"), (nn.Linear(32, 5, bias=False), "lm_head.weight")):
        replaced.lm_head = head
        assert_close(replaced.loss(ids, ids % 5), F.cross_entropy(replaced(ids).reshape(22, -1), ids.ravel() % 5))
        with pytest.raises(ValueError, match=name):
            replaced.save_pretrained(tmp_path)


def test_stop_tokens_come_from_both_files(folder):
    (folder / "generation_config.json").write_text('{"eos_token_id": [5, 7]}')
    assert from_pretrained(folder, eos_token_id=7).stop_tokens == (7, 5)
    assert stop_tokens(folder) == (5, 7)
    (folder / "generation_config.json").write_text('{"eos_token_id": "</s>"}')
    with pytest.raises(ValueError, match=r"generation_config\.json: eos_token_id"):
        from_pretrained(folder)


def test_a_fingerprint_follows_the_weights_and_not_their_place(folder, tmp_path):
    model = from_pretrained(folder)
    model.save_pretrained(tmp_path / "copy")
    assert fingerprint(tmp_path / "copy") == fingerprint(folder) == model._origin.fingerprint
    with wg.no_grad():
        model.h[1].mlp.c_fc.weight *= 1.001
    model.save_pretrained(tmp_path / "copy")
    assert fingerprint(tmp_path / "copy") != fingerprint(folder)


def test_dropout_is_off_unless_asked_for(folder):
    from_pretrained(folder, resid_pdrop=0.1).save_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["resid_pdrop"] == 0.1
    assert from_pretrained(folder).config.resid_pdrop == 0
    with pytest.raises(TypeError, match="no setting named 'dropout'"):
        from_pretrained(folder, dropout=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_layer": 3}, "lacks the tensor 'h.2"),
        ({"n_layer": 1}, "no place for the tensor 'h.1"),
        ({"n_layer": 10**9}, "too few"),
        ({"vocab_size": 70}, r"model.safetensors: 'wte.weight' has shape \(67, 32\), but .* \(70, 32\)"),
        ({"tie_word_embeddings": False}, "lacks the tensor 'lm_head.weight'"),
        ({"add_cross_attention": True}, "config.json: .*not implemented"),
    ],
)
def test_settings_that_do_not_fit_the_weights(folder, changes, message):
    (folder / "config.json").write_text(json.dumps(GPT2_SETTINGS | changes))
    with pytest.raises(ValueError, match=f"módel.*{message}"):
        from_pretrained(folder)


def test_a_stored_head_must_equal_the_embedding_that_it_is_tied_to(folder):
    path = folder / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    embedding = tensors["transformer.wte.weight"]
    wg.save(tensors | {"lm_head.weight": embedding, "transformer.h.0.attn.bias": np.ones((1, 1, 2, 2), bool)}, path)
    assert_same_weights(from_pretrained(folder), tiny(GPT2_SETTINGS))
    wg.save(tensors | {"lm_head.weight": embedding + 1}, path)
    with pytest.raises(ValueError, match="differs from"):
        from_pretrained(folder)


def test_damaged_folders(folder):
    with pytest.raises(ValueError, match="model_type is 'gpt2'"):
        Llama.from_pretrained(folder)
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"model\.safetensors: truncated"):
        from_pretrained(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="pickle"):
        from_pretrained(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"x": "../other.safetensors"}}')
    with pytest.raises(ValueError, match="in the same folder"):
        from_pretrained(folder)
    (folder / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json: not valid JSON"):
        from_pretrained(folder)
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        from_pretrained(folder.parent)
    with pytest.raises(FileNotFoundError, match="no such model folder"):
        from_pretrained(str(folder / "absent"))


def test_a_hub_name_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"pip install .*\[hub\]"):
        from_pretrained("owner/model")


def test_downloads_and_their_failures(folder, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def offline(name, allow_patterns):
        raise ConnectionError("no route")

    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda name, file: None)
    monkeypatch.setattr(hub, "snapshot_download", lambda name, allow_patterns: str(folder))
    assert from_pretrained("owner/model").source == folder.resolve()
    with monkeypatch.context() as pinned:
        pinned.setattr(hub, "try_to_load_from_cache", lambda name, file, revision: None)
        pinned.setattr(hub, "snapshot_download", lambda name, allow_patterns, revision: {"v2": str(folder)}[revision])
        assert from_pretrained("owner/model", revision="v2")._origin[:2] == ("owner/model", "v2")
    with pytest.raises(ValueError, match="no revision 'v2'"):
        from_pretrained(folder, revision="v2")
    monkeypatch.setattr(hub, "snapshot_download", offline)
    with pytest.raises(OSError, match=r"'owner/model' .* could not be downloaded \(no route\)"):
        from_pretrained("owner/model")
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda name, file: str(folder / file))
    assert from_pretrained("owner/model").source == folder.resolve()


def test_llmc_file_has_the_documented_layout_and_loads_again(tmp_path):
    model, path = tiny(GPT2_SETTINGS), tmp_path / "gpt2.bin"
    model.save_llmc(path)
    assert np.fromfile(path, "<i4", 256).tolist() == [20240326, 3, CONTEXT, VOCABULARY, 2, 4, 32, 128] + [0] * 248
    weights = {name: tensor.numpy().ravel() for name, tensor in model.state_dict().items()}
    parts = [weights["wte.weight"], np.zeros((128 - VOCABULARY) * 32), weights["wpe.weight"]]
    for layer in ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"):
        parts += [weights[f"h.{index}.{layer}.{kind}"] for kind in ("weight", "bias") for index in range(2)]
    expected = np.concatenate([*parts, weights["ln_f.weight"], weights["ln_f.bias"]])
    np.testing.assert_array_equal(np.fromfile(path, "<f4", offset=1024), expected)
    assert_same_weights(from_pretrained(path), model)


def test_llmc_bfloat16_rounds_to_nearest_even(tmp_path):
    model, path = tiny(GPT2_SETTINGS), tmp_path / "gpt2.bin"
    with wg.no_grad():
        model.ln_f.bias[:4] = np.array([1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan])
    model.save_llmc(path, bfloat16=True)
    assert np.fromfile(path, "<i4", 2)[1] == 5
    loaded = GPT2.from_pretrained(path)
    np.testing.assert_array_equal(loaded.ln_f.bias.numpy()[:4], [1, 1 + 2**-6, np.inf, np.nan])
    for actual, expected in zip(loaded.parameters(), model.parameters(), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=2**-8)


def test_bad_llmc_files(tmp_path):
    path = tmp_path / "gpt2.bin"
    tiny(GPT2_SETTINGS).save_llmc(path)
    good = path.read_bytes()

    def with_word(index, value):
        return good[: 4 * index] + np.int32(value).tobytes() + good[4 * index + 4 :]

    for contents, cause in [
        (good[:-4], "truncated"),
        (good[:100], "truncated"),
        (good + b"\0", "too long"),
        (with_word(0, 20240520), "not an llm.c model file"),
        (with_word(1, 4), "version 4"),
        (with_word(4, 2**31 - 1), "truncated"),
        (with_word(6, -32), "damaged"),
        (with_word(5, 5), "multiple of n_head"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=rf"gpt2\.bin: .*{cause}"):
            from_pretrained(path)
    with pytest.raises(ValueError, match="only holds models with n_inner"):
        tiny(GPT2_SETTINGS | {"n_inner": 48}).save_llmc(path)
