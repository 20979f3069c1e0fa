"""New tensors, from host data or computed on the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor import dtypes, layout
from wgtensor.dtypes import DType, Scalar
from wgtensor.graph.modes import no_grad
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike, as_asked, as_tensor, compute, filled, upload
from wgtensor.ops.arrays.manipulation import stack
from wgtensor.ops.batching import writable_like
from wgtensor.ops.complexes import JOIN
from wgtensor.ops.datatypes import check_device, result_type
from wgtensor.ops.op import public_op
from wgtensor.ops.raw import gate
from wgtensor.ops.views import astype, broadcast_to, reshape

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "identity",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tensor",
    "tri",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def _chosen(op: str, dtype: Any, default: DType, device: Any) -> DType:
    check_device(device, op)
    return default if dtype is None else dtypes.canonical(dtype, op)


def _finished(out: Tensor, requires_grad: bool) -> Tensor:
    return out.requires_grad_() if requires_grad else out


@public_op
def tensor(data: ArrayLike, dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A new tensor with a copy of `data` and no history.

    float64 becomes float32, and other integer types become int32, or raise OverflowError.

    >>> wg.tensor([[1, 2], [3, 4]], wg.float32, requires_grad=True).shape
    (2, 2)
    """
    with no_grad():
        out = _from_data("tensor", data, dtype, device, True)
    return _finished(out, requires_grad)


@public_op
def asarray(obj: ArrayLike, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """`obj` as a tensor: itself if it is one of that type, unless `copy` is true.

    Gradients flow to the tensors in `obj`, which may be nested lists. `copy=False` raises ValueError where
    a copy is needed, as it is for all host data.
    """
    return _from_data("asarray", obj, dtype, device, copy)


@public_op
def array(obj: ArrayLike, /, dtype: Any = None, *, device: Any = None, copy: bool | None = True) -> Tensor:
    """As `asarray`, but it copies by default."""
    return _from_data("array", obj, dtype, device, copy)


@public_op
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor from any array that supports DLPack. The data passes through the host."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method; use asarray")
    if isinstance(x, Variable):
        x = as_tensor(x, "from_dlpack").detach()
    elif not isinstance(x, np.ndarray):
        x = np.from_dlpack(x)
    return _from_data("from_dlpack", x, None, device, copy)


def _from_data(op: str, data: Any, dtype: Any, device: Any, copy: bool | None) -> Tensor:
    if isinstance(data, Variable):
        target = _chosen(op, dtype, data.dtype, device)
        if copy is False and target is not data.dtype:
            raise ValueError(f"{op}: converting {data.dtype} to {target} needs a copy, but copy is False")
        return astype(data, target if dtype is None else dtype, copy=bool(copy))
    check_device(device, op)
    if copy is False:
        raise ValueError(f"{op}: host data must be copied to the device, but copy is False")
    if _holds_tensors(data):
        return _stacked(op, data, dtype)
    return as_asked(
        upload(dtypes.host_array(data, dtype, op)), getattr(data, "dtype", None) if dtype is None else dtype
    )


def _holds_tensors(data: Any) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, Variable)
    return not set(map(type, data)) <= {bool, int, float} and any(map(_holds_tensors, data))


def _stacked(op: str, items: Sequence[Any], dtype: Any) -> Tensor:
    rows = [_from_data(op, item, dtype, None, None) for item in items]
    if len(shapes := {row.shape for row in rows}) > 1:
        raise ValueError(f"{op}: the items of a list must have one shape, not {sorted(shapes)}")
    return stack(rows)


def _constant(op: str, shape: Any, value: ArrayLike, dtype: DType | None, requires_grad: bool) -> Tensor:
    shape = layout.as_shape(shape, op)
    if type(value) in (bool, int, float):
        out = filled(shape, value, result_type(value) if dtype is None else dtype, op)
    else:
        out = broadcast_to(_from_data(op, value, dtype, None, None), shape).copy()
    return _finished(out, requires_grad)


