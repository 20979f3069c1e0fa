"""The protocols through which Python, NumPy and other array libraries use a tensor."""

from __future__ import annotations

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Collection
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from wgtensor.dtypes import can_cast
from wgtensor.graph.nodes import Variable, needs_grad
from wgtensor.kernels.core import download
from wgtensor.ops.writes import assign

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

ARRAY_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
_DLPACK_CPU = (1, 0)
#: Packages from which no number returns to a computation.
_ONLY_SHOW = ("matplotlib", "_pytest", "IPython", "PIL")

#: These only ask about shape and type, so they get an array that holds no data.
_INSPECTORS = {np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj}
#: These give text or a file, in which no gradient can be lost.
_CONSUMERS = {np.array2string, np.array_repr, np.array_str, np.save, np.savetxt, np.savez, np.savez_compressed}


def item(x: Tensor, op: str, error: type[Exception] = TypeError) -> Any:
    if x.size != 1:
        raise error(f"{op}: needs exactly one element, not shape {x.shape}")
    return download(x).item()


def to_bool(self: Tensor) -> bool:
    if self.size != 1:
        raise ValueError(f"bool: the truth of a tensor of shape {self.shape} is ambiguous; use any() or all()")
    return bool(download(self).item())


def to_index(self: Tensor) -> int:
    if self.ndim or self.dtype.kind not in "iu":
        raise TypeError(f"an index must be a zero-dimensional integer tensor, not {self.dtype} of shape {self.shape}")
    return download(self).item()


def _exported(x: Tensor) -> np.ndarray:
    """A host copy. Users know when they ask for one, but a library's use of it would lose gradients unseen."""
    if needs_grad(x):
        for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe()), 1):
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in ("wgtensor", "numpy"):
                continue
            if package not in _ONLY_SHOW and "-packages" in frame.f_code.co_filename:
                message = f"{package} computes on a host copy of a tensor, so no gradient flows through it. Use "
                warnings.warn(
                    message + "wgtensor's own functions, or pass tensor.detach() if none is wanted", stacklevel=level
                )
            break
    return download(x)


def to_array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    if copy is False:
        raise ValueError("a tensor is on the device, so it cannot become a NumPy array without a copy")
    return np.asarray(_exported(x), dtype)


def to_dlpack(
    self: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    """Exports a copy in host memory."""
    if copy is False:
        raise BufferError("DLPack: a tensor is exported through the host, which takes a copy")
    if dl_device is not None and tuple(dl_device) != _DLPACK_CPU:
        raise BufferError(f"DLPack: a tensor can only be exported to the CPU, not to device {dl_device}")
    # NumPy 2.0 does not know `max_version`, and a consumer that hears so asks again without it.
    versions = {} if max_version is None else {"max_version": max_version}
    return _exported(self).__dlpack__(stream=stream, **versions)


def dlpack_device(self: Tensor, /) -> tuple[int, int]:
    """The CPU, where exported data lies."""
    return _DLPACK_CPU


def array_namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """The `wgtensor` module, which implements the Python Array API standard."""
    if api_version is not None and api_version not in ARRAY_API_VERSIONS:
        raise ValueError(f"Array API version {api_version!r} is not one of {', '.join(ARRAY_API_VERSIONS)}")
    return sys.modules["wgtensor"]


def _counterpart(function: Any) -> Callable[..., Any]:
    """The op that has the name of a function in NumPy's main namespace, or in its `linalg` or `fft`."""
    name = function.__name__
    for extension in ("linalg", "fft"):
        if getattr(getattr(np, extension), name, None) is function:
            module = getattr(sys.modules["wgtensor"], extension)
            if name in module.__all__:
                return getattr(module, name)
    ours = vars(sys.modules["wgtensor"]).get(name) if getattr(np, name, None) is function else None
    if not inspect.isfunction(ours) or not inspect.unwrap(ours).__globals__["__name__"].startswith("wgtensor.ops"):
        raise _unsupported(f"{getattr(function, '__module__', 'numpy')}.{name}")
    return ours


def _unsupported(name: str) -> TypeError:
    return TypeError(
        f"{name} has no counterpart in wgtensor. To run it on the host, with no gradient, pass it tensor.numpy()"
    )


def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], out: Tensor | None) -> Any:
    op = f"numpy.{function.__name__}"
    if out is not None and not isinstance(out, Variable):
        raise TypeError(f"{op}: a tensor result cannot be stored in a NumPy array; write a = a + t, or use t.numpy()")
    result = _counterpart(function)(*args, **kwargs)
    if out is None:
        return result
    if not can_cast(result.dtype, out.dtype):
        raise TypeError(f"{op}: cannot store a {result.dtype} result in a {out.dtype} tensor")
    assign(out, result, op)
    return out


def array_ufunc(x: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), **kwargs: Any) -> Any:
    if method != "__call__":
        raise _unsupported(f"numpy.{ufunc.__name__}.{method}")
    return _dispatch(ufunc, inputs, kwargs, out[0])


def array_function(
    x: Tensor, function: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(each, Variable | np.ndarray) for each in types):
        return NotImplemented
    if function in _INSPECTORS:
        return _on_host(function, args, kwargs, lambda each: np.broadcast_to(np.zeros((), each.dtype), each.shape))
    if function in _CONSUMERS:
        return _on_host(function, args, kwargs, download)
    rest = {name: value for name, value in kwargs.items() if name != "out"}
    return _dispatch(function, args, rest, kwargs.get("out"))


def _on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], convert: Callable[[Any], Any]) -> Any:
    def to_host(value: Any) -> Any:
        return convert(value) if isinstance(value, Variable) else value

    return function(*map(to_host, args), **{name: to_host(value) for name, value in kwargs.items()})
