"""This process's place in an MPI job, and the roll call that turns a would-be hang into an error.

Every exchange starts with the same small all-gather, in which each rank says which call it is in. So does a
rank's exit. Ranks that have fallen out of step therefore still meet, and all of them learn of it.
"""

from __future__ import annotations

import atexit
import enum
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import numpy as np

from wgtensor.errors import missing_extra
from wgtensor.runtime import launcher
from wgtensor.runtime.interrupts import DeferredInterrupt

_NO_LIBRARY = "If the system has no MPI library, also run: pip install mpich"
_SPIN_SECONDS = 0.001
_LONGEST_SLEEP_SECONDS = 0.01
# A launcher drops the output that it has not yet passed on when a job aborts.
_OUTPUT_SECONDS = 0.2
_ANSWER = np.dtype([("call", "i4"), ("fingerprint", "u4"), ("number", "f8")])


class Call(enum.IntEnum):
    EXIT = enum.auto()
    ANY_RANK = enum.auto()
    AVERAGE = enum.auto()
    AVERAGE_GRADIENTS = enum.auto()
    BARRIER = enum.auto()
    BROADCAST = enum.auto()
    BROADCAST_PARAMETERS = enum.auto()

    def __str__(self) -> str:
        return self.name.lower()


def _load_mpi() -> Any:
    try:
        from mpi4py import MPI
    except ModuleNotFoundError:
        raise ImportError(f"{missing_extra('running under an MPI launcher', 'mpi')}. {_NO_LIBRARY}") from None
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"mpi4py does not load: {' '.join(str(error).split())}. {_NO_LIBRARY}") from None
    if launcher.process_count() not in (None, MPI.COMM_WORLD.size):
        library = " ".join(map(str, MPI.get_vendor()))
        raise ImportError(
            f"the launcher started {launcher.process_count()} processes, but MPI sees {MPI.COMM_WORLD.size}; "
            f"use the mpiexec that belongs to the library that mpi4py loads, which is {library}"
        )
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise ImportError("MPI was started without threads; leave mpi4py.rc.thread_level at its default")
    return MPI


class Job:
    def __init__(self) -> None:
        self._mpi = _load_mpi()
        # A communicator of its own keeps these messages apart from the program's.
        self._world = self._mpi.COMM_WORLD.Dup()
        self.rank: int = self._world.rank
        self.size: int = self._world.size
        self._process = os.getpid()
        launcher.claim_rank()
        self._unfinished: Call | None = None
        # MPI only makes progress inside its calls, so overlapping them with copies takes a thread.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="wgtensor-mpi")
        self._print_exception, sys.excepthook = sys.excepthook, self._end_on_exception
        atexit.register(self._leave)

    @contextmanager
    def meeting(self, call: Call, number: float = 0.0, fingerprint: int = 0) -> Iterator[list[float]]:
        """Waits until every rank is in `call` with the same `fingerprint`, and gives each one's `number`."""
        if os.getpid() != self._process:
            raise RuntimeError(f"{call}: a forked process is not one of the job's ranks")
        if self._unfinished is not None:
            raise RuntimeError(f"{call}: an earlier {self._unfinished} was cut short, so the job cannot go on")
        # Leaving halfway would strand the others, so Ctrl-C takes effect afterwards.
        with DeferredInterrupt():
            self._unfinished = call
            answers = self._roll_call(call, number, fingerprint)
            error = self._disagreement(call, answers)
            if error is None:
                yield answers["number"].tolist()
            self._unfinished = None
            if error is not None:
                raise error

    def _roll_call(self, call: Call, number: float = 0.0, fingerprint: int = 0) -> np.ndarray:
        mine, answers = np.array([(call, fingerprint, number)], _ANSWER), np.empty(self.size, _ANSWER)
        request = self._world.Iallgather(mine.view(np.uint8), answers.view(np.uint8))
        # MPI's own wait would keep a core busy, and hold signals back, for as long as another rank works.
        started = time.perf_counter()
        while not request.Test():
            if (waited := time.perf_counter() - started) > _SPIN_SECONDS:
                time.sleep(min(waited / 200, _LONGEST_SLEEP_SECONDS))
        return answers

    def _disagreement(self, call: Call, answers: np.ndarray) -> Exception | None:
        calls, fingerprints = answers["call"].tolist(), answers["fingerprint"].tolist()
        if Call.EXIT in calls:
            return ConnectionError(f"{call}: rank {calls.index(Call.EXIT)} has ended, so the job cannot go on")
        for rank, other in enumerate(calls):
            if other != call:
                return RuntimeError(
                    f"{call}: rank {rank} called {Call(other)} instead; all ranks must make the same calls in order"
                )
        for rank, other in enumerate(fingerprints):
            if other != fingerprints[0]:
                return ValueError(f"{call}: rank {rank}'s tensors differ from rank 0's in number, shape or type")
        return None

    def start_sum(self, numbers: np.ndarray) -> Future[None]:
        """Within a meeting, replaces `numbers` with their sum over the ranks."""
        return self._thread.submit(self._world.Allreduce, self._mpi.IN_PLACE, numbers)

    def start_broadcast(self, numbers: np.ndarray) -> Future[None]:
        """Within a meeting, replaces `numbers` with rank 0's."""
        return self._thread.submit(self._world.Bcast, numbers.view(np.uint8))

    def broadcast_object(self, value: Any) -> Any:
        """Within a meeting, rank 0's `value`."""
        return self._world.bcast(value)

    def abort(self, status: int) -> NoReturn:
        for output in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                output.flush()
        if self._is_active():
            time.sleep(_OUTPUT_SECONDS)
            self._mpi.COMM_WORLD.Abort(status)
        os._exit(status)

    def _is_active(self) -> bool:
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _end_on_exception(self, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        try:
            error.add_note(f"This happened on rank {self.rank} of {self.size}.")
            self._print_exception(kind, error, traceback)
        finally:
            self.abort(130 if isinstance(error, KeyboardInterrupt) else 1)

    def _leave(self) -> None:
        if not self._is_active():
            return
        if self._unfinished is not None:
            print(f"wgtensor: rank {self.rank} ended in the middle of {self._unfinished}", file=sys.stderr)
            self.abort(1)
        with DeferredInterrupt():
            while (self._roll_call(Call.EXIT)["call"] != Call.EXIT).any():
                pass
