"""Tiny models of each family, and their twins in transformers."""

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
        name_or_folder, dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model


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
