"""Pooling. Maxima and averages are separable, so each is a pass along one axis after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from wgtensor import layout
from wgtensor.dtypes import DType, float32, int32
from wgtensor.graph.nodes import needs_grad
from wgtensor.kernels.core import ArrayLike, allocate, as_float, compute, dense, with_layout
from wgtensor.kernels.product import sum_splits
from wgtensor.kernels.windows import PerAxis, Window, check_rank, per_axis
from wgtensor.layout import Shape, ceil_div
from wgtensor.ops.arrays.indexing import take_along_axis
from wgtensor.ops.arrays.selection import elements_along, gather
from wgtensor.ops.batching import Level
from wgtensor.ops.op import Op, Result, public_op
from wgtensor.stream import kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

# The longest loop in one lane, for accuracy and for Mesa's loop limit.
_MAX_RUN = 1024


@public_op
def max_pool1d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, for (batch, channels, length).

    >>> F.max_pool1d([[1.0, 3.0, 2.0, 0.0]], 2).tolist()
    [[3.0, 2.0]]
    """
    return _max_pool("max_pool1d", 1, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


@public_op
def max_pool2d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of (batch, channels, height, width), or NaN if it holds one.

    `stride` defaults to `kernel_size`, and `ceil_mode` keeps a last, partial window. With `return_indices` the
    result is a pair, whose second part is each maximum's flat index within its channel.
    """
    return _max_pool("max_pool2d", 2, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


@public_op
def max_pool3d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, for (batch, channels, depth, height, width)."""
    return _max_pool("max_pool3d", 3, input, (kernel_size, stride, padding, dilation, ceil_mode), return_indices)


@public_op
def avg_pool1d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """As `avg_pool2d`, for (batch, channels, length)."""
    return _avg_pool("avg_pool1d", 1, input, (kernel_size, stride, padding, 1, ceil_mode), count_include_pad, None)


@public_op
def avg_pool2d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (batch, channels, height, width), or its sum over `divisor_override`.

    `stride` defaults to `kernel_size`, and `ceil_mode` keeps a last, partial window.
    """
    settings = (kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool2d", 2, input, settings, count_include_pad, divisor_override)


@public_op
def avg_pool3d(
    input: ArrayLike,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """As `avg_pool2d`, for (batch, channels, depth, height, width)."""
    settings = (kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool("avg_pool3d", 3, input, settings, count_include_pad, divisor_override)


@public_op
def adaptive_avg_pool1d(input: ArrayLike, output_size: PerAxis) -> Tensor:
    """As `adaptive_avg_pool2d`, for (batch, channels, length)."""
    return _adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size)


@public_op
def adaptive_avg_pool2d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Tensor:
    """Means over the windows that turn the height and width into `output_size`, where None keeps a size.

    >>> F.adaptive_avg_pool2d(wg.ones((2, 3, 7, 5)), (2, None)).shape
    (2, 3, 2, 5)
    """
    return _adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size)


@public_op
def adaptive_avg_pool3d(input: ArrayLike, output_size: int | Sequence[int | None]) -> Tensor:
    """As `adaptive_avg_pool2d`, for (batch, channels, depth, height, width)."""
    return _adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size)


@public_op
def adaptive_max_pool1d(input: ArrayLike, output_size: PerAxis, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, for (batch, channels, length)."""
    return _adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size, return_indices)


@public_op
def adaptive_max_pool2d(input: ArrayLike, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """Maxima over the windows of `adaptive_avg_pool2d`. `return_indices` is as in `max_pool2d`."""
    return _adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size, return_indices)


