"""Cuts a dispatch into pieces that respect the grid limit, the driver's watchdog and the size of a binding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from wgtensor.dtypes import device_bytes
from wgtensor.layout import ceil_div, round_up
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.commands import MAX_SECONDS, Dispatch
from wgtensor.runtime.pipelines import Ranges
from wgtensor.stream.codegen import window_length
from wgtensor.stream.signature import WINDOWED
from wgtensor.stream.values import Value

#: The value behind each of a kernel's tensors, and its number of parts.
Tensors: TypeAlias = list[tuple[Value, int]]


def cut(whole: Dispatch, tensors: Tensors, span: int, caps: Capabilities) -> Iterator[Dispatch]:
    """`span` is the number of elements of a windowed tensor that each workgroup touches."""
    most = max(int(whole.groups * MAX_SECONDS / max(whole.seconds, MAX_SECONDS)), 1)
    pieces = ceil_div(whole.groups, min(most, caps.max_groups))
    # A piece with too few groups would leave most of the device idle.
    step = min(max(ceil_div(whole.groups, pieces), 2 * caps.cores), caps.max_groups)
    is_windowed = any(parts == WINDOWED for _, parts in tensors)
    per_window = window_length(caps) // span if is_windowed else whole.groups
    first = 0
    while first < whole.groups:
        window = first // per_window
        count = min(step, whole.groups - first, (window + 1) * per_window - first)
        share = count / whole.groups
        params = first.to_bytes(4, "little") + whole.params[4:]
        costs = (whole.seconds * share, whole.flops * share, whole.traffic * share)
        yield Dispatch(whole.pipeline, whole.buffers, _ranges(whole, tensors, window, caps), params, count, *costs)
        first += count


def _ranges(whole: Dispatch, tensors: Tensors, window: int, caps: Capabilities) -> Ranges:
    ranges = []
    for index, (value, parts) in enumerate(tensors):
        # A user's kernel is bound to the tensor, not to its padded buffer.
        end = value.capacity if whole.pipeline.trusted else max(round_up(device_bytes(value.size, value.dtype), 4), 4)
        if parts == WINDOWED:
            length = device_bytes(window_length(caps), value.dtype)
            starts = [window * length]
        else:
            length = end if parts == 1 else caps.part_bytes
            starts = [part * length for part in range(parts)]
        ranges += [(index, start, max(min(length, end - start), 4)) for start in starts]
    if len(whole.buffers) > len(tensors):
        # The device's fault record.
        ranges.append((len(tensors), 0, whole.buffers[-1].size))
    return tuple(ranges)
