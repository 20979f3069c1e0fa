"""Adapters that are not here, with the limits that wgpu reports for them, and a device that only plans."""

from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from wgtensor.kernels import generator
from wgtensor.runtime import adapters, hardware, vulkan
from wgtensor.runtime.pool import Buffer, Pool
from wgtensor.stream import queue, stream

GIB = 1 << 30
_MODERN = ("shader-f16", "subgroup")


def adapter(name, kind, backend, bindings=8, workgroup_bytes=32768, binding_bytes=2 * GIB - 1, features=_MODERN):
    limits = {
        "max-storage-buffers-per-shader-stage": bindings,
        "max-storage-buffer-binding-size": binding_bytes,
        "max-buffer-size": max(binding_bytes, 2 * GIB - 1),
        "max-compute-invocations-per-workgroup": 1024,
        "max-compute-workgroup-size-x": 1024,
        "max-compute-workgroup-storage-size": workgroup_bytes,
        "max-compute-workgroups-per-dimension": 65535,
        "min-uniform-buffer-offset-alignment": 256,
    }
    info = {"device": name, "adapter_type": kind, "backend_type": backend, "description": ""}
    native = SimpleNamespace(info=info, features=set(features), limits=limits)
    return adapters._describe(SimpleNamespace(name="wgpu"), 0, native)


PLATFORMS = {
    "metal": adapter("Apple M1", "IntegratedGPU", "Metal", 31, binding_bytes=4 * GIB - 1),
    "metal-amd": adapter("AMD Radeon Pro 5500M", "DiscreteGPU", "Metal", 31),
    "d3d12-fxc": adapter("NVIDIA GeForce RTX 3060", "DiscreteGPU", "D3D12", 262143, features=()),
    "vulkan-amd": adapter("AMD Radeon RX 6800 (RADV NAVI21)", "DiscreteGPU", "Vulkan", 8388606, 65536),
    "vulkan-arc": adapter("Intel(R) Arc(TM) A770 Graphics (DG2)", "DiscreteGPU", "Vulkan", 65535, 65536),
    "vulkan-intel": adapter("Intel(R) Iris(R) Xe Graphics", "IntegratedGPU", "Vulkan", 200, binding_bytes=GIB),
}


class PlanningDevice:
    """Its buffers are only sizes. `planned` has each dispatch that would have been submitted."""

    failure = None

    def __init__(self, adapter):
        self.adapter, self.planned = adapter, []
        with mock.patch.object(vulkan, "facts", return_value=vulkan.Facts()):
            self.caps = hardware.capabilities(adapter, adapter._native)
        self.pool = Pool(lambda size: object(), lambda buffers: None, None)
        self.fault = Buffer(16)
        self.transfers = SimpleNamespace(upload=lambda buffer, data: None)
        self.commands = SimpleNamespace(ready=deque(), drain=self._drain)

    def _drain(self):
        self.planned += self.commands.ready
        self.commands.ready.clear()

    def check(self):
        pass

    def fail(self, reason):
        raise AssertionError(reason)


@contextmanager
def planning_for(adapter):
    """Sends all ops to a `PlanningDevice`, and leaves the real device as it is, or unopened."""
    with (
        mock.patch.dict(vars(stream), vars(queue.Stream())),
        mock.patch.object(generator._shared, "tensor", None),
        mock.patch.multiple(queue, Device=PlanningDevice, choose_adapter=lambda wanted: (adapter, "")),
    ):
        yield stream.open()
