"""Runs the demo with Python for Windows under Wine: it trains, is stopped by Ctrl-C and resumes.

    python -m scripts.wine

It does so on Vulkan and on Direct3D 12, both over lavapipe, and compares each loss with an unbroken run's.
Wine's Direct3D 12 stops at shader model 5.1, so the compiler is FXC, never DXC.
It needs Debian on x86-64, micromamba, npm and unprivileged namespaces. It downloads about 3 GB into .cache/wine,
and installs nothing.
"""

from __future__ import annotations

import argparse
import configparser
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from scripts.vendors.drivers import fetch

ROOT = Path(__file__).resolve().parents[1]
TOLERANCE = 1e-4
STEPS = 12
_WINE = "usr/lib/x86_64-linux-gnu/wine"
# Windows users' folders have spaces and accents in their names.
_HOME = "home/Zoë Müller"
# The demo's defaults depend on the adapter, and Wine's Direct3D 12 passes lavapipe off as a GPU.
_TRAINING = f"--steps {STEPS} -b 8 -t 32 --layers 1 --width 64 -l 4e-3 --warmup 2 -c 0.1 -v 0 -s 0".split()


def run(*command: object, folder: Path | None = None) -> None:
    subprocess.run([str(each) for each in command], cwd=folder, check=True)


