import types

import pytest

import wgtensor as wg
from tests.runtime.scripts import each_runtime, run
from wgtensor.runtime import adapters, backend


def offer(monkeypatch, *found):
    """The adapters that are listed when the runtime finds these (name, type, backend)."""
    natives = [
        types.SimpleNamespace(
            info={"device": name, "adapter_type": kind, "backend_type": api, "description": ""},
            features=set(),
            limits={},
        )
        for name, kind, api in found
    ]
    gpu = types.SimpleNamespace(enumerate_adapters_sync=lambda: natives)
    runtime = types.SimpleNamespace(name="wgpu", package=types.SimpleNamespace(gpu=gpu))
    monkeypatch.setattr(backend, "load", lambda name: runtime)
    monkeypatch.setattr(adapters, "list_adapters", adapters.list_adapters.__wrapped__)
    monkeypatch.setenv("WGTENSOR_RUNTIME", "wgpu")
    monkeypatch.delenv("WGTENSOR_DEVICE", raising=False)


def chosen(wanted=None):
    return adapters.choose_adapter(wanted)[0].name


def test_the_best_adapter_wins_unless_another_is_named(monkeypatch):
    offer(monkeypatch, ("Soft", "CPU", "Vulkan"), ("Small", "IntegratedGPU", "Vulkan"), ("Big", "DiscreteGPU", "D3D12"))
    assert [chosen(), chosen(1), chosen("2"), chosen("sMALL"), chosen("software")] == [
        *["Big", "Small", "Soft", "Small", "Soft"]
    ]
    monkeypatch.setenv("WGTENSOR_DEVICE", "small")
    assert (chosen(), chosen(0)) == ("Small", "Big")
    with pytest.raises(wg.DeviceError, match=r"no adapter matches 3\. The adapters are 0: Big"):
        chosen(3)


def test_opengl_and_the_null_backend_are_never_used(monkeypatch):
    offer(monkeypatch, ("Old", "DiscreteGPU", "OpenGL"), ("Nothing", "CPU", "Null"))
    with pytest.raises(wg.DeviceError, match="no WebGPU adapter"):
        chosen()


def test_dawn_without_an_adapter_names_the_way_back(monkeypatch):
    monkeypatch.setattr(adapters, "list_adapters", lambda runtime: ())
    monkeypatch.setenv("WGTENSOR_RUNTIME", "dawn")
    with pytest.raises(wg.DeviceError, match="unset WGTENSOR_RUNTIME"):
        chosen()


def test_the_runtime_variable(monkeypatch):
    monkeypatch.setenv("WGTENSOR_RUNTIME", " Dawn")
    assert adapters.choose_runtime() == ("dawn", "WGTENSOR_RUNTIME=dawn")
    monkeypatch.setenv("WGTENSOR_RUNTIME", "cuda")
    with pytest.raises(wg.DeviceError, match="must be wgpu or dawn, not 'cuda'"):
        adapters.choose_runtime()


def test_the_open_device_can_be_named_again_but_not_changed():
    current = wg.current_device()
    assert current in wg.devices()
    wg.set_device(current)
    for other in wg.devices():
        if other != current:
            with pytest.raises(wg.DeviceError, match="already in use"):
                wg.set_device(other)
    with pytest.raises(TypeError, match="set_device"):
        wg.set_device(None)


def test_without_dawn_the_default_is_wgpu_and_asking_for_dawn_names_the_extra():
    code = """
        sys.modules["wgpudawn"] = None
        try:
            wg.ones(1)
        except ImportError as error:
            print('".[dawn]"' in str(error))
        del os.environ["WGTENSOR_RUNTIME"]
        print(wg.current_device().runtime, (wg.ones(1) + 1).item())
    """
    assert run(code, WGTENSOR_RUNTIME="dawn") == ["True", "wgpu 2.0"]


@each_runtime
def test_with_no_driver_every_op_says_what_to_install(runtime, tmp_path):
    if wg.current_device().backend != "Vulkan":
        pytest.skip("only Vulkan drivers can be hidden")
    code = """
        print(wg.devices())
        for action in (lambda: wg.ones(1).item(), lambda: wg.tensor([1]).item()):
            try:
                print(action())
            except wg.DeviceError as error:
                print("mesa-vulkan-drivers" in str(error))
    """
    missing = str(tmp_path / "missing.json")
    assert run(code, WGTENSOR_RUNTIME=runtime, VK_DRIVER_FILES=missing, VK_ICD_FILENAMES=missing) == [
        "[]",
        "True",
        "True",
    ]
