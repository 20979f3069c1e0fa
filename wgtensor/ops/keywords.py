"""Second names for arguments, where libraries disagree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def also_named(**names: str) -> Callable[[Function], Function]:
    """Lets callers write each key of `names` for the parameter that is its value."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **keywords: Any) -> Any:
            for other in names.keys() & keywords.keys() if keywords else ():
                if names[other] in keywords:
                    raise TypeError(f"{function.__name__}: give {names[other]} or {other}, not both")
                keywords[names[other]] = keywords.pop(other)
            return function(*args, **keywords)

        return cast(Function, call)

    return decorate
