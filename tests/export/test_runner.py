"""The JavaScript API, in Chromium."""

import json
import re

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.export.support import X, Y, manifest_of, trainer
from wgtensor import nn, optim

pytestmark = pytest.mark.slow

SCRIPT = """async (given) => {
  const { load } = await import("./wgtensor.js");
  const program = await load();
  const failure = async (work) => { try { await work(); } catch (error) { return String(error); } };
  const plain = (_, value) => (ArrayBuffer.isView(value) ? [...value] : value);
  return JSON.stringify(await (async () => { BODY })(), plain);
}"""
DATA = {"x": X.ravel().tolist(), "y": Y.ravel().tolist()}


@pytest.fixture
def run(page, site):
    """Runs JavaScript with the export in `tmp_path` as `program`. Typed arrays come back as lists."""

    def run(body, **given):
        page.goto(site)
        return json.loads(page.evaluate(SCRIPT.replace("BODY", body), given))

    return run


def test_training_carries_on_from_python_with_its_moments_and_dropout(run, tmp_path):
    model, optimizer, step = trainer()
    step(X, Y)

    def predict(x):
        model.eval()
        return model(x)

    functions, args = {"step": wg.capture(step), "predict": predict}, {"step": (X, Y), "predict": (X,)}
    wg.export(functions, args, tmp_path, tensors={"model": model, "adam": optimizer})
    losses, predictions, count = run(
        """const steps = Array.from({ length: 10 }, () => program.call("step", Float32Array.from(given.x), given.y));
        return Promise.all([Promise.all(steps), program.call("predict", given.x), program.read("adam.1.step")]);""",
        **DATA,
    )
    np.testing.assert_allclose(losses, [[step(X, Y).item()] for _ in range(10)], atol=1e-5)
    np.testing.assert_allclose(predictions, predict(X).numpy().ravel(), atol=1e-5)
    assert count == [11]


