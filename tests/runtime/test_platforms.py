"""What Metal, Direct3D 12, Windows and WSL need, tried on whichever adapter is here."""

import _ctypes
import dataclasses
import itertools
import os
import re
import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.platforms import GIB, PLATFORMS, adapter, planning_for
from wgtensor import _serialization, wgsl
from wgtensor.kernels import tuning
from wgtensor.runtime import adapters, hardware, systems, timing, vulkan
from wgtensor.runtime.tally import Tally
from wgtensor.stream import stream
from wgtensor.wgsl.aliases import spelled_out


@pytest.mark.parametrize("lost", ["batch", "readback"])
def test_a_submission_that_is_dropped_in_silence_is_an_error(monkeypatch, lost):
    device, checked = stream.device, stream.device.api.checked
    stream.synchronize()
    monkeypatch.setattr(device, "tally", Tally(device))
    assert wg.tensor(np.ones(1 << 19, "f4")).numpy().sum() == 1 << 19
    x = wg.tensor([1.0, 2.0]) + 1
    assert x.tolist() == [2, 3]
    x += 1
    if lost == "readback":
        stream.flush()
    submit = checked.wgpuQueueSubmit
    monkeypatch.setattr(checked, "wgpuQueueSubmit", lambda *_: setattr(checked, "wgpuQueueSubmit", submit))
    for _ in range(2):
        with pytest.raises(wg.DeviceError, match="gave up on some of its work"):
            x.tolist()


def test_tests_of_a_floats_bits_are_hidden_from_fast_maths():
    for test in ("is_nan", "is_inf", "is_finite", "is_usable_mass", "float_max", "nearest_half"):
        masks = re.findall(r".*0x7fffffff.*", wgsl.link(f"{test}()"))
        assert masks and all("params.zero" in mask for mask in masks)


@pytest.fixture
def timestamps(monkeypatch):
    """Makes the driver give these ticks, over and over."""
    if "timestamp-query" not in stream.device.native.features:
        pytest.skip("needs timestamp queries")
    stream.planner.poison = False
    return lambda *ticks: monkeypatch.setattr(
        timing.Timer, "_ticks", lambda self: np.resize(np.array(ticks), 2 * len(self._dispatches))
    )


def test_a_profile_says_when_timestamps_are_missing(timestamps):
    timestamps(0, 0, 10**12, 10**12 + 500, 0, 10**12 + 900)
    x = wg.tensor([1.0])
    with pytest.warns(RuntimeWarning, match="no times for 2 of 3 dispatches"), wg.profile() as report:
        for _ in range(3):
            (x + 1).item()
    assert [span.seconds > 0 for span in report._spans] == [False, True, False]
    assert all(0 <= span.start < 1e-3 for span in report._spans) and report.seconds < 1e-3


def test_timing_falls_back_on_the_hosts_clock(timestamps):
    timestamps(0, 0)
    x = wg.tensor([1.0])
    assert tuning.seconds_of([lambda: x + 1])[0] > 0


@pytest.mark.parametrize(
    ("source", "last_line"),
    [
        ("alias a_t = vec4f;\nreturn a_t() + vec4f(); // a_t", "return vec4f() + vec4f(); // a_t"),
        (
            "alias B = array<A,\n N>; alias A = f32; const N: u32 = 2;\nvar b: B = B();",
            "var b: array<f32, N> = array<f32, N>();",
        ),
        ("alias x = u32;\nreturn x(v.x) + x_y;", "return u32(v.x) + x_y;"),
        # A name that a variable hides, or that has no meaning, stays.
        ("alias T = f32;\nlet T = T();", "let T = T();"),
        ("alias T = u32;\nfn f(u32: i32) { T(u32); }", "fn f(u32: i32) { T(u32); }"),
        ("alias A = B; alias B = A;\nA();", "A();"),
    ],
)
def test_aliases_are_spelled_out_on_the_same_lines(source, last_line):
    lines = spelled_out(source).splitlines()
    assert (len(lines), lines[-1]) == (source.count("\n") + 1, last_line)


def test_a_users_kernel_reaches_the_compiler_with_one_spelling_of_each_type():
    source = """
        alias Pair = array<x_t, 2>;
        fn per_thread(i: u32) { out_set(i, Pair(x_get(i), x_t())[0] + array<f32, 2>(f32(), 1.0)[1]); }
    """
    assert wg.kernel(source, inputs="x")(wg.tensor([2.0])).tolist() == [3.0]
    (compiled,) = [each for each in stream.device.pipelines._compiled if "alias Pair" in each]
    assert not re.search(r"\b(Pair|\w+_t)\(", compiled)


@pytest.fixture
def windows(monkeypatch, tmp_path):
    """A system with no DXC. It gives a library that loads, to stand for one."""
    if not hasattr(_ctypes, "__file__"):
        pytest.skip("needs a shared library to copy")
    monkeypatch.setattr(systems, "find_dxc", systems.find_dxc.__wrapped__)
    monkeypatch.setattr(systems, "sys", SimpleNamespace(platform="win32", prefix=str(tmp_path)))
    monkeypatch.setattr(systems.importlib.util, "find_spec", lambda name: None)
    for name in ("WGTENSOR_DXC", "VULKAN_SDK", "PROGRAMFILES(X86)", "PATH"):
        monkeypatch.setenv(name, "")
    return _ctypes.__file__


