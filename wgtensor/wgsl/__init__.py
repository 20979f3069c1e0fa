"""Loads the WGSL templates in this folder, and links in the functions they use from `lib/`."""

from __future__ import annotations

import os
import re
import warnings
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from wgtensor.wgsl.aliases import spelled_out

_FOLDER = Path(__file__).parent
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_COMMENT = re.compile(r"//.*")
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")
_DECLARATION = re.compile(r"^(?:fn|const|struct) (\w+)", re.MULTILINE)


def render(template: str, /, **constants: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(constants)


def names_in(code: str) -> set[str]:
    return set(_NAME.findall(_COMMENT.sub("", code)))


@cache
def _library() -> dict[str, str]:
    """Each top-level declaration in `lib/`, by name."""
    declarations: dict[str, str] = {}
    for path in sorted((_FOLDER / "lib").glob("*.wgsl")):
        text = _COMMENT.sub("", path.read_text(encoding="utf-8"))
        starts = list(_DECLARATION.finditer(text))
        for start, end in zip(starts, [match.start() for match in starts[1:]] + [len(text)], strict=True):
            if start[1] in declarations:
                raise ValueError(f"{path.name} declares {start[1]} again")
            declarations[start[1]] = text[start.start() : end].strip()
    return declarations


def link(source: str) -> str:
    """`source`, followed by the library declarations that it needs and does not make itself, free of aliases."""
    library = _library()
    known = set(_DECLARATION.findall(source))
    parts = [source]
    for part in parts:
        needed = sorted((names_in(part) & library.keys()) - known)
        known.update(needed)
        parts.extend(library[name] for name in needed)
    return spelled_out("\n".join(parts) + "\n")


def dump(label: str, source: str) -> None:
    """Writes a finished kernel into the folder that WGTENSOR_DUMP_KERNELS names, if it is set."""
    if not (folder := os.environ.get("WGTENSOR_DUMP_KERNELS")):
        return
    name = re.sub(r"[^\w+]", "_", label, flags=re.ASCII)[:80]
    path = Path(folder).expanduser() / f"{name}-{zlib.crc32(source.encode()):08x}.wgsl"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8")
    except OSError as error:
        # An error here would lose the work that is being planned.
        warnings.warn(f"WGTENSOR_DUMP_KERNELS: cannot write to {folder}: {error.strerror}", stacklevel=1)
