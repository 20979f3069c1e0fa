"""Builds docs/reference.md from the docstrings of the public names. `--check` only says whether it is current."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = [
    "wgtensor",
    "wgtensor.autograd",
    "wgtensor.func",
    "wgtensor.linalg",
    "wgtensor.fft",
    "wgtensor.random",
    "wgtensor.nn",
    "wgtensor.nn.functional",
    "wgtensor.nn.init",
    "wgtensor.nn.utils",
    "wgtensor.nn.utils.rnn",
    "wgtensor.optim",
    "wgtensor.optim.lr_scheduler",
    "wgtensor.optim.swa_utils",
    "wgtensor.distributions",
    "wgtensor.distributions.constraints",
    "wgtensor.models",
    "wgtensor.training",
    "wgtensor.distributed",
    "wgtensor.export",
    "wgtensor.testing",
]
PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
_INTRODUCTION = """# API reference

These names are public; everything else is internal. The page is built from docstrings by
`scripts/reference.py`, and the test suite runs its examples. They assume:

```python
import numpy as np
import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim
```
"""


class _Shown(str):
    """A default value whose usual repr holds an address."""

    __repr__ = str.__str__


def _signature(target: Any, is_method: bool) -> str:
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):
        return ""
    bare = [each.replace(annotation=each.empty) for each in parameters[is_method:]]
    bare = [each.replace(default=_Shown("...")) if " at 0x" in repr(each.default) else each for each in bare]
    return str(inspect.Signature(bare))


def _list_item(names: re.Match[str]) -> str:
    return "- " + ", ".join(f"`{name}`" for name in names[1].split(", ")) + ":"


def _markdown(docstring: str) -> str:
    blocks = []
    for block in re.sub(r" +# doctest: .*", "", docstring).split("\n\n"):
        heading, _, rest = block.partition("\n")
        if block.lstrip().startswith(">>>") or block.startswith("    "):
            block = f"```python\n{inspect.cleandoc(chr(10) + block)}\n```"
        elif heading in ("Args:", "Attributes:"):
            items = re.sub(r"^ {4}(\S[^:\n]*):", _list_item, rest, flags=re.MULTILINE).replace("\n        ", "\n  ")
            block = items if heading == "Args:" else f"{heading}\n\n{items}"
        blocks.append(block)
    return "\n\n".join(blocks)


def _members(owner: type, described: dict[int, str]) -> Iterator[str]:
    """The documented members of `owner`, except those that it inherits unchanged from a public class."""
    bases = [base for base in owner.__mro__[1:] if id(base) in described]
    for name in sorted(dir(owner), key=str.lower):
        member = inspect.getattr_static(owner, name)
        if any(inspect.getattr_static(base, name, None) is member for base in bases):
            continue
        target = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if name.startswith("_") or not inspect.isfunction(target) or not target.__doc__:
            continue
        if not target.__module__.startswith("wgtensor"):
            continue
        call = "" if isinstance(member, property) else _signature(target, not isinstance(member, staticmethod))
        text = f"As `{described[id(target)]}`." if id(target) in described else _markdown(inspect.getdoc(target) or "")
        yield f"#### `{owner.__name__}.{name}{call}`\n\n{text}\n"


def _entries(module: Any, described: dict[int, str]) -> Iterator[str]:
    constants, aliases = [], []
    for name in sorted(module.__all__, key=str.lower):
        target, full = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(target):
            continue
        if not (inspect.isclass(target) or inspect.isfunction(target)):
            constants.append(f"`{name}`")
        elif described[id(target)] != full:
            aliases.append(f"| `{name}` | `{described[id(target)]}` |\n")
        else:
            is_error = inspect.isclass(target) and issubclass(target, BaseException)
            call = "" if is_error else _signature(target, False)
            yield f"### `{name}{call}`\n\n{_markdown(inspect.getdoc(target) or '')}\n"
            if inspect.isclass(target):
                yield from _members(target, described)
    if constants:
        yield f"### Constants\n\n{', '.join(constants)}.\n"
    if aliases:
        yield f"### Other names\n\n| Name | The same as |\n|---|---|\n{''.join(aliases)}"


def build() -> str:
    modules = [importlib.import_module(name) for name in MODULES]
    described: dict[int, str] = {}
    for module in modules:
        # A function's own name goes before its aliases.
        for name in sorted(module.__all__, key=lambda name: getattr(getattr(module, name), "__name__", "") != name):
            described.setdefault(id(getattr(module, name)), f"{module.__name__}.{name}")
    parts = [_INTRODUCTION, ", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES) + "\n"]
    for module in modules:
        parts += [f"## {module.__name__}\n", *_entries(module, described)]
    return "\n".join(parts)


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(build(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != build():
        sys.exit("docs/reference.md is out of date; run: python scripts/reference.py")
