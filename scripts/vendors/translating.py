"""Translates kernels to HLSL and MSL with naga, as wgpu does for Direct3D 12 and Metal, and checks the text."""

from __future__ import annotations

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

_NAGA = "naga-wasm@30.1.0"
_PROGRAM = """
import { readFileSync } from "node:fs";
import { translate } from "naga-wasm";

const languages = { hlsl: { shaderModel: "6_5" }, msl: { langVersion: [3, 0] } };
const translated = (source) => Object.entries(languages).map(([to, options]) => {
  try {
    return [to, translate({ from: "wgsl", to, source, options }), null];
  } catch (error) {
    return [to, "", error.message];
  }
});
console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(translated)));
"""
# A function at the top level, as its name and its parameters.
_DEFINITION = re.compile(r"^\w[\w:<>, ]* (\w+)\(([^)]*)\)\s*\{", re.MULTILINE)


def fetch(tools: Path) -> None:
    if not (tools / "node_modules" / "naga-wasm").exists():
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", tools, _NAGA], check=True)


def duplicate_helpers(code: str) -> list[str]:
    """The functions that are defined twice with the same parameters."""
    counts = Counter((name, " ".join(parameters.split())) for name, parameters in _DEFINITION.findall(code))
    return [name for (name, _), count in counts.items() if count > 1]


def faults(tools: Path, sources: list[str]) -> list[list[str]]:
    """What is wrong with the translations of each source."""
    command = ["node", "--input-type=module", "--eval", _PROGRAM]
    printed = subprocess.check_output(command, cwd=tools, input=json.dumps(sources), text=True)
    return [
        [f"no {language}: {error}" for language, _, error in translations if error]
        + [f"{language} defines {name} twice" for language, code, _ in translations for name in duplicate_helpers(code)]
        for translations in json.loads(printed)
    ]
