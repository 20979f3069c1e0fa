"""The methods that PyTorch's tensors have and NumPy's arrays lack. They mean what they mean in PyTorch."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes
from wgtensor._tensor import methods
from wgtensor.graph.nodes import Variable
from wgtensor.kernels.core import ArrayLike
from wgtensor.ops import views, writes
from wgtensor.ops.arrays import creation, manipulation, repetition, searching, sorting
from wgtensor.ops.datatypes import check_device
from wgtensor.ops.math import elementwise, exponentials, logic, phases, rounding, trigonometry
from wgtensor.ops.neural import softmax
from wgtensor.ops.products import contractions, matmul
from wgtensor.ops.pytorch import functions, meanings
from wgtensor.ops.reducing import reductions, statistics
from wgtensor.runtime.adapters import Adapter

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: Programs name these to reach the accelerator or the host. Here both are the one device.
_PYTORCH_DEVICE = re.compile(r"(cpu|cuda|mps|xpu)(:0)?")


def wanted_type(op: str, *targets: Any, dtype: Any = None, device: Any = None) -> dtypes.DType | None:
    """The type that the arguments of `to` ask for, if any. Each is a type, a device or a tensor."""
    for target in targets:
        if isinstance(target, Variable):
            dtype = target.dtype
        elif isinstance(target, Adapter) or _PYTORCH_DEVICE.match(str(target)):
            device = target
        else:
            dtype = target
    if not _PYTORCH_DEVICE.fullmatch(str(device)):
        check_device(device, op)
    return None if dtype is None else dtypes.canonical(dtypes.named(dtype, op))


def _in_place(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    update = writes.in_place(function)

    def method(self: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        writes.warn_if_not_a_view(self, f"{name}_")
        return update(self, *args, **kwargs)

    method.__name__, method.__doc__ = f"{name}_", f"As `{name}`, in place."
    return method


def _converter(dtype: dtypes.DType, doc: str = "") -> Callable[[Tensor], Tensor]:
    def method(self: Tensor, /) -> Tensor:
        return views.astype(self, dtype, copy=False)

    method.__doc__ = doc or f"This tensor as {dtype}."
    return method


def _maker(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *size: Any, dtype: Any = None, **options: Any) -> Tensor:
        shape = options.pop("size", methods.one_or_several(size))
        return make(shape, self.dtype if dtype is None else dtype, **options)

    method.__doc__ = f"As `{make.__name__}`, in this tensor's type by default."
    return method


class PyTorchMethods:
    __slots__ = ()

    def to(
        self: Any,
        /,
        *targets: Any,
        dtype: Any = None,
        device: Any = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Tensor:
        """This tensor in a type, or in another tensor's. A process has one device, which "cuda" and "cpu" both name."""
        wanted = wanted_type("to", *targets, dtype=dtype, device=device)
        return views.astype(self, self.dtype if wanted is None else wanted, copy=copy)

    def cpu(self: Any, /) -> Tensor:
        """This tensor. It stays on the device, and `numpy` reads it."""
        return self

    def type_as(self: Any, other: Tensor, /) -> Tensor:
        """This tensor in the type of `other`."""
        return views.astype(self, other.dtype, copy=False)

    def view_as(self: Any, other: Tensor, /) -> Tensor:
        """`view(other.shape)`."""
        return methods.view(self, other.shape)

    def reshape_as(self: Any, other: Tensor, /) -> Tensor:
        """`reshape(other.shape)`."""
        return views.reshape(self, other.shape)

    def expand_as(self: Any, other: Tensor, /) -> Tensor:
        """`expand(other.shape)`."""
        return views.broadcast_to(self, other.shape)

    def t(self: Any, /) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise ValueError(f"t: needs at most 2 axes, not shape {self.shape}; use mT or swapaxes")
        return manipulation.transpose(self)

    def flip(self: Any, /, *axes: Any, dims: Sequence[builtins.int] = ()) -> Tensor:
        """A copy that is reversed along the given axes."""
        return meanings.flip(self, methods.one_or_several(axes) if axes else dims)

    def tile(self: Any, /, *repeats: Any, dims: Sequence[builtins.int] = ()) -> Tensor:
        """As `wgtensor.tile`, with the repeats as one argument or several. PyTorch also calls this `repeat`."""
        return repetition.tile(self, methods.one_or_several(repeats) if repeats else dims)

    def split(self: Any, /, split_size: Any, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Views along `dim` of one size, but for the last, or of each of the given sizes."""
        return meanings.split(self, split_size, dim)

    def select(self: Any, /, dim: builtins.int, index: builtins.int) -> Tensor:
        """A view of the slice at `index` along `dim`."""
        return functions.narrow(self, dim, index, 1).squeeze(dim)

    def where(self: Any, /, condition: ArrayLike, other: ArrayLike) -> Tensor:
        """This tensor's elements where `condition` is true, and those of `other` elsewhere."""
        return logic.where(condition, self, other)

    def multinomial(self: Any, /, num_samples: builtins.int, replacement: builtins.bool = False) -> Tensor:
        """As `wgtensor.multinomial`."""
        return self.__array_namespace__().multinomial(self, num_samples, replacement)

    def clamp_min(self: Any, /, min: ArrayLike) -> Tensor:
        """`clamp(min=min)`."""
        return elementwise.clip(self, min)

    def clamp_max(self: Any, /, max: ArrayLike) -> Tensor:
        """`clamp(max=max)`."""
        return elementwise.clip(self, None, max)

    def new_full(self: Any, /, size: Any, fill_value: ArrayLike, *, dtype: Any = None, **options: Any) -> Tensor:
        """As `full`, in this tensor's type by default."""
        return creation.full(size, fill_value, self.dtype if dtype is None else dtype, **options)

    def new_tensor(self: Any, /, data: ArrayLike, *, dtype: Any = None, **options: Any) -> Tensor:
        """As `tensor`, in this tensor's type by default."""
        return creation.tensor(data, self.dtype if dtype is None else dtype, **options)

    def uniform_(self: Any, /, a: ArrayLike = 0.0, b: ArrayLike = 1.0) -> Tensor:
        """Fills this tensor with uniform numbers from `a` up to `b`, and returns it."""
        return methods.copy_(self, self.__array_namespace__().random.uniform(a, b, self.shape, dtype=self.dtype))

    def normal_(self: Any, /, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> Tensor:
        """Fills this tensor with normal numbers, and returns it."""
        return methods.copy_(self, self.__array_namespace__().random.normal(mean, std, self.shape, dtype=self.dtype))

    def bernoulli_(self: Any, /, p: ArrayLike = 0.5) -> Tensor:
        """Fills this tensor with ones, each with probability `p`, and otherwise zeros, and returns it."""
        return methods.copy_(self, self.__array_namespace__().random.bernoulli(p, self.shape))

    def numel(self: Any) -> builtins.int:
        """The same as `size`."""
        return self.size

    def dim(self: Any) -> builtins.int:
        """The same as `ndim`."""
        return self.ndim

    def is_contiguous(self: Any) -> builtins.bool:
        """Whether the elements lie in order, with no gaps."""
        return self._layout.is_contiguous

    def is_floating_point(self: Any) -> builtins.bool:
        """Whether the elements are real floats."""
        return dtypes.is_float(self.dtype)

    new_empty, new_ones, new_zeros = _maker(creation.empty), _maker(creation.ones), _maker(creation.zeros)

    # Shapes and indices.
    broadcast_to = views.broadcast_to
    chunk = functions.chunk
    clone = views.copy
    contiguous = views.ascontiguousarray
    diag = meanings.diag
    expand = methods.expand
    gather = functions.gather
    index_add = functions.index_add
    index_select = functions.index_select
    masked_fill = methods.masked_fill
    masked_select = functions.masked_select
    movedim = manipulation.moveaxis
    narrow = functions.narrow
    permute = methods.permute
    repeat_interleave = functions.repeat_interleave
    roll = repetition.roll
    scatter = functions.scatter
    scatter_add = meanings.scatter_add
    take_along_dim = functions.take_along_dim
    tril = creation.tril
    triu = creation.triu
    unbind = functions.unbind
    unflatten = functions.unflatten
    unsqueeze = manipulation.expand_dims

    # Arithmetic.
    abs = elementwise.abs
    acos = trigonometry.acos
    add = elementwise.add
    addcdiv = functions.addcdiv
    addcmul = functions.addcmul
    angle = phases.angle
    asin = trigonometry.asin
    atan = trigonometry.atan
    atan2 = trigonometry.atan2
    ceil = rounding.ceil
    clamp = elementwise.clip
    cos = trigonometry.cos
    diff = repetition.diff
    div = elementwise.divide
    erf = exponentials.erf
    exp = exponentials.exp
    expm1 = exponentials.expm1
    floor = rounding.floor
    lerp = functions.lerp
    log = exponentials.log
    log1p = exponentials.log1p
    log2 = exponentials.log2
    log10 = exponentials.log10
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    mul = elementwise.multiply
    nan_to_num = elementwise.nan_to_num
    neg = elementwise.negative
    pow = elementwise.pow
    reciprocal = elementwise.reciprocal
    relu = functions.relu
    remainder = elementwise.remainder
    rsqrt = functions.rsqrt
    sigmoid = exponentials.sigmoid
    sign = elementwise.sign
    sin = trigonometry.sin
    sqrt = elementwise.sqrt
    square = elementwise.square
    sub = elementwise.subtract
    tan = trigonometry.tan
    tanh = trigonometry.tanh
    trunc = rounding.trunc

    # Comparisons.
    eq, ne, lt, le, gt, ge = functions.eq, functions.ne, functions.lt, functions.le, functions.gt, functions.ge
    isclose, isfinite, isinf, isnan = logic.isclose, logic.isfinite, logic.isinf, logic.isnan
    logical_and, logical_not, logical_or = logic.logical_and, logic.logical_not, logic.logical_or

    # Reductions and products.
    amax, amin = reductions.amax, reductions.amin
    bmm, mm, matmul, outer = functions.bmm, functions.mm, matmul.matmul, contractions.outer
    bincount = searching.bincount
    count_nonzero = searching.count_nonzero
    logsumexp = reductions.logsumexp
    median = meanings.median
    norm = functions.norm
    quantile = statistics.quantile
    topk = sorting.topk
    log_softmax, softmax = softmax.log_softmax, softmax.softmax

    copy_, fill_, zero_ = methods.copy_, methods.fill_, methods.zero_
    abs_ = _in_place("abs", abs)
    add_ = _in_place("add", add)
    addcdiv_ = _in_place("addcdiv", addcdiv)
    addcmul_ = _in_place("addcmul", addcmul)
    clamp_ = _in_place("clamp", clamp)
    clamp_max_ = _in_place("clamp_max", clamp_max)
    clamp_min_ = _in_place("clamp_min", clamp_min)
    div_ = _in_place("div", div)
    exp_ = _in_place("exp", exp)
    floor_ = _in_place("floor", floor)
    index_add_ = _in_place("index_add", index_add)
    lerp_ = _in_place("lerp", lerp)
    log_ = _in_place("log", log)
    masked_fill_ = _in_place("masked_fill", masked_fill)
    mul_ = _in_place("mul", mul)
    neg_ = _in_place("neg", neg)
    pow_ = _in_place("pow", pow)
    reciprocal_ = _in_place("reciprocal", reciprocal)
    relu_ = _in_place("relu", relu)
    rsqrt_ = _in_place("rsqrt", rsqrt)
    scatter_ = _in_place("scatter", scatter)
    scatter_add_ = _in_place("scatter_add", scatter_add)
    sigmoid_ = _in_place("sigmoid", sigmoid)
    sign_ = _in_place("sign", sign)
    sqrt_ = _in_place("sqrt", sqrt)
    square_ = _in_place("square", square)
    sub_ = _in_place("sub", sub)
    tanh_ = _in_place("tanh", tanh)
    tril_ = _in_place("tril", tril)
    triu_ = _in_place("triu", triu)
    round_ = _in_place("round", rounding.round)

    # Last, since these hide built-in names.
    bfloat16, half, float = _converter(dtypes.bfloat16), _converter(dtypes.float16), _converter(dtypes.float32)
    bool, int = _converter(dtypes.bool_), _converter(dtypes.int32)
    double = _converter(dtypes.float32, "This tensor as float32, which is the widest float.")
    long = _converter(dtypes.int32, "This tensor as int32, which is the widest integer.")
