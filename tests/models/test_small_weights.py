"""`weights=`: loading, training through LoRA, and saving."""

import copy
import json

import numpy as np
import pytest

import wgtensor as wg
from tests.models.families import (
    DECODERS,
    GPT2_SETTINGS,
    LLAMA_SETTINGS,
    assert_close,
    in_transformers,
    made_by_transformers,
    peers,
    randomize,
    tiny,
    token_ids,
)
from tests.models.test_lora import trainable
from tests.support import counting
from wgtensor.models import _sizes, _storing, _weights, add_lora, from_config, from_pretrained, merge_lora
from wgtensor.models._places import Places
from wgtensor.nn.frozen import SplitWeight
from wgtensor.stream import stream

IDS, TARGETS = token_ids(2, 11), token_ids(2, 11, seed=1)
ERRORS = {"bfloat16": 2**-8, "float16": 2**-11, "int8": 1 / 127, "nf4": 0.17}


def with_lora(model):
    add_lora(model, 4)
    randomize(trainable(model).items())
    return model


def gradients(model, scale=1):
    model.zero_grad()
    (model.loss(IDS, TARGETS) * scale).backward()
    return [each.grad for each in trainable(model).values()]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        (LLAMA_SETTINGS, "bfloat16"),
        (GPT2_SETTINGS, "nf4"),
        pytest.param(DECODERS["qwen2"], "int8", marks=pytest.mark.slow),
        pytest.param(DECODERS["phi3"], "float16", marks=pytest.mark.slow),
        pytest.param(DECODERS["gemma2"], "nf4", marks=pytest.mark.slow),
    ],
    ids=lambda each: each if isinstance(each, str) else each["model_type"],
)
def test_a_small_model_computes_with_its_rounded_weights_and_merges_into_the_originals(
    settings, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(_weights, "_BLOCK_ELEMENTS", 32 * 40)
    original, rounded = tiny(settings), from_config(settings)
    original.save_pretrained(tmp_path / "base")
    model = from_pretrained(tmp_path / "base", weights=weights)
    assert not trainable(model)
    for name, weight in model.state_dict().items():
        assert_close(weight.astype(wg.float32), original.get_parameter(name), ERRORS[weights], name)
    rounded.load_state_dict(model.state_dict())
    model, rounded, original = map(with_lora, (model, rounded, original))
    assert_close(model(IDS), rounded(IDS))
    for actual, expected in zip(gradients(model), gradients(rounded), strict=True):
        assert_close(actual, expected)
    assert model.generate(IDS, 4).tolist() == rounded.generate(IDS, 4).tolist()

    model.save_pretrained(tmp_path / "merged")
    assert_close(from_pretrained(tmp_path / "merged")(IDS), original(IDS))
    original.save_pretrained(tmp_path / "base")
    with pytest.raises(OSError, match="has changed or gone"):
        model.save_pretrained(tmp_path / "merged")


def test_a_16_bit_weight_that_was_changed_is_saved_as_it_is(tmp_path):
    tiny(LLAMA_SETTINGS).save_pretrained(tmp_path / "base")
    model = with_lora(from_pretrained(tmp_path / "base", "bfloat16"))
    model.lm_head.weight[...] = 0.5
    merge_lora(model)
    model.save_pretrained(tmp_path / "merged")
    saved = wg.load(tmp_path / "merged" / "model.safetensors")
    assert (saved["lm_head.weight"].numpy() == 0.5).all()
    assert_close(
        saved["model.layers.0.self_attn.k_proj.weight"], model.layers[0].self_attn.k_proj.weight * wg.ones(()), 0
    )


def test_16_bit_queries_keys_and_values_decode_in_one_product():
    def kernels(model):
        wg.synchronize()
        with counting() as count:
            model._next_logits(wg.tensor(IDS[:, :1]), cache, position).numpy()
        return count.kernels

    model, position = from_config(DECODERS["qwen2"], "bfloat16"), wg.tensor(0)
    cache = model._new_cache(2, 8)
    randomize(model.named_parameters())
    apart = copy.deepcopy(model)
    assert model.generate(IDS, 4).tolist() == apart.generate(IDS, 4).tolist()
    assert kernels(model) <= kernels(apart) - 2 * model.config.num_hidden_layers


@pytest.mark.slow
def test_a_vocabulary_that_no_buffer_holds(tmp_path):
    tiny(LLAMA_SETTINGS | {"vocab_size": 3000}).save_pretrained(tmp_path / "base")
    ids, whole = IDS * 44, with_lora(from_pretrained(tmp_path / "base", "bfloat16"))
    with stream.limited(binding_bytes=1 << 17, buffer_bytes=1 << 17):
        model = with_lora(from_pretrained(tmp_path / "base", "bfloat16"))
        assert isinstance(model.lm_head.weight, SplitWeight)
        with wg.no_grad():
            loss, text = model.loss(ids, ids[::-1]).item(), model.generate(ids[0], 3).tolist()
    assert loss == pytest.approx(whole.loss(ids, ids[::-1]).item(), rel=1e-5)
    assert text == whole.generate(ids[0], 3).tolist()
    model.save_pretrained(tmp_path / "split")
    whole.save_pretrained(tmp_path / "whole")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("split", "whole")}) == 1


