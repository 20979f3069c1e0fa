"""What WebGPU does not report about a GPU, for each family: its registers, its cores, and the tiles that suit it.

NVIDIA's speeds were fitted to timings on an H100. The other families' tiles are ones that their compilers keep in
registers, and their speeds are first guesses, which `Capabilities.measured` replaces.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from wgtensor.layout import ceil_div


class Fragment(NamedTuple):
    """A subgroup's multiplication of (m × k) by (k × n) values of type `operand`, into float32 sums."""

    m: int
    n: int
    k: int
    operand: Literal["f16", "f32"] = "f16"


class Tiling(NamedTuple):
    """The shape of a product kernel, which is `wgsl/matmul/<family>.wgsl`."""

    family: Literal["tiled", "cpu", "matrices"]
    #: A workgroup's results, and the values of k in one step.
    rows: int
    columns: int
    depth: int
    #: A lane's share of the results; on subgroup matrices, a subgroup's.
    lane_rows: int
    lane_columns: int

    def tiles(self, m: int, n: int) -> int:
        return ceil_div(m, self.rows) * ceil_div(n, self.columns)


class Blocking(NamedTuple):
    """The shape of an attention kernel, which is `wgsl/attention/<family>.wgsl`."""

    family: Literal["tiled", "matrices"]
    #: The rows that a workgroup keeps, and those that it streams at a step. They shrink with fragments below 16 × 16.
    rows: int
    columns: int
    #: A lane's share of the rows; on subgroup matrices, a subgroup's, in fragments.
    lane_rows: int
    #: Whether tiles have a copy of the kept rows in workgroup memory, or read them from storage at each step.
    copies_kept: bool = True
    is_forward_only: bool = False


class Speed(NamedTuple):
    """How fast one core works through the tiles of a tiling."""

    gigaflops: float
    #: The cost of starting and finishing a tile, in values of k.
    overhead: int
    #: The extra time that a tile takes when it has a core to itself.
    alone: float = 0.0
    #: Tiles reach a core this many at a time.
    batch: int = 1


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    #: The 32-bit values that a lane can keep without spilling.
    registers: int
    #: The most lanes to ask of a workgroup, and the most storage buffers to bind, whatever the adapter reports.
    lanes: int
    bindings: int
    #: The multiprocessors of a GPU whose name matches no pattern of `known_cores`, where the first match wins.
    cores: int
    known_cores: Mapping[str, int] = field(repr=False)
    #: What the slowest discrete GPU of the family should reach. They only decide where work is cut for the watchdog.
    flops_per_second: float
    bytes_per_second: float
    #: A core's share of the memory's rate, which is what splitting a product costs.
    core_bytes_per_second: float
    #: The fragment shapes worth using, best first.
    fragments: tuple[Fragment, ...]
    #: The candidates, on ordinary arithmetic and on fragments.
    products: Mapping[Tiling, Speed] = field(repr=False)
    convolutions: Mapping[Tiling, Speed] = field(repr=False)
    #: Best first. A kernel takes the first that has room for its heads.
    attention: tuple[Blocking, ...] = field(repr=False)
    #: Whether its compilers keep a product's registers few when all of a step along k is written out.
    unrolls_steps: bool = True


