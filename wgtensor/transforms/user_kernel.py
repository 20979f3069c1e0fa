"""Kernels from users' own WGSL."""

from __future__ import annotations

import numbers
import operator
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from wgtensor import dtypes, layout, wgsl
from wgtensor.dtypes import WGSL_TYPES, DType
from wgtensor.errors import CompileError
from wgtensor.graph.history import Refusal, record_several
from wgtensor.kernels.core import ArrayLike, as_tensor, compute, dense, filled
from wgtensor.ops.op import intercepted
from wgtensor.stream import Fault, Kernel, replays, stream
from wgtensor.stream.codegen import pipeline_for
from wgtensor.stream.instructions import Signed
from wgtensor.stream.signature import Argument, Field, Signature
from wgtensor.wgsl.user.bounds import clamp_indices
from wgtensor.wgsl.user.forms import SCALAR, Form
from wgtensor.wgsl.user.tokens import SourceError, refuse_unchecked_access, without_comments

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

_START = "// The user's source follows.\n"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_RESERVED = re.compile(r"shape|dtype|grid|zero|first_group|fault_site|(wg_|fused).*")
_ENTRY = re.compile(r"\bfn\s+(per_thread|per_group)\b")
# naga quotes lines after their numbers and marks the culprit with carets; Tint writes ":line:column error:".
_NAGA_LINE = re.compile(r"^ *(\d+) │.*\n *│[ │╭]*\^", re.MULTILINE)
_ANY_LINE = re.compile(r":(\d+):\d+")
_NOISE = re.compile(r"Validation Error|Caused by:|In wgpuDevice\w+|- While .*|[\d ]*[│┌·].*|\^+|")
_PREFIX = re.compile(r"Shader '' parsing error: |Shader validation error: |Error while parsing WGSL: |:\d+:\d+ error: ")


