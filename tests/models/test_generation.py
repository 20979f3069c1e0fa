import gc
import weakref

import numpy as np
import pytest

import wgtensor as wg
from tests.capture.support import counting_recordings
from tests.models.families import (
    CONTEXT,
    DECODERS,
    GPT2_SETTINGS,
    LLAMA_SETTINGS,
    each_family,
    in_transformers,
    peers,
    randomize,
    tiny,
    token_ids,
)
from tests.support import counting, gpu_kernels
from wgtensor import nn
from wgtensor.models import _generation
from wgtensor.models._generation import Session
from wgtensor.models._sampler import Sampler
from wgtensor.stream import stream

PROMPT = token_ids(2, 11)


@pytest.fixture
def model():
    return tiny(GPT2_SETTINGS)


def assert_greedy(model, text, start, tolerance=1e-4):
    """Each token from `start` on is the likeliest one according to a plain forward pass."""
    text = np.asarray(text)
    logits = model(text[:, :-1]).numpy()[:, start - 1 :]
    chosen = np.take_along_axis(logits, text[:, start:, None], axis=-1)[..., 0]
    np.testing.assert_allclose(chosen, logits.max(-1), rtol=0, atol=tolerance)


@each_family
def test_greedy_text_equals_transformers(settings, tmp_path):
    torch, _ = peers()
    model = tiny(settings)
    model.save_pretrained(tmp_path)
    ids = torch.tensor(PROMPT)
    expected = in_transformers(tmp_path).generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=13)
    assert model.generate(PROMPT, 13).tolist() == expected.tolist()


@each_family
def test_cached_logits_equal_the_forward_pass(settings):
    model, ids = tiny(settings), wg.tensor(PROMPT)
    cache = model._new_cache(2, CONTEXT)
    steps = [model._next_logits(ids[:, :3], cache)]
    steps += [model._next_logits(ids[:, index, None], cache, wg.tensor(index)) for index in range(3, 11)]
    np.testing.assert_allclose(wg.stack(steps, axis=1).numpy(), model(ids).numpy()[:, 2:], atol=1e-4)


@each_family
def test_text_goes_on_past_the_context(settings):
    model, half = tiny(settings), CONTEXT // 2
    text = model.generate(PROMPT, 2 * CONTEXT).numpy()
    assert text.shape == (2, 11 + 2 * CONTEXT)
    assert_greedy(model, text[:, : CONTEXT + 1], 11)
    assert_greedy(model, text[:, half + 1 : half + CONTEXT + 2], half)
    assert_greedy(model, model.generate(text, 1).numpy()[:, -CONTEXT - 1 :], CONTEXT)


@pytest.mark.parametrize("settings", [GPT2_SETTINGS, DECODERS["phi3"]], ids=["gpt2", "phi3"])
def test_prompts_of_different_lengths_go_on_as_each_does_alone(settings):
    model, prompts = tiny(settings), [PROMPT[0].tolist(), PROMPT[1, :3]]
    texts = model.generate(prompts, CONTEXT)
    assert [text.tolist() for text in texts] == [model.generate(each, CONTEXT).tolist() for each in prompts]


def test_a_session_reuses_what_its_cache_holds():
    model = tiny(LLAMA_SETTINGS)
    session, prompt = Session(model), PROMPT[0, :5].tolist()

    def assert_turn(text, reused):
        reply = list(session.stream(text, 4))
        assert (text + reply, session.reused) == (model.generate(text, 4).tolist(), reused)
        return text + reply

    text = assert_turn([*assert_turn(prompt, 0), 7, 8], 8)
    text = assert_turn([*text[:6], 9, 9], 6)
    unfinished = session.stream(text, 8)
    text.append(next(unfinished))
    assert_turn([*text, 3], len(text) - 1)
    with pytest.raises(RuntimeError, match="another text"):
        next(unfinished)
    randomize(model.named_parameters(), seed=1)
    assert_turn(text, 0)


def test_several_tokens_to_a_readback_give_the_same_text(model, monkeypatch):
    expected = model.generate(PROMPT[:, :3], 20, seed=1).tolist()
    with stream.limited(is_cpu=False):
        assert _generation._step_widths(model, 42) == [1] * 32 + [4, 4, 1, 1]
    monkeypatch.setattr(_generation, "_step_widths", lambda model, count: [1, 4, 4, 4, 4, 1, 1])
    assert model.generate(PROMPT[:, :3], 20, seed=1).tolist() == expected


def test_the_cache_grows_with_the_text(monkeypatch):
    model = tiny(LLAMA_SETTINGS)
    expected, session = model.generate(PROMPT[0, :3], 20).tolist(), Session(model)
    monkeypatch.setattr(_generation, "_SMALLEST_CACHE", 1)
    monkeypatch.setattr(_generation, "_ROOM_AHEAD", 4)
    steps = [(token, session._cache[0].shape[3]) for token in session.stream(PROMPT[0, :3], 20)]
    assert [token for token, _ in steps] == expected[3:]
    assert {capacity for _, capacity in steps} == {8, 16, CONTEXT}


