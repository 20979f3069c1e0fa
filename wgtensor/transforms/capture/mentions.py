"""The names that a piece of code mentions, and so the state that it can reach."""

from __future__ import annotations

import ast
import linecache
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
#: With these, code reaches attributes that it does not spell out.
_REFLECTION = _BY_NAME | {"vars", "dir", "attrgetter", "methodcaller", "__dict__", "__getattribute__", "__setattr__"}


class Mentions(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    modules: frozenset[str]
    reflects: bool


def _strings(constants: Iterable[object]) -> Iterator[str]:
    for each in constants:
        if isinstance(each, str):
            yield each
            # As in "{0.name}".format(...).
            yield from re.findall(r"\.(\w+)", each) if "{" in each else ()
        elif isinstance(each, tuple | frozenset):
            yield from _strings(each)


@lru_cache(maxsize=4096)
def possible_mentions(code: CodeType) -> Mentions:
    """A code object lists its names without their roles, so this takes each to have every role."""
    names = frozenset(code.co_names)
    variables = names.difference(code.co_varnames, code.co_cellvars, code.co_freevars)
    return Mentions(variables, names.union(_strings(code.co_consts)), names, not names.isdisjoint(_REFLECTION))


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """Narrowed by the source, where there is one: `opt.step()` then does not read a loop's global `step`."""
    possible, names = possible_mentions(code), frozenset(code.co_names)
    roles_by_line = _roles_by_line("".join(linecache.getlines(code.co_filename)))
    lines = [line for _, _, line in code.co_lines() if line is not None]
    roles: defaultdict[str, set[str]] = defaultdict(set)
    for line in range(min(lines, default=0), max(lines, default=0) + 1):
        for role, name in roles_by_line.get(line, ()):
            roles[role].add(name)
    if not names <= set().union(*roles.values()):
        return possible
    return Mentions(
        possible.globals & roles["variable"],
        (names & roles["attribute"]).union(_strings(code.co_consts)),
        names & roles["module"],
        bool(roles["pattern"] or names & _REFLECTION & (roles["variable"] | roles["attribute"])),
    )


@lru_cache(maxsize=64)
def _roles_by_line(source: str) -> dict[int, list[tuple[str, str]]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    found: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)
    spelled_out: set[ast.AST] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_, ast.Constant(), *_]) if name in _BY_NAME:
                spelled_out.add(node.func)
            case ast.Name(id=name):
                found[node.lineno].append(("spelled out" if node in spelled_out else "variable", name))
            case ast.Attribute(attr=name):
                found[node.end_lineno or node.lineno].append(("attribute", name))
            case ast.MatchClass(patterns=[_, *_]):
                found[node.lineno].append(("pattern", ""))
            case ast.Import() | ast.ImportFrom():
                names = [each.name for each in node.names]
                modules = names if isinstance(node, ast.Import) else [node.module or ""]
                found[node.lineno] += [("module", each) for each in modules]
                found[node.lineno] += [("attribute", part) for each in names for part in each.split(".")]
    return dict(found)
