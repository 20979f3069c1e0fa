"""Which names a function's code reads."""

from __future__ import annotations

import dis
import types
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
# `counts["calls"] += 1` is the longest form of a tally.
_LOOKAHEAD = 7


class Names(NamedTuple):
    #: Every variable, attribute and string that is loaded.
    loaded: frozenset[str]
    #: Those that are loaded for more than `name += 1`, `name.append(...)` or `table[name] = ...`.
    used: frozenset[str]
    globals: frozenset[str]


@lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    """Includes the lambdas, comprehensions and functions that are defined inside `code`."""
    loaded: set[str] = set()
    used: set[str] = set()
    globals_: set[str] = set()
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for index, each in enumerate(instructions):
        if isinstance(each.argval, types.CodeType):
            for mine, inner in zip((loaded, used, globals_), names_in(each.argval), strict=True):
                mine |= inner
        elif each.opname.startswith("LOAD_") and each.opname != "LOAD_CLOSURE" and isinstance(each.argval, str):
            loaded.add(each.argval)
            if not _is_only_written(each, instructions[index + 1 : index + 1 + _LOOKAHEAD]):
                used.add(each.argval)
            if each.opname == "LOAD_GLOBAL":
                globals_.add(each.argval)
    return Names(frozenset(loaded), frozenset(used), frozenset(globals_))


def _is_only_written(load: dis.Instruction, following: Sequence[dis.Instruction]) -> bool:
    first = following[0]
    if first.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return first.argval == "append"
    if first.opname == "STORE_SUBSCR" or (first.opname == "COPY" and first.arg == 2):
        # The load is a subscript. A variable there chooses the place, which is a use.
        if load.opname not in _CONSTANTS:
            return False
        if first.opname == "STORE_SUBSCR":
            return True
    previous = None
    for each in following:
        if each.argrepr == "+=":
            return previous in _CONSTANTS
        if each.opname not in (*_CONSTANTS, "COPY", "BINARY_SUBSCR") and each.argrepr != "[]":
            break
        previous = each.opname
    return False