def _like(op: str, x: ArrayLike, value: ArrayLike, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
    x = as_tensor(x, op)
    out = _constant(op, x.shape, value, _chosen(op, dtype, x.dtype, device), False)
    return _finished(writable_like(out, x), requires_grad)


@public_op
def full(
    shape: int | Sequence[int],
    fill_value: ArrayLike,
    dtype: Any = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor filled with `fill_value`, whose type it takes by default.

    >>> wg.full((2,), 7).tolist()
    [7, 7]
    """
    check_device(device, "full")
    chosen = None if dtype is None else dtypes.canonical(dtype, "full")
    return as_asked(_constant("full", shape, fill_value, chosen, requires_grad), dtype)


@public_op
def zeros(shape: int | Sequence[int], dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor of zeros, float32 by default."""
    return as_asked(_constant("zeros", shape, 0, _chosen("zeros", dtype, dtypes.float32, device), requires_grad), dtype)


@public_op
def ones(shape: int | Sequence[int], dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor of ones, float32 by default."""
    return as_asked(_constant("ones", shape, 1, _chosen("ones", dtype, dtypes.float32, device), requires_grad), dtype)


@public_op
def empty(shape: int | Sequence[int], dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A tensor to be filled in. It holds zeros, which cost nothing if all of them are overwritten."""
    return _constant("empty", shape, 0, _chosen("empty", dtype, dtypes.float32, device), requires_grad)


@public_op
def full_like(
    x: ArrayLike, /, fill_value: ArrayLike, dtype: Any = None, *, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """As `full`, with the shape and type of `x`."""
    return _like("full_like", x, fill_value, dtype, device, requires_grad)


@public_op
def zeros_like(x: ArrayLike, /, dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Zeros with the shape and type of `x`."""
    return _like("zeros_like", x, 0, dtype, device, requires_grad)


@public_op
def ones_like(x: ArrayLike, /, dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Ones with the shape and type of `x`."""
    return _like("ones_like", x, 1, dtype, device, requires_grad)


@public_op
def empty_like(x: ArrayLike, /, dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """As `empty`, with the shape and type of `x`."""
    return _like("empty_like", x, 0, dtype, device, requires_grad)


def _number(value: Any, op: str) -> Scalar:
    if isinstance(value, Variable | np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()  # type: ignore[union-attr]
    if not isinstance(value, int | float):
        raise TypeError(f"{op}: needs real numbers, not {type(value).__name__}")
    return value


def _progression(op: str, count: int, start: float, step: float, last: float, dtype: DType) -> Tensor:
    """`start + i * step`, ending on `last`. It is summed in 64-bit fixed point, to round as float64 would."""
    if not all(map(math.isfinite, (start, step, last))):
        raise ValueError(f"{op}: the range from {start} to {last} is not finite")
    exponent = math.frexp(max(abs(start), abs(last)))[1] - 62
    words: dict[str, Any] = {}
    for name, value in (("start", start), ("stride", step if count > 1 else 0.0)):
        high, low = divmod(round(math.ldexp(value, -exponent)) % 2**64, 2**32)
        words |= {f"{name}_low": np.uint32(low), f"{name}_high": np.uint32(high)}
    function = "float_progression" if dtypes.is_float(dtype) else "int_progression"
    code = f"{function}(vec2u(start_low, start_high), vec2u(stride_low, stride_high), u32(i), exponent)"
    ends = {
        "first": filled((), _rounded(start, dtype), dtype, op),
        "last": filled((), _rounded(last, dtype), dtype, op),
    }
    code = f"select(select({dtypes.WGSL_TYPES[dtype]}({code}), last, i == count - 1), first, i == 0)"
    positions = layout.dense(layout.as_shape(count, op))
    return compute(op, code, dtype, i=positions, count=count, exponent=exponent, **ends, **words)


def _rounded(value: float, dtype: DType) -> Scalar:
    return value if dtypes.is_float(dtype) else math.floor(value)


@public_op
def arange(
    start: Scalar, /, stop: Scalar | None = None, step: Scalar = 1, dtype: Any = None, *, device: Any = None
) -> Tensor:
    """Values from `start` up to, but not including, `stop`. With one argument, from 0 up to it.

    >>> wg.arange(1, 10, 3).tolist()
    [1, 4, 7]
    """
    first, end, step = (_number(each, "arange") for each in ((0, start, step) if stop is None else (start, stop, step)))
    is_whole = all(isinstance(each, int) for each in (first, end, step))
    asked, dtype = dtype, _chosen("arange", dtype, dtypes.int32 if is_whole else dtypes.float32, device)
    if dtype is dtypes.bool_ or dtype is dtypes.complex64:
        raise TypeError(f"arange: not defined for {dtype}")
    if step == 0 or not math.isfinite((end - first) / step):
        raise ValueError(f"arange: cannot go from {first} to {end} in steps of {step}")
    count = int(-((first - end) // step)) if is_whole else math.ceil((end - first) / step)
    # A huge step makes the ratio underflow.
    count = max(count, int(first != end and (first < end) == (step > 0)))
    shape = layout.as_shape(count, "arange")
    if count == 0:
        return filled(shape, 0, dtype)
    if count == 1:
        return filled(shape, first, dtype, "arange")
    if dtypes.is_float(dtype):
        return _progression("arange", count, first, step, first + (count - 1) * step, dtype)
    # NumPy truncates the first two values, and continues from them.
    first, step = int(first), int(first + step) - int(first)
    for extreme in (first, first + (count - 1) * step):
        dtypes.scalar_bits(extreme, dtype, "arange")
    wrapped = {"start": np.uint32(first % 2**32), "stride": np.uint32(step % 2**32)}
    return as_asked(compute("arange", "start + u32(i) * stride", dtype, i=layout.dense(shape), **wrapped), asked)


@public_op
def linspace(
    start: Scalar, stop: Scalar, /, num: int = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`. An integer type rounds them down.

    >>> wg.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    is_complex = np.iscomplexobj(start) or np.iscomplexobj(stop)
    dtype = _chosen("linspace", dtype, dtypes.complex64 if is_complex else dtypes.float32, device)
    if dtype is dtypes.complex64:
        first, last = complex(start), complex(stop)
        return JOIN(linspace(first.real, last.real, num, endpoint), linspace(first.imag, last.imag, num, endpoint))
    start, stop, (count,) = _number(start, "linspace"), _number(stop, "linspace"), layout.as_shape((num,), "linspace")
    if dtype is dtypes.bool_:
        raise TypeError("linspace: not defined for bool")
    step = (stop - start) / max(count - bool(endpoint), 1)
    return _progression("linspace", count, start, step, stop if endpoint else start + (count - 1) * step, dtype)


def _diagonals(op: str, shape: layout.Shape, k: int) -> dict[str, Any]:
    """Operands in which `diagonal` is column minus row, and `k` is within reach of it."""
    (k,) = layout.as_integers((k,), op, "k")
    strides = (*[0] * (len(shape) - 2), -1, 1)
    return {"diagonal": layout.strided(shape, strides, shape[-2]), "k": min(max(k, -shape[-2]), shape[-1]) + shape[-2]}


@public_op
def eye(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A matrix with ones on the `k`-th diagonal above the main one, and zeros elsewhere."""
    shape = layout.as_shape((n_rows, n_rows if n_cols is None else n_cols), "eye")
    is_one = compute("eye", "diagonal == k", dtypes.bool_, **_diagonals("eye", shape, k))
    return astype(is_one, _chosen("eye", dtype, dtypes.float32, device), copy=False)


@public_op
def identity(n: int, dtype: Any = None, *, device: Any = None) -> Tensor:
    """The `n` by `n` identity matrix."""
    return eye(n, dtype=dtype, device=device)


@public_op
def tri(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None) -> Tensor:
    """A matrix with ones on and below the `k`-th diagonal, and zeros above it."""
    shape = layout.as_shape((n_rows, n_rows if n_cols is None else n_cols), "tri")
    return compute("tri", "diagonal <= k", _chosen("tri", dtype, dtypes.float32, device), **_diagonals("tri", shape, k))


def _triangle(op: str, x: Tensor, k: int, kept: str) -> Tensor:
    if x.ndim == 0:
        raise ValueError(f"{op}: needs at least 1 dimension, not shape ()")
    if x.ndim == 1:
        x = broadcast_to(x, (x.size, x.size))
    return gate(op, f"select(0, g, {kept})", x, **_diagonals(op, x.shape, k))


@public_op
def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """`x` with zeros above the `k`-th diagonal of its last two axes.

    >>> wg.tril(wg.ones((2, 2), wg.int32)).tolist()
    [[1, 0], [1, 1]]
    """
    return _triangle("tril", as_tensor(x, "tril"), k, "diagonal <= k")


@public_op
def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """`x` with zeros below the `k`-th diagonal of its last two axes."""
    return _triangle("triu", as_tensor(x, "triu"), k, "diagonal >= k")


@public_op
def meshgrid(*arrays: ArrayLike, indexing: str = "xy", sparse: bool = False) -> list[Tensor]:
    """Coordinate grids from vectors. "xy" swaps the first two axes, and "ij" keeps their order.

    With `sparse`, each grid has size 1 along the other axes, ready to broadcast.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", not {indexing!r}')
    vectors = [as_tensor(each, "meshgrid") for each in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    lines = [
        reshape(vector, [vector.size if each == index else 1 for each in axes]) for index, vector in enumerate(vectors)
    ]
    return [(line if sparse else broadcast_to(line, shape)).copy() for line in lines]
