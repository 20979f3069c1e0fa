"""Data parallelism over MPI. Start a program with `mpiexec -n 4`, and each process becomes one rank.

Importing this module joins the job, and from then on an uncaught error on one rank ends them all. Every rank
must make the same exchanges in the same order. With no launcher there is a single rank, which needs no MPI.

>>> wg.distributed.rank(), wg.distributed.size(), wg.distributed.average(3.0)
(0, 1, 3.0)
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn, SupportsFloat, TypeVar

import numpy as np

from wgtensor._engine import set_device
from wgtensor._tensor import Tensor
from wgtensor.distributed import _buckets
from wgtensor.distributed._job import Call, Job
from wgtensor.errors import CaptureError
from wgtensor.kernels.core import converted, filled
from wgtensor.runtime import launcher
from wgtensor.stream import replays, stream

__all__ = [
    "abort",
    "any_rank",
    "average",
    "average_gradients",
    "barrier",
    "broadcast",
    "broadcast_parameters",
    "init",
    "rank",
    "size",
]

T = TypeVar("T")

_job: Job | None = None


def _joined() -> Job | None:
    """The job, or None for a process on its own."""
    global _job
    if _job is None and launcher.process_count() != 1:
        _job = Job()
    return _job


def _joined_for(call: Call) -> Job | None:
    with stream.lock:
        if not replays.allows_readback():
            raise CaptureError(
                f"capture: distributed.{call} cannot be recorded, because replays would not repeat the exchange. "
                "Capture the backward pass and the optimiser's step apart, and call it between them"
            )
    return _joined()


def init(device: int | str | None = None) -> None:
    """Checks that MPI works, and chooses this rank's adapter. Calling it is optional.

    Args:
        device: As for `set_device`. By default the ranks on a host take its best adapters in turn.
    """
    _joined()
    if device is not None:
        set_device(device)


def rank() -> int:
    """This process's number, from 0 to `size() - 1`."""
    job = _joined()
    return 0 if job is None else job.rank


def size() -> int:
    """The number of processes in the job."""
    # Error handlers ask this too, so it answers even where MPI is missing.
    if _job is None and (count := launcher.process_count()):
        return count
    job = _joined()
    return 1 if job is None else job.size


def _listed(parameters: Iterable[Tensor] | Tensor, call: Call) -> list[Tensor]:
    """Each tensor once, in order."""
    if not isinstance(parameters, Iterable):
        raise TypeError(f"{call}: needs tensors, such as model.parameters(), not {type(parameters).__name__}")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(f"{call}: needs tensors, such as model.parameters(), but one is a {type(each).__name__}")
    if not tensors:
        raise ValueError(f"{call}: got no tensors; an iterator such as model.parameters() can only be used once")
    return list({id(each): each for each in tensors}.values())


def _fingerprint(tensors: list[Tensor]) -> int:
    return zlib.crc32(repr([(each.shape, each.dtype.char) for each in tensors]).encode())


def broadcast_parameters(parameters: Iterable[Tensor] | Tensor) -> None:
    """Overwrites each tensor, in place, with rank 0's. `model.state_dict().values()` includes the buffers too."""
    call = Call.BROADCAST_PARAMETERS
    job, tensors = _joined_for(call), _listed(parameters, call)
    if job is not None:
        stream.synchronize()
        with job.meeting(call, fingerprint=_fingerprint(tensors)):
            _buckets.broadcast(tensors, job.start_broadcast, job.rank == 0)


def average_gradients(parameters: Iterable[Tensor] | Tensor) -> None:
    """Replaces each `grad`, in place, with its mean over the ranks. Call it once before each optimiser step.

    Every rank gets the same bits, NaNs and infinities included. A gradient that only some ranks have counts
    as zero on the others; one that no rank has stays None.
    """
    call = Call.AVERAGE_GRADIENTS
    job, tensors = _joined_for(call), _listed(parameters, call)
    if job is None:
        return
    # A bad index in the backward pass is raised here, before the other ranks count on this one.
    stream.synchronize()
    with job.meeting(call, fingerprint=_fingerprint(tensors)):
        holders = np.array([each.grad is not None for each in tensors], np.int32)
        job.start_sum(holders).result()
        gradients = [_writable_gradient(each) for each, count in zip(tensors, holders, strict=True) if count]
        _buckets.average(gradients, job.start_sum, job.size)


def _writable_gradient(parameter: Tensor) -> Tensor:
    gradient = parameter.grad
    if gradient is None:
        gradient = parameter.grad = filled(parameter.shape, 0.0, parameter.dtype)
    elif gradient._layout.is_broadcast:
        gradient = parameter.grad = converted(gradient)
    return gradient


def _gather(call: Call, number: float = 0.0) -> list[float]:
    job = _joined_for(call)
    if job is None:
        return [number]
    with job.meeting(call, number) as numbers:
        return numbers


def average(number: SupportsFloat) -> float:
    """The mean over the ranks of a number, such as a loss. It is the same on all of them."""
    numbers = _gather(Call.AVERAGE, float(number))
    return sum(numbers) / len(numbers)


def any_rank(flag: object) -> bool:
    """Whether `flag` is true on any rank. With it, all ranks stop or skip together."""
    return any(_gather(Call.ANY_RANK, bool(flag)))


def barrier() -> None:
    """Waits until every rank has called it."""
    _gather(Call.BARRIER)


def broadcast(value: T) -> T:
    """Rank 0's `value`, which may be anything that pickles. The other ranks' values are ignored."""
    job = _joined_for(Call.BROADCAST)
    if job is None:
        return value
    with job.meeting(Call.BROADCAST):
        received = job.broadcast_object(value)
    return value if job.rank == 0 else received


def abort(status: int = 1) -> NoReturn:
    """Ends every rank at once, with this exit status."""
    if _job is not None:
        _job.abort(status)
    raise SystemExit(status)


# MPICH's launcher waits for ever for a rank that ends before it joins. If MPI is missing, the first call says so.
with suppress(ImportError):
    _joined()
