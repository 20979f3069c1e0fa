"""Fetches Mesa's drivers, runs Python on one of them with no GPU behind it, and reads what its compiler reports."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, NamedTuple

_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_PACKAGES = ("mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1", "libdrm-dev")


class Target(NamedTuple):
    driver: Literal["radeon", "intel", "asahi"]
    #: AMD's name for the chip, or Intel's PCI number.
    chip: str
    #: The profile that the adapter must find.
    profile: str
    runtime: str = "wgpu"
    #: Whether each step runs in mixed precision.
    precisions: tuple[bool, ...] = (False, True)
    #: The kernels to compile. A driver's later targets take only those that a profile or a runtime changes.
    kernels: str = ""


_TUNED = "matmul|conv|attention"
TARGETS = {
    "arc-a770": Target("intel", "56a0", "intel-arc"),
    "iris-xe": Target("intel", "9a49", "intel-integrated", kernels=_TUNED),
    "arc-b580": Target("intel", "e20b", "intel-arc", "dawn", kernels=_TUNED),
    "apple-m1": Target("asahi", "", "apple"),
    "rx-6800": Target("radeon", "navi21", "amd-rdna"),
    "rx-7900": Target("radeon", "navi31", "amd-rdna", "dawn", (True,), _TUNED),
    "vega": Target("radeon", "vega10", "amd-gcn", kernels=_TUNED),
}


class Compiled(NamedTuple):
    label: str
    source: str
    spills: int = 0
    details: str = ""
    error: str | None = None


def fetch(tools: Path, *others: str) -> None:
    """Unpacks Debian unstable's Mesa, and any other packages, into `tools`. Nothing is installed."""
    state, fetched = tools / "apt", tools / "fetched"
    if fetched.exists():
        return
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    mirror = next((each for each in subprocess.check_output(listing, text=True).split() if "security" not in each), "")
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (state / "sources.list").write_text(f"deb [signed-by={keys}] {mirror} sid main\n")
    settings = {
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": state / "none",
        "Dir::State::lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state / "cache",
        "Acquire::Languages": "none",
        "APT::Sandbox::User": "root",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    for action in (["update"], ["install", "--download-only", "--no-install-recommends", *_PACKAGES, *others]):
        subprocess.run([*apt, *action], check=True, stdout=subprocess.DEVNULL)
    for package in (state / "cache" / "archives").glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, tools], check=True)
    fetched.touch()


def build_intel_device(tools: Path) -> None:
    # Only libdrm's headers come from the newer system.
    headers = ["-idirafter", tools / "usr/include", "-I", tools / "usr/include/libdrm"]
    source = Path(__file__).with_name("intel_device.c")
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", *headers, source, "-o", tools / "intel_device.so"], check=True)


def run_python(tools: Path, target: Target, arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    libraries = tools / _LIBRARIES
    stand_in = {
        "radeon": libraries / "libamdgpu_noop_drm_shim.so",
        "asahi": libraries / "libasahi_noop_drm_shim.so",
        "intel": tools / "intel_device.so",
    }[target.driver]
    environment = os.environ | {
        "VK_DRIVER_FILES": str(tools / f"usr/share/vulkan/icd.d/{target.driver}_icd.json"),
        "WGTENSOR_RUNTIME": target.runtime,
        "WGTENSOR_CHECK": "0",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "VK_ENABLE_PIPELINE_CACHE": "false",
        "NODEVICE_SELECT": "1",
        "AMDGPU_GPU_ID": target.chip,
        "INTEL_DEVICE_ID": target.chip,
        "RADV_DEBUG": "shaderstats,nocache",
        "INTEL_DEBUG": "cs",
        "AGX_MESA_DEBUG": "shaderdb",
    }
    # The drivers need the newer C library, so its loader starts Python.
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, "--preload", stand_in]
    command = [*map(str, loader), sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")


def read_statistics(target: Target, printed: str) -> tuple[int, str]:
    """A kernel's spilled registers, and a few words on its others. Raises ValueError if the driver gave none."""
    if target.driver == "radeon":
        found = re.findall(r"^VGPRs: (\d+).*?Spilled VGPRs: (\d+).*?per SIMD: (\d+)", printed, re.M | re.S)
        reports = [(int(spills), f"{registers} registers, {waves} waves") for registers, spills, waves in found]
    elif target.driver == "intel":
        # Each width that was tried is reported, and the widest of those that spill least is used.
        found = re.findall(r"^(SIMD\d+) shader: .*? (\d+) cycles\. (\d+):\d+ spills", printed, re.M)
        reports = [(int(spills), f"{width}, {cycles} cycles") for width, cycles, spills in reversed(found)]
    else:
        # These registers have 16 bits.
        found = re.findall(r"^CS shader: .* (\d+) gprs.* (\d+) threads.* (\d+):\d+ spills", printed, re.M)
        reports = [(int(spills), f"{int(halves) // 2} registers, {lanes} lanes") for halves, lanes, spills in found]
    if not reports:
        raise ValueError("the driver reported nothing about it")
    return min(reports, key=lambda report: report[0])
