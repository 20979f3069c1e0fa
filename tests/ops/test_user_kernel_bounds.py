import numpy as np
import pytest

import wgtensor as wg

WILD = [0, 1, 2, 3, 4, 5, 8, 100, 4096, 1 << 20, 1 << 28, 2**31 - 1, -1, -4, -(1 << 20), -(2**31)]

DECLARATIONS = """
struct Outer { @align(16) first: f32, rows: array<Row, 2>, }
alias Row = array<f32, HALF * 2>;
const TABLE = array(10.0, 11.0, 12.0, 13.0);
const HALF = 2;
const SIZES = array<u32, 2>(1, 4);
var<private> hidden: array<f32, (8 >> 1)> = array<f32, 4>(10, 11, 12, 13);
fn row() -> Row { return Row(10, 11, 12, 13); }
fn four() -> vec4f { return vec4f(10, 11, 12, 13); }
fn by_value(values: Row, at: i32) -> f32 { return values[at]; }
fn by_pointer(values: ptr<function, Row>, at: i32) -> f32 { return (*values)[at]; }
"""
# Each sets `found` to element `k` of (10, 11, 12, 13).
READS = [
    "found = TABLE[k];",
    "found = hidden[u32(k)];",
    "let v = vec4f(10, 11, 12, 13); found = v[k];",
    "let v = max(four() * 2.0 * f32(x_size() > 0u), vec4(0.0)) / 2.0; found = v[k];",
    "found = four().wzyx.wzyx[k];",
    "found = row()[k];",
    "found = by_value(row(), k);",
    "var a = row(); found = by_pointer(&a, k);",
    "var a = row(); let p = &a; let q = p; found = (*q)[k];",
    "var s: Outer; s.rows[k] = row(); let copy = s; found = copy.rows[k][k];",
    "var a: array<array<f32,4>,2>= array(hidden, hidden); found = a[k][k];",
    "let m = mat2x4f(four(), four()); found = m[k][k];",
    "let m = mat2x4f(four(), four()); found = (m * vec2f(1, 0))[k];",
    "let m = transpose(mat2x4f(four(), four())); found = (vec2f(1, 0) * m + 0.0)[k];",
    "found = bitcast<vec4f>(bitcast<vec4<u32>>(four()))[k];",
    "let order = array(0, 1, 2, 3); found = TABLE[order[k]];",
    "const N = SIZES[HALF - 1]; var a: array<f32, N> = hidden; found = a[k];",
    "let a = row(); let HALF = 1000; let min = 0; let u32 = 0; found = a[k + min];",
    "let a = row(); { let a = array<f32, 64>(); } found = a[k];",
    "let a = row(); for (var a = vec2f(); a.x < 1.0; a.x += 1.0) {} found = a[k];",
    "let a = row(); { let a = vec2f(a[k]); found = a[k]; }",
    "let a = row(); /* /* let a = */ vec2f(); */ found = a[ /* ] */ k // ]\n];",
    "switch 4u { case 0u, SIZES[HALF - 1]: { found = TABLE[k]; } default: {} }",
    "var n = 0; loop { let a = row(); continuing { found = a[k]; n++; break if n >= 1; } }",
    "let parts: vec4f = modf(four()).whole; found = parts[k];",
]


def clamped(last):
    return np.minimum(np.array(WILD, "i4").view("u4"), last)


def test_wild_reads_give_the_last_element():
    cases = [f"{{ var found = 0.0; {read} out_set({len(READS)}u * i + {n}u, found); }}" for n, read in enumerate(READS)]
    source = "\n".join(["fn per_thread(i: u32) { let k = x_get(i);", *cases, "}", DECLARATIONS])
    found = wg.kernel(source, inputs="x")(WILD, shape=(len(WILD), len(READS)), dtype=wg.float32, grid=len(WILD))
    assert dict(zip(READS, found.T.tolist(), strict=True)) == dict.fromkeys(READS, (10 + clamped(3)).tolist())


@pytest.mark.parametrize("space", ["workgroup", "private"])
def test_wild_writes_leave_the_neighbours_alone(space):
    write = wg.kernel(
        f"""
        struct Cells {{ before: vec4i, tile: array<array<i32, 3>, 2>, after: vec4i }}
        var<{space}> cells: Cells;
        var<workgroup> counts: array<atomic<i32>, 2>;
        fn per_group(group: u32, lane: u32) {{
            let k = x_get(group);
            cells = Cells();
            cells.tile[k][k] = 5;
            cells.tile[k][k] += 1;
            cells.tile[k][k]++;
            atomicStore(&counts[k], 9);
            for (var n = 0u; n < 6u; n++) {{ out_set(8u * group + n, cells.tile[n / 3u][n % 3u]); }}
            out_set(8u * group + 6u, dot(cells.before + cells.after, vec4i(1)));
            out_set(8u * group + 7u, atomicLoad(&counts[min(u32(k), 1u)]));
        }}
        """,
        inputs="x",
        workgroup_size=1,
    )
    expected = np.zeros((len(WILD), 8), "i4")
    expected[np.arange(len(WILD)), 3 * clamped(1) + clamped(2)] = 7
    expected[:, 7] = 9
    np.testing.assert_array_equal(write(WILD, shape=expected.shape, grid=len(WILD)).numpy(), expected)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("fn f(i: u32) { wg_tensor0_part0[i] = 1.0; }", "reserved"),
        ("fn f(i: u32) { wg_tensor0_set(i, 1.0); }", "reserved"),
        ("fn f(i: u32) { let wg_bounds_count0 = 99u; }", "reserved"),
        ("fn f() { atomicStore(&fault[1], 99u); }", "'fault' is not declared"),
        ("@group(0) @binding(1) var /**/ <storage, read_write> mine: array<f32>;", "pass data as inputs"),
        ("override size = 4;", "use const"),
        ("fn f() { subgroupMatrixStore(); }", "cannot be checked"),
        ("fn min(a: u32, b: u32) -> u32 { return a; }", "'min' is taken"),
        ("fn f(i: u32) -> f32 { let v = modf(vec2f(1.5)).fract; return v[i]; }", "'v'; give the variable an explicit"),
        ("fn f(i: u32) { const N = 2; var a: array<f32, N>; { const N = 9; a[i] = 1.0; } }", "'N', which is hidden"),
        ("fn f(i: u32) -> f32 { return missing[i]; }", "missing"),
        ("fn f(i: f32) { var a: array<f32, 2>; a[i] = 1.0; }", ""),
        ("fn f() { var a: array<f32, 2>; a[2] = 1.0; }", ""),
        ("/* /* */", "never ends"),
    ],
)
def test_what_cannot_be_checked_is_refused_at_its_line(line, reason):
    source = f"/* Two\nlines. */ fn per_thread(i: u32) {{ let v = vec2f(); out_set(i, v[i]); }}\n{line}"
    with pytest.raises(wg.CompileError, match=f"^mine, line 3: .*{reason}"):
        wg.kernel(source, name="mine")(shape=1)
