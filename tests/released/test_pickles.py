"""Released pickles load, and new ones name only what cannot move."""

import dataclasses
import inspect
import io
import json
import pickle
import pickletools
import pkgutil
import typing

import numpy as np
import pytest

import wgtensor as wg
from scripts.reference import MODULES as PUBLIC_MODULES
from tests.released import programs
from tests.released.conftest import FIXTURES
from tests.released.test_names import ROWS
from wgtensor import models, nn

PICKLES = sorted(path.stem for path in (FIXTURES / "pickles").glob("*.pickle"))


def load(name):
    return pickle.loads((FIXTURES / "pickles" / f"{name}.pickle").read_bytes())


def twice(name):
    """What the release pickled, and the same once today's code has pickled it again."""
    return load(name), pickle.loads(pickle.dumps(load(name)))


def internal_paths(value):
    """Protocol 2 spells each class and function in one opcode. It reaches a nested class through its owner."""
    paths = [path.split() for opcode, path, _ in pickletools.genops(pickle.dumps(value, 2)) if opcode.name == "GLOBAL"]
    return {
        f"{module}.{name}"
        for module, name in paths
        if module.startswith("wgtensor")
        and not (module in PUBLIC_MODULES and name in pkgutil.resolve_name(module).__all__)
    }


def test_tensors():
    for tensors in twice("tensors"):
        for kind in ("f2", "i4", "u4", "?"):
            np.testing.assert_array_equal(tensors[kind].numpy(), (programs.X * 4 + 4).astype(kind), strict=True)
        assert type(tensors["parameter"]) is nn.Parameter
        assert tensors["parameter"].requires_grad
        (tensors["view"] * programs.X.T).sum().backward()
        np.testing.assert_array_equal(tensors["leaf"].grad.numpy(), programs.X)


@pytest.mark.parametrize("name", ["gpt2", "llama", "lora", "layers", "encoder"])
def test_models_compute_the_same_and_still_train(name):
    for model, outputs in twice(name):
        assert not model.training
        np.testing.assert_allclose(programs.outputs_of(model), outputs, atol=2e-5)
        assert model.train().training
    if isinstance(model, models.LanguageModel):
        model.loss(programs.IDS, programs.IDS).backward()
        assert all((each.grad is not None) == each.requires_grad for each in model.parameters())


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_training_carries_on_from_states_and_from_objects(kind):
    expected = json.loads((FIXTURES / "pickles" / f"{kind}-losses.json").read_text())
    parts = programs.trainer(kind)
    for part, state in zip(parts, load(f"{kind}-states"), strict=True):
        part.load_state_dict(state)
    np.testing.assert_allclose(programs.train(*parts, 4), expected, rtol=1e-5)
    for *objects, state in twice(f"{kind}-objects"):
        scaler = wg.optim.GradScaler()
        scaler.load_state_dict(state)
        np.testing.assert_allclose(programs.train(*objects, scaler, 4), expected, rtol=1e-5)
        assert scaler.get_scale() == 1024


def test_every_released_class_and_function_is_found_by_its_old_path():
    unpickler, public = pickle.Unpickler(io.BytesIO()), programs.public_names()
    # These were other names for max and min, and still differ from them only in what PyTorch's `dim` means.
    public |= {"wgtensor.amax": wg.max, "wgtensor.amin": wg.min}
    for row in ROWS:
        if "pickled_as" in row:
            assert unpickler.find_class(*row["pickled_as"]) is public[row["name"]], row


@pytest.mark.parametrize("name", PICKLES)
def test_new_pickles_name_only_public_paths(name):
    assert not internal_paths(load(name))


def test_every_public_class_and_function_is_pickled_by_a_public_path():
    modules = [pkgutil.resolve_name(name) for name in PUBLIC_MODULES]
    targets = [getattr(module, name) for module in modules for name in module.__all__]
    assert not internal_paths([each for each in targets if callable(each) and not inspect.ismodule(each)])


def test_annotations_still_resolve_from_the_public_home():
    hints = typing.get_type_hints(models.GPT2Config)
    assert {each.name for each in dataclasses.fields(models.GPT2Config)} <= hints.keys()
    assert hints["n_layer"] is int
