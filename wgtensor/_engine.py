"""The device and its memory, as users see them."""

from __future__ import annotations

import numbers

from wgtensor.runtime.adapters import Adapter, choose_runtime, list_adapters
from wgtensor.stream import stream

__all__ = [
    "current_device",
    "devices",
    "empty_cache",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device",
    "set_memory_budget",
    "synchronize",
]


def devices() -> list[Adapter]:
    """The usable adapters, best first. Each has `index`, `name`, `kind`, `features` and `limits`."""
    return list(list_adapters(choose_runtime()[0]))


def set_device(device: int | str | Adapter) -> None:
    """Chooses the adapter: an entry of `devices`, its index, or part of its name. Call it before any op."""
    if not isinstance(device, Adapter | str | numbers.Integral):
        raise TypeError(f"set_device: needs an adapter, its index or part of its name, not {device!r}")
    stream.open(device.index if isinstance(device, Adapter) else device)


def current_device() -> Adapter:
    """The adapter in use. This opens the best one if none is open yet."""
    return stream.device.adapter


def synchronize() -> None:
    """Waits until all queued work is done, and raises any bad index that it met."""
    stream.synchronize()


def memory_stats() -> dict[str, int | None]:
    """Device memory, in bytes.

    `allocated_bytes` is held by tensors, and `reserved_bytes` adds the buffers cached for reuse. Each has a
    `peak_` twin. `budget_bytes` is the limit, or None where only the device knows it.
    """
    with stream.lock:
        stream.flush()
        pool = stream.device.pool
        pool.collect()
        return {
            "allocated_bytes": pool.allocated,
            "peak_allocated_bytes": pool.peak_allocated,
            "reserved_bytes": pool.reserved,
            "peak_reserved_bytes": pool.peak_reserved,
            "budget_bytes": pool.budget,
        }


def reset_peak_memory_stats() -> None:
    """Starts the peaks in `memory_stats` again from the present."""
    with stream.lock:
        memory_stats()
        pool = stream.device.pool
        pool.peak_allocated, pool.peak_reserved = pool.allocated, pool.reserved


def empty_cache() -> None:
    """Returns the buffers that no tensor uses to the driver."""
    with stream.lock:
        stream.flush()
        stream.device.pool.release_cached()
        stream.device.transfers.release_staging()


def set_memory_budget(nbytes: int | None) -> None:
    """Makes ops raise MemoryError rather than hold more than `nbytes`. None restores the adapter's default."""
    # A float such as 2e9 is welcome.
    if nbytes is not None and not (isinstance(nbytes, numbers.Real) and float(nbytes).is_integer()):
        raise TypeError(f"set_memory_budget: the budget must be a whole number of bytes or None, not {nbytes!r}")
    if nbytes is not None and nbytes <= 0:
        raise ValueError(f"set_memory_budget: the budget must be a positive number of bytes, not {nbytes}")
    with stream.lock:
        stream.flush()
        device = stream.device
        device.pool.budget = device.default_budget if nbytes is None else int(nbytes)
        if device.pool.budget is not None and device.pool.reserved > device.pool.budget:
            device.pool.release_cached()