@public_op
def adaptive_max_pool3d(input: ArrayLike, output_size: int | Sequence[int | None], return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, for (batch, channels, depth, height, width)."""
    return _adaptive_max_pool("adaptive_max_pool3d", 3, input, output_size, return_indices)


class _Pass(NamedTuple):
    """The windows along one axis, as `wgsl/pool/windows.wgsl` reads them."""

    kind: Literal["max", "average", "adaptive", "adaptive_max"]
    length: int
    positions: int
    span: int
    #: Windows start `stride / parts` apart.
    stride: int
    parts: int = 1
    dilation: int = 1
    before: int = 0
    counts_padding: int = 0
    #: If not 0, what averages divide by.
    divisor: float = 0.0


def _passes(name: str, rank: int, shape: Shape, kind: Literal["max", "average"], settings: Any) -> list[_Pass]:
    check_rank(shape, rank, name)
    kernel_size, stride, padding, dilation, ceil_mode = settings
    has_stride = stride is not None and layout.as_integers(stride, name, "stride")
    passes = []
    for length, taps, step, gap, before in zip(
        shape[-rank:],
        per_axis(kernel_size, rank, name, "kernel_size"),
        per_axis(stride if has_stride else kernel_size, rank, name, "stride"),
        per_axis(dilation, rank, name, "dilation"),
        per_axis(padding, rank, name, "padding", least=0),
        strict=True,
    ):
        if before > taps // 2:
            raise ValueError(f"{name}: padding {padding} is more than half of kernel_size {kernel_size}")
        window = Window(length, taps, step, gap, before, before + (step - 1 if ceil_mode else 0))
        if window.slack < 0:
            raise ValueError(f"{name}: a window that spans {window.span} does not fit an input of shape {shape}")
        # A last window that would start after the input is left out.
        positions = min(window.positions, ceil_div(before + length, step))
        passes.append(_Pass(kind, length, positions, window.span, step, 1, gap, before))
    return passes


def _max_pool(name: str, rank: int, x: ArrayLike, settings: Any, return_indices: bool) -> Any:
    x = as_float(x, name)
    return _maxima(name, x, _passes(name, rank, x.shape, "max", settings), return_indices)


def _adaptive_max_pool(name: str, rank: int, x: ArrayLike, sizes: Any, return_indices: bool) -> Any:
    x = as_float(x, name)
    passes = [each._replace(kind="adaptive_max") for each in _adaptive_passes(name, rank, x.shape, sizes)]
    return _maxima(name, x, passes, return_indices)


def _maxima(name: str, x: Tensor, passes: list[_Pass], return_indices: bool) -> Any:
    out, indices = _Pool(name, x.ndim - 1, passes[-1], x.dtype, return_indices)(x)
    for axis in range(-2, -len(passes) - 1, -1):
        out, rows = _Pool(name, x.ndim + axis, passes[axis], x.dtype, return_indices)(out)
        if return_indices:
            # A dilated window may miss the input altogether, and its row then lies past the end.
            within = take_along_axis(indices, rows.clip(0, x.shape[axis] - 1), axis=axis)
            indices = rows * math.prod(x.shape[axis + 1 :]) + within
    return (out, indices) if return_indices else out


def _avg_pool(name: str, rank: int, x: ArrayLike, settings: Any, counts_padding: bool, divisor: int | None) -> Tensor:
    x = as_float(x, name)
    if divisor is not None and layout.as_integer(divisor, name, "divisor_override") == 0:
        raise ValueError(f"{name}: divisor_override must not be 0")
    divisors = (0.0,) * rank if divisor is None else (float(divisor), *[1.0] * (rank - 1))
    passes = zip(_passes(name, rank, x.shape, "average", settings), divisors, strict=True)
    return _average(name, x, [each._replace(counts_padding=bool(counts_padding), divisor=by) for each, by in passes])


def _adaptive_avg_pool(name: str, rank: int, x: ArrayLike, sizes: Any) -> Tensor:
    x = as_float(x, name)
    passes = _adaptive_passes(name, rank, x.shape, sizes)
    if all(each.positions == 1 for each in passes):
        return x.mean(tuple(range(-rank, 0)), keepdims=True)
    return _average(name, x, passes)


def _adaptive_passes(name: str, rank: int, shape: Shape, sizes: Any) -> list[_Pass]:
    check_rank(shape, rank, name)
    lengths = shape[-rank:]
    if layout.is_sequence(sizes) and len(sizes := tuple(sizes)) == rank:
        sizes = [length if size is None else size for size, length in zip(sizes, lengths, strict=True)]
    sizes = per_axis(sizes, rank, name, "output_size")
    passes = []
    for length, size in zip(lengths, sizes, strict=True):
        if math.lcm(length, size) >= 1 << 31:
            raise ValueError(f"{name}: the least common multiple of the sizes {length} and {size} must be below 2**31")
        common = math.gcd(length, size)
        span = ceil_div(length, size) + (length % size > 0)
        passes.append(_Pass("adaptive", length, size, span, length // common, size // common))
    return passes


def _average(name: str, x: Tensor, passes: list[_Pass]) -> Tensor:
    dtype = x.dtype
    for axis in range(-1, -len(passes), -1):
        x, _ = _Pool(name, x.ndim + axis, passes[axis], float32)(x)
    return _Pool(name, x.ndim - len(passes), passes[0], dtype)(x)[0]


class _Pool(Op):
    """One pass. Its second result is the indices of maxima along the axis, if those are wanted or needed."""

    __slots__ = ("_unpool", "axis", "dtype", "locates", "name", "windows")
    composes = True

    def __init__(self, name: str, axis: int, windows: _Pass, dtype: DType, locates: bool = False) -> None:
        self.name, self.axis, self.windows, self.dtype, self.locates = name, axis, windows, dtype, locates

    def forward(self, x: Tensor) -> Result:
        locates = "max" in self.windows.kind and (self.locates or needs_grad(x))
        out, sources = _forward(self.name, x, self.axis, self.windows, self.dtype, locates)
        self._unpool = _Unpool(self.name, self.axis, self.windows, x.dtype)
        return (out, sources), (sources,)

    def backward(self, gradient: Tensor, /, sources: Tensor | None) -> tuple[Tensor]:
        return (self._unpool(gradient, sources),)

    def batch(self, level: Level, /, x: Tensor) -> tuple[Tensor, Tensor | None]:
        out, sources = self.changed(axis=self.axis + 1)(level.show(x))
        return level.hide(out), None if sources is None else level.hide(sources)


class _Unpool(Op):
    """The gradient of a pass. It is linear, and its own gradient is that pass with the same maxima chosen."""

    __slots__ = ("axis", "dtype", "name", "windows")
    composes = True

    def __init__(self, name: str, axis: int, windows: _Pass, dtype: DType) -> None:
        self.name, self.axis, self.windows, self.dtype = name, axis, windows, dtype

    def forward(self, g: Tensor, sources: Tensor | None) -> Result:
        axis, windows = self.axis, self.windows
        shape = (*g.shape[:axis], windows.length, *g.shape[axis + 1 :])
        reads = {"g": dense(g)} | ({} if sources is None else {"sources": dense(sources)})
        trips = min(ceil_div(windows.span * windows.parts, windows.stride) + 1, windows.positions)
        parts, _ = _launch("backward", f"{self.name}_backward", reads, shape, axis, windows, trips, self.dtype)
        return parts if trips <= _MAX_RUN else sum_splits(parts, self.dtype, shape), (sources,)

    def backward(self, gradient: Tensor, /, sources: Tensor | None) -> tuple[Tensor, None]:
        if sources is None:
            return _Pool(self.name, self.axis, self.windows, gradient.dtype)(gradient)[0], None
        inside = compute(self.name, "select(-1, i, i < length)", int32, i=sources, length=self.windows.length)
        elements = elements_along(gradient.shape, inside, self.axis, self.name)
        return gather(self.name, gradient, elements, tuple(range(gradient.ndim))), None

    def batch(self, level: Level, /, g: Tensor, sources: Tensor | None) -> Tensor:
        sources = None if sources is None else level.show(sources)
        return level.hide(self.changed(axis=self.axis + 1)(level.show(g), sources))


def _forward(name: str, x: Tensor, axis: int, windows: _Pass, dtype: DType, locates: bool) -> tuple[Tensor, Any]:
    shape = (*x.shape[:axis], windows.positions, *x.shape[axis + 1 :])
    trips = min(ceil_div(windows.span, windows.dilation), windows.length)
    parts, sources = _launch("forward", name, {"x": dense(x)}, shape, axis, windows, trips, dtype, locates)
    if trips <= _MAX_RUN:
        return parts, sources
    if "max" not in windows.kind:
        return sum_splits(parts, dtype, shape), None
    pieces = parts.shape[0]
    out, best = _forward(name, parts, 0, _Pass("max", pieces, 1, pieces, pieces), dtype, locates)
    if locates:
        sources = with_layout(dense(take_along_axis(sources, best, axis=0)), layout.dense(shape))
    return with_layout(out, layout.dense(shape)), sources


def _launch(
    direction: str,
    label: str,
    reads: dict[str, Tensor],
    shape: Shape,
    axis: int,
    windows: _Pass,
    trips: int,
    dtype: DType,
    locates: bool = False,
) -> tuple[Tensor, Any]:
    """The result of `shape`; or, if a lane would make too many `trips`, (pieces, size) partial results."""
    out = (
        allocate(shape, dtype)
        if trips <= _MAX_RUN
        else allocate((ceil_div(trips, _MAX_RUN), math.prod(shape)), float32)
    )
    writes = {"out": out} | ({"sources": allocate(out.shape, int32)} if locates else {})
    params = windows._asdict()
    params |= {"outer": math.prod(shape[:axis]), "inner": math.prod(shape[axis + 1 :])}
    stream.launch(
        kernel(f"pool/{direction}.wgsl", label, fuses="out", kind=params.pop("kind")),
        ceil_div(out.size, 256),
        reads=reads,
        writes=writes,
        params=params | {"count": out.size, "run": _MAX_RUN},
        flops=float(math.prod(shape) * trips),
    )
    return out, writes.get("sources")