_HOPPER_TILES = {
    Tiling("tiled", 192, 128, 16, 12, 8): Speed(375, 20),
    Tiling("tiled", 128, 192, 16, 8, 12): Speed(371, 20),
    Tiling("tiled", 128, 128, 16, 8, 8): Speed(364, 16),
    Tiling("tiled", 128, 128, 8, 8, 8): Speed(337, 16, alone=0.1),
    Tiling("tiled", 96, 64, 16, 12, 4): Speed(326, 16, batch=2),
    Tiling("tiled", 64, 128, 16, 4, 8): Speed(324, 16, alone=0.05),
    Tiling("tiled", 64, 64, 8, 4, 4): Speed(273, 8, alone=0.25),
    Tiling("tiled", 32, 32, 16, 4, 4): Speed(227, 8, alone=1.0),
    Tiling("matrices", 128, 256, 48, 64, 64): Speed(2560, 220),
    Tiling("matrices", 128, 192, 64, 64, 48): Speed(2845, 310),
    Tiling("matrices", 192, 96, 64, 48, 48): Speed(2485, 320),
    Tiling("matrices", 128, 96, 64, 32, 48): Speed(2195, 340),
    Tiling("matrices", 64, 64, 64, 32, 32): Speed(1508, 150, alone=0.75),
    Tiling("matrices", 64, 16, 128, 16, 16): Speed(700, 128, alone=0.7),
    Tiling("matrices", 16, 64, 128, 16, 16): Speed(700, 128, alone=0.7),
}
# Sixteen sums a lane, within WebGPU's default limits.
_SMALL_TILES = {
    Tiling("tiled", 64, 64, 8, 4, 4): Speed(100, 8, alone=0.25),
    Tiling("tiled", 32, 32, 16, 4, 4): Speed(70, 8, alone=1.0),
}
_SOFTWARE_TILES = _SMALL_TILES | {Tiling("matrices", 64, 64, 16, 32, 32): Speed(300, 32)}
_GCN_TILES = {Tiling("tiled", 64, 128, 8, 4, 8): Speed(120, 16, alone=0.1)} | _SMALL_TILES
_RDNA_TILES = _GCN_TILES | {
    Tiling("tiled", 128, 128, 8, 8, 8): Speed(135, 16, alone=0.1),
    Tiling("matrices", 128, 128, 32, 64, 32): Speed(600, 64, alone=0.25),
    Tiling("matrices", 64, 64, 32, 32, 32): Speed(420, 32, alone=0.75),
    Tiling("matrices", 32, 32, 64, 16, 16): Speed(200, 32, alone=1.0),
}
# At most 32 sums a lane.
_INTEL_TILES = _SMALL_TILES | {
    Tiling("tiled", 128, 128, 16, 4, 8): Speed(130, 16, alone=0.1),
    Tiling("tiled", 64, 128, 16, 4, 8): Speed(120, 16, alone=0.1),
    Tiling("matrices", 128, 64, 16, 32, 16): Speed(900, 64, alone=0.25),
    Tiling("matrices", 32, 32, 32, 16, 16): Speed(400, 32, alone=1.0),
}
_APPLE_TILES = _GCN_TILES | {
    Tiling("matrices", 64, 64, 16, 32, 32): Speed(240, 16, alone=0.25),
    Tiling("matrices", 32, 32, 16, 16, 16): Speed(170, 16, alone=1.0),
}
_LEAN_BLOCKS = (
    Blocking("tiled", 64, 32, 2, copies_kept=False),
    Blocking("tiled", 32, 32, 1, copies_kept=False),
    Blocking("tiled", 32, 16, 1, copies_kept=False),
)
_COPYING_BLOCKS = (Blocking("tiled", 64, 32, 2), Blocking("tiled", 32, 32, 2))
_BLOCKS = (Blocking("matrices", 64, 32, 1), Blocking("matrices", 32, 32, 1), *_COPYING_BLOCKS, *_LEAN_BLOCKS)
_HOPPER_BLOCKS = (
    Blocking("matrices", 128, 16, 2, is_forward_only=True),
    Blocking("matrices", 64, 16, 1, is_forward_only=True),
    Blocking("matrices", 64, 16, 2),
    Blocking("matrices", 32, 32, 1),
    *_COPYING_BLOCKS,
    Blocking("tiled", 128, 32, 4, copies_kept=False),
    *_LEAN_BLOCKS,
)

