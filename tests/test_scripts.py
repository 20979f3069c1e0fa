"""The set-up scripts, on a pretend machine whose programs only note how they were called."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PROGRAMS = {
    # It runs start.py on the real Python, but stands in for every Python that start.py calls.
    "python3": """case "$*" in
        *start.py*) exec "$REAL_PYTHON" -S -c "$LAUNCHER" "$0" "$@" ;;
        *version_info*) exit $TOO_OLD ;;
        *devices*) if [ -e "$HOME/driver" ]; then echo 1; else echo 0; fi ;;
        "-m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
    esac""",
    "apt-get": 'if [ "$1" = install ]; then : >"$HOME/driver"; fi',
    "sudo": '[ "$MAY_SUDO" = yes ] && shift && "$@"',
}
LAUNCHER = """
import os, runpy, shutil, subprocess, sys
sys.executable, *sys.argv = sys.argv[1:]
sys.platform = os.environ["PLATFORM"]
os.geteuid, os.cpu_count = lambda: int(os.environ["USER_ID"]), lambda: 2
runpy.run_path(sys.argv[0], run_name="__main__")
"""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")


@pytest.fixture
def script(tmp_path):
    root, programs = tmp_path / "a checkout", tmp_path / "bin"
    shutil.copytree(CHECKOUT / "scripts", root / "scripts")
    shutil.copy(CHECKOUT / "setup.cfg", root)
    programs.mkdir()
    for name in ("cp", "dirname", "env", "mkdir", "true"):
        (programs / name).symlink_to(shutil.which(name))
    for name, body in PROGRAMS.items():
        (programs / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"$HOME/calls"\n{body}\n')
        (programs / name).chmod(0o755)

    def run(name, *arguments, **machine):
        (tmp_path / "calls").write_text("")
        env = {"PATH": programs, "HOME": tmp_path, "REAL_PYTHON": sys.executable, "LAUNCHER": LAUNCHER}
        env |= {"PLATFORM": "linux", "TOO_OLD": "0", "USER_ID": "1000", "MAY_SUDO": "no"} | machine
        command = [shutil.which("sh"), root / "scripts" / name, *arguments]
        result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return result.returncode, result.stderr, (tmp_path / "calls").read_text()

    return run


@pytest.mark.parametrize("rights", [{"USER_ID": "0"}, {"MAY_SUDO": "yes"}])
def test_the_driver_is_installed_where_that_is_allowed_and_only_once(script, rights):
    status, said, calls = script("demo", "--steps", "3", **rights)
    assert status == 0 and "installing mesa-vulkan-drivers" in said
    assert "apt-get install" in calls and calls.endswith("-m wgtensor train --steps 3\n")
    status, said, calls = script("demo", **rights)
    assert (status, said) == (0, "") and " install " not in calls


def test_without_the_rights_the_command_is_printed(script):
    status, said, calls = script("demo")
    assert status == 1 and "sudo apt-get install mesa-vulkan-drivers" in said
    assert "apt-get" not in calls and "wgtensor train" not in calls


def test_the_tests_get_their_extras_and_arguments(script, tmp_path):
    (tmp_path / "driver").touch()
    status, _, calls = script("test", "-k", "cli")
    assert status == 0 and ".[test,hub,plot]" in calls and calls.endswith("-m pytest -n 2 --dist worksteal -k cli\n")


def test_an_old_python_is_refused(script):
    status, said, _ = script("demo", TOO_OLD="1")
    assert status == 1 and "Python 3.11 or later" in said


def test_a_mac_is_not_sent_to_apt(script):
    status, said, calls = script("demo", PLATFORM="darwin", USER_ID="0")
    assert status == 1 and "Install your GPU's driver" in said and "apt-get" not in said + calls
