"""Writes the WGSL for a group from its signature, which holds its structure but no sizes or buffers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from wgtensor import wgsl
from wgtensor.dtypes import WGSL_TYPES, DType, float16
from wgtensor.layout import round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.pipelines import Pipeline
from wgtensor.stream.instructions import Expression, Kernel
from wgtensor.stream.values import stored_type

MAP_LANES = 256
#: In place of a count of parts: the tensor is bound one window at a time.
WINDOWED = 0


class Signature(NamedTuple):
    kernel: Kernel | None
    #: The launch's tensors as (name, dtype, parts, writable), but for the one that is fused.
    tensors: tuple[tuple[str, DType, int, bool], ...]
    #: The launch's parameters as (name, WGSL type, or rank of a layout).
    fields: tuple[tuple[str, str | int], ...]
    reports_faults: bool
    #: One line for each register: ("seed", dtype), ("scalar", type), ("position", type, rank),
    #: (access, dtype, parts, rank) for a read, or (expression, *registers).
    lines: tuple[tuple[Any, ...], ...]
    #: (register, parts, the read whose buffer it overwrites or None).
    stores: tuple[tuple[int, int, int | None], ...]
    #: The register that the launch reads, when the steps come first.
    result: int | None
    width: int


@dataclass
class _Binding:
    name: str
    dtype: DType
    width: int
    parts: int
    writable: bool
    stored: str = ""
    computed: str = ""
    emulates_half: bool = False
    first: int = 0
    #: Accessor indices in one part or window; 0 when the whole tensor is one binding.
    part_length: int = 0


@dataclass
class _Line:
    kind: str
    type: str
    is_half: bool = False
    expression: Expression | None = None
    arguments: tuple[int, ...] = ()


def window_length(caps: Capabilities) -> int:
    """Elements in a window, the same for every type so that all of a kernel's windows move together."""
    return caps.part_bytes // 4


@lru_cache(maxsize=4096)
def pipeline_for(caps: Capabilities, structure: tuple[Any, ...]) -> Pipeline:
    """`structure` is a `Signature` as a plain tuple, which is quicker to build."""
    signature = Signature(*structure)
    kernel = signature.kernel
    widths = kernel.widths if kernel else {}
    bindings = [
        _Binding(name, dtype, widths.get(name, 1), parts, writes) for name, dtype, parts, writes in signature.tensors
    ]
    fields = list(signature.fields)
    dtypes = {binding.name: binding.dtype.name for binding in bindings}
    fused = ""
    if signature.lines:
        fused, line_dtypes = _fused_source(signature, bindings, fields)
        if kernel is not None and kernel.fuses is not None:
            dtypes[kernel.fuses] = line_dtypes[signature.result or 0].name

    if kernel is None:
        body = wgsl.render("core/map.wgsl", lanes=MAP_LANES, width=signature.width)
    else:
        body = kernel.source or wgsl.render(kernel.template, caps=caps, dtypes=dtypes, **kernel.constants)
    # Directives must come first in a module, wherever the template put them.
    directives = [line for line in body.splitlines() if line.startswith(("enable ", "diagnostic(", "requires "))]
    body = "\n".join("" if line in directives else line for line in body.splitlines()) + "\n"

    writable = _number_bindings(bindings, caps)
    names = wgsl.names_in(body + fused)
    header = wgsl.render(
        "core/header.wgsl",
        caps=caps,
        directives=[line for line in directives if line not in ("enable f16;", "enable subgroups;")],
        uses_f16="f16" in names or any(each.dtype is float16 for each in bindings),
        uses_subgroups=any(name.startswith("subgroup") for name in names),
        fields=fields,
        bindings=bindings,
        atomic=kernel.atomic if kernel else (),
        fault_binding=len(writable) + 1 if signature.reports_faults else 0,
    )
    words = 2 + sum(1 if isinstance(kind, str) else 2 * kind for _, kind in fields)
    label, source = _label(signature), wgsl.link(header + fused + body)
    wgsl.dump(label, source)
    return Pipeline(
        label,
        source,
        (*writable, *[True] * signature.reports_faults),
        round_up(4 * words, caps.uniform_alignment),
        trusted=kernel is None or kernel.source is None,
    )


def _fused_source(
    signature: Signature, bindings: list[_Binding], fields: list[tuple[str, str | int]]
) -> tuple[str, dict[int, DType]]:
    """The steps' WGSL and each register's type. Adds what they need to `bindings` and `fields`."""
    lines: list[_Line] = []
    dtypes: dict[int, DType] = {}
    overwritten = {target for _, _, target in signature.stores}
    fields.append(("fused_last", "u32"))
    for number, (kind, *details) in enumerate(signature.lines):
        name = f"fused{number}"
        if isinstance(kind, Expression):
            dtypes[number] = kind.dtype
            lines.append(_Line("step", WGSL_TYPES[kind.dtype], kind.dtype is float16, kind, tuple(details)))
        elif kind == "seed":
            dtypes[number] = details[0]
            lines.append(_Line(kind, WGSL_TYPES[details[0]], details[0] is float16))
        elif kind in ("scalar", "position"):
            fields.append((name, details[-1]))
            lines.append(_Line(kind, details[0]))
        else:
            dtype, parts, rank = details
            width = signature.width if kind in ("dense", "vector") else 1
            bindings.append(_Binding(name, dtype, width, parts, number in overwritten))
            if rank:
                fields.append((name, rank))
            lines.append(_Line(kind, WGSL_TYPES[dtype]))
    stores = []
    for register, parts, target in signature.stores:
        if target is None:
            bindings.append(_Binding(f"fused{register}", dtypes[register], signature.width, parts, True))
        stores.append((register, f"fused{register if target is None else target}"))
    source = wgsl.render(
        "core/fused.wgsl",
        name=signature.kernel.fuses if signature.kernel else None,
        lines=lines,
        stores=stores,
        result=signature.result,
        width=signature.width,
    )
    return source, dtypes


def _number_bindings(bindings: list[_Binding], caps: Capabilities) -> list[bool]:
    """Fills in each tensor's types and binding numbers, and returns which bindings are writable."""
    writable: list[bool] = []
    for binding in bindings:
        is_half = binding.dtype is float16
        computed = WGSL_TYPES[binding.dtype]
        stored = "f16" if is_half and caps.f16 else computed
        element_bytes = stored_type(binding.dtype, caps).itemsize
        binding.emulates_half = is_half and not caps.f16
        if binding.width == 8:
            binding.stored = binding.computed = "vec4u"
        elif binding.width == 4:
            binding.stored, binding.computed = f"vec4<{stored}>", f"vec4<{computed}>"
        else:
            binding.stored, binding.computed = stored, computed
        if binding.parts == WINDOWED:
            binding.parts, binding.part_length = 1, window_length(caps) // binding.width
        elif binding.parts > 1:
            binding.part_length = caps.part_bytes // element_bytes // binding.width
        binding.first = len(writable) + 1
        writable += [binding.writable] * binding.parts
    return writable


def _label(signature: Signature) -> str:
    labels = [line[0].label for line in signature.lines if isinstance(line[0], Expression)]
    if signature.kernel is not None:
        labels.insert(0 if signature.result is None else len(labels), signature.kernel.label)
    return "+".join(dict.fromkeys([label for label in labels if label != "copy"] or labels))
