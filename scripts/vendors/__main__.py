"""Compiles the kernels of GPT-2, Llama and ResNet steps with Mesa's AMD, Intel and Apple drivers, and translates
them to HLSL and MSL. It fails if a product spills any register or another kernel more than 32, if a kernel does not
compile or translate, or if a translation defines a helper twice. Nothing runs, so it says nothing of speed.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.vendors import drivers, translating
from scripts.vendors.drivers import TARGETS, Compiled

ROOT = Path(__file__).resolve().parents[2]
MOST_SPILLS = 32
PRODUCTS = ("matmul_", "conv1d", "conv2d")


def compile_for(name: str, tools: Path, match: str) -> list[Compiled]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.json"
        arguments = ["-m", "scripts.vendors.compiling", name, match, str(results)]
        done = drivers.run_python(tools, TARGETS[name], arguments, ROOT)
        if done.returncode:
            return [Compiled("the steps", "", error=f"exit status {done.returncode}\n{done.stderr[-2000:]}")]
        return [Compiled(*each) for each in json.loads(results.read_text())]


def fault_of(kernel: Compiled) -> str | None:
    allowed = 0 if kernel.label.startswith(PRODUCTS) else MOST_SPILLS
    return kernel.error or (f"spills {kernel.spills} registers" if kernel.spills > allowed else None)


def report(name: str, kernels: list[Compiled], is_verbose: bool) -> int:
    """Prints a target's results, and returns the number of its faults."""
    print(f"{name}: {len(kernels)} kernels, at most {max((each.spills for each in kernels), default=0)} spills")
    for kernel in kernels:
        if fault := fault_of(kernel):
            print(f"  FAILED {kernel.label}: {fault}")
        elif is_verbose:
            print(f"  {kernel.label}: {kernel.spills} spills, {kernel.details}")
    sys.stdout.flush()
    return sum(fault_of(kernel) is not None for kernel in kernels)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.vendors", description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="only this GPU; may be repeated")
    parser.add_argument("--match", default="", help="only the kernels whose names match this regular expression")
    parser.add_argument("--tools", type=Path, default=ROOT / ".cache" / "vendors", help="where the drivers are kept")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="GPUs to compile for at once")
    parser.add_argument("--verbose", action="store_true", help="print each kernel's registers")
    options = parser.parse_args()
    tools, names = options.tools.resolve(), options.target or list(TARGETS)
    try:
        drivers.fetch(tools)
        translating.fetch(tools)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"skipped: the drivers cannot be fetched, which takes apt-get and npm on x86-64 Debian: {error}")
        return 0
    drivers.build_intel_device(tools)

    faults = 0
    labels: dict[str, str] = {}
    with ThreadPoolExecutor(options.jobs) as threads:
        results = threads.map(lambda name: compile_for(name, tools, options.match), names)
        for name, kernels in zip(names, results, strict=True):
            faults += report(name, kernels, options.verbose)
            # Dawn has a translator of its own.
            if TARGETS[name].runtime == "wgpu":
                labels |= {kernel.source: kernel.label for kernel in kernels if kernel.source}
    print(f"HLSL and MSL: {len(labels)} kernels")
    for label, found in zip(labels.values(), translating.faults(tools, list(labels)), strict=True):
        for fault in found:
            print(f"  FAILED {label}: {fault}")
        faults += len(found)
    print(f"{faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
