"""As much of a WGSL type as indexing needs: how many elements it has, and what they are in turn.

A pointer has the form of what it points at, and a function that of its result. None stands for unknown, and
every rule here gives None rather than guess.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Count:
    """WGSL for a number of elements."""

    code: str
    #: The names in `code`, each with the depth of the scope that declared it, if any of them is local.
    names: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Array:
    count: Count
    element: Form


@dataclass(frozen=True)
class Vector:
    size: int


@dataclass(frozen=True)
class Matrix:
    columns: int
    rows: int


#: A struct is a dict of its members.
Form: TypeAlias = "Array | Vector | Matrix | dict[str, Form] | Literal['scalar'] | None"
SCALAR: Literal["scalar"] = "scalar"

TAKES_TEMPLATE = re.compile(r"array|atomic|bitcast|ptr|vec[234]|mat[234]x[234]")
_SCALARS = re.compile(
    r"bool|[fiu]32|f16|true|false|all|any|determinant|distance|dot|length|pack[24]x\w+"
    r"|atomic(|Load|Add|Sub|Min|Max|And|Or|Xor|Exchange)|is_nan|is_inf|infinity|quiet_nan"
)
_VECTOR = re.compile(r"vec([234])[fhiu]?|unpack([24])x\w+")
_MATRIX = re.compile(r"mat([234])x([234])[fh]?")
_LIKE_FIRST_ARGUMENT = re.compile(
    r"a?(sin|cos|tan)h?|atan2|(exp|log)2?|abs|ceil|clamp|cross|degrees|faceForward|floor|fma|fract|inverseSqrt|ldexp"
    r"|max|min|mix|normalize|pow|quantizeToF16|radians|reflect|refract|round|saturate|select|sign|smoothstep|sqrt"
    r"|step|trunc|count(Leading|Trailing)Zeros|(countOne|extract|insert|reverse)Bits|first(Leading|Trailing)Bit"
    r"|workgroupUniformLoad|subgroup((Ex|In)clusive)?(Add|Mul)|subgroup(And|Or|Xor|Min|Max|Broadcast\w*|Shuffle\w*)"
)


def predeclared(name: str) -> Form:
    """The form of a built-in type, or of a built-in function whose result does not depend on its arguments."""
    if vector := _VECTOR.fullmatch(name):
        return Vector(int(vector[1] or vector[2]))
    if matrix := _MATRIX.fullmatch(name):
        return Matrix(int(matrix[1]), int(matrix[2]))
    return SCALAR if _SCALARS.fullmatch(name) else None


def result(name: str, arguments: list[Form]) -> Form:
    """The form of a call of a built-in function."""
    first = arguments[0] if arguments else None
    if name == "array":
        return Array(Count(str(len(arguments))), first)
    if name == "transpose" and isinstance(first, Matrix):
        return Matrix(first.rows, first.columns)
    return first if _LIKE_FIRST_ARGUMENT.fullmatch(name) else predeclared(name)


def as_array(form: Form) -> Array | None:
    if isinstance(form, Vector):
        return Array(Count(str(form.size)), SCALAR)
    if isinstance(form, Matrix):
        return Array(Count(str(form.columns)), Vector(form.rows))
    return form if isinstance(form, Array) else None


def member(form: Form, name: str) -> Form:
    if isinstance(form, Vector):
        return SCALAR if len(name) == 1 else Vector(len(name))
    return form.get(name) if isinstance(form, dict) else None


def elementwise(left: Form, right: Form) -> Form:
    """The result of any binary operator but `*`."""
    return right if left == SCALAR or (left is None and right != SCALAR) else left


def product(left: Form, right: Form) -> Form:
    match left, right:
        case (None, _) | (_, None):
            return None
        case Matrix(_, rows), Matrix(columns, _):
            return Matrix(columns, rows)
        case (Matrix(_, size), Vector()) | (Vector(), Matrix(size, _)):
            return Vector(size)
    return elementwise(left, right)
