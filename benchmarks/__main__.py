"""Checks and times every benchmark beside its peer, and writes the results and their chart."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

RESULTS_VERSION = 1
#: Section: the module that has a function of that name.
WGPU_SECTIONS = {
    "gpt2": "gpt2",
    "gpt2_large": "gpt2",
    "gpt2_mixed_wgpu": "gpt2",
    "matmul": "kernels",
    "attention": "attention",
    "bandwidth": "kernels",
    "primitives": "kernels",
    "linalg": "linalg",
    "fft": "fft",
    "small_ops": "overheads",
    "cold_start": "overheads",
    "derivatives": "derivatives",
    "row_loops": "derivatives",
    "generation": "models",
    "llama": "models",
    "resnet": "models",
    "lstm": "recurrent",
    "unet": "unet",
}
DAWN_SECTIONS = {
    "gpt2_lengths": "gpt2",
    "gpt2_mixed": "gpt2",
    "gpt2_float32_dawn": "gpt2",
    "matmul_half": "kernels",
    "attention_half": "attention",
    "attention_decoding": "attention",
    "gpt2_compiled": "gpt2",
}
DAWN_SECTIONS |= dict.fromkeys(("lora_memory", "lora_nf4", "lora_step", "decoding"), "fine_tuning")
SECTIONS = WGPU_SECTIONS | DAWN_SECTIONS


def _save(path: Path, sections: dict[str, Any]) -> None:
    ordered = {name: sections[name] for name in SECTIONS if name in sections}
    results = {"format": "wgtensor-benchmarks", "version": RESULTS_VERSION, "sections": ordered}
    path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def _load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))["sections"] if path.exists() else {}


def _work(names: list[str], path: Path) -> int:
    """Runs sections in this process. One that fails is reported and left out."""
    import importlib

    import wgtensor as wg
    from benchmarks import harness

    sections, failures = {}, 0
    for name in names:
        rows = []
        try:
            for row in getattr(importlib.import_module(f"benchmarks.{SECTIONS[name]}"), name)():
                print("|", " | ".join(row.cells()), "|", flush=True)
                rows.append(dataclasses.asdict(row))
        except Exception:
            traceback.print_exc()
            failures += 1
            continue
        finally:
            harness.release_memory()
        adapter = wg.current_device()
        sections[name] = {"adapter": str(adapter), "driver": adapter.driver, "peer": harness.peer_name(), "rows": rows}
        _save(path, sections)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="for results.json and chart.svg")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section named {min(unknown)!r}")
    if arguments.worker:
        return _work(arguments.sections, arguments.worker)

    arguments.out.mkdir(parents=True, exist_ok=True)
    results, failures = arguments.out / "results.json", 0
    print("| Work | wgtensor | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
    # A process has one runtime. The first group runs as a plain install does, and the second on tensor cores if it can.
    for group, environment in ((WGPU_SECTIONS, {"WGTENSOR_RUNTIME": "wgpu"}), (DAWN_SECTIONS, {})):
        if names := [name for name in arguments.sections or group if name in group]:
            with tempfile.TemporaryDirectory() as folder:
                part = Path(folder) / "part.json"
                command = [sys.executable, "-m", "benchmarks", *names, "--worker", str(part)]
                failures += subprocess.run(command, env=environment | dict(os.environ), check=False).returncode != 0
                _save(results, _load(results) | _load(part))
    from benchmarks.chart import draw

    draw(_load(results), arguments.out / "chart.svg")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