def test_refusals():
    with pytest.raises(ValueError, match=r"weights must be one of .* not 'int4'"):
        from_pretrained("anything", weights="int4")
    with pytest.raises(ValueError, match="is quantised; save_pretrained"):
        merge_lora(with_lora(from_config(GPT2_SETTINGS, "nf4")))


@pytest.mark.parametrize("settings", [GPT2_SETTINGS, *DECODERS.values()], ids=["gpt2", *DECODERS])
def test_sizes_follow_from_the_settings(settings):
    with wg.nn.init.skipped():
        model = from_config(settings)
        config, shapes = model.config, {name: each.shape for name, each in model.named_parameters()}
        add_lora(model, 3)
    assert shapes == config._all_shapes()
    assert _sizes.parameter_count(config) == sum(map(np.prod, shapes.values()))
    assert _sizes.lora_parameter_count(config, 3) == sum(each.size for each in trainable(model).values())


def test_loading_takes_little_more_than_the_predicted_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(_storing, "_LARGE_TABLE", 1000)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 12}
    from_config(LLAMA_SETTINGS | sizes).save_pretrained(tmp_path)
    wg.synchronize()
    wg.reset_peak_memory_stats()
    before = wg.memory_stats()["allocated_bytes"]
    model = from_pretrained(tmp_path, "nf4")
    wg.synchronize()
    stats, predicted = wg.memory_stats(), _sizes.weight_bytes(model.config, "nf4")
    assert stats["allocated_bytes"] - before == pytest.approx(predicted, rel=0.01)
    assert stats["peak_allocated_bytes"] - before < _sizes.weight_bytes(model.config) / 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "is_nested"), [(LLAMA_SETTINGS, True), (GPT2_SETTINGS, False)], ids=["llama", "gpt2"]
)
def test_checkpoints_that_bitsandbytes_quantised(settings, is_nested, tmp_path):
    (torch, transformers), bnb = peers(), pytest.importorskip("bitsandbytes")
    made_by_transformers(settings).save_pretrained(tmp_path / "base")
    quantisation = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=is_nested,
        llm_int8_skip_modules=["lm_head", "down_proj"],
    )
    quantised = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base", quantization_config=quantisation)
    quantised.save_pretrained(tmp_path / "ready")
    twin = in_transformers(tmp_path / "base")
    for name, layer in quantised.named_modules():
        if isinstance(layer, bnb.nn.Linear4bit):
            values = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
            twin.get_submodule(name).weight.data = values.T if settings is GPT2_SETTINGS else values
    expected = twin(torch.tensor(IDS)).logits
    for weights in ("float32", "nf4"):
        model = from_pretrained(tmp_path / "ready", weights)
        assert_close(model(IDS), expected)
    assert any(map(_storing.is_quantised, model.parameters()))
    model.save_pretrained(tmp_path / "unpacked")
    assert_close(in_transformers(tmp_path / "unpacked")(torch.tensor(IDS)).logits, expected)

    path = tmp_path / "ready" / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": {"quant_method": "gptq"}}))
    with pytest.raises(ValueError, match=r"quantization_config \('gptq'\) is not implemented"):
        from_pretrained(tmp_path / "ready")


@pytest.mark.slow
def test_recomputing_from_16_bit_inputs_keeps_less_and_never_overflows():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    wg.random.seed(0)
    model = with_lora(from_config(DECODERS["gemma3"] | {"num_hidden_layers": 4}, "nf4"))
    for block in model.layers:
        block.post_attention_layernorm.weight[...] = block.post_feedforward_layernorm.weight[...] = 1e5
    exact = gradients(model, 2**8)

    def error():
        with wg.autocast():
            pairs = zip(gradients(model, 2**8), exact, strict=True)
        return np.mean([(abs(found - wanted).max() / abs(wanted).max()).item() for found, wanted in pairs])

    plain = error()
    model.gradient_checkpointing = True
    assert error() < 1.5 * plain < 0.03

    def held(model):
        model.gradient_checkpointing = True
        with wg.autocast():
            for _ in range(2):
                features = None
                wg.synchronize()
                before = wg.memory_stats()["allocated_bytes"]
                features = model._features(wg.tensor(token_ids(16, 24)), Places())
                wg.synchronize()
        return wg.memory_stats()["allocated_bytes"] - before - 2 * features.nbytes

    assert held(model) < 0.65 * held(with_lora(from_config(model.config.to_dict(), "bfloat16")))
