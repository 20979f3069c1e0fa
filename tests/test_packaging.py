"""The package, installed away from the checkout, has its shaders and pages and trains."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout"),
]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_an_installed_copy_trains(source, tmp_path):
    pip, site, wanted = (sys.executable, "-m", "pip"), tmp_path / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, wanted)
        (wanted,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--target", site, wanted)

    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", "wgtensor", cwd=ROOT).split()
    assert [name for name in committed if not (site / name).exists()] == []
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import wgtensor; print(wgtensor.__file__)", **elsewhere).startswith(str(site))
    flags = "--steps 2 --layers 1 --width 16 --heads 2 -b 2 -t 8 -v 0 -s 0"
    assert "step    2/2: train loss" in run(sys.executable, "-m", "wgtensor", "train", *flags.split(), **elsewhere)
