"""What every model family offers. A family supplies only its layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

import wgtensor as wg
from wgtensor import nn
from wgtensor._serialization import PathLike
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike
from wgtensor.models import _generation, _llmc, _weights
from wgtensor.models._cache import KeyValueCache, LayerCache
from wgtensor.models._config import ModelConfig
from wgtensor.models._hub import CONFIG, locate, read_json
from wgtensor.models._lora import merged_weights
from wgtensor.nn import functional as F
from wgtensor.ops.precision import product_dtype


def read_settings(path: Path) -> dict[str, Any]:
    return read_json(path / CONFIG) if path.is_dir() else _llmc.read(path)[0]


class LanguageModel(nn.Module):
    """The base of `GPT2` and `Llama`: a transformer that predicts each next token.

    Token ids are integer tensors, arrays or lists of shape (B, T) or (T,).

    Attributes:
        config: The model's settings.
        gradient_checkpointing: Set it to recompute each block in the backward pass, which saves memory.
        source: The folder that `from_pretrained` read, which holds the tokenizer's files; else None.
    """

    _config_class: ClassVar[type[ModelConfig]]
    _naming: ClassVar[_weights.Naming]

    def __init__(self, config: Any) -> None:
        super().__init__()
        if not isinstance(config, self._config_class):
            raise TypeError(f"{type(self).__name__}: needs a {self._config_class.__name__}, not {config!r}")
        self.config: Any = config
        self.gradient_checkpointing = False
        self.source: Path | None = None

    def _features(self, ids: Tensor, cache: KeyValueCache | None) -> Tensor:
        """The normalised output of the last block, (B, T, C)."""
        raise NotImplementedError

    def _head(self) -> Tensor:
        """The matrix that turns features into logits, (vocab_size, C)."""
        raise NotImplementedError

    def _initialize(self, residual_projections: tuple[str, ...]) -> None:
        """GPT-2's scheme: layers that add to the residual stream start smaller, the more of them there are."""
        for name, parameter in self.named_parameters():
            if parameter.ndim == 1:
                nn.init.constant_(parameter, 0.0 if name.endswith(".bias") else 1.0)
            else:
                additions = 2 * self.config.num_hidden_layers if name.endswith(residual_projections) else 1
                nn.init.normal_(parameter, std=self.config.initializer_range / math.sqrt(additions))

    def _run_blocks(
        self, blocks: Iterable[Callable[..., Tensor]], x: Tensor, cache: KeyValueCache | None, *shared: Tensor
    ) -> Tensor:
        for index, block in enumerate(blocks):
            if cache is not None:
                x = block(x, *shared, LayerCache(cache.layers[index], cache.position))
            elif self.gradient_checkpointing:
                x = wg.checkpoint(block, x, *shared)
            else:
                x = block(x, *shared)
        return x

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

    def _batch(self, ids: ArrayLike, op: str) -> tuple[Tensor, tuple[int, ...]]:
        """`ids` as a (B, T) tensor that fits the model, and the shape that it came in."""
        tensor = wg.asarray(self._token_ids(ids, op))
        length, limit = tensor.shape[-1], self.config.max_position_embeddings
        if length > limit:
            raise ValueError(
                f"{type(self).__name__}{op}: a sequence of {length} tokens is longer than the model's limit of {limit}"
            )
        return tensor.reshape(-1, length), tensor.shape

    def forward(self, ids: ArrayLike) -> Tensor:
        """The logits of the token after each position, (B, T, vocab_size)."""
        batch, shape = self._batch(ids, "")
        return F.linear(self._features(batch, None).reshape(*shape, -1), self._head())

    def loss(self, ids: ArrayLike, targets: ArrayLike) -> Tensor:
        """The mean cross-entropy, computed without holding all the logits at once.

        `targets[b, t]` is the token that follows `ids[b, t]`, or -100 to leave that position out.
        """
        batch, shape = self._batch(ids, ".loss")
        targets = wg.asarray(targets)
        if targets.shape != shape:
            raise ValueError(f"{type(self).__name__}.loss: ids have shape {shape}, but targets have {targets.shape}")
        features = self._features(batch, None).reshape(batch.size, -1)
        return F.linear_cross_entropy(features, self._head(), targets.reshape(-1))

    def _new_cache(self, batch_size: int, capacity: int) -> list[Tensor]:
        """Room for each layer's keys and values, in the type that `autocast` now gives them."""
        shape = (2, batch_size, self.config.num_key_value_heads, capacity, self.config.head_dim)
        return [wg.zeros(shape, product_dtype(self._head())) for _ in range(self.config.num_hidden_layers)]

    def _next_logits(self, ids: Tensor, layers: Sequence[Tensor], position: Tensor | None = None) -> Tensor:
        """The logits (B, vocab_size) of the token after `ids`, whose keys and values join the cache `layers`.

        `ids` is a prompt (B, T) that starts the cache, or one token (B, 1) at an int32 scalar `position`.
        """
        with wg.no_grad():
            return F.linear(self._features(ids, KeyValueCache(layers, position))[:, -1], self._head())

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
    ) -> Tensor:
        """The prompt `ids` followed by its continuation. Dropout is off, and no graph is recorded.

        A text that outgrows the model's context carries on from the latest half of that context.

        Args:
            temperature: Divides the logits before sampling; 0 picks the likeliest token. The default is 0,
                or 1 if `top_k`, `top_p` or `seed` is given.
            top_k: Samples only from this many of the likeliest tokens.
            top_p: Samples only from the fewest likeliest tokens whose probabilities add up to this.
            seed: Makes the sample repeatable, and leaves the state of `wg.random` alone.
            eos_token_id: Tokens that end a row, such as `model.config.eos_token_id`. A row that has ended
                repeats its last token until all have.

        >>> from wgtensor.models import GPT2, GPT2Config
        >>> model = GPT2(GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2))
        >>> model.generate([[1, 2, 3]], max_new_tokens=4).shape
        (1, 7)
        """
        prompt = self._prompt(ids)
        steps = self.generate_stream(
            prompt,
            max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            eos_token_id=eos_token_id,
        )
        return wg.tensor(np.concatenate([prompt, *(tokens[..., None] for tokens in steps)], axis=-1))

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
        sampler = _generation.Sampler.checked(temperature, top_k, top_p, seed)
        return _generation.continuation(self, self._prompt(ids), max_new_tokens, sampler, seed, eos_token_id)

    def _prompt(self, ids: ArrayLike) -> np.ndarray:
        return np.array(self._token_ids(ids.numpy() if isinstance(ids, Tensor) else ids, ".generate"), np.int32)

    @classmethod
    def _stored_config(cls, path: Path, changes: Mapping[str, Any]) -> Any:
        config_class, settings = cls._config_class, read_settings(path)
        if unknown := changes.keys() - settings - set(config_class._field_names()):
            raise TypeError(f"{cls.__name__}.from_pretrained: there is no setting named {min(unknown)!r}")
        try:
            return config_class.from_dict(settings | dict.fromkeys(config_class._dropout_fields, 0.0) | dict(changes))
        except ValueError as error:
            raise ValueError(f"{path / CONFIG if path.is_dir() else path}: {error}") from None

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, **config_changes: Any) -> Self:
        """Loads a model, as float32, from a Hugging Face name or folder, or from an llm.c model file.

        Keyword arguments replace its settings. Dropout is off unless it is asked for in that way.
        """
        config = cls._stored_config(locate(name_or_path), config_changes)
        path = locate(name_or_path, weights=True)
        stored = _weights.read_folder(path, cls._naming) if path.is_dir() else _llmc.read(path)[1]
        if config.num_hidden_layers > len(stored):
            raise ValueError(f"{path}: has {len(stored)} tensors, too few for {config.num_hidden_layers} layers")
        with nn.init.skipped():
            model = cls(config)
        _weights.fill(dict(model.named_parameters()), stored, cls._naming, path)
        model.source = path.resolve() if path.is_dir() else None
        return model

    def save_pretrained(self, folder: PathLike) -> None:
        """Writes a folder that `from_pretrained` and transformers load, with the tokenizer files of `source`.

        LoRA updates are merged into the weights that are written. Each file is replaced atomically.
        """
        folder = Path(folder).expanduser()
        _weights.write_folder(folder, self.config.to_dict(), merged_weights(self), self._naming, self.source)
