"""Helpers for any test."""

from contextlib import contextmanager
from types import SimpleNamespace

from wgtensor.stream import stream


@contextmanager
def counting():
    """Afterwards, `.kernels` is the number of kernels that the block ran."""
    stream.flush()
    planner, count = stream.planner, SimpleNamespace(kernels=None)
    poison, planner.poison, before = planner.poison, False, planner.dispatches
    try:
        yield count
        stream.flush()
        count.kernels = planner.dispatches - before
    finally:
        planner.poison = poison


@contextmanager
def unfused():
    stream.flush()
    stream.planner.fusion = False
    try:
        yield
        stream.flush()
    finally:
        stream.planner.fusion = True


def gpu_kernels(**changes):
    """Picks the kernels that a real GPU runs, also on a software adapter."""
    return stream.limited(**{"is_cpu": False, "vector_threshold": 0} | changes)


def tight_limits():
    """GPU kernels with bindings and grids so small that little tensors take the split paths."""
    return gpu_kernels(binding_bytes=4096, max_groups=3)
