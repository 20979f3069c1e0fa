"""Each profile's tilings, on this adapter's fragments where they fit, and else on an emulation of the profile's."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jinja2
import numpy as np
import pytest

import wgtensor as wg
from tests.ops import test_convolution
from tests.ops.test_products import check, with_choice
from tests.support import gpu_kernels
from wgtensor import wgsl
from wgtensor.checking.trials import low_rank_cases
from wgtensor.kernels import convolution
from wgtensor.kernels.product import product
from wgtensor.kernels.tilings import Choice, speeds
from wgtensor.nn.frozen import frozen_weight
from wgtensor.runtime.capabilities import MatrixUnits
from wgtensor.runtime.profiles import AMD_RDNA, APPLE, INTEL_ARC, NVIDIA, PROFILES
from wgtensor.stream import stream

EMULATION = jinja2.ChoiceLoader(
    [jinja2.FileSystemLoader(Path(__file__).parent / "emulation"), wgsl._ENVIRONMENT.loader]
)
FORMS = ("nt", "tn", "nn", "tt")
# Each distinct kernel once, under the last profile that lists it.
TILED = {
    (tiling, profile.unrolls_steps): pytest.param(
        profile, tiling, id=f"{profile.name}-{'x'.join(map(str, tiling[1:]))}"
    )
    for profile in PROFILES.values()
    for tiling in profile.products | profile.convolutions
    if tiling.family == "tiled"
}


@contextmanager
def on_fragments(profile, fragment):
    native, (m, n, k, operand) = stream.caps.matrices, fragment
    is_native = native is not None and stream.caps.profile is profile and fragment in profile.fragments
    units = MatrixUnits(m, n, k, 16 if profile is INTEL_ARC else 32, operand=operand)
    with (
        nullcontext() if is_native else mock.patch.object(wgsl._ENVIRONMENT, "loader", EMULATION),
        stream.limited(profile=profile, matrices=replace(native, m=m, n=n, k=k) if is_native else units),
    ):
        yield is_native


def labels_of(work):
    with wg.profile() as profile:
        work()
    return str(profile)


@pytest.mark.slow
@pytest.mark.parametrize(("profile", "tiling"), TILED.values())
def test_every_tiling_on_plain_arithmetic(profile, tiling):
    with stream.limited(profile=profile):
        if tiling not in speeds(stream.caps, False):
            pytest.skip("this adapter has too little workgroup memory")
        for k_chunk in (256, 64):
            check(with_choice(Choice(tiling, k_chunk)), 200, 264, 168, FORMS[sum(tiling[1:]) // 4 % 4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profile", "fragment"),
    [(profile, fragment) for profile in (NVIDIA, AMD_RDNA, INTEL_ARC, APPLE) for fragment in profile.fragments],
    ids=lambda value: getattr(value, "name", None) or "x".join(map(str, value)),
)
def test_every_tiling_on_fragments(profile, fragment):
    with on_fragments(profile, fragment) as is_native:
        tilings = list(speeds(stream.caps, True))
        # The emulation compiles slowly, and NVIDIA's tilings run on its own fragments where there are some.
        for number, tiling in enumerate(tilings[-1:] if profile is NVIDIA and not is_native else tilings):
            for form in FORMS if is_native else FORMS[number % 2 :][:1]:
                check(with_choice(Choice(tiling, 96)), 200, 264, 168, form, "f2")
    assert tilings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("profile", "dtype", "form"), [(APPLE, "f4", "nt"), (APPLE, "f2", "tn"), (INTEL_ARC, "f2", "nn")]
)
def test_products_reach_float32_and_oblong_fragments(profile, dtype, form):
    with on_fragments(profile, profile.fragments[0]):
        assert "matmul_matrices" in labels_of(lambda: check(wg.matmul, 40, 24, 56, form, dtype))


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f2", marks=pytest.mark.slow)])
def test_a_product_updates_two_tensors_in_place(dtype):
    random = np.random.default_rng(0)
    shapes = (264, 32), (32, 264), (264, 264), (264, 264)
    a, b, first, second = (random.integers(-3, 4, shape).astype(dtype) for shape in shapes)
    has_own = dtype == "f4" or stream.caps.matrices is not None
    with gpu_kernels() if has_own else on_fragments(INTEL_ARC, INTEL_ARC.fragments[0]):
        x, y, total, scaled = map(wg.tensor, (a, b, first, second))
        with wg.profile() as report:
            result = x @ y
            total += result
            scaled *= result
            del result
        assert len(report.kernels) == 1
        np.testing.assert_array_equal(total.numpy(), first + a @ b)
        np.testing.assert_array_equal(scaled.numpy(), second * (a @ b))


@pytest.mark.slow
@pytest.mark.parametrize(("profile", "number"), [(INTEL_ARC, 0), (AMD_RDNA, 1)])
def test_a_low_rank_update_rides_in_the_product(profile, number):
    case = low_rank_cases()[number]
    with on_fragments(profile, profile.fragments[0]), wg.profile() as report:
        assert case.is_right(case.start())
    assert "low_rank_matrices" in str(report)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "n", "k", "form"), [(40, 24, 2312, "nt"), (35, 16, 1100, "nn"), (8, 72, 901, "tn"), (24, 18, 520, "tt")]
)
def test_a_thin_product_is_split_within_its_workgroups(m, n, k, form):
    has_own = stream.caps.matrices is not None and stream.caps.matrices.operand == "f16"
    with gpu_kernels(cores=30) if has_own else on_fragments(INTEL_ARC, INTEL_ARC.fragments[0]):
        labels = labels_of(lambda: check(wg.matmul, m, n, k, form, "f2"))
    assert "matmul_thin" in labels
    assert "sum_splits" not in labels


@pytest.mark.slow
def test_convolutions_reach_float32_fragments(monkeypatch):
    monkeypatch.setattr(convolution, "_TILED_FROM", 0)
    with on_fragments(APPLE, APPLE.fragments[0]):
        assert "conv2d_matrices" in labels_of(lambda: test_convolution.check("groups"))


@pytest.mark.slow
def test_fragments_unpack_a_quantised_operand():
    random = np.random.default_rng(0)
    x, values = random.normal(size=(24, 136)).astype("f2"), random.normal(size=(40, 136))
    weight = frozen_weight(values.shape, "nf4", values.__getitem__)
    with on_fragments(INTEL_ARC, INTEL_ARC.fragments[0]), wg.profile() as profile:
        out = product(wg.tensor(x), weight.T, wg.float32)
    assert "matmul_matrices" in str(profile)
    np.testing.assert_allclose(out.numpy(), x.astype(float) @ weight.numpy().astype("f2").T, atol=3e-2)


def test_float32_fragments_leave_misaligned_operands_to_tiles():
    with on_fragments(APPLE, APPLE.fragments[0]):
        assert "matmul_tiled" in labels_of(lambda: check(wg.matmul, 37, 45, 21, "nt"))


@pytest.mark.slow
@pytest.mark.parametrize("on_matrices", [False, True])
def test_all_tilings_give_the_same_bits(on_matrices):
    """A layer may run on whichever tiling is ready, so the order of the sums cannot depend on it."""
    a, b = (wg.tensor(np.random.default_rng(n).normal(size=(n, 184)), "f2" if on_matrices else "f4") for n in (40, 24))
    with on_fragments(INTEL_ARC, INTEL_ARC.fragments[0]) if on_matrices else stream.limited(profile=INTEL_ARC):
        small = min(speeds(stream.caps, on_matrices))
        tilings = [small._replace(depth=depth) for depth in ((16, 48) if on_matrices else (8, 16))]
        first, second = (with_choice(Choice(each, 112))(a[:, :181], b[:, :181].T).numpy() for each in tilings)
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, a.numpy()[:, :181].astype(float) @ b.numpy()[:, :181].T, atol=1e-4)
