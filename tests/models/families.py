"""Tiny models of each family, and their twins in transformers."""

import copy

import numpy as np
import pytest

import wgtensor as wg
from wgtensor.models import from_config

VOCABULARY, CONTEXT = 67, 24
GPT2_SETTINGS = {
    "model_type": "gpt2",
    "vocab_size": VOCABULARY,
    "n_positions": CONTEXT,
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 4,
    "bos_token_id": None,
    "eos_token_id": None,
}
LLAMA_SETTINGS = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": None,
    "eos_token_id": None,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 20,
}
NORM_WEIGHTS = ("ln_1.weight", "ln_2.weight", "ln_f.weight", "norm.weight")
FAMILIES = {"gpt2": GPT2_SETTINGS, "llama": LLAMA_SETTINGS}
VARIANTS = FAMILIES | {
    "gpt2-untied": GPT2_SETTINGS | {"tie_word_embeddings": False, "n_inner": 48, "activation_function": "gelu"},
    "llama3-tied": LLAMA_SETTINGS
    | {"tie_word_embeddings": True, "rope_theta": 50.0, "rope_scaling": LLAMA3_SCALING, "pad_token_id": 2},
    "llama-biased": LLAMA_SETTINGS
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 12,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
    },
}
WINDOWED = LLAMA_SETTINGS | {"sliding_window": 4, "pad_token_id": None}
QWEN_WINDOWS = WINDOWED | {"use_sliding_window": True, "max_window_layers": 1}
GEMMA = WINDOWED | {"head_dim": 8, "query_pre_attn_scalar": 5}
YARN = {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 8, "beta_fast": 1, "beta_slow": 0.1}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [2.0, 5.0]}
#: Between them, they have every trait. Each window, and each length at which scaling begins, is within 11 + 13 tokens.
DECODERS = {
    "mistral": WINDOWED | {"model_type": "mistral"},
    "qwen2": QWEN_WINDOWS | {"model_type": "qwen2", "rope_theta": 50.0, "rope_scaling": YARN},
    "qwen3": LLAMA_SETTINGS | {"model_type": "qwen3", "head_dim": 12, "tie_word_embeddings": True},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": GEMMA
    | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_local_base_freq": 20.0}
    | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    "phi3": WINDOWED
    | {"model_type": "phi3", "partial_rotary_factor": 0.5}
    | {"rope_scaling": LONGROPE, "original_max_position_embeddings": 14},
    "smollm3": WINDOWED | {"model_type": "smollm3", "no_rope_layer_interval": 2, "use_sliding_window": True},
    "llama-dynamic": LLAMA_SETTINGS
    | {"max_position_embeddings": 8, "rope_scaling": {"type": "dynamic", "factor": 3.0}},
}
each_family = pytest.mark.parametrize("settings", FAMILIES.values(), ids=FAMILIES)
each_variant = pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)


def token_ids(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, shape)


def randomize(parameters, seed=0):
    """Weights large enough that every one of them, biases and norms too, shows in the logits."""
    random = np.random.default_rng(seed)
    with wg.no_grad():
        for name, parameter in parameters:
            parameter[...] = random.normal(0, 0.3, parameter.shape) + name.endswith(NORM_WEIGHTS)


def tiny(settings):
    model = from_config(settings)
    randomize(model.named_parameters())
    return model


def peers():
    return pytest.importorskip("torch"), pytest.importorskip("transformers")


def in_transformers(name_or_folder):
    torch, transformers = peers()
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        name_or_folder, dtype=torch.float32, output_loading_info=True, attn_implementation="eager"
    )
    assert not report["missing_keys"]
    return model


def made_by_transformers(settings):
    """A twin with random weights. Only eager attention caps its scores."""
    torch, transformers = peers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    twin = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for parameter in twin.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return twin


def assert_close(actual, expected, tolerance=1e-4, name=""):
    """Within `tolerance` of the largest expected magnitude, which a gradient that should be zero may lack."""
    actual, expected = np.asarray(actual.detach().numpy()), np.asarray(expected.detach().numpy())
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max() + 1e-7, err_msg=name)


def assert_agrees_with_transformers(model, twin, ids, targets, tolerance=1e-4):
    """Compares the logits, the loss and every gradient."""
    torch, _ = peers()
    logits = twin(torch.tensor(ids)).logits
    expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), torch.tensor(targets).flatten())
    expected.backward()
    assert_close(model(ids), logits, tolerance)
    loss = model.loss(ids, targets)
    loss.backward()
    assert_close(loss, expected, tolerance)
    theirs = {name.removeprefix(model._naming.prefix): each.grad for name, each in twin.named_parameters()}
    assert theirs.keys() == dict(model.named_parameters()).keys()
    for name, parameter in model.named_parameters():
        gradient = theirs[name].T if name.endswith(model._naming.transposed) else theirs[name]
        assert_close(parameter.grad, gradient, tolerance, name)
