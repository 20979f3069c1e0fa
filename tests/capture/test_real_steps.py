"""The steps that matter replay with almost no Python."""

import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import models, nn, optim, training
from wgtensor.kernels import generator
from wgtensor.models import _generation
from wgtensor.stream import stream
from wgtensor.stream.rehearsal import rehearsing
from wgtensor.training.data import Batch

pytestmark = pytest.mark.filterwarnings("error:capture")
GPT2 = {"model_type": "gpt2", "vocab_size": 32, "n_positions": 32, "n_embd": 16, "n_head": 2, "n_layer": 1}
LLAMA = {"model_type": "llama", "vocab_size": 64, "hidden_size": 64, "intermediate_size": 64}
LLAMA |= {"num_hidden_layers": 1, "num_attention_heads": 2}
IDS = np.arange(8)[None]


def python_calls(work):
    """The files of the Python functions that `work()` runs."""
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code.co_filename))
    try:
        work()
    finally:
        sys.setprofile(None)
    return files


def assert_replays(step, *args):
    for _ in range(3):
        step(*args)
    files = python_calls(lambda: step(*args))
    assert step.why_not_replaying is None
    assert not [each for each in files if re.search(r"wgtensor.(nn|models|ops.(math|neural))", each)]


def test_the_readmes_step():
    code = next(
        each for each in (Path(__file__).parents[2] / "README.md").read_text().split("```") if "@wg.cap" in each
    )
    scope = {}
    exec(code.removeprefix("python").replace("range(200)", "range(6)"), scope)
    assert scope["step"].is_replaying
    assert_replays(scope["step"], scope["x"], scope["labels"])


@pytest.fixture
def planning_only():
    """Runs a test's Python and plans its work, but compiles and runs nothing."""
    with rehearsing(), generator.restored(wg.zeros(4, wg.uint32)), nn.init.skipped():
        yield


@pytest.mark.parametrize(("settings", "weights"), [(GPT2, "float32"), (LLAMA, "float32"), (LLAMA, "nf4")])
@pytest.mark.parametrize("mixed", [False, True])
def test_the_benchmarks_language_model_steps(planning_only, settings, weights, mixed):
    if mixed and not stream.caps.f16:
        pytest.skip("needs shader-f16")
    pytest.importorskip("torch")
    from benchmarks.gpt2 import our_step

    model = models.from_config(settings, weights)
    if weights == "nf4":
        models.add_lora(model, 2)
        model.gradient_checkpointing = True
    assert_replays(wg.capture(our_step(model, mixed)), wg.tensor(IDS), wg.tensor(IDS))


def test_the_benchmarks_classifier_step(planning_only):
    pytest.importorskip("torch")
    from benchmarks.overheads import classifier_step
    from benchmarks.resnet import ResNet18

    model = ResNet18()
    step = classifier_step(model, optim.SGD(model.parameters(), 0.1, 0.9), F.cross_entropy)
    assert_replays(wg.capture(step), wg.ones((2, 3, 32, 32)), wg.tensor([0, 1]))


@pytest.mark.parametrize("options", [{}, {"precision": "mixed", "accumulate": 2}])
def test_the_trainers_steps(options):
    if options and not stream.caps.f16:
        pytest.skip("needs shader-f16")
    captured, model, real_capture = [], models.from_config(GPT2), wg.capture
    if options:
        models.add_lora(model, 2)
        model.gradient_checkpointing = True
    with mock.patch.object(wg, "capture", lambda step: captured.append(real_capture(step)) or captured[-1]):
        batches = [Batch(IDS.astype(np.int32), IDS.astype(np.int32))] * 20
        training.train(model, batches, steps=4, warmup=2, **options)
    assert [each.why_not_replaying for each in captured[-2:]] == [None, None]


def test_generation():
    model = models.from_config(GPT2)
    for seed in range(2):
        model.generate(IDS, 4, seed=seed)
        assert _generation._captured_step(model).why_not_replaying is None


def test_the_check_before_a_replay_runs_no_more_python_for_a_deeper_model(planning_only):
    counts = []
    for layers in (1, 6):
        model = models.from_config(GPT2 | {"n_layer": layers})
        forward = wg.capture(wg.no_grad()(model))
        assert_replays(forward, IDS)
        counts.append(len(python_calls(forward._entries[0].watch.changes)))
    assert counts[0] == counts[1] < 30
