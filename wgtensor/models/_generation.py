"""Generation. A captured step makes tokens on the device, and the host reads them one step later."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode, switched
from wgtensor.kernels import generator
from wgtensor.kernels.core import ArrayLike, download_later
from wgtensor.layout import next_power_of_two
from wgtensor.models._config import is_integer
from wgtensor.models._sampler import Sampler
from wgtensor.stream import stream

if TYPE_CHECKING:
    from wgtensor.models._base import LanguageModel

# Caches come in few sizes, so that calls of different lengths share a recording.
_SMALLEST_CACHE = 256
# A cache grows when it must, so that a generous `max_new_tokens` takes no memory.
_ROOM_AHEAD = 1024
# The time is at the device's cautious pace, which is an eighth of its memory's.
_BURST, _QUICK_SECONDS = 4, 16e-3
# A short text is not worth a second recording.
_SINGLE_AT_FIRST = 32


def _picked(logits: Tensor, sampler: Sampler, random_state: Tensor | None) -> Tensor:
    """The sampler's tokens, as (B, 1). The random state advances."""
    if random_state is None:
        return sampler(logits)[:, None]
    with generator.restored(random_state):
        tokens = sampler(logits)
        random_state[...] = generator.state()
    return tokens[:, None]


# Kept outside the models, which can then be copied, pickled and freed as if they had never generated.
_captured: weakref.WeakKeyDictionary[LanguageModel, Any] = weakref.WeakKeyDictionary()


def _captured_step(model: LanguageModel) -> Callable[..., None]:
    """Replaces each row of tokens by as many that follow its last."""
    if model not in _captured:
        proxy: Any = weakref.proxy(model)

        def generate(
            tokens: Tensor, cache: Sequence[Tensor], start: Tensor, sampler: Sampler, random_state: Tensor | None
        ) -> None:
            columns = [tokens[:, -1:]]
            for _ in range(tokens.shape[1]):
                logits = proxy._next_logits(wg.maximum(columns[-1], 0), cache, start)
                start += 1
                columns.append(_picked(logits, sampler, random_state))
            # In place, every replay finds the same buffers and so the same bind groups.
            tokens[...] = wg.concat(columns[1:], axis=1) if len(columns) > 2 else columns[1]

        _captured[model] = wg.capture(generate)
    # A hook may read tensors back, which the first call of a captured function refuses.
    has_hooks = any(each._module_hooks for each in model.modules())
    return _captured[model].function if has_hooks else _captured[model]


class _Call:
    """One call's settings. The caller's code runs between steps, so each step sets its own modes."""

    def __init__(self, sampler: Sampler, seed: int | None) -> None:
        self.sampler, self.is_mixed = sampler, autocast_mode.get()
        is_seeded = seed is not None and sampler.temperature
        self.random_state = wg.tensor(generator.seeded_state(int(seed or 0))) if is_seeded else None

    @contextmanager
    def modes(self) -> Iterator[None]:
        with wg.no_grad(), switched(autocast_mode, self.is_mixed):
            yield