@pytest.mark.parametrize("sampling", [{}, {"top_k": 5}], ids=["greedy", "sampled"])
def test_logits_that_are_not_finite_raise_and_leave_no_fault_behind(model, sampling):
    with wg.no_grad():
        model.wpe.weight[12] = wg.nan
    tokens = model.generate_stream(PROMPT, 6, **sampling)
    assert min(next(tokens).min(), next(tokens).min()) >= 0
    with pytest.raises(FloatingPointError, match="not finite"):
        next(tokens)
    wg.synchronize()


def test_shapes_and_streams(model):
    text = model.generate(PROMPT, 6).numpy()
    assert text.dtype == np.int32
    assert model.generate(PROMPT, 0).tolist() == PROMPT.tolist()
    assert model.generate(wg.tensor(PROMPT[1]), 6).tolist() == text[1].tolist()
    pairs = list(zip(model.generate_stream(PROMPT[0], 6), model.generate_stream(PROMPT[1], 6), strict=True))
    assert [[int(token) for token in pair] for pair in pairs] == text[:, 11:].T.tolist()
    for _ in model.generate_stream(PROMPT, 6):
        assert wg.is_grad_enabled()
        break
    assert model.generate(PROMPT, 6).tolist() == text.tolist()


def test_rows_end_at_their_own_end_token(model):
    free = model.generate(PROMPT, 12, seed=1).numpy()[:, 11:]
    endings = [int(free[0, 2]), int(free[1, 6])]
    stops = np.isin(free, endings).argmax(axis=1)
    ended = model.generate(PROMPT, 12, seed=1, eos_token_id=endings).numpy()[:, 11:]
    for row, stop in enumerate(stops):
        assert ended[row].tolist() == free[row, np.minimum(np.arange(stops.max() + 1), stop)].tolist()


def test_a_seed_repeats_and_leaves_the_global_state_alone(model):
    wg.random.seed(5)
    state = wg.random.get_state()
    first, again, other = (model.generate(PROMPT, 12, top_k=30, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    np.testing.assert_array_equal(wg.random.get_state(), state)
    first, other = (model.generate(PROMPT, 12, temperature=1e3).tolist() for _ in range(2))
    wg.random.seed(5)
    assert model.generate(PROMPT, 12, temperature=1e3).tolist() == first != other
    assert len(set(model.generate(PROMPT, 12, temperature=1e3, seed=1).tolist()[0][11:])) > 6


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(1.0), [1, 4, 2, 3]),
        (Sampler(0.5), [1, 16, 4, 9]),
        (Sampler(1.0, top_k=2), [0, 4, 0, 3]),
        (Sampler(1.0, top_k=99), [1, 4, 2, 3]),
        (Sampler(1.0, top_p=0.75), [0, 4, 2, 3]),
        (Sampler(1.0, top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Sampler(1.0, top_p=1e-50), [0, 1, 0, 0]),
    ],
)
def test_sampled_frequencies(sampler, weights):
    wg.random.seed(0)
    tokens = sampler(wg.tensor(np.tile(np.log([1, 4, 2, 3]), (4000, 1)))).numpy()
    found = np.bincount(tokens, minlength=4) / len(tokens)
    np.testing.assert_array_equal(found > 0, np.array(weights) > 0)
    np.testing.assert_allclose(found, np.divide(weights, sum(weights)), atol=0.03)


def test_no_temperature_samples_a_masked_token():
    logits = wg.tensor(np.tile([-np.inf, 0, 5], (200, 1)))
    assert set(Sampler.checked(1e39, None, None, None)(logits).tolist()) == {1, 2}


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.slow)])
@each_family
def test_the_present_weights_are_used(settings, mixed):
    if mixed and not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    model = tiny(settings)

    def replace_embedding():
        embedding = next(model.children())
        embedding.weight = nn.Parameter(embedding.weight.numpy()[::-1])

    for change in (lambda: None, lambda: randomize(model.named_parameters(), seed=1), replace_embedding):
        change()
        with wg.autocast(mixed):
            text = model.generate(PROMPT, 8)
        assert_greedy(model, text.numpy(), 11, 0.03 if mixed else 1e-4)


def test_one_recording_serves_every_call(model):
    model.generate(PROMPT, 4)
    with counting_recordings() as count:
        model.generate(PROMPT[:, :5], 12)
    assert count.call_count == 0


def test_a_decode_step_takes_few_kernels(model):
    with gpu_kernels():
        tokens = model.generate_stream(PROMPT[0], 8)
        next(tokens)
        with counting() as count:
            next(tokens)
    assert count.kernels <= 7 * model.config.n_layer + 10


def test_a_model_that_has_generated_is_freed_without_the_cycle_collector():
    model = tiny(GPT2_SETTINGS)
    model.generate(PROMPT, 3)
    weight = weakref.ref(model.h[0].mlp.c_fc.weight._storage)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "arguments",
    [
        {"max_new_tokens": -1},
        {"max_new_tokens": 2.5},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": -1},
        {"top_p": 0},
        {"top_p": 1.5},
        {"seed": -1},
        {"eos_token_id": "end"},
    ],
    ids=str,
)
def test_bad_arguments_raise_before_the_first_token(model, arguments):
    with pytest.raises((ValueError, TypeError), match=f"generate: {next(iter(arguments))} must be"):
        model.generate_stream(PROMPT, **arguments)
