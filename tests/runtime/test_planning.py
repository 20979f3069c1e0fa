"""Training steps at real widths, planned under each platform's limits. No driver is used."""

import re

import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.runtime.platforms import PLATFORMS, planning_for
from tests.runtime.steps import MODELS, plan_step
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.stream import stream

# Windows resets a GPU that is busy for longer.
WATCHDOG_SECONDS = 2
# What Metal has for buffers, and the lanes that it grants a kernel however many registers that uses.
METAL_SLOTS, METAL_LANES = 31, 384


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Replaces the fixture that opens the device."""


def number(text, source):
    constants = dict(re.findall(r"^const (\w+)(?:: \w+)? = ([^;]+);", source, re.MULTILINE))
    text = re.sub(r"[A-Z]\w*", lambda name: str(number(constants[name[0]], source)), text)
    return eval(text.replace("u", "").replace("/", "//"))


def type_bytes(name, source):
    if array := re.fullmatch(r"array<(.+), ([^,>]+)>", name):
        return type_bytes(array[1], source) * number(array[2], source)
    if matrix := re.fullmatch(r"mat(\d)x4f", name):
        return 16 * int(matrix[1])
    vector = re.match(r"vec(\d)", name)
    assert vector or re.fullmatch(r"(atomic<)?[fiu](32|16)>?", name), name
    return (int(vector[1]) if vector else 1) * (2 if "f16" in name or name.endswith("h") else 4)


def check_kernel(pipeline, adapter):
    source, limits = pipeline.source, adapter.limits
    lanes = number(re.search(r"@workgroup_size\(([^)]+)\)", source)[1], source)
    shared = sum(type_bytes(each, source) for each in re.findall(r"var<workgroup> \w+: ([^;]+);", source))
    assert shared <= limits["max-compute-workgroup-storage-size"], pipeline.label
    assert lanes <= (METAL_LANES if adapter.backend == "Metal" else 1024), pipeline.label
    # On Metal the parameters take a slot, and so does wgpu's own list of the buffers' sizes.
    slots = METAL_SLOTS - 2 if adapter.backend == "Metal" else limits["max-storage-buffers-per-shader-stage"]
    assert len(pipeline.writable) <= slots, pipeline.label
    assert adapter.features or not re.search(r"enable f16|subgroup[A-Z]", source), pipeline.label


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("model", MODELS)
def test_a_training_step_fits_the_platform(platform, model):
    adapter = PLATFORMS[platform]
    with planning_for(adapter) as device:
        plan_step(*MODELS[model](), is_mixed=platform in ("metal", "vulkan-amd"))
    assert len(device.planned) > 50
    for pipeline in {each.pipeline for each in device.planned}:
        check_kernel(pipeline, adapter)
    for dispatch in device.planned:
        sizes = [size for *_, size in dispatch.ranges] if dispatch.ranges else [each.size for each in dispatch.buffers]
        assert max(sizes) <= adapter.limits["max-storage-buffer-binding-size"]
        assert dispatch.groups <= 65535 and dispatch.seconds < WATCHDOG_SECONDS


@pytest.mark.parametrize(("dtype", "pieces"), [(wg.float32, 9), (wg.float16, 3)])
def test_work_on_tensor_cores_is_cut_into_fewer_pieces(dtype, pieces):
    with planning_for(PLATFORMS["vulkan-amd"]) as device, stream.limited(matrices=MatrixUnits(16, 16, 16, 32)):
        a = wg.zeros((12800, 12800), dtype)
        product = a @ a
        stream.flush()
        del product
    assert sum(each.pipeline.label.startswith("matmul") for each in device.planned) == pieces


def test_a_new_row_count_needs_no_new_row_kernel():
    def row_kernels(rows):
        x = wg.zeros((rows, 768), requires_grad=True)
        F.cross_entropy(F.softmax(F.rms_norm(F.layer_norm(x, 768), 768)), wg.zeros(rows, dtype=wg.int32)).backward()
        stream.flush()
        return {each.pipeline.source for each in device.planned if "params.width" in each.pipeline.source}

    with planning_for(PLATFORMS["vulkan-amd"]) as device:
        known = row_kernels(512)
        assert len(known) >= 7
        assert all(row_kernels(rows) == known for rows in (20, 33, 499, 2048))
