"""Each family against transformers, on checkpoints that transformers made."""

import json
import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.models.families import (
    DECODERS,
    GPT2_SETTINGS,
    LLAMA_SETTINGS,
    YARN,
    assert_agrees_with_transformers,
    assert_close,
    in_transformers,
    made_by_transformers,
    peers,
    tiny,
    token_ids,
)
from wgtensor.models import Decoder, DecoderConfig, from_config, from_pretrained, register_family
from wgtensor.models._decoder_config import FAMILIES
from wgtensor.models._fused import Gated
from wgtensor.models._places import Places
from wgtensor.models._rotary import Rotary
from wgtensor.nn import functional as F
from wgtensor.stream import stream

IDS, TARGETS = token_ids(2, 11), token_ids(2, 11, seed=1)


@pytest.mark.parametrize("settings", DECODERS.values(), ids=DECODERS)
def test_logits_gradients_text_and_folder_agree_with_transformers(settings, tmp_path):
    torch, _ = peers()
    twin = made_by_transformers(settings)
    twin.save_pretrained(tmp_path / "theirs")
    model = from_pretrained(tmp_path / "theirs")
    assert_agrees_with_transformers(model, twin, IDS, TARGETS)
    ids = torch.tensor(IDS)
    # With a cache, transformers 5.17 departs from its own logits where LongRoPE changes its factors.
    use_cache = settings["model_type"] != "phi3"
    text = twin.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=13, use_cache=use_cache)
    assert model.generate(IDS, 13).tolist() == text.tolist()

    # The settings in transformers 4's spelling mean the same, and are what we write.
    respelled = from_config(settings)
    respelled.load_state_dict(model.state_dict())
    expected = twin(text).logits
    assert_close(respelled(text.numpy()), expected)
    for each in (model, respelled):
        each.save_pretrained(tmp_path / "ours")
        assert_close(in_transformers(tmp_path / "ours")(text).logits, expected, 1e-6)
    assert pickle.loads(pickle.dumps(model.config)) == model.config
    assert b"models._" not in pickle.dumps(model)


@pytest.mark.parametrize("model_type", list(FAMILIES))
def test_defaults_are_those_of_transformers(model_type):
    theirs = peers()[1].AutoConfig.for_model(model_type).to_dict()
    ours, stated = DecoderConfig.from_dict({"model_type": model_type}), DecoderConfig.from_dict(theirs)
    assert stated.to_dict() | dict.fromkeys(("layer_types", "no_rope_layers")) == ours.to_dict() | dict.fromkeys(
        ("layer_types", "no_rope_layers")
    )
    for layer in range(ours.num_hidden_layers):
        assert (ours.window_of(layer), ours.rotates(layer)) == (stated.window_of(layer), stated.rotates(layer))


@pytest.mark.parametrize(
    "changes",
    [{}, {"truncate": False}, {"attention_factor": 0.8}, {"mscale": 2.0, "mscale_all_dim": 0.5}, {"factor": None}],
    ids=str,
)
def test_yarn_at_real_sizes(changes):
    torch, transformers = peers()
    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768} | changes
    settings = {"rope_theta": 1e6, "max_position_embeddings": 65536}
    config = DecoderConfig.from_dict(settings | {"model_type": "qwen2", "rope_scaling": scaling})
    twin = transformers.models.qwen2.modeling_qwen2.Qwen2RotaryEmbedding(
        transformers.Qwen2Config(**settings, rope_scaling=dict(scaling))
    )
    positions = np.array([[0, 1, 700, 60000]])
    tables = Rotary(128, 1e6, config.rope_scaling, 65536)(Places(positions=wg.tensor(positions)), 4)
    for ours, theirs in zip(tables, twin(torch.zeros(()), torch.tensor(positions)), strict=True):
        # A frequency may differ in its last bit, which the position multiplies.
        assert (np.abs(ours.numpy()[0, 0] - theirs[0, :, :64].numpy()).max(-1) < 1e-6 + 2e-7 * positions).all()


