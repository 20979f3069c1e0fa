"""The digits classifier, the diffusion model, and the benchmark's ResNet-18 beside its PyTorch twin."""

import runpy

import numpy as np
import pytest

import wgtensor.nn.functional as F
from tests.examples.test_trainers import EXAMPLES, example, numbers

pytestmark = pytest.mark.slow


def test_digits_classifier_passes_97_percent(capsys):
    pytest.importorskip("sklearn")
    example("digits")["main"]([])
    assert numbers(r"digits: (\S+)%", capsys.readouterr().out) > 97


def test_diffusion_draws_varied_digits_of_the_kind_asked_for(capsys):
    pytest.importorskip("sklearn")
    example("diffusion")["main"]([])
    printed = capsys.readouterr().out
    # Chance is 10%, and clipped noise lies at a distance of about 0.9.
    assert numbers(r"asked for: (\S+)%", printed) > 65
    assert numbers(r"distance to it: (\S+)", printed) < 0.45
    assert numbers(r"samples: (\S+)", printed) > 60


def test_resnet_agrees_with_its_twin():
    torch = pytest.importorskip("torch")
    models = runpy.run_path(str(EXAMPLES.parent / "benchmarks" / "resnet.py"))
    torch.manual_seed(0)
    ours, theirs = models["ResNet18"](), models["TorchResNet18"]().double()
    assert sum(each.size for each in ours.parameters()) == 11_689_512
    assert {"layer2.0.downsample.1.running_var", "layer4.1.conv2.weight", "fc.bias"} < set(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())

    images, labels = np.random.default_rng(0).normal(size=(4, 3, 32, 32)).astype("f4"), np.array([1, 500, 999, 0])
    logits, expected = ours(images), theirs(torch.tensor(images).double())
    F.cross_entropy(logits, labels).backward()
    torch.nn.functional.cross_entropy(expected, torch.tensor(labels)).backward()
    pairs = [(logits, expected), *zip(ours.buffers(), theirs.buffers(), strict=True)]
    pairs += [(a.grad, b.grad) for a, b in zip(ours.parameters(), theirs.parameters(), strict=True)]
    for actual, wanted in pairs:
        wanted = wanted.detach().numpy()
        assert np.linalg.norm(actual.numpy() - wanted) <= 1e-3 * np.linalg.norm(wanted)
