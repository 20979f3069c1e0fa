"""What `export` writes and what it refuses. No browser is needed."""

import re

import numpy as np
import pytest

import wgtensor as wg
from tests.export.support import X, Y, contents_of, manifest_of, trainer
from wgtensor import nn, optim
from wgtensor.export import ExportError, export
from wgtensor.stream import stream


def double(x):
    return 2 * x


def test_the_folder_holds_what_its_manifest_lists(tmp_path):
    model, optimizer, step = trainer()
    functions, args = {"train": wg.capture(step), "predict": model}, {"train": (X, Y), "predict": X}
    wg.export(functions, args, tmp_path, tensors={"net": model, "adam": optimizer}, metadata={"by": "a test"})

    manifest = manifest_of(tmp_path)
    assert (manifest["format"], manifest["version"], manifest["metadata"]) == ("wgtensor-export", 1, {"by": "a test"})
    assert set(contents_of(tmp_path)) == {"manifest.json", *manifest["files"]} >= {"wgtensor.js", "wgtensor.d.ts"}
    train, predict = manifest["functions"]
    assert [(each["name"], each["shape"]) for each in train["inputs"]] == [("x", [4, 3]), ("y", [4, 1])]
    assert [(each["dtype"], each["shape"]) for each in predict["outputs"]] == [("float32", [4, 1])]
    weights = wg.load(tmp_path / "model.safetensors")
    assert weights.keys() == {each["name"] for each in manifest["tensors"]} >= {"net.2.bias", "adam.3.exp_avg"}
    assert weights["net.0.weight"].tolist() == model[0].weight.tolist()


def test_exporting_leaves_training_as_it_was(tmp_path):
    _, _, step = trainer()
    expected = [step(X, Y).item() for _ in range(3)]

    model, _, step = trainer()

    def evaluate(x):
        model.eval()
        return model(x)

    losses = []
    for _ in range(3):
        export({"step": step, "evaluate": evaluate}, {"step": (X, Y), "evaluate": (X,)}, tmp_path)
        losses.append(step(X, Y).item())
    assert losses == expected and model.training


def test_kernels_are_standard_wgsl_within_default_limits_whatever_the_adapter(tmp_path):
    def attend(x):
        return wg.softmax(x @ x.T, axis=-1).sum() + sum(x[n] * n for n in range(20))

    x = wg.ones((300, 300))
    export(attend, x, tmp_path / "here")
    with stream.limited(is_cpu=False, subgroups=True, f16=True, max_lanes=1024, max_bindings=64, cores=132):
        export(attend, x, tmp_path / "large")
    assert contents_of(tmp_path / "here") == contents_of(tmp_path / "large")

    for kernel in manifest_of(tmp_path / "large")["kernels"]:
        code = re.sub("//.*", "", (tmp_path / "large" / kernel["file"]).read_text())
        assert not re.search(r"\b(enable|requires|f16|subgroup\w*|immediate)\b", code)
        assert code.count("var<storage") == len(kernel["writable"]) <= 8
        lanes = re.search(r"@workgroup_size\((\w+)\)", code)[1]
        lanes = lanes if lanes[0].isdigit() else re.search(rf"const {lanes}\b[^=]*= (\w+);", code)[1]
        assert int(lanes.removesuffix("u")) <= 256


def test_a_schedule_inside_the_function_is_refused_and_not_advanced(tmp_path):
    _, optimizer, step = trainer()
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    with pytest.raises(ExportError, match="steps a learning-rate schedule"):
        export(lambda x, y: (step(x, y), schedule.step()), (X, Y), tmp_path / "out")
    assert (schedule.last_epoch, optimizer.param_groups[0]["lr"]) == (0, 0.05)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("new_rate", [lambda group: group["lr"] / 2, lambda group: 0.01], ids=["halved", "set"])
def test_an_option_that_changes_between_calls_is_refused(tmp_path, new_rate):
    _, optimizer, step = trainer()
    group = optimizer.param_groups[0]

    def decaying(x, y):
        step(x, y)
        group["lr"] = new_rate(group)

    with pytest.raises(ExportError, match="would not happen in a browser"):
        export(decaying, (X, Y), tmp_path)
    assert group["lr"] == 0.05


def test_python_values_that_would_freeze_are_refused(tmp_path):
    random, calls = np.random.default_rng(0), 0

    def counting(x):
        nonlocal calls
        calls += 1
        return x / calls

    for function, reason in (
        (counting, "the Python value 'calls'"),
        (lambda x: x + random.normal(), "the Python value 'random'"),
        (lambda x: (wg.random.seed(), x + wg.random.normal(size=3)), "a new option or seed"),
    ):
        with pytest.raises(ExportError, match=reason):
            export(function, X, tmp_path)


