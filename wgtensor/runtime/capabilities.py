"""What kernels may assume of a device. Ops and the planner read this, never the device itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class MatrixUnits:
    """Subgroup matrices that multiply float16 (m × k) by (k × n) into float32."""

    m: int
    n: int
    k: int
    subgroup_size: int
    #: The device has other subgroup sizes too, so a kernel must ask for this one.
    needs_size_attribute: bool = False


@dataclass(frozen=True, eq=False)
class Capabilities:
    """The defaults are WebGPU's default limits, with no optional features. Caches key on identity."""

    max_bindings: int = 8
    binding_bytes: int = 128 << 20
    buffer_bytes: int = 256 << 20
    max_lanes: int = 256
    workgroup_bytes: int = 16384
    max_groups: int = 65535
    uniform_alignment: int = 256
    f16: bool = False
    subgroups: bool = False
    #: Standard WGSL wants `enable subgroups;`, which wgpu rejects.
    enables_subgroups: bool = True
    matrices: MatrixUnits | None = None
    #: Barriers are slow on a software adapter, so kernels have variants without them.
    is_cpu: bool = False
    #: Multiprocessors to keep busy. WebGPU does not report it, so this is a guess from the adapter's name.
    cores: int = 32
    #: Pessimistic rates that only decide where to cut work into submissions.
    flops_per_second: float = 1e11
    bytes_per_second: float = 1e10
    #: Elementwise kernels smaller than this skip vec4, which compiles faster and has fewer variants.
    vector_threshold: int = 4096

    @property
    def part_bytes(self) -> int:
        """The size of each binding of a buffer that is too large for one."""
        return 1 << (self.binding_bytes.bit_length() - 1)

    def parts(self, capacity: int) -> int:
        return 1 if capacity <= self.binding_bytes else -(-capacity // self.part_bytes)


PORTABLE = Capabilities()
