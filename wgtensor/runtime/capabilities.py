"""What kernels may assume of a device. Ops and the planner read this, never the device itself."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from wgtensor.runtime.profiles import SOFTWARE, UNKNOWN, Profile

#: The tuned kernels that can be switched off. Fragments give way to tiles, and the rest to a portable kernel.
Family: TypeAlias = Literal[
    "product_fragments",
    "product_tiles",
    "product_vector",
    "convolution_fragments",
    "convolution_tiles",
    "attention_fragments",
    "attention_tiles",
    "subgroup_sums",
]


@dataclass(frozen=True)
class MatrixUnits:
    """Subgroup matrices that multiply (m × k) by (k × n) values of type `operand`, into float32."""

    m: int
    n: int
    k: int
    subgroup_size: int
    #: The device has other subgroup sizes too, so a kernel must ask for this one.
    needs_size_attribute: bool = False
    operand: Literal["f16", "f32"] = "f16"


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
    #: Says whether its own conversion to float16 gives the bits of our rounding, which takes far longer.
    rounds_halves: Callable[[], bool] | None = None
    subgroups: bool = False
    #: Standard WGSL wants `enable subgroups;`, which wgpu rejects.
    enables_subgroups: bool = True
    matrices: MatrixUnits | None = None
    #: Barriers are slow on a software adapter, so kernels have variants without them.
    is_cpu: bool = False
    #: The lanes that a software adapter is known to run as one subgroup.
    simd_lanes: int = 4
    #: Multiprocessors to keep busy. WebGPU does not report it, so it is the driver's count, or else a guess.
    cores: int = 32
    #: Pessimistic rates that only decide where to cut work into submissions.
    flops_per_second: float = 1e11
    bytes_per_second: float = 1e10
    #: Elementwise kernels smaller than this skip vec4, which compiles faster and has fewer variants.
    vector_threshold: int = 4096
    profile: Profile = UNKNOWN
    disabled: frozenset[Family] = frozenset()
    #: The FLOP/s that candidates of the profile reached on a large problem, in place of its guesses. 0 rules one out.
    measured: Mapping[Hashable, float] = field(default_factory=dict)
    #: Says whether a family works on the device, and fills in its part of `measured`.
    judge: Callable[[Family], bool] | None = None

    def allows(self, family: Family) -> bool:
        """Ask only once the family would otherwise be used: the first answer checks it on the device."""
        return family not in self.disabled and (self.judge is None or self.judge(family))

    def set_rates(self, flops_per_second: float, bytes_per_second: float) -> None:
        """These alone may change, since no kernel and no result depends on them."""
        vars(self).update(flops_per_second=flops_per_second, bytes_per_second=bytes_per_second)

    def changed(self, **changes: Any) -> Capabilities:
        """A copy with other fields, and no judge. Another `profile` brings its cores and limits, unless given too."""
        if profile := changes.get("profile"):
            implied = {
                "is_cpu": profile is SOFTWARE,
                "cores": profile.cores,
                "max_lanes": min(self.max_lanes, profile.lanes),
                "max_bindings": min(self.max_bindings, profile.bindings),
                "measured": {},
            }
            changes = implied | changes
        changes.setdefault("judge", None)
        return replace(self, **changes)

    @property
    def shares_loads(self) -> bool:
        """Whether eight lanes may each load a part and shuffle it. A software adapter pays far more for a load."""
        return self.is_cpu and self.subgroups and self.simd_lanes >= 8

    @property
    def part_bytes(self) -> int:
        """The size of each binding of a buffer that is too large for one."""
        return 1 << (self.binding_bytes.bit_length() - 1)

    def parts(self, capacity: int) -> int:
        return 1 if capacity <= self.binding_bytes else -(-capacity // self.part_bytes)


PORTABLE = Capabilities()