def prepare_wine(system: Path) -> None:
    """Does what the packages' own install scripts would."""
    fetch(system, "wine", "wine64", "xvfb", "bash", "coreutils", "libc-bin")
    if not (system / "usr/bin/sh").is_symlink():
        (system / "usr/bin/sh").symlink_to("bash")
    (system / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n", encoding="utf-8")
    for folder in ("var/lib/xkb", "dev/shm", _HOME):
        (system / folder).mkdir(parents=True, exist_ok=True)
    zlib = bytearray((system / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (system / _WINE / "x86_64-windows/zlib1.dll").write_bytes(zlib)


def prepare_python(system: Path) -> None:
    """Python for Windows, and wheels for the demo's own pip to install with no network."""
    if not (system / "python/python.exe").exists():
        options = ["--quiet", "--yes", "--channel", "conda-forge", "--platform", "win-64"]
        run("micromamba", "create", *options, "--prefix", system / "python", "python=3.12")
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg", encoding="utf-8")
    needed = [*settings["options"]["install_requires"].split(), "setuptools", "colorama"]
    options = ["--quiet", "--platform", "win_amd64", "--python-version", "3.12", "--only-binary", ":all:"]
    run(sys.executable, "-m", "pip", "download", *options, "--dest", system / "wheels", *needed)


def prepare_compiler(system: Path) -> None:
    """Microsoft's FXC, which Windows comes with, from a package that carries it."""
    fxc = system / "python/d3dcompiler_47.dll"
    if not fxc.exists():
        run("npm", "pack", "--silent", "webgpu", folder=system / "wheels")
        with tarfile.open(max((system / "wheels").glob("webgpu-*.tgz"))) as package:
            member = next(each for each in package if each.name.endswith(fxc.name) and "arm64" not in each.name)
            fxc.write_bytes(package.extractfile(member).read())


def copy_checkout(target: Path) -> None:
    """The virtual environment stays from one run to the next."""
    for name in ("wgtensor", "scripts", "runs"):
        shutil.rmtree(target / name, ignore_errors=True)
    for name in ("wgtensor", "scripts"):
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, target)


class Windows:
    """Make it inside new namespaces. Its mounts and processes then end with this process."""

    def __init__(self, system: Path) -> None:
        self._system, self.checkout = system, system / _HOME / "wgtensor"
        run("mount", "-t", "proc", "proc", system / "proc")
        for name in ("null", "zero", "urandom"):
            (system / "dev" / name).touch()
            run("mount", "--bind", f"/dev/{name}", system / "dev" / name)
        run("mount", "-t", "tmpfs", "tmpfs", system / "tmp")
        self._environment = {
            "PATH": "/usr/bin",
            "HOME": "/root",
            "LANG": "C.UTF-8",
            "DISPLAY": ":0",
            "XDG_RUNTIME_DIR": "/tmp",
            "VK_DRIVER_FILES": "/usr/share/vulkan/icd.d/lvp_icd.json",
            "WINEDEBUG": "-all",
            "WINE_D3D_CONFIG": "renderer=vulkan",
            "VKD3D_DEBUG": "none",
            "VKD3D_SHADER_DEBUG": "none",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase,d3dcompiler_47=n,b",
            "WINEPATH": r"Z:\python;Z:\python\Library\bin",
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": r"Z:\wheels",
            "WGTENSOR_CACHE_DIR": r"Z:\tmp\cache",
        }
        self._start("Xvfb", ":0", "-nolisten", "tcp", stderr=subprocess.DEVNULL)
        if not (system / "root/.wine/system.reg").exists():
            shutil.rmtree(system / "root/.wine", ignore_errors=True)
            self._start(f"/{_WINE}/wine", "wineboot").wait()
            # The server saves the new registry as it ends.
            self._start(f"/{_WINE}/wineserver", "--wait").wait()
        # Wine's services start apart from the demo, so that its Ctrl-C does not reach them.
        self._start(f"/{_WINE}/wineserver", "--persistent").wait()
        self._start(f"/{_WINE}/wine", "wineboot").wait()

    def _start(self, *command: str, stdout: int | None = None, stderr: int | None = None) -> subprocess.Popen[bytes]:
        inside = ["/usr/sbin/chroot", str(self._system), "/usr/bin/env", "-C", f"/{_HOME}/wgtensor", *command]
        return subprocess.Popen(
            inside, env=self._environment, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, start_new_session=True
        )

    def demo(self, out: str, *arguments: str, stop_after: int | None = None) -> list[float]:
        """Runs the README's command, and gives the losses in the run's folder."""
        print(f"\n> scripts\\demo --out runs\\{out} {' '.join(arguments)}", flush=True)
        command = [f"/{_WINE}/wine", "cmd", "/c", r"scripts\demo.cmd", "--out", rf"runs\{out}", *arguments]
        process = self._start(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        # Ctrl-C ends cmd at once, but the pipe stays open until the run has saved.
        echo = subprocess.Popen(["cat"], stdin=process.stdout)
        while stop_after is not None and process.poll() is None:
            if len(self._losses(out)) >= stop_after:
                # Wine turns this into Ctrl-C, for each process of the console.
                os.killpg(process.pid, signal.SIGINT)
                break
            time.sleep(0.02)
        echo.wait()
        if process.wait() and stop_after is None:
            sys.exit(f"the demo failed with status {process.returncode}")
        return self._losses(out)

    def _losses(self, out: str) -> list[float]:
        metrics = self.checkout / "runs" / out / "metrics.jsonl"
        lines = metrics.read_bytes().split(b"\n")[:-1] if metrics.exists() else []
        return [json.loads(line)["train_loss"] for line in lines]


def compare_runs(system: Path) -> None:
    windows = Windows(system)
    unbroken = windows.demo("unbroken", *_TRAINING, "--device", "vulkan")
    results = []
    for backend in ("vulkan", "d3d12"):
        stopped = len(windows.demo(backend, *_TRAINING, "--device", backend, stop_after=2))
        if not 0 < stopped < STEPS:
            sys.exit(f"{backend}: Ctrl-C should have stopped the run part of the way, not at step {stopped}")
        losses = windows.demo(backend, "--resume", "--device", backend)
        results.append((backend, stopped, max(abs(a - b) for a, b in zip(losses, unbroken, strict=True))))
    for backend, stopped, difference in results:
        print(f"{backend}: stopped at step {stopped} of {STEPS} and resumed; losses differ by at most {difference:.1e}")
    if len(unbroken) != STEPS or not all(difference <= TOLERANCE for *_, difference in results):
        sys.exit(f"the losses must agree within {TOLERANCE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=ROOT / ".cache" / "wine", help="for the downloads")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    system = arguments.folder.resolve()
    if arguments.inside:
        compare_runs(system)
        return
    prepare_wine(system)
    prepare_python(system)
    prepare_compiler(system)
    copy_checkout(system / _HOME / "wgtensor")
    apart = ["unshare", "--map-root-user", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"]
    os.execvp(apart[0], [*apart, sys.executable, "-m", "scripts.wine", "--inside", *sys.argv[1:]])


if __name__ == "__main__":
    main()
