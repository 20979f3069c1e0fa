"""Asks a GPU's Vulkan driver for what WebGPU keeps to itself: the size of its memory and the number of its cores."""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, NamedTuple

from wgtensor.runtime.backend import quiet_stderr

_APPLICATION_INFO, _INSTANCE_CREATE_INFO, _PROPERTIES_2 = 0, 1, 1000059001
_VERSION_1_1 = 1 << 22 | 1 << 12
_DEVICE_LOCAL = 1
#: By PCI vendor: the type of the structure that holds the number of cores, and which of its words does.
_CORE_COUNTS = {0x10DE: (1000154001, 0), 0x1002: (1000227000, 1)}
_MAX_DEVICES = 64


class Facts(NamedTuple):
    memory_bytes: int | None = None
    cores: int | None = None


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Application = _structure(
    type=c_uint32, next=c_void_p, name=c_void_p, version=c_uint32, engine=c_void_p, versions=c_uint32 * 2
)
_CreateInfo = _structure(type=c_uint32, next=c_void_p, flags=c_uint32, application=c_void_p, lists=c_uint64 * 4)
# Room for any structure of properties, of which only the first words are read.
_Properties = _structure(type=c_uint32, next=c_void_p, words=c_uint32 * 512)
_Heap = _structure(size=c_uint64, flags=c_uint32)
_Memory = _structure(type_count=c_uint32, types=c_uint32 * 64, heap_count=c_uint32, heaps=_Heap * 16)


@cache
def facts(vendor_id: int, device_id: int) -> Facts:
    """What is known of the GPU with these PCI numbers. Nothing is, where there is no Vulkan 1.1."""
    application = _Application(type=_APPLICATION_INFO, versions=(0, _VERSION_1_1))
    create_info = _CreateInfo(type=_INSTANCE_CREATE_INFO, application=ctypes.addressof(application))
    instance, count, devices = c_void_p(), c_uint32(_MAX_DEVICES), (c_void_p * _MAX_DEVICES)()
    try:
        loader = ctypes.CDLL("vulkan-1.dll" if sys.platform == "win32" else "libvulkan.so.1", winmode=0x800)
        get_properties = loader.vkGetPhysicalDeviceProperties2
    except (AttributeError, OSError):
        return Facts()
    with quiet_stderr():
        if loader.vkCreateInstance(byref(create_info), None, byref(instance)):
            return Facts()
        try:
            if loader.vkEnumeratePhysicalDevices(instance, byref(count), devices) < 0:
                return Facts()
            for device in map(c_void_p, devices[: count.value]):
                properties = _Properties(type=_PROPERTIES_2)
                get_properties(device, byref(properties))
                if properties.words[2:4] == [vendor_id, device_id]:
                    return Facts(_memory_bytes(loader, device), _cores(loader, device, vendor_id))
            return Facts()
        finally:
            loader.vkDestroyInstance(instance, None)


def _memory_bytes(loader: Any, device: c_void_p) -> int | None:
    memory = _Memory()
    loader.vkGetPhysicalDeviceMemoryProperties(device, byref(memory))
    return max((heap.size for heap in memory.heaps[: memory.heap_count] if heap.flags & _DEVICE_LOCAL), default=None)


def _cores(loader: Any, device: c_void_p, vendor_id: int) -> int | None:
    if vendor_id not in _CORE_COUNTS:
        return None
    structure_type, word = _CORE_COUNTS[vendor_id]
    # A driver that does not know this structure leaves it at zero.
    extension = _Properties(type=structure_type)
    properties = _Properties(type=_PROPERTIES_2, next=ctypes.addressof(extension))
    loader.vkGetPhysicalDeviceProperties2(device, byref(properties))
    return extension.words[word] or None
