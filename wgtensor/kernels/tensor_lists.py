"""Kernels over all of a model's gradients, several tensors a dispatch. They record no history."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout
from wgtensor.graph.modes import no_grad
from wgtensor.kernels.core import allocate, compute, dense, filled, with_layout
from wgtensor.kernels.reducer import reduce
from wgtensor.layout import ceil_div
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The most tensors in a dispatch. Each adds to the compile, which costs a CPU more than dispatches do.
_BATCH, _CPU_BATCH = 28, 7
_NAMES = tuple(f"x{number}" for number in range(_BATCH))
_SPAN = 4096
# The square of the largest float32 times this, summed 2**31 times, is still finite.
_SHRINK = 2.0**-80


def is_whole(x: Tensor) -> bool:
    """Whether `x` is all of its storage, in order."""
    return x._layout.is_dense and x._layout.size == x._storage.value.size


def _geometry() -> tuple[int, int]:
    """The elements and the lanes of a workgroup."""
    caps = stream.caps
    return min(_SPAN, caps.part_bytes // 4), 8 if caps.is_cpu else 256


def _launches(name: str, tensors: Iterable[Tensor], **constants: Any) -> Iterator[tuple[Any, int, Any, Any]]:
    """(kernel, groups, tensors by name, params) for each batch. A tensor past one binding goes alone."""
    (span, lanes), limit = _geometry(), stream.caps.binding_bytes
    small: list[Tensor] = []
    batches = []
    for x in tensors:
        if x._storage.value.capacity > limit:
            batches.append([x])
        else:
            small.append(x)
    most = min(_CPU_BATCH if stream.caps.is_cpu else _BATCH, stream.caps.max_bindings - 1)
    batches += [small[start : start + most] for start in range(0, len(small), most)]
    for batch in batches:
        names = _NAMES[: len(batch)]
        starts = list(itertools.accumulate([ceil_div(x.size, span) for x in batch], initial=0))
        params = {f"start{number}": start for number, start in enumerate(starts)}
        params |= {f"size{number}": x.size for number, x in enumerate(batch)}
        described = kernel(
            f"optim/{name}.wgsl",
            f"gradient_{name}",
            vec4=names,
            span=span,
            streams=names if len(batch) == 1 else (),
            count=len(batch),
            vectors=span // 4,
            lanes=lanes,
            **constants,
        )
        yield described, starts[-1], dict(zip(names, batch, strict=True)), params


def _sums_of_squares(tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The sum of the squares of float tensors, and the same for the tensors times `_SHRINK`."""
    (span, lanes), per_lane = _geometry(), stream.caps.is_cpu
    rows_per_group = lanes if per_lane else 1
    sums = allocate((sum([ceil_div(x.size, span) for x in tensors]) * rows_per_group, 2), dtypes.float32)
    place = 0
    for described, groups, batch, params in _launches(
        "squares", [dense(x) for x in tensors if x.size], per_lane=per_lane
    ):
        params |= {"place": place, "shrink": _SHRINK}
        outputs: Any = {"updates" if place else "writes": {"sums": sums}}
        stream.launch(described, groups, reads=batch, params=params, **outputs)
        place += groups * rows_per_group
    totals = reduce(sums, "sum", (0,))
    return with_layout(totals, layout.strided((), (), 0)), with_layout(totals, layout.strided((), (), 1))


def euclidean_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The 2-norm of all the elements. It overflows only if the norm itself does."""
    plain, small = _sums_of_squares(tensors)
    code = "select(float_sqrt(small) * grow, float_sqrt(plain), is_finite(plain))"
    return compute("norm", code, dtypes.float32, plain=plain, small=small, grow=1 / _SHRINK)


def any_not_finite(tensors: Sequence[Tensor]) -> Tensor:
    """Whether any element is NaN or infinite, for one read of each."""
    if not tensors:
        return filled((), False, dtypes.bool_)
    return compute("not_finite", "!is_finite(small)", dtypes.bool_, small=_sums_of_squares(tensors)[1])


def rescale(tensors: Iterable[Tensor], factor: Tensor) -> None:
    """Multiplies each tensor in place by a dense float32 scalar. One that is listed twice changes once."""
    whole = {}
    for x in {id(each): each for each in tensors if each.size}.values():
        if is_whole(x):
            whole[x._storage] = x
        else:
            with no_grad():
                x *= factor
    for described, groups, batch, params in _launches("rescale", whole.values()):
        stream.launch(described, groups, reads={"factor": factor}, updates=batch, params=params)
