"""What every model family offers. A family supplies only its layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

import wgtensor as wg
from wgtensor import nn
from wgtensor._serialization import PathLike
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode
from wgtensor.kernels.core import ArrayLike
from wgtensor.models import _generation, _opening, _saving
from wgtensor.models._config import ModelConfig
from wgtensor.models._naming import Naming
from wgtensor.models._places import Places
from wgtensor.models._recomputing import checkpoint_compactly
from wgtensor.models._storing import is_quantised
from wgtensor.nn import functional as F


class LanguageModel(nn.Module):
    """The base of `GPT2` and `Decoder`: a transformer that predicts each next token.

    Token ids are integer tensors, arrays or lists of shape (B, T) or (T,).

    Attributes:
        config: The model's settings.
        gradient_checkpointing: Set it to recompute each block in the backward pass, which saves memory.
        source: The folder that `from_pretrained` read, which holds the tokenizer's files; else None.
    """

    _config_class: ClassVar[type[ModelConfig]]
    #: The endings of the names of the matrices that add to the residual stream.
    _residual_projections: ClassVar[tuple[str, ...]] = ()
    _origin: _opening.Origin | None = None
    # Pickles find that class here.
    Origin = _opening.Origin

    def __init__(self, config: Any) -> None:
        super().__init__()
        if not isinstance(config, self._config_class):
            raise TypeError(f"{type(self).__name__}: needs a {self._config_class.__name__}, not {config!r}")
        self.config: Any = config
        self.gradient_checkpointing = False
        self.source: Path | None = None

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        """The tokens that end a text, from config.json and generation_config.json. Pass them as `eos_token_id`."""
        return _opening.distinct_tokens(self.config.eos_token_id, self._origin and self._origin.stop_tokens)

    @property
    def _naming(self) -> Naming:
        return self.config._naming

    def _features(self, ids: Tensor, places: Places) -> Tensor:
        """The normalised output of the last block, (B, T, C)."""
        raise NotImplementedError

    def _logit_cap(self) -> float | None:
        return None

    def _head(self) -> Any:
        """The matrix (vocab_size, C) that turns features into logits, or None if the head is more than a matrix."""
        if (head := self._modules.get("lm_head")) is None:
            return self.get_submodule(self._naming.embedding.removesuffix(".weight")).weight
        return head.weight if type(head) is nn.Linear and head.bias is None else None

    def _plain_head(self) -> Any:
        """As `_head`, but None for a head with hooks, which must be called for them to run."""
        return None if (head := self._modules.get("lm_head")) is not None and head._module_hooks else self._head()

    def _logits(self, features: Tensor) -> Tensor:
        logits = self.lm_head(features) if (head := self._plain_head()) is None else F.linear(features, head)
        cap = self._logit_cap()
        return logits if cap is None else cap * wg.tanh(logits.astype(wg.float32, copy=False) / cap)

    def _deviation(self, name: str) -> float:
        """GPT-2's scheme: layers that add to the residual stream start smaller, the more of them there are."""
        additions = 2 * self.config.num_hidden_layers if name.endswith(self._residual_projections) else 1
        return self.config.initializer_range / math.sqrt(additions)

    def _initialize(self, norm_weight: float = 1.0) -> None:
        for name, parameter in self.named_parameters():
            if parameter.ndim == 1:
                nn.init.constant_(parameter, 0.0 if name.endswith(".bias") else norm_weight)
            elif parameter.size:
                nn.init.normal_(parameter, std=self._deviation(name))

    def _run_block(self, block: nn.Module, index: int, places: Places, x: Tensor, *shared: Tensor | None) -> Tensor:
        arguments = (*shared, places.layer_cache(index), places.segments)
        if not self.gradient_checkpointing or not wg.is_grad_enabled():
            return block(x, *arguments)
        is_compact = autocast_mode.get() and any(map(is_quantised, block.parameters()))
        checkpoint: Callable[..., Tensor] = checkpoint_compactly if is_compact else wg.checkpoint
        return checkpoint(block, x, *arguments)

    def _token_ids(self, ids: ArrayLike, op: str) -> Tensor | np.ndarray:
        """Checks all that the host can know. Ids on the device have their range checked by the kernels."""
        op, vocabulary = f"{type(self).__name__}{op}", self.config.vocab_size
        if isinstance(ids, str):
            raise TypeError(f"{op}: needs token ids, not text; encode it with the model's tokenizer")
        try:
            ids = ids if isinstance(ids, Tensor) else np.asarray(ids)
        except ValueError:
            raise ValueError(f"{op}: the rows of ids must all have the same length") from None
        if ids.ndim not in (1, 2) or not ids.size:
            raise ValueError(f"{op}: ids must have shape (B, T) or (T,) and hold a token, not shape {ids.shape}")
        if ids.dtype.kind not in "iu":
            raise TypeError(f"{op}: ids must be integers, not {ids.dtype}")
        if isinstance(ids, np.ndarray) and (outside := ids[(ids < 0) | (ids >= vocabulary)]).size:
            raise IndexError(f"{op}: token id {outside[0]} is out of range for a vocabulary of {vocabulary}")
        return ids

    def _batch(
        self, ids: ArrayLike, segments: ArrayLike, positions: ArrayLike, op: str
    ) -> tuple[Tensor, Places, tuple[int, ...]]:
        """`ids` as a (B, T) tensor that fits the model, where its tokens stand, and the shape that it came in."""
        tensor, op = wg.asarray(self._token_ids(ids, op)), f"{type(self).__name__}{op}"
        length, limit = tensor.shape[-1], self.config.context_length
        if length > limit:
            raise ValueError(f"{op}: a sequence of {length} tokens is longer than the model's limit of {limit}")
        places = Places.checked(segments, positions, tensor.shape, limit, op)
        return tensor.reshape(-1, length), places, tensor.shape

    def forward(self, ids: ArrayLike, *, segments: ArrayLike = None, positions: ArrayLike = None) -> Tensor:
        """The logits of the token after each position, (B, T, vocab_size). The keywords are as for `loss`."""
        batch, places, shape = self._batch(ids, segments, positions, "")
        return self._logits(self._features(batch, places).reshape(*shape, -1))

    def loss(
        self,
        ids: ArrayLike,
        targets: ArrayLike,
        *,
        segments: ArrayLike = None,
        positions: ArrayLike = None,
        reduction: str = "mean",
    ) -> Tensor:
        """The cross-entropy, computed without holding all the logits at once.

        Args:
            targets: `targets[b, t]` is the token that follows `ids[b, t]`, or -100 to leave that position out.
            segments: For rows packed with several examples, each token's example, in numbers that never fall
                along a row. No token attends to another example.
            positions: Each token's position. By default they count from 0 in each example.
            reduction: "mean" or "sum", over the targets that count.
        """
        batch, places, shape = self._batch(ids, segments, positions, ".loss")
        targets, op = wg.asarray(targets), f"{type(self).__name__}.loss"
        if targets.shape != shape:
            raise ValueError(f"{op}: ids have shape {shape}, but targets have {targets.shape}")
        if reduction not in ("mean", "sum"):
            raise ValueError(f'{op}: reduction must be "mean" or "sum", not {reduction!r}')
        features, targets = self._features(batch, places).reshape(batch.size, -1), targets.reshape(-1)
        if (head := self._plain_head()) is None:
            return F.cross_entropy(self._logits(features), targets, reduction=reduction)
        return F.linear_cross_entropy(features, head, targets, reduction=reduction, softcap=self._logit_cap())

    def _new_cache(self, batch_size: int, capacity: int) -> list[Tensor]:
        """Room for each layer's keys and values, in the type that `autocast` now gives them."""
        shape = (2, batch_size, self.config.num_key_value_heads, capacity, self.config.head_dim)
        dtype = wg.float16 if autocast_mode.get() else wg.float32
        return [wg.zeros(shape, dtype) for _ in range(self.config.num_hidden_layers)]

    def _next_logits(
        self, ids: Tensor, cache: Sequence[Tensor], start: Tensor | int = 0, lengths: Tensor | None = None
    ) -> Tensor:
        """The logits (B, vocab_size) of the token after `ids`, whose keys and values join `cache`. See `Places`."""
        with wg.no_grad():
            features = self._features(ids, Places(cache=cache, start=start, lengths=lengths))
            if lengths is not None:
                features = wg.take_along_axis(features, (lengths - start - 1)[:, :, None], axis=1)
            return self._logits(features[:, -1])

    def generate(
        self,
        ids: ArrayLike,
        max_new_tokens: int = 64,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Any:
        """The prompt `ids` followed by its continuation. Dropout is off, and no graph is recorded.

        `ids` is one prompt or a batch. For prompts of different lengths, the result is a list of tensors.
        A text that outgrows the model's context carries on from the latest half of that context.

        Args:
            temperature: Divides the logits before sampling; 0 picks the likeliest token. The default is 0,
                or 1 if `top_k`, `top_p` or `seed` is given.
            top_k: Samples only from this many of the likeliest tokens.
            top_p: Samples only from the fewest likeliest tokens whose probabilities add up to this.
            seed: Makes the sample repeatable, and leaves the state of `wg.random` alone.
            eos_token_id: Tokens that end a row, such as `model.stop_tokens`. A row that has ended
                repeats its last token until all have.

        >>> from wgtensor.models import GPT2, GPT2Config
        >>> model = GPT2(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2))
        >>> model.generate([[1, 2, 3]], max_new_tokens=4).shape
        (1, 7)
        """
        prompts = self._prompts(ids)
        steps = self.generate_stream(
            prompts,
            max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            eos_token_id=eos_token_id,
        )
        if isinstance(prompts, np.ndarray):
            return wg.tensor(np.concatenate([prompts, *(tokens[..., None] for tokens in steps)], axis=-1))
        columns = np.array(list(steps), np.int32).reshape(-1, len(prompts))
        return [wg.tensor(np.concatenate(parts)) for parts in zip(prompts, columns.T, strict=True)]

    def generate_stream(
        self,
        ids: ArrayLike,
        max_new_tokens: int = 64,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        eos_token_id: int | Sequence[int] | None = None,
    ) -> Iterator[np.ndarray]:
        """As `generate`, but yields the new tokens as they come: a NumPy array of one for each row of `ids`."""
        sampling = _generation.Sampler.checked(temperature, top_k, top_p, seed)
        return _generation.Session(self).continuation(self._prompts(ids), max_new_tokens, sampling, seed, eos_token_id)

    def _prompts(self, ids: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """On the host: an array, or a list of rows if their lengths differ."""
        if isinstance(ids, list | tuple) and ids and all(np.ndim(row) == 1 for row in ids):
            rows: list[Any] = [self._prompts(row) for row in ids]
            return rows if len(set(map(len, rows))) > 1 else np.stack(rows)
        return np.array(self._token_ids(ids.numpy() if isinstance(ids, Tensor) else ids, ".generate"), np.int32)

    @classmethod
    def from_pretrained(
        cls, name_or_path: PathLike, weights: str = "float32", revision: str | None = None, **config_changes: Any
    ) -> Self:
        """As `wgtensor.models.from_pretrained`, for this class of model alone."""
        return _opening.open_model(cls, name_or_path, weights, revision, config_changes)

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `from_pretrained` and transformers load, with the tokenizer files of `source`.

        LoRA updates are merged into the weights that are written. Where `weights=` rounded a weight on loading,
        the original is read again, and keeps its type. Each file is replaced atomically.
        """
        _saving.write_folder(self, Path(folder).expanduser())
