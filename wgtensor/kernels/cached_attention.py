"""Attention of one new token over a key-value cache, at a position that only the device knows."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from wgtensor.dtypes import float32
from wgtensor.kernels.core import allocate, dense
from wgtensor.kernels.flash import Scoring
from wgtensor.layout import ceil_div, next_power_of_two
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.stream import Fault, kernel, stream
from wgtensor.stream.instructions import Param

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_MAX_LANES = 256
# Narrow workgroups are faster on a CPU.
_CPU_LANES = 16
# Joining splits takes another dispatch, which pays where a cache of more tiles than this is half full.
_UNSPLIT_TILES = 6
_MAX_SPLITS = 32
# Mesa stops an invocation after 65,535 loop trips.
_MAX_TRIPS = 60000
_FULL = Fault(IndexError, "cached_attention: position {value} is outside a cache of {limit} tokens")


class _Plan(NamedTuple):
    """The constants of `cached.wgsl`."""

    #: The elements in a vector, and the vectors in a row.
    width: int
    columns: int
    #: The lanes, as slices of `run` each.
    lanes: int
    slices: int
    run: int
    #: The keys that a slice, and the workgroup, take at a step.
    depth: int
    tile: int
    #: The distance between keys' terms in workgroup memory, odd against bank conflicts.
    pitch: int


@lru_cache(maxsize=64)
def _plan(caps: Capabilities, size: int) -> _Plan:
    width = 4 if size % 4 == 0 else 1
    columns = size // width
    if columns > _MAX_LANES:
        raise ValueError(f"cached_attention: heads of size {size} are wider than the limit of {_MAX_LANES * width}")
    run = max(next_power_of_two(columns), 4)
    depth = 16 if caps.profile.registers > 128 and caps.workgroup_bytes >= 32768 else 8
    lanes = max(run, _CPU_LANES) if caps.is_cpu else _MAX_LANES
    return _Plan(width, columns, lanes, lanes // run, run, depth, depth * lanes // run, run + 1)


def _splits(plan: _Plan, planes: int, keys: int) -> int:
    """How many workgroups share a head's keys: enough to keep every core busy."""
    caps, tiles = stream.caps, ceil_div(keys, plan.tile)
    wanted = 1 if caps.is_cpu or tiles <= _UNSPLIT_TILES else min(ceil_div(2 * caps.cores, planes), tiles, _MAX_SPLITS)
    trips = tiles * ceil_div(plan.tile, plan.lanes) * (plan.columns + 4)
    return max(wanted, ceil_div(trips, _MAX_TRIPS))


def can_rotate(cache: Tensor, first: Tensor | None) -> bool:
    """Whether `attend_one` has bindings left for the angles."""
    return 8 + (first is not None) + stream.caps.parts(cache._storage.value.capacity) <= stream.caps.max_bindings


def attend_one(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cache: Tensor,
    position: Tensor,
    first: Tensor | None,
    scoring: Scoring,
    rotation: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """The arguments are those of `cached_attention`, already checked. All heads have the same angles."""
    (batch, heads, _, size), capacity = q.shape, cache.shape[3]
    plan, window = _plan(stream.caps, size), min(scoring.window or capacity, capacity)
    splits = _splits(plan, batch * heads, window)
    rows = {"q": q, "k": k, "v": v} | ({"cosines": rotation[0], "sines": rotation[1]} if rotation else {})
    params: dict[str, Param] = {
        "heads": heads,
        "sharing": heads // k.shape[1],
        "splits": splits,
        "capacity": capacity,
        "window": window,
        "values_start": cache.size // 2 // plan.width,
        "position_step": int(position.size > 1),
        "pairs": rotation[0].shape[-1] if rotation else 0,
        "scale": scoring.scale,
        "softcap": scoring.softcap or 0.0,
    }
    for name, x in rows.items():
        place = x._layout
        to_batch, to_head = (place.strides[axis] if x.ndim == 4 and x.shape[axis] > 1 else 0 for axis in (0, 1))
        params |= {f"{name}_start": place.offset, f"{name}_batch": to_batch, f"{name}_head": to_head}
        params[f"{name}_step"] = place.strides[-1]
    out = allocate(q.shape, q.dtype)
    parts = allocate((batch * heads * splits, size + 2), float32) if splits > 1 else out
    stream.launch(
        kernel(
            "attention/cached.wgsl",
            "cached_attention",
            vec4=("cache",) if plan.width == 4 else (),
            fuses="out" if splits == 1 else None,
            t=plan,
            is_capped=scoring.softcap is not None,
            is_split=splits > 1,
        ),
        batch * heads * splits,
        reads=rows | {"position": dense(position)} | ({} if first is None else {"first": dense(first)}),
        writes={"out": parts},
        updates={"cache": cache},
        params=params,
        flops=4.0 * q.size * window,
        fault=_FULL,
    )
    if splits > 1:
        stream.launch(
            kernel("attention/join_splits.wgsl", "cached_attention_join", fuses="out"),
            ceil_div(out.size, 64),
            reads={"parts": parts},
            writes={"out": out},
            params={"count": out.size, "size": size, "splits": splits},
        )
    return out
