"""Compiles WGSL into pipelines, and caches their bind groups."""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeAlias

from wgtensor.errors import CompileError
from wgtensor.runtime.pool import Buffer

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device

#: For each binding: which of a dispatch's buffers, the offset and the size.
Ranges: TypeAlias = tuple[tuple[int, int, int], ...]

# About 63,000 live bind groups crash lavapipe.
MAX_BIND_GROUPS = 8192
COMPILE_THREADS = min(os.cpu_count() or 1, 16)


class Pipeline:
    """A kernel's full source. Binding 0 holds its parameters and the rest are storage buffers."""

    __slots__ = ("handle", "label", "layout", "on_fragments", "params_bytes", "source", "trusted", "writable")

    def __init__(
        self, label: str, source: str, writable: tuple[bool, ...], params_bytes: int, trusted: bool, on_fragments: bool
    ):
        self.label = label
        self.source = source
        self.writable = writable
        self.params_bytes = params_bytes
        #: Built-in kernels check their own bounds.
        self.trusted = trusted
        #: It multiplies float16 subgroup matrices.
        self.on_fragments = on_fragments
        self.handle: Any = None
        self.layout: Any = None


class Pipelines:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._compiled: dict[str, Any] = {}
        self._layouts: dict[tuple[tuple[bool, ...], int], tuple[Any, Any]] = {}
        self.bind_groups: dict[tuple[Any, tuple[Buffer, ...], Ranges | None], Any] = {}

    def __len__(self) -> int:
        return len(self._compiled)

    def compile(self, pipelines: Iterable[Pipeline]) -> None:
        """Gives each pipeline its handle. Drivers take long over a large kernel, so they work in parallel."""
        pipelines = list(pipelines)
        new = list({each.source: each for each in pipelines if each.source not in self._compiled}.values())
        for pipeline in pipelines:
            pipeline.layout = self._layout(pipeline)[0]
        if self._device.api.name == "dawn" and len(new) > 1:
            promises = [self._create(pipeline, wait=False) for pipeline in new]
            results = [self._result(*pair) for pair in zip(new, promises, strict=True)]
        elif len(new) > 1:
            with ThreadPoolExecutor(min(len(new), COMPILE_THREADS)) as threads:
                results = list(threads.map(self._create, new))
        else:
            results = [self._create(pipeline) for pipeline in new]
        self._compiled.update(zip((pipeline.source for pipeline in new), results, strict=True))
        for pipeline in pipelines:
            pipeline.handle = self._compiled[pipeline.source]._internal

    def _layout(self, pipeline: Pipeline) -> tuple[Any, Any]:
        key = (pipeline.writable, pipeline.params_bytes)
        if key not in self._layouts:
            kinds: list[dict[str, Any]] = [{"type": "uniform", "has_dynamic_offset": True}]
            kinds += [{"type": "storage" if each else "read-only-storage"} for each in pipeline.writable]
            entries = [{"binding": n, "visibility": "COMPUTE", "buffer": kind} for n, kind in enumerate(kinds)]
            group = self._device.native.create_bind_group_layout(entries=entries)
            self._layouts[key] = group, self._device.native.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts[key]

    def _create(self, pipeline: Pipeline, wait: bool = True) -> Any:
        device = self._device
        create = device.native.create_compute_pipeline if wait else device.native.create_compute_pipeline_async
        try:
            stage = {"module": self._module(pipeline), "entry_point": "main"}
            return create(layout=self._layout(pipeline)[1], compute=stage)
        except device.api.package.GPUError as error:
            device.check()
            raise CompileError(f"{pipeline.label}: {error.message}") from None

    def _result(self, pipeline: Pipeline, promise: Any) -> Any:
        try:
            return promise.sync_wait()
        except Exception as error:
            self._device.check()
            raise CompileError(f"{pipeline.label}: {error}") from None

    def _module(self, pipeline: Pipeline) -> Any:
        device, api = self._device, self._device.api
        if api.name != "wgpu" or not pipeline.trusted or device.caps.is_cpu:
            return device.native.create_shader_module(code=pipeline.source)
        # wgpu's loop counters and index clamps cost a tuned kernel several percent.
        code = pipeline.source.encode()
        text = api.ffi.new("char[]", code)
        wgsl = api.ffi.new("WGPUShaderSourceWGSL *")
        wgsl.chain.sType = api.lib.WGPUSType_ShaderSourceWGSL
        wgsl.code.data, wgsl.code.length = text, len(code)
        descriptor = api.ffi.new("WGPUShaderModuleDescriptor *")
        descriptor.nextInChain = api.ffi.cast("WGPUChainedStruct *", wgsl)
        handle = api.checked.wgpuDeviceCreateShaderModuleTrusted(device.handle, descriptor, 0)
        return api.package.backends.wgpu_native.GPUShaderModule("", handle, device.native)

    def create_bind_group(self, pipeline: Pipeline, buffers: tuple[Buffer, ...], ranges: Ranges | None) -> Any:
        if len(self.bind_groups) >= MAX_BIND_GROUPS:
            self.forget_bind_groups()
        api = self._device.api
        null = api.ffi.NULL
        entries = [(null, 0, self._device.params.handle, 0, pipeline.params_bytes)]
        if ranges is None:
            entries += [(null, n, buffer.handle, 0, buffer.size) for n, buffer in enumerate(buffers, 1)]
        else:
            entries += [(null, n, buffers[i].handle, start, size) for n, (i, start, size) in enumerate(ranges, 1)]
        array = api.ffi.new("WGPUBindGroupEntry[]", entries)
        fields = (null, (null, 0), pipeline.layout._internal, len(entries), array)
        descriptor = api.ffi.new("WGPUBindGroupDescriptor *", fields)
        group = api.checked.wgpuDeviceCreateBindGroup(self._device.handle, descriptor)
        self.bind_groups[pipeline.layout, buffers, ranges] = group
        return group

    def forget_bind_groups(self) -> None:
        while self.bind_groups:
            self._device.api.lib.wgpuBindGroupRelease(self.bind_groups.popitem()[1])
