"""The judgements of the command that compiles for other GPUs. CI runs the command itself."""

import pytest

from scripts.vendors import drivers, translating
from scripts.vendors.__main__ import fault_of, main
from scripts.vendors.drivers import TARGETS, Compiled

INTEL = "SIMD{} shader: 27638 instructions. 1 loops. 2844748 cycles. {}:3410 spills:fills, 178 sends\n"


@pytest.mark.parametrize(
    ("target", "printed", "spills"),
    [
        ("arc-a770", INTEL.format(8, 1898), 1898),
        ("arc-a770", INTEL.format(8, 0) + INTEL.format(16, 70), 0),
        ("vega", "SGPRs: 64\nVGPRs: 256\nSpilled SGPRs: 3\nSpilled VGPRs: 41\nSubgroups per SIMD: 1\n", 41),
        ("apple-m1", "CS shader: 2197 instrs, 255 gprs, 0 scratch, 384 threads, 1 loops, 8:12 spills:fills\n", 8),
    ],
)
def test_spills_are_read_from_each_driver(target, printed, spills):
    assert drivers.read_statistics(TARGETS[target], printed)[0] == spills
    with pytest.raises(ValueError, match="reported nothing"):
        drivers.read_statistics(TARGETS[target], "another format")


def test_products_may_spill_nothing_and_other_kernels_a_little():
    cases = [("matmul_tiled_nt_64x64+gelu", 1), ("conv2d_tiled_64x64", 1), ("attention", 32), ("attention", 33)]
    assert [bool(fault_of(Compiled(label, "", spills))) for label, spills in cases] == [True, True, False, True]


def test_a_helper_defined_twice_is_found_but_an_overload_is_not():
    zero = "float4 ZeroValuefloat4() {\n    return (float4)0;\n}\n"
    overloads = "".join(f"{kind} naga_div({kind} lhs, {kind} rhs) {{\n}}\n" for kind in ("int", "uint"))
    assert translating.duplicate_helpers(zero + overloads + zero) == ["ZeroValuefloat4"]


def test_it_skips_with_a_reason_if_the_drivers_cannot_be_fetched(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["vendors", "--tools", str(tmp_path)])
    assert main() == 0
    assert "skipped: the drivers cannot be fetched" in capsys.readouterr().out