def test_the_text_model_of_a_gemma_that_also_sees(tmp_path):
    torch, _ = peers()
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    twin = made_by_transformers({"model_type": "gemma3", "text_config": DECODERS["gemma3"], "vision_config": vision})
    twin.save_pretrained(tmp_path)
    assert_close(from_pretrained(tmp_path)(IDS), twin(torch.tensor(IDS)).logits)


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "phi3", "llama-dynamic"])
def test_packed_examples_cost_what_they_do_alone(name):
    model = tiny(GPT2_SETTINGS if name == "gpt2" else DECODERS[name])
    model.gradient_checkpointing = True
    ids, targets = token_ids(2, 22), token_ids(2, 22, seed=1)
    targets[0, 4], targets[1, 20:] = -100, -100
    lengths = [[16, 6], [5, 15, 2]]
    segments = np.array([np.repeat(np.arange(len(row)), row) for row in lengths])
    positions = np.array([np.concatenate([np.arange(length) for length in row]) for row in lengths])

    places = [(row, segments[row] == number) for row in range(2) for number in range(len(lengths[row]))]
    expected = sum(model.loss(ids[place], targets[place], reduction="sum") for place in places)
    expected.backward()
    gradients = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    total = model.loss(ids, targets, segments=segments, reduction="sum")
    total.backward()
    assert_close(total, expected, 1e-5)
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        assert_close(parameter.grad, gradient)
    assert_close(model.loss(ids, targets, segments=wg.tensor(segments), positions=positions) * 41, expected, 1e-5)


def test_the_gated_activation_has_second_derivatives_and_batches():
    x = wg.tensor(np.linspace(-2, 2, 12).reshape(3, 4))
    found, expected = (
        wg.func.vmap(wg.func.hessian(lambda row, gated=gated: gated(row[:2], row[2:]).sum()))(x)
        for gated in (Gated(F.silu), lambda gate, up: F.silu(gate) * up)
    )
    assert_close(found, expected, 1e-6)


def test_bad_packing():
    model = from_config(LLAMA_SETTINGS)
    for arguments, error, message in [
        ({"segments": IDS[:, :5]}, ValueError, r"segments have \(2, 5\)"),
        ({"segments": IDS}, ValueError, "never fall"),
        ({"positions": IDS * 1.0}, TypeError, "positions must be integers"),
        ({"positions": IDS * 0 + 24}, IndexError, "position 24"),
        ({"reduction": "none"}, ValueError, "reduction"),
    ]:
        with pytest.raises(error, match=message):
            model.loss(IDS, TARGETS, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3", "qwen2", "mistral"])
def test_mixed_precision_survives_residuals_and_scores_beyond_float16(name):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    model = tiny(DECODERS[name])
    block = model.layers[0]
    with wg.no_grad():
        if name == "gemma3":
            block.post_attention_layernorm.weight *= 1e5
        elif name == "qwen2":
            block.self_attn.q_proj.bias[3::4] = block.self_attn.k_proj.bias[3::4] = 400
        else:
            block.mlp.down_proj.weight *= 1e4
            block.mlp.up_proj.weight *= 10
        expected = model.loss(IDS, TARGETS)
    with wg.autocast():
        loss = model.loss(IDS, TARGETS)
        model.generate(IDS, 3)
    loss.backward()
    assert_close(loss, expected, 0.02)
    assert wg.nn.utils.all_finite([parameter.grad for parameter in model.parameters()]).item()


def test_a_registered_family_has_its_own_settings_and_names(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "mine", type("Placeholder", (), {}))

    @register_family
    class Mine(DecoderConfig):
        model_type, architecture = "mine", "MineForCausalLM"
        qk_norm = True
        weight_prefix, weight_names = "net.", {"self_attn.q_proj": "attention.wq", "layers": "blocks"}
        tie_word_embeddings: bool = True
        sliding_window: int | None = 1000

    model, twin = tiny(DECODERS["qwen3"] | {"model_type": "mine"}), tiny(DECODERS["qwen3"])
    model.save_pretrained(tmp_path)
    assert "net.blocks.1.attention.wq.weight" in wg.load(tmp_path / "model.safetensors")
    assert json.loads((tmp_path / "config.json").read_text())["sliding_window"] == 1000
    loaded = from_pretrained(tmp_path, sliding_window=None)
    assert (type(loaded), type(loaded.config)) == (Decoder, Mine)
    assert_close(loaded(IDS), twin(IDS), 0)

    for attributes, message in [
        ({"model_type": "llama"}, "'llama' is taken"),
        ({"qk_norms": True}, "qk_norms is not a trait"),
        ({"hidden_size": 8}, "needs an annotation"),
        ({"model_type": None}, "must set model_type"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            register_family(type("Bad", (Mine,), {"model_type": "bad"} | attributes))


def test_scaling_lengthens_the_context():
    assert from_config(LLAMA_SETTINGS | {"rope_scaling": YARN | {"factor": 4.0}}).config.context_length == 32
