"""What Windows and WSL need before wgpu can make good use of a GPU."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from wgtensor.errors import DeviceError

WSL_ADVICE = (
    "WSL reaches the GPU only through Mesa's Vulkan driver for Direct3D 12, dzn, which most distributions leave out. "
    "Run wgtensor with Python for Windows instead, or install a Mesa that has dzn"
)
FXC_ADVICE = (
    "DXC was not found, so Direct3D 12 compiles with FXC: there is no float16 and there are no subgroups, and each "
    "attention kernel takes half a minute to compile. Put dxcompiler.dll from Microsoft's DirectX Shader Compiler "
    "on PATH, or name it in WGTENSOR_DXC, or run: pip install onnxruntime-webgpu"
)
_DXC = "dxcompiler.dll"


def is_wsl() -> bool:
    return sys.platform == "linux" and "microsoft" in platform.release().lower()


@cache
def find_dxc() -> Path | None:
    """Microsoft's newer shader compiler, which Windows does not ship."""
    if named := os.environ.get("WGTENSOR_DXC"):
        path = Path(named) / _DXC if Path(named).is_dir() else Path(named)
        if not _loads(path):
            raise DeviceError(f"WGTENSOR_DXC names {path}, which is not a {_DXC} that this Python can load")
        return path
    return next((folder / _DXC for folder in _dxc_folders() if _loads(folder / _DXC)), None)


def _dxc_folders() -> Iterator[Path]:
    for package, inside in (("wgpu", "resources"), ("onnxruntime", "capi")):
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            yield Path(spec.origin).parent / inside
    yield Path(sys.prefix, "Library", "bin")
    yield from (Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    if vulkan_sdk := os.environ.get("VULKAN_SDK"):
        yield Path(vulkan_sdk, "Bin")
    if programs := os.environ.get("PROGRAMFILES(X86)"):
        yield from sorted(Path(programs).glob("Windows Kits/10/bin/10.*/*64"), reverse=True)


def _loads(library: Path) -> bool:
    """wgpu would drop Direct3D 12 altogether over a compiler that it cannot load, such as another processor's."""
    try:
        ctypes.CDLL(str(library.resolve(strict=True)))
    except OSError:
        return False
    # Before version 1.8.2502, DXC signs shaders with this library, and only finds it if it is loaded.
    with suppress(OSError):
        ctypes.CDLL(str(library.resolve().with_name("dxil.dll")))
    return True


def wgpu_instance_extras(ffi: Any, lib: Any, flags: Mapping[str, int]) -> tuple[Any, Any]:
    """wgpu's settings for this system, and the memory that they point to.

    wgpu-py's own function for this turns every shader model into 6.0, which has no float16.
    """
    extras, text = ffi.new("WGPUInstanceExtras *"), None
    extras.chain.sType = lib.WGPUSType_InstanceExtras
    # This leaves out OpenGL, the silent fallback.
    extras.backends = flags["InstanceBackend.Primary"]
    # dzn has not passed Vulkan's conformance tests, so wgpu would hide it.
    extras.flags = flags["InstanceFlag.AllowUnderlyingNoncompliantAdapter" if is_wsl() else "InstanceFlag.Default"]
    extras.dx12ShaderCompiler = lib.WGPUDx12Compiler_Fxc
    if sys.platform == "win32" and (dxc := find_dxc()):
        path = str(dxc.resolve()).encode()
        extras.dxcPath.data = text = ffi.new("char[]", path)
        extras.dxcPath.length = len(path)
        extras.dx12ShaderCompiler = lib.WGPUDx12Compiler_Dxc
        extras.dxcMaxShaderModel = lib.WGPUDxcMaxShaderModel_V6_5
    return extras, text
