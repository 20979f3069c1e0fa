"""Finds out whether a GPU's own conversion to float16 is IEEE's. WGSL lets it truncate, flush and saturate."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgtensor import wgsl
from wgtensor.runtime.interrupts import DeferredInterrupt

_LANES = 64


def _hard_cases() -> np.ndarray:
    """Every float16, the tie above it and that tie's two neighbours, and numbers out of range."""
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16), 65536.0).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    ends = np.array([1e-30, 1e38, np.inf, np.nan], np.float32)
    cases = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends])
    return np.pad(np.append(cases, -cases), (0, -2 * cases.size % _LANES))


def _converted(native: Any, cases: np.ndarray) -> np.ndarray:
    numbers = native.create_buffer_with_data(data=cases, usage="STORAGE|COPY_SRC")
    module = native.create_shader_module(code=wgsl.link(wgsl.render("core/rounding_probe.wgsl")))
    pipeline = native.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    entries = [{"binding": 0, "resource": {"buffer": numbers}}]
    encoder = native.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_pipeline(pipeline)
    compute.set_bind_group(0, native.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
    compute.dispatch_workgroups(cases.size // _LANES)
    compute.end()
    native.queue.submit([encoder.finish()])
    found = np.frombuffer(native.queue.read_buffer(numbers), np.float32)
    numbers.destroy()
    return found


def rounds_to_nearest(native: Any) -> bool:
    """It runs beside the stream, so a kernel that is being planned can ask."""
    cases = _hard_cases()
    try:
        with DeferredInterrupt():
            found = _converted(native, cases)
    except Exception:
        # A full device may refuse the buffer. An error here would lose the planned work, and a no only costs time.
        return False
    with np.errstate(all="ignore"):
        expected = cases.astype(np.float16).astype(np.float32)
    return bool(np.where(np.isnan(expected), np.isnan(found), found.view(np.uint32) == expected.view(np.uint32)).all())
