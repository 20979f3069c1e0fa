"""An RMS norm of one row and the product after it, in one kernel. Decoding a token waits mostly between kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from wgtensor.dtypes import float32, is_float
from wgtensor.kernels.core import allocate
from wgtensor.layout import ceil_div, next_power_of_two
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# A workgroup's sums, and the values of k in a load.
_SUMS, _WIDTH = 4, 8
_MAX_LANES = 128


class NormedRow(NamedTuple):
    """`rms_norm(x, gain + offset, eps)`, not yet computed."""

    x: Tensor
    gain: Tensor
    offset: float
    eps: float

    def fits(self, weights: Sequence[Tensor]) -> bool:
        """Whether `times` takes these (outputs, inputs) matrices."""
        caps, size = stream.caps, self.x.size
        if caps.is_cpu or size % _WIDTH or self.x.shape[-1:] != (size,) or self.gain.shape != (size,):
            return False
        if not all(each.size and each.shape == (len(weights[0]), size) for each in weights):
            return False
        return all(map(_is_plain, (self.x, self.gain, *weights))) and caps.allows("product_vector")

    def times(self, weights: Sequence[Tensor], activation: str = "") -> Tensor:
        """`row @ weights[0].T`. Given a WGSL function, that of it, times `row @ weights[1].T`."""
        caps, n, vectors = stream.caps, len(weights[0]), self.x.size // _WIDTH
        reads = {"x": self.x, "gain": self.gain} | dict(zip("bc", weights, strict=False))
        out = allocate((*self.x.shape[:-1], n), float32)
        stream.launch(
            kernel(
                "matmul/normed.wgsl",
                "matmul_normed",
                vec8=tuple(reads),
                fuses="out",
                lanes=min(max(next_power_of_two(vectors), 32), _MAX_LANES),
                subgroups=caps.subgroups and caps.allows("subgroup_sums"),
                activation=activation,
            ),
            ceil_div(n, _SUMS // len(weights)),
            reads=reads,
            writes={"out": out},
            params={"n": n, "vectors": vectors, "share": 1 / self.x.size, "offset": self.offset, "eps": self.eps},
            flops=2.0 * len(weights) * weights[0].size,
        )
        return out


def _is_plain(x: Tensor) -> bool:
    is_one_binding = x._storage.value.capacity <= stream.caps.binding_bytes
    return is_float(x.dtype) and x._layout.is_dense and not x._storage.is_packed and is_one_binding
