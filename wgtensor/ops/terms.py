"""Turns a gradient rule, which is written in elementwise ops, into one WGSL expression."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from wgtensor.graph.observing import inspector, intercepting

_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")


def _code(operand: Term | float) -> str:
    return operand.code if isinstance(operand, Term) else f"({float(operand)!r})"


def _operators(symbol: str) -> tuple[Callable[..., Term], Callable[..., Term]]:
    return (
        lambda self, other: Term(f"({self.code} {symbol} {_code(other)})"),
        lambda self, other: Term(f"({_code(other)} {symbol} {self.code})"),
    )


class Term:
    """A float32 expression in WGSL. Arithmetic and formulas on terms give longer terms."""

    __slots__ = ("code",)

    def __init__(self, code: str) -> None:
        self.code = code

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")

    def __neg__(self) -> Term:
        return Term(f"(-{self.code})")


def substituted(code: str, operands: Mapping[str, Any]) -> Term:
    """`code` with terms or numbers in place of some of its names."""
    return Term("(" + _NAME.sub(lambda name: _code(operands[name[0]]) if name[0] in operands else name[0], code) + ")")


def as_wgsl(rule: Callable[..., Any], names: tuple[str, ...]) -> str:
    with intercepting(inspector, None):
        return _code(rule(**{name: Term(name) for name in names}))