class UserKernel:
    """What `kernel` returns."""

    def __init__(
        self, source: str, inputs: list[str], outputs: list[str], params: dict[str, DType], name: str, lanes: int
    ) -> None:
        self.name = name
        self._inputs, self._outputs, self._params, self._lanes = inputs, outputs, params, lanes
        self._lines = source.splitlines()
        try:
            # The linker and the header look for declarations and directives at the start of a line.
            self._code = without_comments(source)
            refuse_unchecked_access(self._code)
        except SourceError as error:
            raise CompileError(self._at_line(error.line, str(error))) from None
        entries = _ENTRY.findall(self._code)
        if len(entries) != 1:
            raise CompileError(f"{name}: define either fn per_thread(i: u32) or fn per_group(group: u32, lane: u32)")
        self._entry = entries[0]
        self._frame = wgsl.render("user/frame.wgsl", inputs=inputs, outputs=outputs, lanes=lanes, entry=self._entry)
        label = name.replace("{", "{{").replace("}", "}}")
        self._fault = Fault(IndexError, label + ": index {value} is out of range for a tensor of {limit} elements")

    def __call__(
        self, /, *args: ArrayLike, shape: Any = None, dtype: Any = None, grid: int | None = None, **kwargs: Any
    ) -> Any:
        """Takes the inputs and then the parameters, by position or by name, and returns the outputs."""
        return intercepted(self.name, self._run, (args, kwargs, shape, dtype, grid), {})

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any], shape: Any, dtype: Any, grid: int | None) -> Any:
        given = self._bind(args, kwargs)
        inputs = [as_tensor(given[each], self.name) for each in self._inputs]
        params: dict[str, Any] = {each: self._scalar(each, given[each]) for each in self._params}
        outputs = [self._zeros(each, shape, dtype, inputs) for each in self._outputs]
        if grid is None and self._entry == "per_group":
            raise TypeError(f"{self.name}: a per_group kernel needs grid, the number of workgroups")
        grid = outputs[0].size if grid is None else operator.index(grid)
        if not 0 <= grid <= layout.MAX_ELEMENTS:
            raise ValueError(f"{self.name}: grid must be from 0 to {layout.MAX_ELEMENTS:,}, not {grid}")

        tensors = {f"wg_tensor{number}": each for number, each in enumerate([*map(dense, inputs), *outputs])}
        params |= {f"{name}_size": each.size for name, each in tensors.items()} | {"wg_grid": grid}
        bound = list(tensors.items())
        with stream.lock:
            # Outside, since a recording would take the first call's caching for a side effect.
            replays.outside(lambda: self._compile(tensors, params))
            stream.launch(
                self._kernel,
                grid if self._entry == "per_group" else layout.ceil_div(grid, self._lanes),
                reads=dict(bound[: len(inputs)]),
                updates=dict(bound[len(inputs) :]),
                params=params,
                fault=self._fault,
            )
        outputs = [compute("astype", "a != 0u", x.dtype, a=x) if x.dtype is dtypes.bool_ else x for x in outputs]
        refusal = Refusal(self.name, "a kernel has no gradient; call it inside a Function, or detach its inputs")
        record_several(refusal, [x for x in outputs if dtypes.has_gradients(x.dtype)], inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @cached_property
    def _kernel(self) -> Kernel:
        tensors = (*self._inputs, *self._outputs)
        provided: dict[str, Form] = {f"{each}_{part}": SCALAR for each in tensors for part in ("get", "size", "t")}
        provided["params"] = dict.fromkeys(self._params, SCALAR)
        try:
            return self._framed(clamp_indices(self._code, provided))
        except SourceError as error:
            raise CompileError(self._at_line(error.line, str(error))) from None

    def _framed(self, code: str) -> Kernel:
        return Kernel("", self.name, {}, {}, None, 0, (), self._frame + _START + code)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = [*self._inputs, *self._params]
        if len(args) > len(names) or sorted(kwargs) != sorted(names[len(args) :]):
            got = ", ".join([f"{len(args)} by position", *kwargs])
            raise TypeError(f"{self.name}: takes the arguments ({', '.join(names)}), but got {got}")
        return dict(zip(names, args, strict=False)) | kwargs

    def _scalar(self, name: str, value: Any) -> int | float:
        dtype = self._params[name]
        if not issubclass(type(value), numbers.Real if dtypes.is_float(dtype) else numbers.Integral):
            raise TypeError(f"{self.name}: {name} must be a number of type {dtype}, not {type(value).__name__}")
        if dtypes.is_float(dtype):
            return float(value)
        dtypes.scalar_bits(int(value), dtype, f"{self.name}: {name}")
        return Signed(value) if dtype is dtypes.int32 else int(value)

    def _zeros(self, output: str, shape: Any, dtype: Any, inputs: list[Tensor]) -> Tensor:
        for setting in (shape, dtype):
            if isinstance(setting, Mapping) and (unknown := set(setting) - set(self._outputs)):
                raise ValueError(f"{self.name}: there is no output named {unknown.pop()!r}")
        shape, dtype = (each.get(output) if isinstance(each, Mapping) else each for each in (shape, dtype))
        if shape is None and not inputs:
            raise TypeError(f"{self.name}: a kernel with no inputs needs the shape of {output}")
        if dtype is None:
            dtype = inputs[0].dtype if inputs else dtypes.float32
        shape = inputs[0].shape if shape is None else layout.as_shape(shape, self.name)
        return filled(shape, 0, dtypes.canonical(dtype, self.name))

    def _compile(self, tensors: dict[str, Tensor], params: dict[str, Any]) -> None:
        """Builds the pipeline that the planner will ask for. At a flush, an error would lose the whole batch."""
        caps = stream.caps
        bound = tuple(
            Argument(
                name, each._storage.value.dtype, caps.parts(each._storage.value.capacity), number >= len(self._inputs)
            )
            for number, (name, each) in enumerate(tensors.items())
        )
        needed = sum(parts for _, _, parts, _ in bound) + 1
        if needed > caps.max_bindings or self._lanes > caps.max_lanes:
            raise ValueError(
                f"{self.name}: needs {needed} bindings and {self._lanes} lanes in a workgroup; the limits on this "
                f"adapter are {caps.max_bindings} and {caps.max_lanes}"
            )
        fields = tuple(
            Field(name, WGSL_TYPES[self._params.get(name, dtypes.uint32)]) for name in (*params, "fault_site")
        )
        try:
            self._build(self._kernel, bound, fields)
        except CompileError:
            # The compiler explains a mistake best in the source as it was written. That version never runs.
            self._build(self._framed(self._code), bound, fields)
            raise

    def _build(self, kernel: Kernel, bound: tuple[Argument, ...], fields: tuple[Field, ...]) -> None:
        pipeline = pipeline_for(stream.caps, Signature(kernel, bound, fields, reports_faults=True))
        if pipeline.handle is None:
            try:
                stream.device.pipelines.compile([pipeline])
            except CompileError as error:
                lines_before = pipeline.source[: pipeline.source.index(_START)].count("\n") + 1
                raise CompileError(self._explain(str(error).removeprefix(f"{self.name}: "), lines_before)) from None

    def _explain(self, message: str, lines_before: int) -> str:
        """The compiler's message, in terms of the user's own lines."""
        marked = [*reversed(_NAGA_LINE.findall(message)), *_ANY_LINE.findall(message)]
        number = next((n for each in marked if 0 < (n := int(each) - lines_before) <= len(self._lines)), None)
        quoted = set(self._code.splitlines())
        lines = (_PREFIX.sub("", line).strip().removeprefix("= ") for line in message.splitlines())
        first, *rest = dict.fromkeys(line for line in lines if not _NOISE.fullmatch(line) and line not in quoted)
        if number is None:
            return "\n".join([f"{self.name}: {first}", *rest])
        return "\n".join([self._at_line(number, first), *rest])

    def _at_line(self, number: int, reason: str) -> str:
        return f"{self.name}, line {number}: {reason}\n    {self._lines[number - 1].strip()}"


def kernel(
    source: str,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = "out",
    params: Mapping[str, Any] | None = None,
    name: str = "kernel",
    workgroup_size: int = 64,
) -> UserKernel:
    """Makes a function of tensors from WGSL.

    The source defines `fn per_thread(i: u32)`, or `fn per_group(group: u32, lane: u32)` if its lanes cooperate.
    It reaches a tensor `x` through `x_get(i)`, `x_set(i, value)` and `x_size()`, with flat row-major indices,
    and a parameter `p` as `params.p`. An index out of range raises IndexError by the next readback.
    An index into one of the source's own arrays, vectors or matrices is clamped to its last element.

    Call the result with the inputs and parameters, by position or name. The outputs start as zeros, with the
    first input's shape and type unless `shape=` or `dtype=` gives others (for all, or as a dict by name).
    `grid=` is the number of threads or workgroups; by default there is a thread for each element of the first output.

    Args:
        inputs, outputs: The tensors' names. With several outputs a call returns a tuple.
        params: The type of each scalar parameter: float32, int32 or uint32.
        name: The name in errors and profiles.
        workgroup_size: The number of lanes in a workgroup.

    >>> scale = wg.kernel(
    ...     "fn per_thread(i: u32) { out_set(i, params.by * x_get(i)); }", inputs=["x"], params={"by": wg.float32}
    ... )
    >>> scale(wg.tensor([1.0, 2.0]), by=3).tolist()
    [3.0, 6.0]
    """
    if not isinstance(source, str):
        raise TypeError(f"{name}: the source must be a string of WGSL, not {type(source).__name__}")
    if not isinstance(params, Mapping | None):
        raise TypeError(f"{name}: params must be a dict of names and types, such as {{'scale': wg.float32}}")
    reads, writes = ([names] if isinstance(names, str) else list(names) for names in (inputs, outputs))
    scalars = {each: dtypes.canonical(dtype, name) for each, dtype in (params or {}).items()}
    names = [*reads, *writes, *scalars]
    for each in names:
        if not isinstance(each, str) or not _NAME.fullmatch(each) or _RESERVED.fullmatch(each) or names.count(each) > 1:
            raise ValueError(f"{name}: the name {each!r} is reserved, used twice or not an identifier")
    if not writes:
        raise ValueError(f"{name}: needs at least one output")
    if not set(scalars.values()) <= {dtypes.float32, dtypes.int32, dtypes.uint32}:
        raise TypeError(f"{name}: each parameter must be float32, int32 or uint32")
    if operator.index(workgroup_size) < 1:
        raise ValueError(f"{name}: workgroup_size must be positive, not {workgroup_size}")
    return UserKernel(source, reads, writes, scalars, name, operator.index(workgroup_size))
