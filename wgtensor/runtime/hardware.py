"""Works out a device's capabilities and memory budget, including what WebGPU does not report."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from wgtensor.runtime.adapters import Adapter
from wgtensor.runtime.capabilities import Capabilities

# (FLOP/s, bytes/s) that the slowest adapter of each kind should reach.
_RATES = {
    "discrete": (1e12, 5e10),
    "integrated": (1e11, 1e10),
    "unknown": (1e11, 1e10),
    "software": (3e9, 1e9),
}
_CORES = {"discrete": 48, "integrated": 12, "unknown": 12}
# Multiprocessor counts from the vendors' data sheets. The first match wins.
_KNOWN_CORES = {"H100 PCIe": 114, "H100": 132, "H200": 132, "A100": 108, "RTX 4090": 128, "RTX 3090": 82}
# Byte offsets in a shader have 32 bits, and some drivers treat them as signed.
_LARGEST_BINDING = 2**31 - 256


def capabilities(adapter: Adapter, native: Any) -> Capabilities:
    limits, features = native.limits, native.features
    is_cpu = adapter.kind == "software"
    guess = (os.cpu_count() or 1) if is_cpu else _CORES[adapter.kind]
    return Capabilities(
        max_bindings=min(limits["max-storage-buffers-per-shader-stage"], 48),
        binding_bytes=min(limits["max-storage-buffer-binding-size"], _LARGEST_BINDING),
        buffer_bytes=limits["max-buffer-size"] // 256 * 256,
        max_lanes=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
        workgroup_bytes=limits["max-compute-workgroup-storage-size"],
        max_groups=min(limits["max-compute-workgroups-per-dimension"], 2**31 - 1),
        uniform_alignment=max(limits["min-uniform-buffer-offset-alignment"], 64),
        f16="shader-f16" in features,
        subgroups=bool({"subgroup", "subgroups"} & features),
        enables_subgroups=adapter.runtime == "dawn",
        matrices=adapter._matrices if "chromium-experimental-subgroup-matrix" in features else None,
        is_cpu=is_cpu,
        cores=next((cores for name, cores in _KNOWN_CORES.items() if name in adapter.name), guess),
        flops_per_second=_RATES[adapter.kind][0],
        bytes_per_second=_RATES[adapter.kind][1],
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