def test_gradients_accumulate_between_functions(run, tmp_path):
    model = nn.Linear(3, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for parameter in model.parameters():
        parameter.grad = wg.zeros_like(parameter)

    def accumulate(x, y):
        F.mse_loss(model(x), y).backward()

    def update():
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    wg.export(
        {"accumulate": accumulate, "update": update}, {"accumulate": (X, Y), "update": ()}, tmp_path, tensors=model
    )
    weight = run(
        """for (let n = 1; n <= 6; n++) {
          await program.call("accumulate", given.x, given.y);
          if (n % 2 === 0) await program.call("update");
        }
        return program.read("weight");""",
        **DATA,
    )
    for _ in range(3):
        accumulate(X, Y), accumulate(X, Y), update()
    np.testing.assert_allclose(weight, model.weight.numpy().ravel(), atol=1e-5)


def test_state_that_ends_in_another_buffer(run, tmp_path):
    a, b, c = (wg.arange(9.0).reshape(3, 3) * scale for scale in (1, 2, 3))

    def shuffle():
        # None of these can be done in place, and each result takes the buffer that the one before has left.
        a[...] = a.T + c
        b[...] = b.T - a.T
        c[...] = c.T + b.T
        return a[0] - b[:, 0]

    wg.export(shuffle, (), tmp_path, tensors={"a": a, "b": b, "c": c})
    sources, targets = zip(*manifest_of(tmp_path)["functions"][0]["copies"], strict=True)
    assert set(sources) & set(targets)
    found = run(
        """const results = [await program.call("shuffle"), await program.call("shuffle")];
        return [results, await Promise.all([..."abc"].map((name) => program.read(name)))];"""
    )
    assert found == [[shuffle().tolist(), shuffle().tolist()], [each.reshape(-1).tolist() for each in (a, b, c)]]


@pytest.mark.filterwarnings("error:export")
def test_a_users_kernel_and_a_tensor_larger_than_one_binding(run, tmp_path):
    shift = wg.kernel("fn per_thread(i: u32) { out_set(i, x_get(i + u32(by_get(0)))); }", inputs=["x", "by"])
    size = (128 << 20) // 4 + 1001

    def ends(by):
        return shift(wg.arange(size)[:: size // 3], by, shape=(2,))

    wg.export(ends, np.array(0), tmp_path)
    found, error = run('return [await program.call("ends", 2), await failure(() => program.call("ends", 3))];')
    assert found == [2 * (size // 3), 3 * (size // 3)]
    assert error == "RangeError: kernel: index 4 is out of range for a tensor of 4 elements"


def test_every_type_and_nested_results(run, tmp_path):
    def mixed(flags, numbers, scale, words, nothing):
        picked = wg.where(flags, numbers, -1) * scale
        return {"__proto__": (picked, ~flags), "rest": [words + 1, words[::-1], nothing * 2, None, "text"]}

    wg.export(mixed, (np.ones(2, bool), np.arange(2), 3, np.zeros(2, np.uint32), np.zeros(0)), tmp_path)
    result, types = run(
        """const result = await program.call("mixed", [true, false], Int32Array.of(-5, 6), [2 ** 32 - 2, 0], []);
        return [result, [...result["__proto__"], ...result.rest.slice(0, 3)].map((each) => each.constructor.name)];"""
    )
    assert result == {"__proto__": [[-15, -3], [0, 1]], "rest": [[2**32 - 1, 1], [0, 2**32 - 2], [], None, "text"]}
    assert types == ["Int32Array", "Uint8Array", "Uint32Array", "Uint32Array", "Float32Array"]


def test_views_are_read_written_and_saved_in_their_own_order(run, tmp_path):
    table, flags = wg.arange(12.0).reshape(3, 4), wg.tensor([True, False, True])
    named = {"flags": flags, "turned <é>": table.T, "corner": table[::-2, 1:3], "row": table[1]}
    wg.export(lambda: table + 0, (), tmp_path, tensors=named)
    corner, whole, saved, refusals = run(
        """const corner = await program.read("corner");
        program.write("corner", [-1, -2, -3, -4]);
        program.write("flags", Uint8Array.of(0, 7, 0));
        const file = new Uint8Array(await (await program.save()).arrayBuffer());
        program.write("turned <é>", new Float32Array(12));
        program.restore(file);
        const bad = [file.subarray(0, -1), new Uint8Array(3), "text"];
        const refusals = await Promise.all(bad.map((each) => failure(() => program.restore(each))));
        return [corner, await program.call("forward"), file, refusals];"""
    )
    assert corner == [9, 10, 1, 2]
    table[::-2, 1:3], flags[...] = wg.tensor([[-1.0, -2], [-3, -4]]), ~flags
    assert whole == table.reshape(-1).tolist()
    (tmp_path / "saved").write_bytes(bytes(saved))
    loaded = wg.load(tmp_path / "saved")
    assert {name: each.tolist() for name, each in loaded.items()} == {name: x.tolist() for name, x in named.items()}
    assert "truncated" in refusals[0] and "not a valid safetensors" in refusals[1] and "TypeError" in refusals[2]


def test_errors_name_their_cause_and_only_a_lost_device_is_final(run, tmp_path):
    table = wg.arange(5.0)
    wg.export({"pick": lambda ids: table[ids]}, {"pick": np.arange(2)}, tmp_path, tensors={"table": table})
    cases = {
        'program.call("pick", [1, -9])': "RangeError: .*-9.* 5",
        'program.call("pick", Float32Array.of(1, 2))': "TypeError: pick: ids must be Int32Array.*not Float32Array",
        'program.call("pick", [[1, 2]])': "TypeError: pick: ids must be a flat array",
        'program.call("pick", [1, 0.5])': "RangeError: pick: ids is int32, which cannot hold 0.5",
        'program.call("pick", [1])': "RangeError: .*needs 2 elements, not 1",
        'program.call("pick")': "TypeError: pick: takes 1 argument",
        'program.call("toString")': 'RangeError: there is no function named "toString"; the export has pick',
        'program.read("other")': "RangeError: there is no tensor",
        'program.write("table", [1])': "RangeError: table has shape",
        'load("missing")': "Error: manifest.json: the server answered 404",
    }
    *errors, picked, during, after = run(
        f"""const errors = [{", ".join(f"await failure(() => {code})" for code in cases)}];
        const picked = await program.call("pick", [4, -2]);
        const running = failure(() => program.call("pick", [0, 0]));
        program.device.destroy();
        return [...errors, picked, await running, await failure(() => program.read("table"))];"""
    )
    for error, pattern in zip(errors, cases.values(), strict=True):
        assert re.match(pattern, error)
    assert picked == [4, 3]
    assert re.match("DeviceError: .*lost", during) and re.match("DeviceError: .*lost", after)


def test_a_later_format_and_a_broken_kernel_are_refused(run, tmp_path):
    for folder in (tmp_path, tmp_path / "later", tmp_path / "broken"):
        wg.export(wg.exp, X, folder)
    (tmp_path / "later" / "manifest.json").write_text(json.dumps(manifest_of(tmp_path) | {"version": 2}))
    kernel = manifest_of(tmp_path)["kernels"][0]["file"]
    (tmp_path / "broken" / kernel).write_text("\nnonsense")
    later, broken = run('return [await failure(() => load("later")), await failure(() => load("broken/"))];')
    assert "version 2, but this runner reads wgtensor-export version 1" in later
    assert broken.startswith(f"DeviceError: {kernel}, line 2: ")
