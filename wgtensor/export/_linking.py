"""Joins recordings into one program with fixed buffers, in the terms of the manifest."""

from __future__ import annotations

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wgtensor import layout
from wgtensor._tensor import Tensor
from wgtensor.export._recording import ExportError, Recorded, check_portable
from wgtensor.graph.nodes import wrap
from wgtensor.runtime.commands import MAX_SECONDS, Dispatch
from wgtensor.runtime.pipelines import Pipeline
from wgtensor.runtime.transfers import FAULT_BYTES
from wgtensor.stream import Storage
from wgtensor.stream.recording import FAULT_SLOT
from wgtensor.transforms.capture import PortView
from wgtensor.transforms.capture.arguments import describe

_FAULT_BUFFER = 0


class Program:
    """Each storage that outlives a call has a buffer of its own. The functions share all other buffers."""

    def __init__(self, functions: Sequence[Recorded], tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors
        self._buffer_sizes = [FAULT_BYTES]
        self._state: dict[Storage, int] = {}
        self._scratch: defaultdict[int, list[int]] = defaultdict(list)
        self._scratch_used: Counter[int] = Counter()
        self._kernels: dict[str, dict[str, Any]] = {}
        self._gradients = _carried_gradients(functions)
        faults = {fault.site(): fault for each in functions for fault in each.trace.faults}
        self.manifest = {
            "tensors": [self._named(name, tensor) for name, tensor in tensors.items()],
            "functions": [self._function(each) for each in functions],
            "faults": {site: faults[site].message.format(value="{value}", limit="{limit}") for site in sorted(faults)},
            "buffers": self._buffer_sizes,
            "kernels": list(self._kernels.values()),
        }

    def sources(self) -> dict[str, bytes]:
        """The kernels' WGSL, by file name."""
        return {entry["file"]: source.encode() for source, entry in self._kernels.items()}

    def unnamed_state(self) -> dict[str, np.ndarray]:
        """By number, the words of each buffer that neither starts as zeros nor is filled by a named tensor."""
        filled = {each._storage for each in self._tensors.values() if each.size == each._storage.value.size}
        state = {}
        for storage, buffer in self._state.items():
            if storage not in filled:
                array = wrap(storage, layout.dense((storage.value.size,))).numpy()
                array = array.astype(np.uint32) if array.dtype == bool else array
                if array.view(np.uint32).any():
                    state[str(buffer)] = array
        return state

    def _new_buffer(self, nbytes: int) -> int:
        self._buffer_sizes.append(nbytes)
        return len(self._buffer_sizes) - 1

    def _state_buffer(self, storage: Storage) -> int:
        if storage not in self._state:
            self._state[storage] = self._new_buffer(storage.value.capacity)
        return self._state[storage]

    def _scratch_buffer(self, nbytes: int) -> int:
        """A buffer that the function in hand has not used yet."""
        shared = self._scratch[nbytes]
        self._scratch_used[nbytes] += 1
        if len(shared) < self._scratch_used[nbytes]:
            shared.append(self._new_buffer(nbytes))
        return shared[self._scratch_used[nbytes] - 1]

    def _named(self, name: str, tensor: Tensor) -> dict[str, Any]:
        place = tensor._layout
        check_portable(f"the tensor {name!r}", tensor._storage.value.dtype, tensor._storage.value.capacity)
        if place.is_broadcast and place.size:
            raise ExportError(
                f"export: the tensor {name!r} is a broadcast view, which cannot be written; name its base"
            )
        entry = {"name": name, "dtype": tensor.dtype.name, "shape": place.shape, "strides": place.strides}
        return entry | {"offset": place.offset, "buffer": self._state_buffer(tensor._storage)}

    def _function(self, function: Recorded) -> dict[str, Any]:
        recording = function.trace.recording
        ports, (starts, ends) = recording.ports, self._state_ports(function)
        self._scratch_used.clear()
        fixed = {ports[port].before: self._state_buffer(storage) for port, storage in starts.items()}
        fixed[FAULT_SLOT] = _FAULT_BUFFER
        buffers = [
            fixed[slot] if slot in fixed else self._scratch_buffer(size)
            for slot, size in enumerate(recording.slot_sizes)
        ]

        def buffer_of(port: int) -> int | None:
            slot = ports[port].before if ports[port].after is None else ports[port].after
            return None if slot is None else buffers[slot]

        outputs: list[PortView] = []
        result = _result_tree(function, function.trace.result, outputs)
        moves = [(buffer_of(port), self._state_buffer(storage)) for storage, port in ends.items()]
        return {
            "name": function.name,
            "inputs": [
                {"name": name, "dtype": each.dtype.name, "shape": each.shape, "buffer": buffer_of(port)}
                for port, (name, each) in enumerate(function.inputs)
            ],
            "outputs": [
                {"dtype": ports[each.port].dtype.name, "shape": each.layout.shape, "buffer": buffer_of(each.port)}
                for each in outputs
            ],
            "result": result,
            "batches": self._batches(recording.dispatches, [[buffers[s] for s in slots] for slots in recording.uses]),
            "copies": self._copies([(source, target) for source, target in moves if source not in (None, target)]),
        }

    def _state_ports(self, function: Recorded) -> tuple[dict[int, Storage], dict[Storage, int]]:
        """The storage that each port starts as, and the port that each storage ends as."""
        starts, replaced = dict(function.state), {}
        for key, use in function.trace.grads.items():
            if (gradient := self._gradients.get(key)) is not None:
                if use.port is not None:
                    starts[use.port] = gradient._storage
                if use.result is not None:
                    replaced[gradient._storage] = use.result.port
        return starts, {storage: port for port, storage in starts.items()} | replaced

    def _copies(self, moves: list[tuple[Any, int]]) -> list[tuple[int, int]]:
        """Brings state that ended in another buffer home. What lies in another's home first gets out of the way."""
        homes = {target for _, target in moves}
        detours = {source: self._scratch_buffer(self._buffer_sizes[source]) for source, _ in moves if source in homes}
        return [*detours.items(), *((detours.get(source, source), target) for source, target in moves)]

    def _batches(self, dispatches: list[Dispatch], buffers: list[list[int]]) -> list[list[dict[str, Any]]]:
        """Submissions that are short enough for any driver's watchdog."""
        batches: list[list[dict[str, Any]]] = []
        seconds = math.inf
        for dispatch, bound in zip(dispatches, buffers, strict=True):
            if seconds + dispatch.seconds > MAX_SECONDS:
                batches.append([])
                seconds = 0.0
            seconds += dispatch.seconds
            ranges = dispatch.ranges or [(index, 0, self._buffer_sizes[each]) for index, each in enumerate(bound)]
            batches[-1].append(
                {
                    "kernel": self._kernel(dispatch.pipeline),
                    "groups": dispatch.groups,
                    "params": np.trim_zeros(np.frombuffer(dispatch.params, "<u4"), "b").tolist(),
                    "bindings": [(bound[index], offset, size) for index, offset, size in ranges],
                }
            )
        return batches

    def _kernel(self, pipeline: Pipeline) -> str:
        if pipeline.source not in self._kernels:
            label = re.sub(r"[^a-z0-9]+", "_", pipeline.label.lower())[:48]
            file = f"kernels/{len(self._kernels):03d}_{label}.wgsl"
            entry = {"file": file, "writable": pipeline.writable, "params_bytes": pipeline.params_bytes}
            self._kernels[pipeline.source] = entry
        return self._kernels[pipeline.source]["file"]


def _carried_gradients(functions: Sequence[Recorded]) -> dict[int, Tensor | None]:
    """By its tensor's id, each gradient that some call starts by reading. Every call must leave one like it."""
    leaves = {key: use.leaf() for each in functions for key, use in each.trace.grads.items() if use.was_read}
    gradients = {key: leaf._grad for key, leaf in leaves.items() if leaf is not None}
    for function in functions:
        for key, use in function.trace.grads.items():
            if key in gradients and use.was_written and _describe(function, use.result) != describe(gradients[key]):
                function.refuse(
                    "does not leave the gradients as a later call expects to find them. Start it with zero_grad(); "
                    "or, to accumulate, set each grad to zeros before exporting and use zero_grad(set_to_none=False)"
                )
    return gradients


def _describe(function: Recorded, view: PortView | None) -> tuple[Any, ...] | None:
    if view is None:
        return None
    port = function.trace.recording.ports[view.port]
    return describe(wrap(Storage(port.size, port.dtype, port.capacity), view.layout))


def _result_tree(function: Recorded, result: Any, outputs: list[PortView]) -> dict[str, Any]:
    """How to build the result from `outputs`, to which this adds its tensors."""
    if isinstance(result, PortView):
        outputs.append(result)
        return {"output": len(outputs) - 1}
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, dict):
        return {"object": [(str(key), _result_tree(function, each, outputs)) for key, each in result.items()]}
    if isinstance(result, tuple | list):
        return {"array": [_result_tree(function, each, outputs) for each in result]}
    if result is None or isinstance(result, int | str) or (isinstance(result, float) and math.isfinite(result)):
        return {"value": result}
    function.refuse(f"returns a {type(result).__name__}; it may return tensors, and tuples, lists and dicts of them")