class Session:
    """Generates with a cache that it keeps, so that a text which continues an earlier one costs only its new part."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        #: How many tokens of the last prompt came from the cache.
        self.reused = 0
        self._cache: list[Tensor] = []
        #: For each row, the tokens whose keys and values the cache is sure to hold.
        self._held: list[list[int]] = []
        #: What those depend on besides the tokens.
        self._conditions: object = None
        self._call: _Call | None = None

    def stream(
        self,
        ids: ArrayLike,
        max_new_tokens: int = 64,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Iterator[int]:
        """As `LanguageModel.generate_stream`, for the whole of one text. It may be left unfinished."""
        sampler, prompt = Sampler.checked(temperature, top_k, top_p, seed), self.model._prompts(ids)
        return (token.item() for token in self.continuation(prompt, max_new_tokens, sampler, seed, eos_token_id))

    def continuation(
        self, prompts: np.ndarray | list[np.ndarray], count: Any, sampler: Sampler, seed: int | None, eos_token_id: Any
    ) -> Iterator[np.ndarray]:
        """The new tokens, one for each prompt at a time. Bad arguments raise now, not at the first token."""
        if not is_integer(count) or count < 0:
            raise ValueError(f"generate: max_new_tokens must be an integer of at least 0, not {count!r}")
        endings = np.ravel([] if eos_token_id is None else eos_token_id)
        if endings.size and endings.dtype.kind not in "iu":
            raise TypeError(f"generate: eos_token_id must be a token id or a list of them, not {eos_token_id!r}")
        is_single = isinstance(prompts, np.ndarray) and prompts.ndim == 1
        texts = [np.asarray(row).tolist() for row in ([prompts] if is_single else prompts)]
        self._call = call = _Call(sampler, seed)
        steps = _until_all_end(self._tokens(call, texts, int(count)), endings, call.is_mixed)
        return (tokens.reshape(()) if is_single else tokens for tokens in steps)

    def _tokens(self, call: _Call, texts: list[list[int]], count: int) -> Iterator[np.ndarray]:
        config = self.model.config
        context, turning = config.context_length, config._rotation_limit()
        texts, is_first = [text[-context:] for text in texts], True
        while count:
            self._check_is_latest(call)
            longest = max(map(len, texts))
            capacity = min(max(next_power_of_two(longest + min(count, _ROOM_AHEAD) - 1), _SMALLEST_CACHE), context)
            start = self._prepare(call, texts, capacity)
            if is_first:
                self.reused, is_first = start, False
            rooms = [self._cache[0].shape[3] - longest]
            rooms += [turning - len(text) for text in texts if turning is not None and len(text) <= turning]
            for tokens in self._run(call, texts, start, min(count, min(rooms) + 1)):
                for text, held, token in zip(texts, self._held, tokens.tolist(), strict=True):
                    held += text[len(held) :]
                    text.append(max(token, 0))
                count -= 1
                yield tokens
                self._check_is_latest(call)
            # Cached keys depend on their positions, so a window that slid by one would recompute them all.
            texts = [text[-max(context // 2, 1) :] if len(text) > context else text for text in texts]

    def _check_is_latest(self, call: _Call) -> None:
        if call is not self._call:
            raise RuntimeError("generate: this session has begun another text since, which took over its cache")

    def _prepare(self, call: _Call, texts: list[list[int]], capacity: int) -> int:
        """Makes a cache of at least `capacity`, and returns how many tokens of every text it already holds."""
        model = self.model
        weights = [(each._storage.serial, each._storage.version) for each in model.parameters()]
        conditions = (len(texts), call.is_mixed, weights)
        if conditions != self._conditions:
            self._cache, self._held, self._conditions = [], [[] for _ in texts], conditions
        start = min(
            _common_length(held, text[:-1]) if model.config._rotates_alike(len(held), len(text)) else 0
            for held, text in zip(self._held, texts, strict=True)
        )
        # Until the first token has come, in case the work is interrupted.
        self._held = [[] for _ in texts]
        with call.modes():
            self._cache = self._cache or model._new_cache(len(texts), capacity)
            for index, entries in enumerate(self._cache):
                if (missing := capacity - entries.shape[3]) > 0:
                    room = wg.zeros((*entries.shape[:3], missing, entries.shape[4]), entries.dtype)
                    self._cache[index] = wg.concat([entries, room], axis=3)
        return start

    def _run(self, call: _Call, texts: list[list[int]], start: int, count: int) -> Iterator[np.ndarray]:
        """`count` tokens for each text, for all of which the cache has room."""
        model, lengths = self.model, [len(text) for text in texts]
        ids = [text[start:] + [0] * (max(lengths) - len(text)) for text in texts]
        with call.modes():
            padded_lengths = wg.tensor(lengths, wg.int32)[:, None] if min(lengths) < max(lengths) else None
            logits = model._next_logits(wg.tensor(ids, wg.int32), self._cache, start, padded_lengths)
            tokens = _picked(logits, call.sampler, call.random_state)
            positions, step = wg.tensor(lengths, wg.int32), _captured_step(model)
        reading = download_later(tokens)
        for width in _step_widths(model, count - 1):
            with call.modes():
                if width != tokens.shape[1]:
                    tokens = wg.broadcast_to(tokens[:, -1:], (len(texts), width)).copy()
                step(tokens, self._cache, positions, call.sampler, call.random_state)
            earlier, reading = reading, download_later(tokens)
            yield from earlier().T
        yield from reading().T


def _step_widths(model: LanguageModel, count: int) -> list[int]:
    """How many of `count` tokens each replay makes. Where a token is quick, the host's work on each call would tell."""
    caps, nbytes = (
        stream.caps,
        sum({each._storage: each._storage.value.capacity for each in model.parameters()}.values()),
    )
    is_quick = not caps.is_cpu and nbytes / caps.bytes_per_second < _QUICK_SECONDS
    bursts = max(count - _SINGLE_AT_FIRST, 0) // _BURST if is_quick else 0
    first = min(count, _SINGLE_AT_FIRST)
    return [1] * first + [_BURST] * bursts + [1] * (count - first - _BURST * bursts)


def _common_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _until_all_end(steps: Iterator[np.ndarray], endings: np.ndarray, is_mixed: bool) -> Iterator[np.ndarray]:
    latest = np.full((), -1, np.int32)
    has_ended = np.zeros((), bool)
    for tokens in steps:
        latest = np.where(has_ended, latest, tokens)
        if (latest < 0).any():
            overflow = ", or it overflows float16 and needs float32 precision" if is_mixed else ""
            raise FloatingPointError(
                f"generate: the model's logits are not finite; its weights may hold NaN or infinity{overflow}"
            )
        has_ended = (latest[:, None] == endings).any(axis=1)
        yield latest.copy()
        if has_ended.all():
            return
