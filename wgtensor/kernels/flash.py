"""Launches the flash attention kernels, with no gradient. Tensors here are (batch, heads, positions, size)."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from wgtensor import layout
from wgtensor.dtypes import DType, float16, float32
from wgtensor.kernels.core import allocate, converted, with_layout
from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import kernel, stream
from wgtensor.stream.instructions import Param

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

Stage: TypeAlias = Literal["forward", "queries", "keys"]

#: The widest head whose rows the kernels can keep in registers.
MAX_HEAD_SIZE = 256
#: The serial kernel makes a loop trip for each streamed row, and Mesa stops at 65,535.
MAX_SERIAL_STEPS = 65000
_MATRIX_PRODUCTS = {"forward": 2, "queries": 3, "keys": 4}


class Blocking(NamedTuple):
    """The shape of a kernel, which is `wgsl/attention/<family>.wgsl`."""

    family: Literal["serial", "tiled", "matrices"]
    rows: int
    columns: int = 32
    lane_rows: int = 1


def _matrices_bytes(stage: Stage, rows: int, columns: int, size: int) -> int:
    sums = max(size, columns if stage == "forward" else 2 * columns) // 4 + 1
    weights = (columns // 8 + 1) * (2 if stage == "keys" else 1)
    return 16 * (2 * columns * (size // 8 + 1) + rows * (sums + weights) + columns)


def _tiled_bytes(stage: Stage, rows: int, size: int) -> int:
    kept = size + 8 if stage == "forward" else 2 * size
    return 4 * (rows * (kept + 32) + 32 * round_up(size, 32))


@lru_cache(maxsize=256)
def blocking(caps: Capabilities, stage: Stage, dtype: DType, size: int) -> Blocking:
    units = caps.matrices
    if dtype is float16 and units is not None and units.subgroup_size // units.m in (1, 2) and size % 16 == 0:
        for rows, columns in ((4, 4), (4, 2), (2, 2)) if stage == "forward" else ((4, 2), (2, 2)):
            choice = Blocking("matrices", rows * units.m, columns * units.m)
            if _matrices_bytes(stage, choice.rows, choice.columns, size) <= caps.workgroup_bytes:
                return choice
    if not caps.is_cpu:
        # Workgroup memory limits how many groups run at once, so many lanes with few rows each hide latency best.
        for rows, lane_rows in caps.profile.attention:
            if _tiled_bytes(stage, rows, size) <= caps.workgroup_bytes:
                return Blocking("tiled", rows, lane_rows=lane_rows)
    return Blocking("serial", 8 if caps.is_cpu else 64)


def aligned(x: Tensor) -> Tensor:
    """`x`, or a copy if its rows cannot be read as vectors."""
    width = 8 if x.dtype is float16 and x.shape[-1] % 8 == 0 else 4
    place = x._layout
    steps = [stride for size, stride in zip(place.shape[:-1], place.strides, strict=False) if size > 1]
    is_aligned = place.strides[-1] == 1 and all(step % width == 0 for step in (place.offset, *steps))
    return x if is_aligned else converted(x)


def by_position(like: Tensor) -> Tensor:
    """A blank tensor whose heads lie side by side, so that merging them afterwards copies nothing."""
    batch, heads, positions, size = like.shape
    out = allocate((batch, positions, heads, size), like.dtype)
    return with_layout(out, layout.permute(out._layout, (0, 2, 1, 3)))


def _strides(name: str, x: Tensor) -> dict[str, Param]:
    place = x._layout
    batch, head, step, _ = place.strides
    return {f"{name}_start": place.offset, f"{name}_batch": batch, f"{name}_head": head, f"{name}_step": step}


class Scoring(NamedTuple):
    """How a dot product becomes a score, and which keys a query sees."""

    scale: float
    causal: bool = False
    #: With `causal`, the number of keys that a query sees, its own included.
    window: int | None = None
    softcap: float | None = None
    #: The first query's position among the keys.
    offset: int = 0


class Attention:
    """One call's settings. `mask` is added to the scores, and has their shape."""

    def __init__(self, causal: bool, scale: float) -> None:
        self._causal, self._scale = causal, scale

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The output, and for each of its rows the statistics that backward needs."""
        out, statistics = by_position(q), allocate((*q.shape[:3], 4), float32)
        self._launch("forward", {"q": q, "k": k, "v": v}, mask, statistics, {"out": out}, is_new=True)
        return out, statistics

    def backward(
        self, inputs: dict[str, Tensor], mask: Tensor | None, out: Tensor, statistics: Tensor, slopes: dict[str, Tensor]
    ) -> None:
        """Fills the blank `slopes` dq, dk and dv, from q, k, v and the output's gradient g.

        dk and dv have as many heads as q. They share one storage, and dq may lie in it too.
        """
        rows, size = statistics.size // 4, out.shape[-1]
        with_delta = allocate(statistics.shape, float32)
        starts = {
            f"{name}_rows": layout.strided(x.shape[:3], x._layout.strides[:3], x._layout.offset)
            for name, x in (("y", out), ("g", inputs["g"]))
        }
        stream.launch(
            kernel("attention/delta.wgsl", "attention_delta", vec4=("y", "g", "statistics", "out")),
            ceil_div(rows, 32),
            reads={"y": out, "g": inputs["g"], "statistics": statistics},
            writes={"out": with_delta},
            params={"rows": rows, "vectors": size // 4, **starts},
        )
        dq, dk, dv = slopes["dq"], slopes["dk"], slopes["dv"]
        self._launch("keys", inputs, mask, with_delta, {"dk": dk, "dv": dv}, is_new=True)
        self._launch("queries", inputs, mask, with_delta, {"dq": dq}, is_new=dq._storage is not dk._storage)

    def _launch(
        self,
        stage: Stage,
        inputs: dict[str, Tensor],
        mask: Tensor | None,
        statistics: Tensor,
        results: dict[str, Tensor],
        is_new: bool,
    ) -> None:
        (batch, heads, queries, size), (_, key_heads, keys, _) = inputs["q"].shape, inputs["k"].shape
        choice = blocking(stream.caps, stage, inputs["q"].dtype, size)
        params: dict[str, Param] = {"batch": batch, "heads": heads, "sharing": heads // key_heads}
        params |= {"queries": queries, "keys": keys, "scale": self._scale}
        for name, x in (inputs | results).items():
            params |= _strides(name, x)
        reads = inputs | ({} if stage == "forward" else {"statistics": statistics})
        writes = {"statistics": statistics} if stage == "forward" else {}
        if mask is not None:
            reads["mask"] = mask
            params |= _strides("mask", mask) | {"mask_key": mask._layout.strides[3]}
        result = {"result": next(iter(results.values()))}
        on_matrices = choice.family == "matrices"
        stream.launch(
            kernel(
                f"attention/{choice.family}.wgsl",
                f"attention_{choice.family}_{stage}",
                vec4=("statistics", "result", *(() if on_matrices else inputs)),
                packed=tuple(inputs) if on_matrices else (),
                t=choice,
                stage=stage,
                size=size,
                causal=self._causal,
            ),
            batch * heads * ceil_div(keys if stage == "keys" else queries, choice.rows),
            reads=reads,
            writes=writes | result if is_new else writes,
            updates={} if is_new else result,
            params=params,
            flops=_MATRIX_PRODUCTS[stage] * batch * heads * queries * keys * size * (1.0 if self._causal else 2.0),
        )
