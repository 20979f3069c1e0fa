"""Launches the flash attention kernels, with no gradient. Tensors here are (batch, heads, positions, size)."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType, float16, float32, uint32
from wgtensor.kernels.core import allocate, converted, with_layout
from wgtensor.kernels.flash_plans import Stage, plan_for
from wgtensor.layout import ceil_div
from wgtensor.stream import Fault, kernel, stream
from wgtensor.stream.instructions import Param

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: The widest head whose rows the kernels can keep in registers.
MAX_HEAD_SIZE = 256
# The serial kernel makes up to ten loop trips for eight streamed rows, and Mesa stops at 65,535.
_MAX_SERIAL_STEPS = 52000
_MATRIX_PRODUCTS = {"forward": 2, "queries": 3, "keys": 4}
# The workgroups for each core that a bundle of heads should have, so that its long and short blocks even out.
_BUNDLE_GROUPS = 4
_DECREASING = Fault(ValueError, "attention: segments must not decrease, but do at position {value} of row {limit}")


class Scoring(NamedTuple):
    """How a dot product becomes a score, and which keys a query sees."""

    scale: float
    causal: bool = False
    #: With `causal`, the number of keys that a query sees, its own included.
    window: int | None = None
    softcap: float | None = None
    #: The first query's position among the keys.
    offset: int = 0


def fits(dtype: DType, size: int, positions: int) -> bool:
    """Whether the kernels can take heads of this size, a multiple of 4, and this many queries or keys."""
    return size <= MAX_HEAD_SIZE and (
        positions <= _MAX_SERIAL_STEPS or plan_for(stream.caps, "keys", dtype, size).family != "serial"
    )


def aligned(x: Tensor) -> Tensor:
    """`x`, or a copy if its rows cannot be read as vectors."""
    width = 8 if x.dtype is float16 and x.shape[-1] % 8 == 0 else 4
    place = x._layout
    steps = [stride for size, stride in zip(place.shape[:-1], place.strides, strict=False) if size > 1]
    is_aligned = place.strides[-1] == 1 and all(step % width == 0 for step in (place.offset, *steps))
    return x if is_aligned else converted(x)


def by_position(like: Tensor) -> Tensor:
    """A new tensor whose heads lie side by side, so that merging them afterwards copies nothing."""
    batch, heads, positions, size = like.shape
    out = allocate((batch, positions, heads, size), like.dtype)
    return with_layout(out, layout.permute(out._layout, (0, 2, 1, 3)))


def example_bounds(segments: Tensor) -> Tensor:
    """For each of (rows, positions) example numbers, where that example starts and ends. It checks their order."""
    out, place = allocate((*segments.shape, 2), uint32), segments._layout
    stream.launch(
        kernel("attention/examples.wgsl", "attention_examples"),
        ceil_div(segments.size, 64),
        reads={"segments": segments},
        writes={"out": out},
        params={
            "count": segments.size,
            "positions": segments.shape[1],
            "start": place.offset,
            "row_step": place.strides[0],
            "step": place.strides[1],
        },
        fault=_DECREASING,
    )
    return out


@lru_cache(maxsize=1024)
def _strides(name: str, place: layout.Layout, width: int) -> dict[str, Param]:
    """Where the rows of a tensor lie, in vectors of `width` elements."""
    start, batch, head, step = (each // width for each in (place.offset, *place.strides[:3]))
    return {f"{name}_start": start, f"{name}_batch": batch, f"{name}_head": head, f"{name}_step": step}


class Attention(NamedTuple):
    """One call's settings."""

    scoring: Scoring
    #: It is added to the scores, and broadcasts to them.
    mask: Tensor | None = None
    #: From `example_bounds`.
    examples: Tensor | None = None

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and for each of its rows the statistics that backward needs."""
        out, statistics = by_position(q), allocate((*q.shape[:3], 4), float32)
        self._launch("forward", {"q": q, "k": k, "v": v}, statistics, {"out": out}, is_new=True)
        return out, statistics

    def backward(
        self, inputs: dict[str, Tensor], out: Tensor, statistics: Tensor, gradients: dict[str, Tensor]
    ) -> None:
        """Fills the new tensors dq, dk and dv in `gradients`, from q, k, v and the output's gradient g.

        dk and dv have as many heads as q. They share one storage, and dq may lie in it too.
        """
        (batch, heads, queries, size), with_delta = out.shape, allocate(statistics.shape, float32)
        sizes = {"rows": batch * heads * queries, "heads": heads, "queries": queries, "vectors": size // 4}
        stream.launch(
            kernel("attention/delta.wgsl", "attention_delta", vec4=("y", "g", "statistics", "out")),
            ceil_div(sizes["rows"], 32),
            reads={"y": out, "g": inputs["g"], "statistics": statistics},
            writes={"out": with_delta},
            params={**sizes, **_strides("y", out._layout, 4), **_strides("g", inputs["g"]._layout, 4)},
        )
        dq, dk, dv = gradients["dq"], gradients["dk"], gradients["dv"]
        self._launch("keys", inputs, with_delta, {"dk": dk, "dv": dv}, is_new=True)
        self._launch("queries", inputs, with_delta, {"dq": dq}, is_new=dq._storage is not dk._storage)

    def _launch(
        self, stage: Stage, inputs: dict[str, Tensor], statistics: Tensor, results: dict[str, Tensor], is_new: bool
    ) -> None:
        (batch, heads, queries, size), (_, key_heads, keys, _) = inputs["q"].shape, inputs["k"].shape
        scale, causal, window, softcap, offset = self.scoring
        plan = plan_for(stream.caps, stage, inputs["q"].dtype, size)
        blocks = ceil_div(keys if plan.keeps_keys else queries, plan.rows)
        everything = max(offset + queries, keys)
        reach = min(window or everything, everything)
        params: dict[str, Param] = {
            "batch": batch,
            "heads": heads,
            "sharing": heads // key_heads,
            "bundle": ceil_div(_BUNDLE_GROUPS * stream.caps.cores, blocks),
            "queries": queries,
            "keys": keys,
            "offset": offset,
            "behind": reach - 1,
            "ahead": 0 if causal else everything,
            "scale": scale,
            "softcap": softcap or 0.0,
        }
        for name, x in (inputs | results).items():
            params |= _strides(name, x._layout, 4 if name in results else plan.width)
        reads = inputs | ({} if stage == "forward" else {"statistics": statistics})
        writes = {"statistics": statistics} if stage == "forward" else {}
        if self.mask is not None:
            reads["mask"] = self.mask
            # The kernels step along every axis of the scores, so an axis of size 1 needs a stride of 0.
            mask = layout.broadcast(self.mask._layout, self.mask.shape, "attention")
            params |= _strides("mask", mask, 1) | {"mask_key": mask.strides[3]}
        if self.examples is not None:
            reads["examples"] = self.examples
            params["examples_batch"] = keys if self.examples.shape[0] > 1 else 0
        result = {"result": next(iter(results.values()))}
        keys_seen = min(reach, offset + queries / 2, keys) if causal else keys
        stream.launch(
            kernel(
                f"attention/{plan.family}.wgsl",
                f"attention_{plan.family}_{stage}",
                vec4=("statistics", "result", *(inputs if plan.width == 4 else ())),
                packed=tuple(inputs) if plan.width == 8 else (),
                t=plan,
                is_capped=softcap is not None,
            ),
            batch * heads * blocks,
            reads=reads,
            writes=writes | result if is_new else writes,
            updates={} if is_new else result,
            params=params,
            flops=2.0 * _MATRIX_PRODUCTS[stage] * batch * heads * queries * keys_seen * size,
        )
