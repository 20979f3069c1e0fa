"""A batch of a new length needs no new product kernel. The steps are only planned."""

import numpy as np
import pytest

import wgtensor as wg
from tests.runtime.platforms import adapter, planning_for
from tests.runtime.steps import GPT2, plan_step
from wgtensor import models
from wgtensor.kernels import lengths
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.stream import stream

H100 = adapter("NVIDIA H100 80GB HBM3", "DiscreteGPU", "Vulkan", 64, 49152)


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Replaces the fixture that opens the device."""


def product_kernels(device):
    stream.flush()
    found = {each.pipeline for each in device.planned if each.pipeline.label.startswith(("matmul", "sum_splits"))}
    device.planned.clear()
    return found


@pytest.mark.parametrize(("layers", "stride"), [(12, 67), pytest.param(1, 1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_one_warm_step_compiles_the_products_of_every_shorter_one(is_mixed, layers, stride):
    with planning_for(H100) as device, stream.limited(matrices=MatrixUnits(16, 16, 16, 32)):
        model = models.from_config(GPT2 | {"n_layer": layers})

        def kernels_at(length):
            ids = wg.tensor(np.zeros((4, length), np.int32))
            model.zero_grad()
            plan_step(model, lambda: model.loss(ids, ids), is_mixed)
            return product_kernels(device)

        warm = kernels_at(512)
        # Logits that fit in one piece leave the classifier's gradients nothing to add to, which is other WGSL.
        in_one_piece = kernels_at(20) - warm
        new = {each.label for length in range(21, 501, stride) for each in kernels_at(length) - warm - in_one_piece}
    assert 5 < len(warm) < 25 and not new
    assert len(in_one_piece) <= 3, [each.label for each in in_one_piece]


def test_a_length_that_stays_gets_its_own_tiling(monkeypatch):
    monkeypatch.setattr(lengths, "_COMPILE_SECONDS", 1e-3)
    with planning_for(H100) as device:
        weight = wg.zeros((8192, 512))

        def tiling_at(rows):
            out = wg.zeros((rows, 512)) @ weight.T
            (kernel,) = product_kernels(device)
            assert out.shape == (rows, 8192)
            return kernel.label

        first = tiling_at(2048)
        later = [tiling_at(96) for _ in range(100)]
    assert later[0] == first != later[-1]


def test_a_long_sum_over_few_rows_is_split_although_a_longer_batch_is_not():
    with planning_for(H100) as device, stream.limited(matrices=MatrixUnits(16, 16, 16, 32)):
        out = wg.zeros((384, 128256), dtype=wg.float16) @ wg.zeros((128256, 2048), dtype=wg.float16)
        assert "sum_splits" in {each.label for each in product_kernels(device)} and out.shape == (384, 2048)
