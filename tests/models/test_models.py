import copy

import numpy as np
import pytest

import wgtensor as wg
from tests.models.families import (
    CONTEXT,
    DECODERS,
    GPT2_SETTINGS,
    LLAMA3_SCALING,
    LLAMA_SETTINGS,
    VOCABULARY,
    YARN,
    assert_agrees_with_transformers,
    assert_close,
    each_family,
    each_variant,
    in_transformers,
    tiny,
    token_ids,
)
from wgtensor.models import GPT2, GPT2Config, LlamaConfig, from_config
from wgtensor.stream import stream


@each_variant
def test_logits_and_gradients_agree_with_transformers(settings, tmp_path):
    model = tiny(settings)
    model.save_pretrained(tmp_path)
    ids, targets = token_ids(2, 11), token_ids(2, 11, seed=1)
    ids[0, 3], targets[1, 5] = 2, -100
    assert_agrees_with_transformers(model, in_transformers(tmp_path), ids, targets)


def loss_and_gradients(model):
    model.zero_grad()
    wg.random.seed(1)
    loss = model.loss(token_ids(2, 11), token_ids(2, 11, seed=1))
    loss.backward()
    return [loss, *(parameter.grad for parameter in model.parameters())]


WITH_DROPOUT = [
    GPT2_SETTINGS | {"embd_pdrop": 0.2, "attn_pdrop": 0.2, "resid_pdrop": 0.2},
    LLAMA_SETTINGS | {"attention_dropout": 0.2},
]


@pytest.mark.parametrize("settings", WITH_DROPOUT, ids=["gpt2", "llama"])
def test_dropout_acts_in_training_only_and_survives_recomputation(settings):
    model, ids = tiny(settings), token_ids(2, 11)
    plain = tiny({name: value for name, value in settings.items() if "drop" not in name})
    assert np.abs((model(ids) - plain(ids)).numpy()).max() > 1e-2
    assert model.generate(ids, 5).tolist() == plain.generate(ids, 5).tolist()
    expected = loss_and_gradients(model)
    model.gradient_checkpointing = True
    for actual, wanted in zip(loss_and_gradients(model), expected, strict=True):
        assert_close(actual, wanted, 1e-5)
    assert_close(model.eval()(ids), plain(ids), 0)


@each_family
def test_random_weights_follow_the_seed_and_the_scheme(settings):
    wg.random.seed(3)
    first = from_config(settings).state_dict()
    wg.random.seed(3)
    for name, tensor in from_config(settings).state_dict().items():
        values = tensor.numpy()
        np.testing.assert_array_equal(values, first[name].numpy())
        if values.ndim == 1:
            assert (values == (0 if name.endswith("bias") else 1)).all()
        else:
            is_residual = name.endswith(("c_proj.weight", "o_proj.weight", "down_proj.weight"))
            assert values.std() == pytest.approx(0.01 if is_residual else 0.02, rel=0.15)


@each_family
def test_ids_of_any_integer_kind_and_copies_of_the_model_give_the_same_logits(settings):
    model, ids = tiny(settings), token_ids(2, 11)
    for given in (ids.astype("u2"), ids.tolist(), wg.tensor(ids)):
        assert_close(model(given), model(ids), 0)
    assert_close(model(ids[1]), model(ids)[1])
    assert_close(copy.deepcopy(model)(ids), model(ids), 0)


