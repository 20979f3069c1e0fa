"""Spells out the type aliases in a kernel.

naga counts an alias as a type of its own, but names its HLSL helpers after what the type holds. So `a_t()` beside
`vec4f()` defines one helper twice, as do two spellings of one array type, and Direct3D 12 refuses the shader.
"""

from __future__ import annotations

import re
from collections import Counter

_ALIAS = re.compile(r"\balias\s+(\w+)\s*=([^;]*);")
_DECLARED = re.compile(r"\b(?:(?:alias|const|fn|let|struct)\s+|var\s*<[^>]*>\s*|var\s+)(\w+)|\b(\w+)\s*:")
_BUILT_IN = re.compile(r"[fiu]32|f16|bool|vec\d\w?|mat\dx\d\w?|array|atomic|ptr")
_COMMENT = re.compile(r"//.*")
_NAME = re.compile(r"\b[^\W\d]\w*")


def spelled_out(source: str) -> str:
    """`source` with each use of an alias replaced by its type. Every line keeps its number."""
    code = _COMMENT.sub("", source)
    aliases = {name: " ".join(target.split()) for name, target in _ALIAS.findall(code)}
    declarations = Counter(first or second for first, second in _DECLARED.findall(code))

    def may_be_hidden(name: str) -> bool:
        return declarations[name] > (0 if _BUILT_IN.fullmatch(name) else 1)

    # An alias is resolved after those that it names. That leaves out cycles, which are the compiler's to report.
    types: dict[str, str] = {}
    for _ in aliases:
        known = len(types)
        for alias, target in aliases.items():
            names = _NAME.findall(target)
            if all(name in types for name in names if name in aliases) and not any(map(may_be_hidden, [alias, *names])):
                types[alias] = _NAME.sub(lambda name: types.get(name[0], name[0]), target)
        if len(types) == known:
            break
    if not types:
        return source
    uses = re.compile(rf"//.*|\balias\s+\w+|(?<![.\w])(?:{'|'.join(types)})\b")
    return uses.sub(lambda use: types.get(use[0], use[0]), source)
