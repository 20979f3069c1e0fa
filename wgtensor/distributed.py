"""Data parallelism. So far a job is a single process, in which these have nothing to exchange."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn, TypeVar

from wgtensor._engine import set_device
from wgtensor._tensor import Tensor

T = TypeVar("T")


def init(device: int | str | None = None) -> None:
    if device is not None:
        set_device(device)


def rank() -> int:
    return 0


def size() -> int:
    return 1


def broadcast_parameters(parameters: Iterable[Tensor]) -> None: ...


def average_gradients(parameters: Iterable[Tensor]) -> None: ...


def average(number: float) -> float:
    return number


def any_rank(flag: bool) -> bool:
    return flag


def broadcast(value: T) -> T:
    return value


def barrier() -> None: ...


def abort(status: int) -> NoReturn:
    raise SystemExit(status)
