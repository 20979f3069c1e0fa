"""Works out a device's capabilities and memory budget, including what WebGPU does not report."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from wgtensor.runtime import vulkan
from wgtensor.runtime.adapters import Adapter
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import APPLE, NVIDIA, UNKNOWN, cores_of
from wgtensor.runtime.rounding import rounds_to_nearest

# Byte offsets in a shader have 32 bits, and some drivers treat them as signed.
_LARGEST_BINDING = 2**31 - 256
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Windows lends a GPU half of the memory. macOS lends two thirds up to this size, and three quarters above it.
_SMALL_MAC_BYTES = 32 << 30


def capabilities(adapter: Adapter, native: Any) -> Capabilities:
    limits, features = native.limits, native.features
    is_cpu, profile = adapter.kind == "software", adapter._profile
    slowest = profile if is_cpu or adapter.kind == "discrete" else UNKNOWN
    # Metal's limits on lanes and bindings hold for the AMD and Intel GPUs of older Macs too.
    bounds = APPLE if adapter.backend == "Metal" else profile
    cores = os.cpu_count() if is_cpu else _driver_facts(adapter).cores
    # wgpu reports no real subgroup size, but lavapipe's name has the width of its vectors.
    vector_bits = re.match(r"llvmpipe.* (\d+) bits", adapter.name)
    # Other compilers may convert to float16 in another way in each kernel, so that a trial would prove nothing.
    has_one_conversion = profile is NVIDIA and adapter.backend == "Vulkan"
    return Capabilities(
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], bounds.bindings),
        binding_bytes=min(limits["max-storage-buffer-binding-size"], _LARGEST_BINDING),
        buffer_bytes=limits["max-buffer-size"] // 256 * 256,
        max_lanes=min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"], bounds.lanes
        ),
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        max_groups=min(limits["max-compute-workgroups-per-dimension"], 2**31 - 1),
        uniform_alignment=max(limits["min-uniform-buffer-offset-alignment"], 64),
        f16="shader-f16" in features,
        rounds_halves=cache(partial(rounds_to_nearest, native)) if has_one_conversion else None,
        subgroups=bool({"subgroup", "subgroups"} & features),
        enables_subgroups=adapter.runtime == "dawn",
        matrices=adapter._matrices if "chromium-experimental-subgroup-matrix" in features else None,
        is_cpu=is_cpu,
        simd_lanes=int(vector_bits[1]) // 32 if vector_bits else Capabilities.simd_lanes,
        cores=cores or cores_of(profile, adapter.name, adapter.kind),
        flops_per_second=slowest.flops_per_second,
        bytes_per_second=slowest.bytes_per_second,
        profile=profile,
    )


def _driver_facts(adapter: Adapter) -> vulkan.Facts:
    if adapter.kind == "software" or adapter.backend == "Metal":
        return vulkan.Facts()
    return vulkan.facts(*adapter._pci_ids)


def default_budget(adapter: Adapter) -> int | None:
    """The most that tensors may hold. None leaves it to the driver, whose refusal becomes a MemoryError."""
    own = adapter._memory_bytes or _driver_facts(adapter).memory_bytes
    if adapter.kind == "discrete":
        return own
    # The others use the host's memory, and crash when it runs out, so they must be refused first.
    installed = available = psutil.virtual_memory().total
    if adapter.kind == "integrated" and own is not None and own > installed:
        # The firmware has set this much aside for the GPU, and the system does not count it.
        return own
    for limit in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            available = min(available, int(Path(limit).read_bytes()))
    if adapter.kind != "software" and sys.platform == "win32":
        return available // 2
    if adapter.backend == "Metal" and installed <= _SMALL_MAC_BYTES:
        return available * 2 // 3
    return available * 3 // 4