def instance_settings():
    from wgpu.backends.wgpu_native import _api, _mappings

    extras, path = systems.wgpu_instance_extras(_api.ffi, _api.lib, _mappings.native_flags)
    return extras, path and _api.ffi.string(path).decode()


def test_dxc_is_used_where_it_can_be_found_and_missed_where_not(windows, monkeypatch, tmp_path):
    broken, good = tmp_path / "broken" / "dxcompiler.dll", tmp_path / "sdk ü" / "Bin" / "dxcompiler.dll"
    for each in (broken, good):
        each.parent.mkdir(parents=True)
    broken.write_text("for another processor")
    shutil.copy(windows, good)
    monkeypatch.setenv("PATH", str(broken.parent))
    assert instance_settings()[1] is None and "no float16" in adapters.advice(PLATFORMS["d3d12-fxc"])

    monkeypatch.setenv("VULKAN_SDK", str(good.parents[1]))
    extras, path = instance_settings()
    assert (path, extras.dx12ShaderCompiler, extras.dxcMaxShaderModel) == (str(good.resolve()), 2, 5)
    assert adapters.advice(PLATFORMS["d3d12-fxc"]) is None

    monkeypatch.setenv("WGTENSOR_DXC", str(broken.parent))
    with pytest.raises(wg.DeviceError, match=r"WGTENSOR_DXC names .*broken"):
        systems.find_dxc()


@pytest.mark.skipif(sys.platform != "linux", reason="WSL is Linux")
def test_wsl_shows_its_driver_and_tells_the_owner_of_a_gpu_how_to_reach_it(monkeypatch):
    software = adapter("llvmpipe", "CPU", "Vulkan")
    monkeypatch.setattr(systems.platform, "release", lambda: "6.8.0-generic")
    assert not instance_settings()[0].flags & 8 and adapters.advice(software) is None
    monkeypatch.setattr(systems.platform, "release", lambda: "5.15.167.4-microsoft-standard-WSL2")
    assert instance_settings()[0].flags & 8 and adapters.advice(PLATFORMS["vulkan-amd"]) is None
    monkeypatch.delenv("WGTENSOR_DEVICE", raising=False)
    with pytest.warns(wg.SoftwareAdapterWarning, match="dzn"), planning_for(software):
        pass
    with pytest.raises(wg.DeviceError, match="dzn"):
        adapters._pick((), None)


@pytest.mark.parametrize(
    ("kind", "backend", "system", "installed", "own", "budget"),
    [
        ("DiscreteGPU", "D3D12", "win32", 32, 8, 8),
        ("DiscreteGPU", "Metal", "darwin", 32, None, None),
        ("IntegratedGPU", "D3D12", "win32", 16, 1, 8),
        ("IntegratedGPU", "Vulkan", "win32", 32, 96, 96),
        ("IntegratedGPU", "Vulkan", "linux", 16, 12, 12),
        ("IntegratedGPU", "Metal", "darwin", 24, None, 16),
        ("IntegratedGPU", "Metal", "darwin", 64, None, 48),
        ("CPU", "Vulkan", "win32", 16, None, 12),
        ("CPU", "Vulkan", "linux", 256, None, 96),
    ],
)
def test_the_memory_budget(monkeypatch, tmp_path, kind, backend, system, installed, own, budget):
    (tmp_path / "limit").write_text(f"{128 * GIB}\n")
    (tmp_path / "none").write_text("max\n")
    monkeypatch.setattr(hardware, "_CONTAINER_LIMITS", [tmp_path / name for name in ("none", "limit", "missing")])
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(hardware.psutil, "virtual_memory", lambda: SimpleNamespace(total=installed * GIB))
    monkeypatch.setattr(vulkan, "facts", lambda *ids: vulkan.Facts(own and own * GIB))
    assert hardware.default_budget(adapter("GPU", kind, backend)) == (budget and budget * GIB)


def test_the_driver_is_asked_for_memory_and_cores(monkeypatch):
    here = wg.current_device()
    if here.backend == "Vulkan":
        assert vulkan.facts(*here._pci_ids).memory_bytes >= 256 << 20
    assert vulkan.facts(0xFFFE, 0xFFFE) == (None, None)
    card = dataclasses.replace(PLATFORMS["vulkan-amd"], name="AMD Radeon of next year")
    for reported, cores in ((154, 154), (None, card._profile.cores)):
        monkeypatch.setattr(vulkan, "facts", lambda *ids, reported=reported: vulkan.Facts(cores=reported))
        assert hardware.capabilities(card, card._native).cores == cores


@pytest.mark.parametrize("refusals", [2, 99])
def test_saving_on_windows_waits_for_a_program_that_has_the_file_open(monkeypatch, tmp_path, refusals):
    path, replace, tries = tmp_path / "weights.safetensors", os.replace, itertools.count()
    wg.save({"x": np.zeros(1, "f4")}, path)

    def busy(source, target):
        if next(tries) < refusals:
            raise PermissionError(13, "Access is denied", str(source))
        replace(source, target)

    monkeypatch.setattr(_serialization, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(_serialization, "_WINDOWS_PAUSES", (0, 0, 0))
    monkeypatch.setattr(os, "replace", busy)
    with (
        pytest.raises(PermissionError, match=r"another program has it open.*weights") if refusals > 3 else nullcontext()
    ):
        wg.save({"x": np.ones(1, "f4")}, path)
    assert wg.load(path)["x"].item() == (refusals < 3) and list(tmp_path.iterdir()) == [path]