def test_a_step_that_assigns_data_is_exported_as_a_write(tmp_path):
    weight = nn.Parameter([1.0])
    export(lambda x: setattr(weight, "data", weight.data - x.sum()), X, tmp_path, tensors={"weight": weight})
    assert weight.tolist() == wg.load(tmp_path / "model.safetensors")["weight"].tolist() == [1]


def under_autocast(x):
    with wg.autocast():
        return x @ x.T


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (double, X.astype(np.float16), "the argument x of double is float16"),
        (lambda x: x.astype(wg.float16), X, "is float16"),
        (under_autocast, X, "uses autocast"),
        (lambda x: wg.ones((9000, 9000)) + x.sum(), X, "default limits: .* 309.0 MiB.* 256.0 MiB"),
        (lambda x: x.sum().item(), X, "reading a tensor back"),
        (lambda x: x.__iadd__(1), X, "changes an argument in place"),
        (lambda x: {1}, X, "returns a set"),
    ],
)
def test_what_cannot_run_in_a_browser_is_refused(tmp_path, function, argument, reason):
    with pytest.raises(ExportError, match=reason):
        export(function, argument, tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_gradients_that_carry_over_must_exist_already(tmp_path):
    model = nn.Linear(3, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    def backward(x):
        optimizer.zero_grad()
        model(x).sum().backward()

    with pytest.raises(ExportError, match="zero_grad"):
        export(lambda x: model(x).sum().backward(), X, tmp_path)
    with pytest.raises(ExportError, match="zero_grad"):
        export({"backward": backward, "step": optimizer.step}, {"backward": X, "step": ()}, tmp_path)


def test_state_that_the_first_call_makes_is_refused_only_if_it_is_read(tmp_path):
    history, memory = [], {}

    def logged(x):
        history.append(x.sum())
        return x + 1

    def accumulating(x):
        memory.setdefault("total", wg.zeros(3))[...] += x[0]

    assert manifest_of(export(logged, X, tmp_path))["functions"][0]["name"] == "logged"
    with pytest.raises(ExportError, match="call accumulating once before"):
        export(accumulating, X, tmp_path)


def test_a_model_that_has_trained_in_mixed_precision_exports_in_float32(tmp_path):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    model, _, step = trainer()
    with wg.autocast():
        step(X, Y)
    export(step, (X, Y), tmp_path, tensors=model)
    assert wg.load(tmp_path / "model.safetensors")["0.weight"].tolist() == model[0].weight.tolist()


@pytest.mark.parametrize(
    ("changes", "error", "cause"),
    [
        ({"function": 3}, TypeError, "needs a function"),
        ({"function": {"f": double}}, TypeError, "a dict of args with the same names"),
        ({"args": 3}, TypeError, "must be a tuple"),
        ({"folder": ""}, ValueError, "must not be empty"),
        ({"tensors": [1]}, TypeError, "a module or a dict"),
        ({"tensors": {"x": X}}, TypeError, "'x' must be a tensor"),
        ({"files": {"../page.html": b""}}, ValueError, "plain relative path"),
        ({"files": {"manifest.json": b""}}, ValueError, "taken by the export"),
        ({"metadata": X}, TypeError, "JSON cannot hold"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, changes, error, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=cause):
        export(**{"function": double, "args": (X,), "folder": "out"} | changes)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_another_folder_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    with pytest.raises(FileExistsError, match="neither empty nor an earlier export"):
        export(double, X, tmp_path)
    with pytest.raises(NotADirectoryError):
        export(double, X, tmp_path / name)
    assert contents_of(tmp_path) == {name: b'{"name": "mine"}'}


def test_a_later_export_replaces_only_the_files_of_the_earlier(tmp_path):
    export(wg.exp, X, tmp_path, files={"js/old.js": b"old"})
    (tmp_path / "index.html").write_text("mine")
    export(double, X, tmp_path)
    before = contents_of(tmp_path)
    assert before.keys() == {"manifest.json", "index.html", *manifest_of(tmp_path)["files"]}

    with pytest.raises(FileExistsError, match="is not from the earlier export"):
        export(wg.exp, X, tmp_path, files={"index.html": b"another"})
    assert contents_of(tmp_path) == before and before["index.html"] == b"mine"
