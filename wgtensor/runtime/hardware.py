"""Works out a device's capabilities and memory budget, including what WebGPU does not report."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from wgtensor.runtime.adapters import Adapter
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import UNKNOWN, cores_of

# Byte offsets in a shader have 32 bits, and some drivers treat them as signed.
_LARGEST_BINDING = 2**31 - 256


def capabilities(adapter: Adapter, native: Any) -> Capabilities:
    limits, features = native.limits, native.features
    is_cpu, profile = adapter.kind == "software", adapter._profile
    slowest = profile if is_cpu or adapter.kind == "discrete" else UNKNOWN
    return Capabilities(
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], profile.bindings),
        binding_bytes=min(limits["max-storage-buffer-binding-size"], _LARGEST_BINDING),
        buffer_bytes=limits["max-buffer-size"] // 256 * 256,
        max_lanes=min(
            limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"], profile.lanes
        ),
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        max_groups=min(limits["max-compute-workgroups-per-dimension"], 2**31 - 1),
        uniform_alignment=max(limits["min-uniform-buffer-offset-alignment"], 64),
        f16="shader-f16" in features,
        subgroups=bool({"subgroup", "subgroups"} & features),
        enables_subgroups=adapter.runtime == "dawn",
        matrices=adapter._matrices if "chromium-experimental-subgroup-matrix" in features else None,
        is_cpu=is_cpu,
        cores=(os.cpu_count() or 1) if is_cpu else cores_of(profile, adapter.name, adapter.kind),
        flops_per_second=slowest.flops_per_second,
        bytes_per_second=slowest.bytes_per_second,
        profile=profile,
    )


def default_budget(adapter: Adapter) -> int | None:
    """Adapters that use the host's memory crash when it runs out, so they must be refused first."""
    if adapter.kind == "discrete":
        return adapter._memory_bytes
    sizes = []
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes) * 3 // 4 if sizes else None
