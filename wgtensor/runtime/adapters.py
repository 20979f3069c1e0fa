"""Lists the adapters, and picks the runtime and adapter to use."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from wgtensor.errors import DeviceError
from wgtensor.runtime import backend, launcher, systems
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.runtime.profiles import Profile, profile_for

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "Unknown": "unknown", "CPU": "software"}
# OpenGL lacks what the kernels need, and Dawn's Null backend computes nothing.
_USABLE_BACKENDS = ("Vulkan", "Metal", "D3D12")
_NO_ADAPTER = (
    "no WebGPU adapter was found. Install your GPU's driver (on Linux, its Vulkan driver). To run on the "
    "CPU instead, install a software one: on Debian or Ubuntu, `sudo apt-get install mesa-vulkan-drivers`"
)


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a software stand-in for one. `devices` lists them, best first."""

    index: int
    name: str
    #: "discrete", "integrated", "unknown" or "software".
    kind: str
    backend: str
    driver: str
    #: "wgpu" or "dawn".
    runtime: str
    features: frozenset[str] = field(repr=False, compare=False)
    limits: Mapping[str, int] = field(repr=False, compare=False)
    _profile: Profile = field(repr=False, compare=False)
    _matrices: MatrixUnits | None = field(repr=False, compare=False)
    _memory_bytes: int | None = field(repr=False, compare=False)
    #: The vendor's number and the device's.
    _pci_ids: tuple[int, int] = field(repr=False, compare=False)
    _native: Any = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.backend}, {self.runtime})"


@cache
def list_adapters(runtime: str) -> tuple[Adapter, ...]:
    api = backend.load(runtime)
    with backend.quiet_stderr():
        found = api.package.gpu.enumerate_adapters_sync()
    backend.keep_after_fork(found)
    usable = [native for native in found if native.info["backend_type"] in _USABLE_BACKENDS]
    usable.sort(
        key=lambda native: (
            list(_KINDS.values()).index(_KINDS.get(native.info["adapter_type"], "unknown")),
            _USABLE_BACKENDS.index(native.info["backend_type"]),
        )
    )
    return tuple(_describe(api, index, native) for index, native in enumerate(usable))


def _describe(api: backend.Backend, index: int, native: Any) -> Adapter:
    properties = api.extras.get_adapter_properties(native) if api.name == "dawn" else {}
    heaps = [heap["size"] for heap in properties.get("memory_heaps", ()) if "device-local" in heap["properties"]]
    kind = _KINDS.get(native.info["adapter_type"], "unknown")
    profile = profile_for(native.info["device"], kind, native.info.get("vendor_id", 0))
    return Adapter(
        index=index,
        name=native.info["device"],
        kind=kind,
        backend=native.info["backend_type"],
        # On Direct3D 12, wgpu gives the driver's version as the vendor.
        driver=native.info["description"] or native.info.get("vendor", ""),
        runtime=api.name,
        features=frozenset(native.features),
        limits=dict(native.limits),
        _profile=profile,
        _matrices=_matrix_units(native, profile, properties.get("subgroup_matrix_configs", ())),
        _memory_bytes=max(heaps, default=None),
        _pci_ids=(native.info.get("vendor_id", 0), native.info.get("device_id", 0)),
        _native=native,
    )


def _matrix_units(native: Any, profile: Profile, configs: Any) -> MatrixUnits | None:
    if not {"shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"} <= native.features:
        return None
    offered = {
        (config["m"], config["n"], config["k"], config["component_type"]): config
        for config in configs
        if config["result_component_type"] == "f32"
    }
    best = next((offered[fragment] for fragment in profile.fragments if fragment in offered), None)
    if best is None:
        return None
    varies = best["min_subgroup_size"] != best["max_subgroup_size"]
    if varies and "subgroup-size-control" not in native.features:
        return None
    return MatrixUnits(best["m"], best["n"], best["k"], best["min_subgroup_size"], varies, best["component_type"])


def _pick(adapters: tuple[Adapter, ...], wanted: int | str | None) -> Adapter:
    if not adapters:
        raise DeviceError(_NO_ADAPTER + (f". {systems.WSL_ADVICE}" if systems.is_wsl() else ""))
    if wanted is None:
        # The ranks of an MPI job on one host take the best adapters in turn.
        best = [each for each in adapters if (each.kind, each.backend) == (adapters[0].kind, adapters[0].backend)]
        return best[launcher.local_rank() % len(best)]
    text = str(wanted).strip().lower()
    for adapter in adapters:
        if text == str(adapter.index) or (not text.isdigit() and text in str(adapter).lower()):
            return adapter
    choices = "; ".join(f"{adapter.index}: {adapter}" for adapter in adapters)
    raise DeviceError(f"no adapter matches {wanted!r}. The adapters are {choices}")


def advice(adapter: Adapter) -> str | None:
    """What this system lacks for wgtensor to run at full speed, and how to get it."""
    if adapter.kind == "software" and systems.is_wsl():
        return systems.WSL_ADVICE
    if (adapter.backend, adapter.runtime) == ("D3D12", "wgpu") and systems.find_dxc() is None:
        return systems.FXC_ADVICE
    return None


def choose_runtime(wanted: int | str | None = None) -> tuple[str, str]:
    """The runtime for the adapter that `wanted` names, and the reason for it."""
    forced = os.environ.get("WGTENSOR_RUNTIME", "").strip().lower()
    if forced:
        if forced not in ("wgpu", "dawn"):
            raise DeviceError(f"WGTENSOR_RUNTIME must be wgpu or dawn, not {forced!r}")
        return forced, f"WGTENSOR_RUNTIME={forced}"
    if importlib.util.find_spec("wgpudawn") is None:
        return "wgpu", 'the default; tensor cores need the "dawn" extra'
    try:
        has_matrices = _pick(list_adapters("dawn"), wanted)._matrices is not None
    except (DeviceError, ImportError, OSError):
        return "wgpu", "Dawn is installed but finds no such adapter"
    if has_matrices:
        return "dawn", "Dawn is installed and the adapter has subgroup matrices"
    return "wgpu", "Dawn is installed but the adapter has no subgroup matrices"


def choose_adapter(wanted: int | str | None = None) -> tuple[Adapter, str]:
    """The adapter with that index or that text in its name, else WGTENSOR_DEVICE's, else the best."""
    if wanted is None:
        wanted = os.environ.get("WGTENSOR_DEVICE") or None
    runtime, reason = choose_runtime(wanted)
    if runtime == "dawn" and not list_adapters(runtime):
        raise DeviceError(f"{_NO_ADAPTER}. Dawn needs a recent driver; with an older one, unset WGTENSOR_RUNTIME")
    return _pick(list_adapters(runtime), wanted), reason
