"""One row of a decoder on a GPU, where each norm joins the products that read it."""

import functools

import numpy as np
import pytest

import wgtensor as wg
from tests.models.families import CONTEXT, DECODERS, LLAMA_SETTINGS, randomize, token_ids
from tests.support import gpu_kernels
from wgtensor import nn
from wgtensor.models import add_lora, from_config
from wgtensor.stream import stream

IDS = token_ids(1, 5)
WIDE = {"hidden_size": 72, "intermediate_size": 101, "head_dim": 8, "num_hidden_layers": 1}


def model_of(settings):
    stored = from_config(settings | WIDE, "bfloat16")
    randomize(stored.named_parameters())
    return stored


def decoded(model):
    """The last token's logits through the cache, and the kernels' names."""
    ids, cache = wg.tensor(IDS), model._new_cache(1, CONTEXT)
    model._next_logits(ids[:, :-1], cache)
    with gpu_kernels(), wg.profile() as profile:
        logits = model._next_logits(ids[:, -1:], cache, wg.tensor(4)).numpy()
    return logits, [each.name for each in profile.kernels for _ in range(each.calls)]


def assert_equals_the_forward_pass(model, joined, tolerance=1e-4):
    (logits, names), expected = decoded(model), model(IDS).numpy()[:, -1]
    np.testing.assert_allclose(logits, expected, atol=tolerance * np.abs(expected).max())
    assert sum(name.startswith("matmul_normed") for name in names) == joined
    return names


@pytest.mark.parametrize("family", ["mistral", "qwen2", "gemma3"])
def test_a_block_runs_no_norm_of_its_input(family):
    names = assert_equals_the_forward_pass(model_of(DECODERS[family]), joined=2)
    # The model's last norm remains, and so do Gemma's norms of heads and of outputs.
    assert sum("rms_norm" in name for name in names) == (5 if family == "gemma3" else 1)


@pytest.mark.slow
def test_in_mixed_precision():
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    with wg.autocast():
        assert_equals_the_forward_pass(model_of(LLAMA_SETTINGS), joined=2, tolerance=5e-3)


def test_what_a_program_changes_between_a_norm_and_its_reader_counts():
    model = model_of(LLAMA_SETTINGS)
    block = model.layers[0]

    def doubled_in_place(layer, arguments):
        arguments[0].mul_(2)

    plain = block.mlp.forward
    block.mlp.forward = lambda x: plain(x + 1)
    block.self_attn.register_forward_pre_hook(doubled_in_place)
    with wg.no_grad():
        assert_equals_the_forward_pass(model, joined=0)


@pytest.mark.parametrize("layer", [nn.RMSNorm, nn.Linear])
def test_a_patched_class_counts(layer, monkeypatch):
    plain = layer.forward
    monkeypatch.setattr(layer, "forward", functools.wraps(plain)(lambda self, x: plain(self, x) + 1))
    assert_equals_the_forward_pass(model_of(LLAMA_SETTINGS), joined=0)


@pytest.mark.slow
def test_an_adapter_counts():
    model = model_of(LLAMA_SETTINGS)
    add_lora(model, 2, targets=["v_proj", "up_proj"])
    randomize(each for each in model.named_parameters() if "lora" in each[0])
    assert_equals_the_forward_pass(model, joined=0)
