"""Writes the WGSL for a group from its signature, which holds its structure but no sizes or buffers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from wgtensor import wgsl
from wgtensor.dtypes import ELEMENTS, PACKED, WGSL_TYPES, DType, Element, device_bytes, float16, float32
from wgtensor.layout import round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.pipelines import Pipeline
from wgtensor.stream.instructions import Expression
from wgtensor.stream.signature import WINDOWED, Apply, Field, Position, Scalar, Seed, Signature

MAP_LANES = 256


@dataclass
class _Binding:
    """A tensor as `core/header.wgsl` and the files in `wgsl/storage` see it."""

    name: str
    dtype: DType
    #: Elements in each value of the accessors.
    width: int
    parts: int
    writable: bool
    #: The accessors' values are eight float16 in a vec4u.
    as_halves: bool = False
    #: The accessors are atomic operations.
    is_counter: bool = False
    #: What it is given to store has been rounded to its type already.
    is_rounded: bool = False
    accessors: str = ""
    #: The WGSL type of the bound array's items.
    stored: str = ""
    first: int = 0
    #: Items in one part or window; 0 when the whole tensor is one binding.
    part_length: int = 0

    @property
    def element(self) -> Element:
        return ELEMENTS[self.dtype]

    @property
    def computed(self) -> str:
        if self.width >= 8:
            return "vec4u" if self.as_halves else "mat2x4f"
        return _vector(self.element.computed, self.width)

    @property
    def is_atomic(self) -> bool:
        """Lanes that write single 16-bit elements may share a word."""
        return self.writable and (self.is_counter or (self.accessors == "pairs" and self.width == 1))


@dataclass
class _Line:
    kind: str
    type: str
    rounding: str = ""
    expression: Expression | None = None
    arguments: tuple[int, ...] = ()


def _vector(scalar: str, width: int) -> str:
    if width == 1:
        return scalar
    return f"mat{width}x2f" if scalar == "vec2f" else f"vec{width}<{scalar}>"


def window_length(caps: Capabilities) -> int:
    """Elements in a window, the same for every type so that all of a kernel's windows move together."""
    return caps.part_bytes // 4


@lru_cache(maxsize=4096)
def pipeline_for(caps: Capabilities, signature: Signature) -> Pipeline:
    kernel = signature.kernel
    widths, halves, counters = (kernel.widths, kernel.packed, kernel.atomic) if kernel else ({}, (), ())
    bindings = [
        _Binding(name, dtype, widths.get(name, 1), parts, writes, name in halves, name in counters)
        for name, dtype, parts, writes in signature.tensors
    ]
    fields = list(signature.fields)
    dtypes = {binding.name: (float32 if binding.dtype in PACKED else binding.dtype).name for binding in bindings}
    fused = ""
    if signature.lines:
        fused, line_dtypes = _fused_source(signature, bindings, fields)
        if kernel is not None and kernel.fuses is not None:
            dtypes[kernel.fuses] = line_dtypes[signature.result or 0].name

    if kernel is None:
        body = wgsl.render("core/map.wgsl", lanes=MAP_LANES, width=signature.width)
    else:
        quantised = {binding.name for binding in bindings if binding.dtype in PACKED}
        facts = {"caps": caps, "dtypes": dtypes, "quantised": quantised, "replaces": bool(_replaced(signature))}
        body = kernel.source or wgsl.render(kernel.template, **facts, **kernel.constants)
    # Directives must come first in a module, wherever the template put them.
    directives = [line for line in body.splitlines() if line.startswith(("enable ", "diagnostic(", "requires "))]
    body = "\n".join("" if line in directives else line for line in body.splitlines()) + "\n"

    writable = _number_bindings(bindings, caps)
    names = wgsl.names_in(body + fused)
    header = wgsl.render(
        "core/header.wgsl",
        caps=caps,
        directives=[line for line in directives if line not in ("enable f16;", "enable subgroups;")],
        uses_f16="f16" in names or any("f16" in each.stored for each in bindings),
        uses_subgroups=any(name.startswith("subgroup") for name in names),
        fields=fields,
        bindings=bindings,
        names=names,
        fault_binding=len(writable) + 1 if signature.reports_faults else 0,
    )
    words = 2 + sum(1 if isinstance(kind, str) else 2 * kind for _, kind in fields)
    source, is_built_in = header + fused + body, kernel is None or kernel.source is None
    if is_built_in and "nearest_half(" in source and caps.rounds_halves is not None and caps.rounds_halves():
        source = source.replace("nearest_half(", "converted_half(")
    label, source = _label(signature), wgsl.link(source)
    wgsl.dump(label, source)
    return Pipeline(
        label,
        source,
        (*writable, *[True] * signature.reports_faults),
        round_up(4 * words, caps.uniform_alignment),
        trusted=is_built_in,
        on_fragments=bool(halves),
    )


