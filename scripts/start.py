"""Sets everything up on Linux, macOS or Windows, and then runs the demo or the tests.

    python scripts/start.py demo [arguments of `wgtensor train`]
    python scripts/start.py test [arguments of pytest; --slow adds the tests that download a model]

It uses only the standard library, and an old Python gets far enough to be told that it is too old.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import zlib
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
OLDEST_PYTHON = (3, 11)
DRIVER = "mesa-vulkan-drivers"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fail(reason: str) -> NoReturn:
    sys.exit(f"error: {reason}")


def succeeds(*command: object, quietly: bool = False) -> bool:
    output = subprocess.DEVNULL if quietly else sys.stderr
    try:
        return subprocess.run([str(each) for each in command], cwd=ROOT, stdout=output, stderr=output).returncode == 0
    except OSError:
        return False


def make_environment() -> None:
    if succeeds(PYTHON, "-c", f"import pip, sys; sys.exit(sys.version_info < {OLDEST_PYTHON})", quietly=True):
        return
    if sys.version_info < OLDEST_PYTHON:
        fail(f"wgtensor needs Python 3.11 or later, and {sys.executable} is older")
    say(f"Making a virtual environment in {VENV}")
    if not succeeds(sys.executable, "-m", "venv", "--clear", VENV):
        fail("could not make a virtual environment. On Debian or Ubuntu, run: sudo apt-get install python3-venv")


def install_package(extras: str) -> None:
    """The stamp lets a second run start at once, also with no network."""
    stamp = VENV / f"installed-{zlib.crc32(os.fsencode(f'{ROOT}{extras}') + (ROOT / 'setup.cfg').read_bytes())}"
    if not stamp.exists():
        say(f"Installing wgtensor{extras}")
        if not succeeds(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".{extras}"):
            fail(f"pip could not install wgtensor{extras}")
        stamp.touch()


def has_adapter() -> bool:
    code = "import wgtensor; print(len(wgtensor.devices()))"
    found = subprocess.run([str(PYTHON), "-c", code], stdout=subprocess.PIPE)
    if found.returncode:
        fail("wgtensor does not start")
    return found.stdout.strip() != b"0"


def install_driver() -> None:
    advice = "no WebGPU adapter was found. Install your GPU's driver"
    if sys.platform != "linux":
        fail(advice)
    by_hand = f"sudo apt-get update && sudo apt-get install {DRIVER}"
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    if not shutil.which("apt-get") or not succeeds(*sudo, "true", quietly=True):
        fail(f"{advice} or, on Debian or Ubuntu, a software one: {by_hand}")
    say(f"No WebGPU adapter was found, so installing {DRIVER}, which has a software one, with apt-get")
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    # One broken source fails the update, though the package may still be there.
    succeeds(*apt, "update", "-qq")
    if not succeeds(*apt, "install", "-qq", "-y", "--no-install-recommends", DRIVER):
        fail(f"could not install the driver. Run: {by_hand}")
    if not has_adapter():
        fail(f"{DRIVER} is installed, but there is still no adapter. Is VK_DRIVER_FILES set?")


def set_up(extras: str) -> None:
    make_environment()
    install_package(extras)
    if not has_adapter():
        install_driver()


def hand_over(*arguments: str) -> NoReturn:
    command = [str(PYTHON), *arguments]
    if sys.platform != "win32":
        os.execv(PYTHON, command)
    # Windows cannot replace a process. The console sends Ctrl-C to both, and the other needs time to save its run.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    sys.exit(subprocess.run(command).returncode)


def main(job: str = "", *arguments: str) -> None:
    if job == "demo":
        set_up("")
        hand_over("-m", "wgtensor", "train", *arguments)
    elif job == "test":
        set_up("[test,hub,plot]")
        os.chdir(ROOT)
        # Each worker opens its own device, so more than a few only cost memory.
        workers = min(max(os.cpu_count() or 2, 2), 4)
        hand_over("-m", "pytest", "-n", str(workers), "--dist", "worksteal", *arguments)
    elif job == "environment":
        make_environment()
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
