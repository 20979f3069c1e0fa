"""The set-up scripts, on a pretend machine whose programs only note how they were called."""

import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PROGRAMS = {
    "python3": """case "$*" in
        *version_info*) exit $TOO_OLD ;;
        *devices*) if [ -e "$HOME/driver" ]; then echo 1; else echo 0; fi ;;
        *cpu_count*) echo 2 ;;
        "-m venv"*) mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
    esac""",
    "apt-get": 'if [ "$1" = install ]; then : >"$HOME/driver"; fi',
    "id": "echo $USER_ID",
    "sudo": '[ "$MAY_SUDO" = yes ] && shift && "$@"',
}

pytestmark = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")


@pytest.fixture
def script(tmp_path):
    root, programs = tmp_path / "a checkout", tmp_path / "bin"
    shutil.copytree(CHECKOUT / "scripts", root / "scripts")
    shutil.copy(CHECKOUT / "setup.cfg", root)
    programs.mkdir()
    for name in ("cat", "cksum", "cp", "dirname", "env", "mkdir", "tr", "true"):
        (programs / name).symlink_to(shutil.which(name))
    for name, body in PROGRAMS.items():
        (programs / name).write_text(f'#!/bin/sh\necho "{name} $*" >>"$HOME/calls"\n{body}\n')
        (programs / name).chmod(0o755)

    def run(name, *arguments, **machine):
        (tmp_path / "calls").write_text("")
        env = {"PATH": programs, "HOME": tmp_path, "TOO_OLD": "0", "USER_ID": "1000", "MAY_SUDO": "no"} | machine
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
    assert (status, said) == (0, "") and "install" not in calls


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
