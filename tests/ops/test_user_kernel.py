import numpy as np
import pytest

import wgtensor as wg
from tests.support import tight_limits
from wgtensor.stream import stream

axpy = wg.kernel(
    "fn per_thread(i: u32) { out_set(i, params.a * x_get(i) + y_get(i)); }", inputs=["x", "y"], params={"a": float}
)
shift = wg.kernel(
    "fn per_thread(i: u32) { out_set(u32(i32(i) + params.write), x_get(u32(i32(i) + params.read))); }",
    inputs="x",
    params={"read": wg.int32, "write": wg.int32},
    name="shift",
)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (7, 37)])
def test_strided_inputs_arrays_and_parameters(shape, dtype):
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)
    result = axpy(wg.tensor(x).T, y=np.ones_like(x.T), a=2)
    np.testing.assert_array_equal(result.numpy(), 2 * x.T + 1, strict=True)


def test_a_call_compiles_once():
    add = wg.kernel("fn per_thread(i: u32) { out_set(i, x_get(i) + 17.0); }", inputs="x")
    x = wg.ones(3)
    wg.synchronize()
    result = add(x)
    wg.synchronize()
    assert result.tolist() == [18] * 3
    assert sum("+ 17.0" in source for source in stream.device.pipelines._compiled) == 1


def test_several_outputs_start_as_zeros():
    first_only = wg.kernel(
        "fn per_thread(i: u32) { count_set(0u, count_get(0u) + i32(x_size())); flags_set(1u, 7u); }",
        inputs="x",
        outputs=["count", "flags"],
    )
    count, flags = first_only(wg.ones(3), shape={"count": 2}, dtype={"count": wg.int32, "flags": wg.bool}, grid=1)
    assert (count.tolist(), flags.astype(wg.int32).tolist()) == ([3, 0], [0, 1, 0])


def test_lanes_cooperate_in_a_workgroup():
    reverse_rows = wg.kernel(
        """
        var<workgroup> row: array<f32, 8>;
        fn per_group(group: u32, lane: u32) {
            row[lane] = x_get(8u * group + lane);
            workgroupBarrier();
            out_set(8u * group + lane, row[7u - lane]);
        }
        """,
        inputs="x",
        workgroup_size=8,
    )
    x = np.arange(24, dtype="f4").reshape(3, 8)
    np.testing.assert_array_equal(reverse_rows(x, grid=3).numpy(), x[:, ::-1])


def test_grids_and_tensors_past_the_limits():
    count = wg.kernel("fn per_thread(i: u32) { out_set(i, i); }", workgroup_size=1)
    np.testing.assert_array_equal(count(shape=70001, dtype=wg.uint32).numpy(), np.arange(70001))
    x = np.arange(1500, dtype="f4")
    with tight_limits():
        np.testing.assert_array_equal(axpy(x, x, 2).numpy(), 3 * x)


@pytest.mark.parametrize(("read", "write", "index", "expected"), [(1, 0, 3, [2, 3, 0]), (0, -1, -1, [2, 3, 0])])
def test_an_index_out_of_range_raises_and_touches_nothing(read, write, index, expected):
    result = shift(wg.tensor([1.0, 2.0, 3.0, 4.0])[:3], read, write)
    with pytest.raises(IndexError, match=f"shift: index {index} is out of range for a tensor of 3 elements"):
        result.numpy()
    assert result.tolist() == expected


@pytest.mark.parametrize(
    "mistake", ["let a = missing;", "let a: f32 = 1u;", "let a = 1 +* ;", "out_set(i, i);", "let a = 1f + vec2u(i);"]
)
def test_a_compile_error_points_at_the_users_line_and_loses_nothing(mistake):
    queued = wg.ones(2) + 1
    broken = wg.kernel(f"// A comment.\nfn per_thread(i: u32) {{\n    {mistake}\n}}", inputs="x", name="broken")
    for _ in range(2):
        with pytest.raises(wg.CompileError, match=r"^broken, line 3: ") as caught:
            broken(queued)
        assert str(caught.value).splitlines()[1].strip() == mistake
    assert queued.tolist() == [2, 2]


def test_a_variable_in_a_loop_starts_from_zero_each_time():
    source = """
        fn per_thread(i: u32) {
            var total: f32;
            for (var trip: u32; trip < u32(x_get(i)); trip++) {
                var one: f32;
                var tens: array<vec2<f32>, 2>;
                one += 1.0;
                tens[1].y += 10.0;
                total += one + tens[1].y;
            }
            y_set(i, total);
        }"""
    assert wg.kernel(source, inputs=["x"], outputs=["y"])(wg.tensor([3.0])).item() == 33


def test_under_capture():
    step = wg.capture(lambda x: axpy(x, x * 2, 3.0))
    assert [step(wg.tensor([value])).item() for value in (1.0, 2.0, 3.0)] == [5, 10, 15]


def test_a_gradient_is_never_dropped_in_silence():
    x = wg.tensor([1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="no gradient; call it inside a Function"):
        (axpy(x, x, 1) + x).backward()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: axpy([1.0], a=1), TypeError, r"takes the arguments \(x, y, a\)"),
        (lambda: axpy([1.0], [1.0], "1"), TypeError, "a must be a number"),
        (lambda: shift([1.0], 0.5, 0), TypeError, "read must be a number of type int32"),
        (lambda: shift([1.0], 2**31, 0), OverflowError, "read"),
        (lambda: axpy([1.0], [1.0], 1, grid=-1), ValueError, "grid"),
        (lambda: axpy([1.0], [1.0], 1, shape={"y": 1}), ValueError, "no output named 'y'"),
        (lambda: wg.kernel("fn main() {}"), wg.CompileError, "per_thread"),
        (lambda: wg.kernel("", inputs=["out"]), ValueError, "'out'"),
        (lambda: wg.kernel("fn per_thread(i: u32) {}")(), TypeError, "needs the shape"),
        (lambda: wg.kernel("fn per_thread(i: u32) {}", workgroup_size=10**6)(shape=1), ValueError, "limits"),
    ],
)
def test_bad_arguments(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
