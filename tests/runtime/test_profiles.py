import pytest

from wgtensor.runtime.profiles import APPLE, PROFILES, cores_of, profile_for
from wgtensor.stream import stream


@pytest.mark.parametrize(
    ("name", "kind", "vendor", "family", "cores"),
    [
        ("NVIDIA H100 80GB HBM3", "discrete", 0x10DE, "nvidia", 132),
        ("Quadro T1000", "discrete", 0x10DE, "nvidia", 30),
        ("AMD Radeon RX 6800 (RADV NAVI21)", "discrete", 0x1002, "amd-rdna", 60),
        ("AMD Radeon 780M Graphics", "integrated", 0x1002, "amd-rdna", 12),
        ("AMD Radeon Pro 5500M", "discrete", 0, "amd-rdna", 32),
        ("Radeon RX 580 Series", "discrete", 0x1002, "amd-gcn", 32),
        ("AMD Radeon(TM) Graphics", "integrated", 0x1002, "amd-gcn", 12),
        ("Intel(R) Arc(TM) A770 Graphics", "discrete", 0x8086, "intel-arc", 30),
        ("Intel(R) Iris(R) Xe Graphics", "integrated", 0x8086, "intel-integrated", 6),
        ("Apple M2 Max", "integrated", 0, "apple", 32),
        ("Apple M4", "integrated", 0, "apple", 8),
        ("Adreno (TM) 750", "integrated", 0x5143, "unknown", 12),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "software", 0x10005, "software", 12),
    ],
)
def test_an_adapter_finds_its_family(name, kind, vendor, family, cores):
    profile = profile_for(name, kind, vendor)
    assert (profile, cores_of(profile, name, kind)) == (PROFILES[family], cores)


def test_a_profile_brings_its_limits():
    with stream.limited(profile=APPLE, cores=3):
        caps = stream.caps
        assert (caps.profile, caps.is_cpu, caps.cores, caps.max_lanes) == (APPLE, False, 3, 256)
        assert caps.max_bindings <= 29