@each_family
def test_bad_ids(settings):
    model = from_config(settings)
    for ids, error, message in [
        ([[0, VOCABULARY]], IndexError, f"token id {VOCABULARY} is out of range"),
        ([[-1]], IndexError, "token id -1"),
        (wg.tensor([[VOCABULARY]]), IndexError, str(VOCABULARY)),
        ([[0.0]], TypeError, "must be integers"),
        ("text", TypeError, "not text"),
        ([[]], ValueError, "hold a token"),
        ([[1], [1, 2]], ValueError, "same length"),
        (token_ids(1, 1, 1), ValueError, r"shape \(B, T\)"),
        (token_ids(1, CONTEXT + 1), ValueError, f"{CONTEXT + 1} tokens is longer than the model's limit of {CONTEXT}"),
    ]:
        with pytest.raises(error, match=message):
            model(ids).numpy()
    with pytest.raises(ValueError, match=r"targets have \(3, 2\)"):
        model.loss(token_ids(2, 3), token_ids(3, 2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GPT2_SETTINGS | {"n_head": 5}, "multiple of n_head"),
        (GPT2_SETTINGS | {"n_layer": "2"}, "n_layer must be a positive integer"),
        (GPT2_SETTINGS | {"resid_pdrop": 1.5}, "resid_pdrop"),
        (GPT2_SETTINGS | {"activation_function": "mish"}, "activation_function"),
        (GPT2_SETTINGS | {"scale_attn_weights": False}, "scale_attn_weights.* not implemented"),
        (GPT2_SETTINGS | {"scale_attn_by_inverse_layer_idx": True}, "not implemented"),
        (LLAMA_SETTINGS | {"num_key_value_heads": 3}, "divisor"),
        (LLAMA_SETTINGS | {"head_dim": 7}, "even"),
        (LLAMA_SETTINGS | {"sliding_window": 4}, "sliding_window.* not implemented"),
        (LLAMA_SETTINGS | {"quantization_config": {"bits": 4}}, "not implemented"),
        (LLAMA_SETTINGS | {"rope_scaling": {"type": "axial", "factor": 2}}, "'axial' is not implemented"),
        (LLAMA_SETTINGS | {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        (LLAMA_SETTINGS | {"rope_scaling": {"rope_type": "llama3", "factor": 2}}, "low_freq_factor"),
        ({"model_type": "bert"}, "'bert'; the supported ones are gpt2, llama, mistral"),
        (GPT2_SETTINGS | {"is_causal": False}, "is_causal.* not implemented"),
        (LLAMA_SETTINGS | {"is_causal": False}, "is_causal.* not implemented"),
        (LLAMA_SETTINGS | {"partial_rotary_factor": 0}, "partial_rotary_factor.* not implemented"),
        (LLAMA_SETTINGS | {"rope_scaling": YARN | {"finetuned": True}}, "'finetuned' is not implemented"),
        (DECODERS["qwen3"] | {"qk_norm": False}, "qk_norm.* not implemented"),
        (DECODERS["qwen3"] | {"layer_types": ["sliding_attention"] * 2}, "sliding_window is off"),
        (DECODERS["gemma2"] | {"layer_types": ["chunked_attention"] * 2}, "layer_types must be"),
        (DECODERS["gemma3"] | {"use_bidirectional_attention": True}, "bidirectional.* not implemented"),
        (DECODERS["phi3"] | {"partial_rotary_factor": 1.0}, "short_factor .* list of 4"),
    ],
)
def test_bad_and_unimplemented_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        from_config(settings)


def test_a_model_needs_its_own_config():
    with pytest.raises(TypeError, match="needs a GPT2Config"):
        GPT2(LlamaConfig())
    assert GPT2Config.from_dict(GPT2Config(n_layer=3).to_dict()) == GPT2Config(n_layer=3)


def test_both_styles_of_rope_settings_mean_the_same():
    old = LlamaConfig.from_dict({"rope_theta": 5e5, "rope_scaling": LLAMA3_SCALING})
    assert old == LlamaConfig.from_dict({"rope_parameters": LLAMA3_SCALING | {"rope_theta": 5e5}})
    assert old == LlamaConfig(rope_theta=5e5, rope_scaling=LLAMA3_SCALING)


@pytest.mark.slow
@each_family
def test_mixed_precision_follows_float32(settings):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    model = tiny(settings)
    expected = loss_and_gradients(model)
    with wg.autocast():
        found = loss_and_gradients(model)
    for actual, wanted in zip(found, expected, strict=True):
        assert actual.dtype == wg.float32
        assert_close(actual, wanted, 0.03)
