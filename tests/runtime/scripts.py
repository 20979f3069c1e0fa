"""Runs code in a process of its own, for tests of starting, failing and exiting."""

import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

_ROOT = Path(__file__).parents[2]
_PRELUDE = "import os, signal, sys\nimport numpy as np\nimport wgtensor as wg\nfrom wgtensor.stream import stream\n"
_NEEDS_DAWN = pytest.mark.skipif(importlib.util.find_spec("wgpudawn") is None, reason="needs the dawn extra")

each_runtime = pytest.mark.parametrize("runtime", ["wgpu", pytest.param("dawn", marks=_NEEDS_DAWN)])


def run(code, status=0, **variables):
    """The lines that `code` prints. It must exit with `status` and write no errors; a hang fails the test."""
    search_path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    process = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", _PRELUDE + textwrap.dedent(code)],
        env=os.environ | {"PYTHONPATH": search_path} | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == status, process.stderr
    assert not re.search("Traceback|panicked|XDG_RUNTIME_DIR", process.stderr), process.stderr
    return process.stdout.splitlines()