def _replaced(signature: Signature) -> list[int]:
    """The reads that the steps after a kernel overwrite, where they take vectors."""
    if signature.kernel is None or signature.result is not None or signature.width == 1:
        return []
    return sorted(target for _, _, target in signature.stores if target is not None)


def _fused_source(signature: Signature, bindings: list[_Binding], fields: list[Field]) -> tuple[str, dict[int, DType]]:
    """The steps' WGSL and each register's type. Adds what they need to `bindings` and `fields`."""
    lines: list[_Line] = []
    dtypes: dict[int, DType] = {}
    overwritten = {target for _, _, target in signature.stores}
    fields.append(Field("fused_last", "u32"))
    for number, line in enumerate(signature.lines):
        name = f"fused{number}"
        if isinstance(line, Apply):
            dtype = dtypes[number] = line.expression.dtype
            lines.append(_Line("step", WGSL_TYPES[dtype], ELEMENTS[dtype].rounding, *line))
        elif isinstance(line, Seed):
            dtypes[number] = line.dtype
            lines.append(_Line("seed", WGSL_TYPES[line.dtype], ELEMENTS[line.dtype].rounding))
        elif isinstance(line, Scalar):
            # A scalar is one word, so beside complex numbers it is real.
            fields.append(Field(name, "f32" if line.type == "vec2f" else line.type))
            lines.append(_Line("scalar", line.type))
        elif isinstance(line, Position):
            fields.append(Field(name, line.rank))
            lines.append(_Line("position", line.type))
        else:
            width = signature.width if line.access in ("dense", "vector") else 1
            bindings.append(_Binding(name, line.dtype, width, line.parts, number in overwritten, is_rounded=True))
            if line.rank:
                fields.append(Field(name, line.rank))
            lines.append(_Line(line.access, WGSL_TYPES[line.dtype]))
    stores = []
    for register, parts, target in signature.stores:
        if target is None:
            bindings.append(
                _Binding(f"fused{register}", dtypes[register], signature.width, parts, True, is_rounded=True)
            )
        stores.append((register, f"fused{register if target is None else target}"))
    source = wgsl.render(
        "core/fused.wgsl",
        typed=lambda scalar: _vector(scalar, signature.width),
        name=signature.kernel.fuses if signature.kernel else None,
        lines=lines,
        stores=stores,
        replaced=_replaced(signature),
        result=signature.result,
        width=signature.width,
    )
    return source, dtypes


def _number_bindings(bindings: list[_Binding], caps: Capabilities) -> list[bool]:
    """Fills in each tensor's types and binding numbers, and returns which bindings are writable."""
    writable: list[bool] = []
    for binding in bindings:
        binding.accessors, binding.stored, item_bytes = _storage(binding, caps)
        if binding.parts == WINDOWED:
            binding.parts, binding.part_length = 1, device_bytes(window_length(caps), binding.dtype) // item_bytes
        elif binding.parts > 1:
            binding.part_length = caps.part_bytes // item_bytes
        binding.first = len(writable) + 1
        writable += [binding.writable] * binding.parts
    return writable


def _storage(binding: _Binding, caps: Capabilities) -> tuple[str, str, int]:
    """The file of a tensor's accessors, and the WGSL type and the bytes of the items in its bound array."""
    element, width = binding.element, binding.width
    if binding.dtype is float16 and caps.f16 and width < 8:
        return "plain", _vector("f16", width), 2 * width
    if element.accessors == "plain":
        return "plain", _vector(element.computed, min(width, 4)), element.stored.itemsize * min(width, 4)
    words = (4 if width == 32 else 1) if element.packing else max(width // 2, 1)
    return element.accessors, _vector("u32", words), 4 * words


def _label(signature: Signature) -> str:
    labels = [line.expression.label for line in signature.lines if isinstance(line, Apply)]
    if signature.kernel is not None:
        labels.insert(0 if signature.result is None else len(labels), signature.kernel.label)
    return "+".join(dict.fromkeys([label for label in labels if label != "copy"] or labels))
