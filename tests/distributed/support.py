"""Runs Python under mpiexec."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
_PRELUDE = """
import os, signal, sys, time
import numpy as np, wgtensor as wg
from wgtensor import distributed
"""

needs_mpi = pytest.mark.skipif(
    _MPIEXEC is None or importlib.util.find_spec("mpi4py") is None or sys.platform == "win32",
    reason="needs mpi4py, mpiexec and POSIX signals",
)


def script(code):
    return ["-c", _PRELUDE + textwrap.dedent(code)]


def _launch(arguments, ranks, cwd, timeout):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    command = [_MPIEXEC, "-n", str(ranks), sys.executable, "-W", "ignore", *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cwd, env=os.environ | {"PYTHONPATH": path}, encoding="utf-8", **pipes) as job:
        try:
            out, err = job.communicate(timeout=timeout)
        finally:
            # Unlike a kill, this lets the launcher end its ranks.
            job.terminate()
    return subprocess.CompletedProcess(command, job.returncode, out, err)


@functools.cache
def _refusal(ranks):
    """Why a job that does not use wgtensor cannot start here, if it cannot. Open MPI refuses root, for one."""
    try:
        trial = _launch(["-c", f"from mpi4py import MPI; assert MPI.COMM_WORLD.size == {ranks}"], ranks, ROOT, 60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    words = (trial.stderr + trial.stdout).replace("--", "").split()
    return f"status {trial.returncode}: {' '.join(words)[:200]}" if trial.returncode else None


def mpiexec(arguments, *, ranks=2, cwd=ROOT, succeeds=True):
    """Gives the job's `.stdout`, `.stderr` and `.returncode`. A hang fails the test."""
    if refusal := _refusal(max(ranks, 2)):
        pytest.skip(f"mpiexec cannot start a job here ({refusal})")
    job = _launch(arguments, ranks, cwd, 180)
    assert (job.returncode == 0) == succeeds, job.stdout + job.stderr
    return job
