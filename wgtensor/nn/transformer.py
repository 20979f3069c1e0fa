"""Transformer blocks, stacks of them, and the encoder and decoder together."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.nn import functional as F
from wgtensor.nn import init
from wgtensor.nn.attention import MultiheadAttention, causal_mask
from wgtensor.nn.containers import ModuleList
from wgtensor.nn.layers import Dropout, LayerNorm, Linear
from wgtensor.nn.module import Module

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu}


class _Block(Module):
    """Attention layers and then a two-layer MLP. Each has a residual connection, a layer norm and dropout."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        num_kv_heads: int | None = None,
    ) -> None:
        super().__init__()
        if not callable(activation) and activation not in _ACTIVATIONS:
            raise ValueError(
                f'{type(self).__name__}: activation must be "relu", "gelu" or a function, not {activation!r}'
            )
        for name in self._attentions:
            self.add_module(
                name,
                MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, num_kv_heads=num_kv_heads),
            )
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm_first = norm_first
        branches = range(1, len(self._attentions) + 2)
        for number in branches:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
        for number in branches:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]

    def _residual(self, x: Tensor, branch: Callable[[Tensor], Tensor], norm: Module, dropout: Module) -> Tensor:
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    attention: Module, memory: Tensor | None, mask: ArrayLike | None, padding: ArrayLike | None, is_causal: bool
) -> Callable[[Tensor], Tensor]:
    def attend(x: Tensor) -> Tensor:
        keys = x if memory is None else memory
        return attention(
            x, keys, keys, key_padding_mask=padding, need_weights=False, attn_mask=mask, is_causal=is_causal
        )[0]

    return attend


class TransformerEncoderLayer(_Block):
    """Self-attention and a two-layer MLP, each with a residual connection and a layer norm.

    With `norm_first=True`, and called with `is_causal=True`, it is a GPT block.

    >>> block = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True, norm_first=True)
    >>> block(wg.ones((3, 5, 8)), is_causal=True).shape
    (3, 5, 8)
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: ArrayLike,
        src_mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """The masks are `MultiheadAttention`'s `attn_mask` and `key_padding_mask`."""
        x = as_tensor(src, "TransformerEncoderLayer")
        attend = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(x, attend, self.norm1, self.dropout1)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_Block):
    """As `TransformerEncoderLayer`, with attention to an encoder's output between its two parts."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """The `tgt` options serve self-attention, and the `memory` ones the attention to `memory`."""
        x, memory = (as_tensor(each, "TransformerDecoderLayer") for each in (tgt, memory))
        attend = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        recall = _attending(self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        x = self._residual(x, attend, self.norm1, self.dropout1)
        x = self._residual(x, recall, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        (self.num_layers,) = layout.as_shape((num_layers,), type(self).__name__)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _through_layers(self, x: Any, *args: Any, **options: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **options)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of a layer, which start with its weights, and then `norm`.

    `enable_nested_tensor` and `mask_check` choose among PyTorch's code paths, and change nothing here.

    >>> encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    >>> encoder(wg.ones((3, 5, 8))).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: ArrayLike,
        mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        """Each layer gets the masks."""
        mask, padding = _on_device("TransformerEncoder", mask, src_key_padding_mask)
        return self._through_layers(src, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """`num_layers` copies of a `TransformerDecoderLayer`, which start with its weights, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: ArrayLike,
        memory: ArrayLike,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Each layer gets `memory` and the masks."""
        given = memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        memory, *masks = _on_device("TransformerDecoder", *given)
        names = "tgt_mask", "memory_mask", "tgt_key_padding_mask", "memory_key_padding_mask"
        options = dict(zip(names, masks, strict=True), tgt_is_causal=bool(tgt_is_causal))
        return self._through_layers(tgt, memory, **options, memory_is_causal=memory_is_causal)


def _on_device(op: str, *arrays: ArrayLike | None) -> list[Any]:
    """One upload serves every layer."""
    return [None if each is None else as_tensor(each, op) for each in arrays]


class Transformer(Module):
    """An encoder and a decoder, each of which ends with a layer norm. Matrices start from `init.xavier_uniform_`.

    >>> model = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    >>> model(wg.ones((3, 5, 8)), wg.ones((3, 4, 8)), tgt_is_causal=True).shape
    (3, 4, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first

        def side(custom: Module | None, stack: Any, block: type[_Block], count: int) -> Module:
            if custom is not None:
                return custom
            layer = block(
                d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first, bias
            )
            return stack(layer, count, LayerNorm(d_model, layer_norm_eps, bias=bias))

        self.encoder = side(custom_encoder, TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = side(custom_decoder, TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: ArrayLike,
        tgt: ArrayLike,
        src_mask: ArrayLike | None = None,
        tgt_mask: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        src_key_padding_mask: ArrayLike | None = None,
        tgt_key_padding_mask: ArrayLike | None = None,
        memory_key_padding_mask: ArrayLike | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        """Encodes `src`, and decodes `tgt` with that as its memory."""
        memory = self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The causal mask, to add to scores: minus infinity above the diagonal, and zeros elsewhere."""
        mask = causal_mask(layout.as_shape((sz, sz), "generate_square_subsequent_mask"))
        mask = mask if device is None else mask.to_device(device)
        return mask.astype(dtypes.float32 if dtype is None else dtype, copy=False)
