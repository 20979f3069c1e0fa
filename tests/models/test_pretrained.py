"""Real checkpoints, against llm.c's published losses and against transformers."""

import numpy as np
import pytest

import wgtensor as wg
from benchmarks import weights_quality
from tests.models.families import assert_agrees_with_transformers, assert_close, in_transformers, peers
from wgtensor import optim
from wgtensor.models import from_pretrained
from wgtensor.models._hub import locate
from wgtensor.stream import stream

pytestmark = pytest.mark.slow

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
# What llm.c's own test expects of ten AdamW steps on the first validation batch of Tiny Shakespeare.
OVERFIT_LOSSES = [5.270007, 4.059707, 3.375123, 2.800783, 2.315382, 1.849029, 1.394656, 0.999147, 0.624080, 0.376511]


def downloaded(name):
    try:
        return locate(name, weights=True)
    except (OSError, ImportError) as error:
        pytest.skip(str(error))


def pretrained(name, weights="float32"):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(downloaded(name) / "tokenizer.json"))
    return from_pretrained(name, weights), tokenizer


@pytest.mark.parametrize(("mixed", "tolerance"), [(False, 2e-3), (True, 0.05)], ids=["float32", "mixed"])
def test_gpt2_overfits_as_in_llmc(shared_data, mixed, tolerance):
    if mixed and not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    sections = shared_data("tinyshakespeare.txt").read_text().split("\n\n")[:40]
    model, tokenizer = pretrained(GPT2)
    tokens = np.concatenate([[50256, *tokenizer.encode(section + "\n\n").ids] for section in sections])
    ids, targets = tokens[:256].reshape(4, 64), tokens[1:257].reshape(4, 64)
    optimizer = optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.01)
    scaler = optim.GradScaler(enabled=mixed)

    losses = []
    for _ in range(2 * len(OVERFIT_LOSSES)):
        optimizer.zero_grad()
        with wg.autocast(mixed):
            loss = model.loss(ids, targets)
        scale = scaler.get_scale()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() >= scale:
            losses.append(loss.item())
        if len(losses) == len(OVERFIT_LOSSES):
            break
    np.testing.assert_allclose(losses, OVERFIT_LOSSES, rtol=0, atol=tolerance)


def test_smollm2_logits_and_gradients_agree_with_transformers():
    model, tokenizer = pretrained(SMOLLM2)
    tokens = np.array([tokenizer.encode("<|im_start|>user\nName a colour.<|im_end|>\n<|im_start|>").ids])
    assert model.config.pad_token_id in tokens[:, :-1]
    assert_agrees_with_transformers(model, in_transformers(model.source), tokens[:, :-1], tokens[:, 1:], 1e-3)


def test_smollm2_360m_on_bfloat16_weights_agrees_with_transformers():
    torch, _ = peers()
    model, tokenizer = pretrained("HuggingFaceTB/SmolLM2-360M", "bfloat16")
    twin, ids = in_transformers(model.source), [tokenizer.encode("The capital of France is").ids]
    assert_close(model(ids), twin(torch.tensor(ids)).logits)
    assert model.generate(ids, 3).tolist() == twin.generate(torch.tensor(ids), max_new_tokens=3).tolist()


def test_nf4_costs_smollm2_what_bitsandbytes_does(shared_data):
    pytest.importorskip("bitsandbytes")
    text, folder = shared_data("tinyshakespeare.txt").read_text()[:1000], downloaded(SMOLLM2)
    tokens = weights_quality.token_rows(folder, text, 1, 64)
    expected = weights_quality.bitsandbytes_loss(folder, tokens)
    assert weights_quality.our_loss(folder, "nf4", tokens) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", [GPT2, SMOLLM2])
def test_greedy_text_equals_transformers(name):
    torch, _ = peers()
    model, tokenizer = pretrained(name)
    ids = [tokenizer.encode("The capital of France is").ids]
    expected = in_transformers(model.source).generate(torch.tensor(ids), max_new_tokens=8, do_sample=False)
    assert model.generate(ids, 8, eos_token_id=model.config.eos_token_id).tolist() == expected.tolist()
