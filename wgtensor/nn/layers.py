"""The basic layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_float, as_tensor
from wgtensor.nn import functional as F
from wgtensor.nn import init
from wgtensor.nn.module import Module
from wgtensor.nn.parameter import Parameter
from wgtensor.ops.arrays.creation import ones, zeros
from wgtensor.ops.views import reshape


class Identity(Module):
    """Returns its input. It ignores its arguments, so it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: ArrayLike) -> Tensor:
        x = as_tensor(x, "Flatten")
        shape = x.shape or (1,)
        first, last = (layout.normalize_axis(axis, len(shape), "Flatten") for axis in (self.start_dim, self.end_dim))
        if first > last:
            raise ValueError(f"Flatten: start_dim {self.start_dim} is after end_dim {self.end_dim} in shape {shape}")
        return reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Linear(Module):
    """`x @ weight.T + bias`, with a weight of shape (out_features, in_features).

    >>> nn.Linear(4, 3)(wg.ones((2, 4))).shape
    (2, 3)
    """

    bias: Parameter | None

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.out_features, self.in_features = shape = layout.as_shape((out_features, in_features), "Linear")
        self.weight = Parameter(zeros(shape))
        self.register_parameter("bias", Parameter(zeros(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and bias uniformly from ±1/√in_features."""
        _draw_by_fan_in(self, self.in_features)

    def forward(self, x: ArrayLike) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Bilinear(Module):
    """For each output, `input1 @ weight[output] @ input2 + bias[output]`."""

    bias: Parameter | None

    def __init__(self, in1_features: int, in2_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        shape = layout.as_shape((out_features, in1_features, in2_features), "Bilinear")
        self.out_features, self.in1_features, self.in2_features = shape
        self.weight = Parameter(zeros(shape))
        self.register_parameter("bias", Parameter(zeros(out_features)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and bias uniformly from ±1/√in1_features."""
        _draw_by_fan_in(self, self.in1_features)

    def forward(self, input1: ArrayLike, input2: ArrayLike) -> Tensor:
        a, b = as_tensor(input1, "Bilinear"), as_tensor(input2, "Bilinear")
        outputs, first, second = self.weight.shape
        if a.shape[-1:] != (first,) or b.shape != (*a.shape[:-1], second):
            raise ValueError(f"Bilinear: needs shapes (..., {first}) and (..., {second}), not {a.shape} and {b.shape}")
        halfway = F.linear(b, self.weight.reshape(outputs * first, second)).reshape(*a.shape[:-1], outputs, first)
        out = (halfway @ a[..., None])[..., 0]
        return out if self.bias is None else (out + self.bias).astype(out.dtype, copy=False)

    def extra_repr(self) -> str:
        sizes = f"in1_features={self.in1_features}, in2_features={self.in2_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


def _draw_by_fan_in(layer: Linear | Bilinear, fan_in: int) -> None:
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    init.uniform_(layer.weight, -bound, bound)
    if layer.bias is not None:
        init.uniform_(layer.bias, -bound, bound)


class Embedding(Module):
    """Looks up a row of `weight` for each id. Row `padding_idx` starts at zero and gets no gradient.

    >>> nn.Embedding(10, 4)([[1, 2, 1]]).shape
    (1, 3, 4)
    """

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = layout.as_shape((num_embeddings, embedding_dim), "Embedding")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx {padding_idx} is out of range for {num_embeddings} rows")
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.weight = Parameter(zeros(shape))
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: ArrayLike, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer whose weight is the given matrix, which is trained only without `freeze`."""
        weight = Parameter(as_float(embeddings, "Embedding.from_pretrained"), requires_grad=not freeze)
        if weight.ndim != 2:
            raise ValueError(f"Embedding.from_pretrained: needs a matrix, not shape {weight.shape}")
        with init.skipped():
            layer = cls(weight.shape[0], weight.shape[1], padding_idx)
        layer.weight = weight
        return layer

    def reset_parameters(self) -> None:
        """Draws the weight from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx, ...])

    def forward(self, ids: ArrayLike) -> Tensor:
        return F.embedding(ids, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class _Norm(Module):
    weight: Parameter | None

    def __init__(self, normalized_shape: int | Sequence[int], eps: Any, elementwise_affine: bool) -> None:
        super().__init__()
        self.normalized_shape = layout.as_shape(normalized_shape, type(self).__name__)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", Parameter(ones(self.normalized_shape)) if elementwise_affine else None)

    def reset_parameters(self) -> None:
        """Sets the weight to ones, and any bias to zeros."""
        for name, parameter in self.named_parameters():
            init.constant_(parameter, 1 if name == "weight" else 0)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class LayerNorm(_Norm):
    """Gives the last axes zero mean and unit variance, then scales and shifts them."""

    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)
        has_bias = elementwise_affine and bias
        self.register_parameter("bias", Parameter(zeros(self.normalized_shape)) if has_bias else None)

    def forward(self, x: ArrayLike) -> Tensor:
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides the last axes by their root mean square, then scales them."""

    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)

    def forward(self, x: ArrayLike) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class Dropout(Module):
    """In training mode, zeroes each element with probability `p` and scales up the rest.

    `inplace` is accepted and ignored: fusion already saves that memory.
    """

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p must be between 0 and 1, not {p}")
        self.p = p

    def forward(self, x: ArrayLike) -> Tensor:
        return F.dropout(x, self.p, self.p > 0 and self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
