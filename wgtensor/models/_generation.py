"""Generation. One captured step makes each token on the device, and the host reads it one step later."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.kernels import generator
from wgtensor.kernels.core import download_later
from wgtensor.layout import next_power_of_two
from wgtensor.models._config import is_integer, is_number

if TYPE_CHECKING:
    from wgtensor.models._base import LanguageModel

# Caches come in few sizes, so that calls of different lengths share a recording.
_SMALLEST_CACHE = 256
# Lower temperatures sample the likeliest token anyway, and dividing by them could overflow.
_COLDEST = 1e-10


@dataclass(frozen=True)
class Sampler:
    """Picks a token from each row of logits, with transformers' order of temperature, top-k and top-p."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None

    @classmethod
    def checked(cls, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampler:
        for name, value, is_valid, wanted in (
            ("temperature", temperature, is_number(temperature) and temperature >= 0, "a number of at least 0"),
            ("top_k", top_k, is_integer(top_k) and top_k >= 0, "a positive integer, or 0 for no limit"),
            ("top_p", top_p, is_number(top_p) and 0 < top_p <= 1, "above 0 and at most 1"),
            ("seed", seed, is_integer(seed) and 0 <= seed < 2**64, "an integer from 0 to 2**64 - 1"),
        ):
            if value is not None and not is_valid:
                raise ValueError(f"generate: {name} must be {wanted}, not {value!r}")
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None and seed is None else 1
        if temperature < _COLDEST or top_k == 1:
            return cls()
        return cls(float(temperature), int(top_k) if top_k else None, None if top_p in (None, 1) else float(top_p))

    def __call__(self, logits: Tensor) -> Tensor:
        if not self.temperature:
            return wg.argmax(logits, axis=-1)
        scores = logits.astype(wg.float32) / self.temperature
        if self.top_k is None and self.top_p is None:
            return wg.random.categorical(scores)
        best, tokens = wg.topk(scores, min(self.top_k or scores.shape[-1], scores.shape[-1]))
        if self.top_p is not None:
            likelier = wg.cumulative_sum(wg.softmax(best, axis=-1), axis=-1, include_initial=True)[:, :-1]
            best = wg.where(likelier < max(self.top_p, 1e-30), best, -wg.inf)
        return wg.take_along_axis(tokens, wg.random.categorical(best)[:, None], axis=-1)[:, 0]


def next_tokens(
    model: LanguageModel,
    ids: Tensor,
    cache: Sequence[Tensor],
    position: Tensor | None,
    sampler: Sampler,
    random_state: Tensor | None,
) -> Tensor:
    """The tokens (B, 1) that follow `ids`. The cache, the position and the random state advance in place."""
    logits = model._next_logits(ids, cache, position)
    if position is not None:
        position += 1
    if random_state is None:
        return sampler(logits)[:, None]
    with generator.restored(random_state):
        tokens = sampler(logits)
        random_state[...] = generator.state()
    return tokens[:, None]


# Kept outside the models, which can then be copied, pickled and freed as if they had never generated.
_captured: weakref.WeakKeyDictionary[LanguageModel, tuple[object, Callable[..., None]]] = weakref.WeakKeyDictionary()


def _captured_step(model: LanguageModel) -> Callable[..., None]:
    """`next_tokens` for `model`, captured. Its recordings last until a layer or a parameter is replaced."""
    storages = [each._storage for each in (*model.parameters(), *model.buffers())]
    members = [(each.serial, each.replacements) for each in storages], list(map(id, model.modules()))
    if model not in _captured or _captured[model][0] != members:
        proxy: Any = weakref.proxy(model)

        def generate(tokens: Tensor, *arguments: Any) -> None:
            # In place, every replay finds the same buffers and so the same bind groups.
            tokens[...] = next_tokens(proxy, tokens, *arguments)

        _captured[model] = members, wg.capture(generate)
    return _captured[model][1]


class _Decoder:
    """One call's settings. The caller's code runs between steps, so each step sets its own modes."""

    def __init__(self, model: LanguageModel, sampler: Sampler, seed: int | None) -> None:
        self.model, self.sampler, self.is_mixed = model, sampler, autocast_mode.get()
        is_seeded = seed is not None and sampler.temperature
        self.random_state = wg.tensor(generator.seeded_state(seed)) if is_seeded else None

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with wg.no_grad(), switched(autocast_mode, self.is_mixed):
            yield

    def tokens(self, prompt: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """`count` tokens for each row of `prompt`, which may be any length."""
        context = self.model.config.max_position_embeddings
        window = prompt[:, -context:]
        while count:
            columns = [window]
            for tokens in self._within_context(window, min(count, context + 1 - window.shape[1])):
                columns.append(tokens)
                count -= 1
                yield tokens[:, 0]
            # Cached keys depend on their positions, so a window that slid by one would recompute them all.
            window = np.concatenate(columns, axis=1)[:, -max(context // 2, 1) :]

    def _within_context(self, window: np.ndarray, count: int) -> Iterator[np.ndarray]:
        model, (batch, length) = self.model, window.shape
        capacity = max(next_power_of_two(length + count - 1), _SMALLEST_CACHE)
        with self._modes():
            cache = model._new_cache(batch, min(capacity, model.config.max_position_embeddings))
            tokens = next_tokens(model, wg.tensor(window), cache, None, self.sampler, self.random_state)
            position, step = wg.tensor(length), _captured_step(model)
        reading = download_later(tokens)
        for _ in range(count - 1):
            with self._modes():
                step(tokens, cache, position, self.sampler, self.random_state)
            earlier, reading = reading, download_later(tokens)
            yield earlier()
        yield reading()


def _until_all_end(steps: Iterator[np.ndarray], endings: np.ndarray) -> Iterator[np.ndarray]:
    latest = np.full((), -1, np.int32)
    has_ended = np.zeros((), bool)
    for tokens in steps:
        latest = np.where(has_ended, latest, tokens)
        has_ended = (latest[:, None] == endings).any(axis=1)
        yield latest.copy()
        if has_ended.all():
            return


def continuation(
    model: LanguageModel, prompt: np.ndarray, count: Any, sampler: Sampler, seed: int | None, eos_token_id: Any
) -> Iterator[np.ndarray]:
    """The new tokens, each with the shape of `prompt[..., 0]`. Bad arguments raise now, not at the first token."""
    if not is_integer(count) or count < 0:
        raise ValueError(f"generate: max_new_tokens must be an integer of at least 0, not {count!r}")
    endings = np.ravel([] if eos_token_id is None else eos_token_id)
    if endings.size and endings.dtype.kind not in "iu":
        raise TypeError(f"generate: eos_token_id must be a token id or a list of them, not {eos_token_id!r}")
    steps = _Decoder(model, sampler, None if seed is None else int(seed)).tokens(np.atleast_2d(prompt), int(count))
    return (tokens.reshape(prompt.shape[:-1]) for tokens in _until_all_end(steps, endings))
