"""The three small trainers, the first two beside the same training in float64 NumPy."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import wgtensor as wg

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
TEXT = "the cat sat on the mat, and the naïve rat sat on the cat.\n" * 4


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def numbers(pattern, text):
    return np.array([[float(each) for each in found.split(",")] for found in re.findall(pattern, text)])


def test_linear_regression_follows_numpy(capsys):
    script = example("linear_regression")
    script["main"]([])
    printed = capsys.readouterr().out

    x, y, w = script["make_problem"](0)
    assert x.shape == (32, 3) and np.abs(x).max() <= 1 and 0 <= w.min() <= w.max() < 0.1
    np.testing.assert_allclose(y[:, 0], 3 * x[:, 0] + 2 * x[:, 1] - x[:, 2] + 0.5)
    b, losses, weights = 0.0, [], []
    for _ in range(50):
        error = x @ w + b - y
        w, b = w - 0.01 * 2 * x.T @ error / 32, b - 0.01 * 2 * error.mean()
        losses.append([np.mean(error**2)])
        weights.append(w[:, 0])
    np.testing.assert_allclose(numbers(r"loss (\S+)", printed), losses, rtol=0, atol=1e-5)
    np.testing.assert_allclose(numbers(r"weights \[(.*?)]", printed), weights[4::5], rtol=0, atol=1e-5)
    np.testing.assert_allclose(numbers(r"learned W = \[(.*?)]", printed), w.T, rtol=0, atol=1e-5)
    np.testing.assert_allclose(numbers(r"learned b = \[(.*?)]", printed), [[b]], rtol=0, atol=1e-5)


def test_linear_regression_reaches_the_coefficients(capsys):
    example("linear_regression")["main"](["--epochs", "2000"])
    printed = capsys.readouterr().out
    np.testing.assert_allclose(numbers(r"learned W = \[(.*?)]", printed), [[3, 2, -1]], atol=1e-3)
    np.testing.assert_allclose(numbers(r"learned b = \[(.*?)]", printed), [[0.5]], atol=1e-3)


@pytest.mark.parametrize("clip", [7.0, 0.004], ids=["as shipped", "so low that it bites"])
def test_embedding_model_follows_numpy_with_repeated_tokens(clip):
    script = example("embedding_lm")
    assert script["CLIP"] == 7
    wg.random.seed(0)
    model = script["NextToken"](8, clip)
    step = wg.capture(script["make_step"](model, 0.5))
    table, weight, bias = (each.numpy().astype(float) for each in model.parameters())
    tokens = np.frombuffer(TEXT.encode(), np.uint8)
    for start in range(0, 50, 10):
        ids, targets = tokens[start : start + 32], tokens[start + 1 : start + 33]
        assert len(set(ids)) < len(ids)
        scores = np.exp(table[ids] @ weight.T + bias)
        probs = scores / scores.sum(1, keepdims=True)
        right = probs[range(32), targets]
        assert step(ids, targets).item() == pytest.approx(-np.log(right + 1e-15).mean(), abs=1e-5)
        to_logits = (probs - np.eye(256)[targets]) / 32
        to_hidden, to_weight = to_logits @ weight, to_logits.T @ table[ids]
        assert (np.abs(to_hidden).max() > clip) == (clip < 7)
        np.add.at(table, ids, -0.5 * to_hidden.clip(-clip, clip))
        weight -= 0.5 * to_weight.clip(-clip, clip)
        bias -= 0.5 * to_logits.sum(0).clip(-clip, clip)
    for parameter, expected in zip(model.parameters(), (table, weight, bias), strict=True):
        np.testing.assert_allclose(parameter.numpy(), expected, rtol=0, atol=1e-5)


def test_embedding_model_learns_saves_and_samples(tmp_path, capsys):
    text, out = tmp_path / "text.txt", tmp_path / "model.safetensors"
    text.write_text(TEXT, encoding="utf-8")
    options = ["--out", str(out), "--steps", "60", "--batch-size", "32", "--sample", "40"]
    example("embedding_lm")["main"]([str(text), *options])
    log, sample = capsys.readouterr().out.split("a sample:\n")
    losses = numbers(r"loss (\S+)", log)
    assert losses[0] > 5 and losses[-1] < 2
    assert set(wg.load(out)) == {"embedding.weight", "head.weight", "head.bias"}
    assert sum(each in TEXT for each in sample) > 30


@pytest.mark.parametrize(("contents", "message"), [(None, "cannot read"), (b"", "too short")])
def test_embedding_model_refuses_a_bad_file(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "text").write_bytes(contents)
    with pytest.raises(SystemExit, match=message):
        example("embedding_lm")["main"]([str(tmp_path / "text")])


@pytest.mark.slow
def test_recurrent_network_learns_with_a_changing_graph(capsys):
    example("recurrent")["main"]([])
    printed = capsys.readouterr().out
    assert len(set(re.findall(r"(\d) turns", printed))) > 1
    assert numbers(r"sequences: (\S+)%", printed) > 95