UNKNOWN = Profile(
    "unknown",
    registers=64,
    lanes=256,
    bindings=29,
    cores=12,
    known_cores={},
    flops_per_second=1e11,
    bytes_per_second=1e10,
    core_bytes_per_second=6e9,
    fragments=(),
    products=_SMALL_TILES,
    convolutions=_SMALL_TILES,
    attention=_BLOCKS,
)
# Its own kernels need no tiles. These serve its emulated fragments, and tests of the kernels that GPUs run.
SOFTWARE = replace(
    UNKNOWN,
    name="software",
    lanes=1024,
    bindings=48,
    flops_per_second=3e9,
    bytes_per_second=1e9,
    fragments=(Fragment(8, 8, 8),),
    products=_SOFTWARE_TILES,
    convolutions=_SOFTWARE_TILES,
    unrolls_steps=False,
)
_DISCRETE = replace(UNKNOWN, lanes=1024, bindings=48, flops_per_second=1e12, bytes_per_second=5e10)
NVIDIA = replace(
    _DISCRETE,
    name="nvidia",
    registers=255,
    cores=30,
    known_cores={
        "H100 PCIe": 114,
        "H[12]00": 132,
        "A100": 108,
        "RTX 5090": 170,
        "RTX 4090": 128,
        "RTX (3090|[45]080)": 80,
        "RTX (3080|2080 Ti|[45]070 Ti)": 66,
        "RTX ([345]070|2080)": 46,
    },
    core_bytes_per_second=19e9,
    fragments=(Fragment(16, 16, 16), Fragment(16, 8, 16)),
    products=_HOPPER_TILES,
    convolutions=_HOPPER_TILES,
    attention=_HOPPER_BLOCKS,
)
AMD_RDNA = replace(
    _DISCRETE,
    name="amd-rdna",
    registers=128,
    cores=32,
    known_cores={"RX [67]9[05]0": 80, "RX ([67]800|9070)": 60, "RX [567]7[05]0": 40, r"\b[678]\d0M": 12},
    fragments=(Fragment(16, 16, 16),),
    products=_RDNA_TILES,
    convolutions=_RDNA_TILES,
)
AMD_GCN = replace(
    _DISCRETE,
    name="amd-gcn",
    registers=128,
    cores=32,
    known_cores={"Vega (56|64)|Radeon VII": 60},
    products=_GCN_TILES,
    convolutions=_GCN_TILES,
    # With copies, one workgroup would take all of a core's memory.
    attention=_LEAN_BLOCKS,
)
INTEL_ARC = replace(
    _DISCRETE,
    name="intel-arc",
    cores=8,
    known_cores={"A7[57]0": 30, "A5[578]0": 20, "B5[78]0": 20},
    fragments=(Fragment(8, 16, 16),),
    products=_INTEL_TILES,
    convolutions=_INTEL_TILES,
    unrolls_steps=False,
)
INTEL_INTEGRATED = replace(
    UNKNOWN,
    name="intel-integrated",
    bindings=48,
    cores=6,
    products=_INTEL_TILES,
    convolutions=_INTEL_TILES,
    unrolls_steps=False,
)
# Metal gives a kernel fewer lanes as it uses more registers, and two of its 31 buffer slots are taken.
APPLE = replace(
    UNKNOWN,
    name="apple",
    registers=128,
    cores=8,
    known_cores={r"M\d+ Ultra": 60, r"M\d+ Max": 32, r"M\d+ Pro": 16},
    fragments=(Fragment(8, 8, 8, "f32"),),
    products=_APPLE_TILES,
    convolutions=_APPLE_TILES,
)
PROFILES = {
    each.name: each for each in (NVIDIA, AMD_RDNA, AMD_GCN, INTEL_ARC, INTEL_INTEGRATED, APPLE, UNKNOWN, SOFTWARE)
}

# Metal reports no vendor's number, so the name is searched as well.
_VENDORS = {0x10DE: "NVIDIA", 0x1002: "AMD", 0x8086: "Intel", 0x106B: "Apple"}
_RDNA_NAMES = (
    r"RX [5-9]\d{3}|Pro W?[5-9]\d{3}|R9700|\b[678]\d0M|80\d0S"
    r"|NAVI|GFX1\d{2,3}|VANGOGH|REMBRANDT|RAPHAEL|MENDOCINO|PHOENIX|STRIX"
)
_FAMILIES = {
    "NVIDIA": NVIDIA,
    f"(AMD|Radeon).*({_RDNA_NAMES})": AMD_RDNA,
    "AMD|Radeon": AMD_GCN,
    r"Intel.*\bArc\b": INTEL_ARC,
    "Intel": INTEL_INTEGRATED,
    "Apple": APPLE,
}


def profile_for(name: str, kind: str, vendor_id: int = 0) -> Profile:
    """The profile of the adapter with this name and kind, and this PCI vendor."""
    if kind == "software":
        return SOFTWARE
    described = f"{_VENDORS.get(vendor_id, '')} {name}"
    return next((each for pattern, each in _FAMILIES.items() if re.search(pattern, described, re.I)), UNKNOWN)


def cores_of(profile: Profile, name: str, kind: str) -> int:
    usual = profile.cores if kind == "discrete" else min(profile.cores, UNKNOWN.cores)
    return next((cores for pattern, cores in profile.known_cores.items() if re.search(pattern, name)), usual)
