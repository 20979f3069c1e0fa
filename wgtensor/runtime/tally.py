"""Counts finished work on the device, because on Metal a command buffer that failed is reported as finished."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wgtensor import wgsl
from wgtensor.runtime.pool import Buffer

if TYPE_CHECKING:
    from wgtensor.runtime.device import Device

TALLY_BYTES = 4


class Tally:
    """Each compute pass ends by raising a counter, and each readback brings the counter with it."""

    def __init__(self, device: Device) -> None:
        self._device, native = device, device.native
        #: What the counter will hold once everything that is encoded has run.
        self.expected = 0
        self._counter = native.create_buffer(size=TALLY_BYTES, usage="STORAGE|COPY_SRC")
        self.buffer = Buffer(TALLY_BYTES, self._counter._internal)
        stage = {"module": native.create_shader_module(code=wgsl.render("core/tally.wgsl")), "entry_point": "main"}
        self._pipeline = native.create_compute_pipeline(layout="auto", compute=stage)
        entries = [{"binding": 0, "resource": {"buffer": self._counter}}]
        self._group = native.create_bind_group(layout=self._pipeline.get_bind_group_layout(0), entries=entries)

    def encode(self, compute_pass: Any) -> None:
        """It must share the work's own pass: wgpu gives each pass a Metal command buffer to itself."""
        api = self._device.api
        api.lib.wgpuComputePassEncoderSetPipeline(compute_pass, self._pipeline._internal)
        api.lib.wgpuComputePassEncoderSetBindGroup(compute_pass, 0, self._group._internal, 0, api.ffi.NULL)
        api.lib.wgpuComputePassEncoderDispatchWorkgroups(compute_pass, 1, 1, 1)
        self.expected = (self.expected + 1) & 0xFFFFFFFF

    def verify(self, found: bytes, expected: int) -> None:
        if int.from_bytes(found, "little") != expected:
            self._device.fail(
                f"{self._device.adapter.name} gave up on some of its work, as it does when it runs out of memory or "
                "holds up the display. Its tensors can no longer be trusted; restart the program"
            )
            self._device.check()
