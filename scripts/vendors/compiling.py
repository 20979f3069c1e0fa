"""Runs on a stand-in GPU: plans the steps under its limits, and compiles each distinct kernel once."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from scripts.vendors.drivers import TARGETS, Compiled, Target, read_statistics
from tests.runtime.platforms import planning_for
from tests.runtime.steps import MODELS, plan_step
from wgtensor.errors import CompileError
from wgtensor.runtime.adapters import choose_adapter
from wgtensor.runtime.device import Device
from wgtensor.runtime.pipelines import Pipeline

_C = ctypes.CDLL(None)


def compile_kernel(device: Device, target: Target, pipeline: Pipeline) -> Compiled:
    """The drivers print their statistics, so both of the process's outputs go to a file meanwhile."""
    outputs = {number: os.dup(number) for number in (1, 2)}
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        for number in outputs:
            os.dup2(printed.fileno(), number)
        try:
            device.pipelines.compile([pipeline])
            _C.fflush(None)
            printed.seek(0)
            return Compiled(pipeline.label, pipeline.source, *read_statistics(target, printed.read()))
        except (CompileError, ValueError) as error:
            return Compiled(pipeline.label, pipeline.source, error=str(error))
        finally:
            for number, saved in outputs.items():
                os.dup2(saved, number)
                os.close(saved)


def main(name: str, match: str, results: str) -> None:
    # Intel's driver prints every instruction, which takes longer than compiling unless it is buffered.
    _C.setvbuf(ctypes.c_void_p.in_dll(_C, "stderr"), None, 0, 1 << 16)
    target, (adapter, _) = TARGETS[name], choose_adapter()
    device = Device(adapter)
    if device.caps.profile.name != target.profile:
        sys.exit(f"{adapter} has the profile {device.caps.profile.name}, not {target.profile}")
    with planning_for(adapter) as planner:
        for is_mixed in target.precisions:
            for build in MODELS.values():
                plan_step(*build(), is_mixed)
    pipelines = {dispatch.pipeline.source: dispatch.pipeline for dispatch in planner.planned}.values()
    kernels = [
        compile_kernel(device, target, each) for each in pipelines if re.search(match or target.kernels, each.label)
    ]
    Path(results).write_text(json.dumps(kernels))


if __name__ == "__main__":
    main(*sys.argv[1:])
