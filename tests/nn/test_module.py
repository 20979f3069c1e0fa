import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(4, 3)
        self.blocks = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
        self.head = nn.Linear(3, 4, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("shift", wg.zeros(4))
        self.register_buffer("scratch", wg.ones(1), persistent=False)

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids))) + self.shift


IDS = np.array([0, 3, 3])


def arrays(module):
    return {name: each.numpy() for name, each in module.state_dict().items()}


def test_members_are_listed_in_order_and_tied_ones_once():
    model = Tied()
    trained = ["embedding.weight", "blocks.0.weight", "blocks.0.bias"]
    assert list(dict(model.named_parameters())) == trained
    assert list(model.state_dict()) == ["shift", *trained, "head.weight"]
    assert list(dict(model.named_buffers())) == ["shift", "scratch"]
    assert list(dict(model.named_modules())) == ["", "embedding", "blocks", "blocks.0", "blocks.1", "head"]
    assert list(model.children()) == [model.embedding, model.blocks, model.head]
    assert list(model.parameters(recurse=False)) == []
    assert model.get_parameter("blocks.0.bias") is model.blocks[0].bias
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    assert visited == ["Embedding", "Linear", "ReLU", "Sequential", "Linear", "Tied"]


def test_repr_shows_the_tree():
    assert repr(nn.Sequential(nn.Sequential(nn.Dropout(0.1)), nn.ReLU())).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Dropout(p=0.1)",
        "  )",
        "  (1): ReLU()",
        ")",
    ]


def test_loading_is_in_place_and_reaches_a_captured_function():
    model, other = Tied(), Tied()
    weight, forward = model.head.weight, wg.capture(model)
    forward(IDS)
    assert model.load_state_dict(other.state_dict()) == ([], [])
    assert model.embedding.weight is weight
    np.testing.assert_array_equal(forward(IDS).numpy(), other(IDS).numpy())
    assert model.load_state_dict({"shift": np.ones(4), "x": 1}, strict=False).unexpected_keys == ["x"]
    assert model.shift.tolist() == [1] * 4


def test_loading_a_modules_own_tensors_under_other_names():
    model = nn.ParameterList([nn.Parameter([1.0]), nn.Parameter([2.0])])
    model.load_state_dict({"0": model[1], "1": model[0]})
    assert [each.item() for each in model] == [2, 1]


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda state: state.pop("head.weight"), RuntimeError, "missing keys.*head.weight"),
        (lambda state: state.update(extra=1), RuntimeError, "unexpected keys.*extra"),
        (lambda state: state.update({"head.weight": np.ones(3)}), RuntimeError, "size mismatch for head.weight"),
        (lambda state: state.update({"head.weight": "text"}), TypeError, "head.weight"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(damage, error, message):
    model, state = Tied(), arrays(Tied())
    before = arrays(model)
    damage(state)
    with pytest.raises(error, match=message):
        model.load_state_dict(state)
    np.testing.assert_equal(arrays(model), before)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_is_independent_and_still_tied(clone):
    model = Tied()
    twin = clone(model)
    np.testing.assert_equal(arrays(twin), arrays(model))
    assert twin.head.weight is twin.embedding.weight is next(twin.parameters())
    nn.init.zeros_(twin.eval().head.weight)
    assert model.head.weight.numpy().any() and model.training and not twin.blocks[1].training


def test_freezing_and_zero_grad():
    model = Tied()
    model.blocks.requires_grad_(False)
    model(IDS).sum().backward()
    assert [each.grad is not None for each in model.parameters()] == [True, False, False]
    model.zero_grad(set_to_none=False)
    assert not model.head.weight.grad.numpy().any()
    model.zero_grad()
    assert model.head.weight.grad is None


def test_mistakes_are_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        Forgetful()
    with pytest.raises(TypeError, match=r"Linear\.weight: needs a Parameter"):
        nn.Linear(1, 1).weight = wg.ones((1, 1))
    with pytest.raises(TypeError, match="needs a Module"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(KeyError, match="dot"):
        nn.Module().add_module("a.b", nn.ReLU())
    with pytest.raises(NotImplementedError, match="ModuleList has no forward"):
        nn.ModuleList()(1)


def test_containers_behave_as_lists_and_dicts():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Linear(1, 1)
    layers = nn.ModuleList([a]).append(c).insert(1, b)
    assert list(layers) == [a, b, c] and list(layers[1:]) == [b, c] and layers[-1] is c
    assert layers.pop(0) is a and list(layers.state_dict()) == ["1.weight", "1.bias"]
    with pytest.raises(IndexError, match="2 members"):
        layers[2]
    assert list(nn.Sequential({"first": a, "last": c})[1:].state_dict()) == ["last.weight", "last.bias"]
    named = nn.ModuleDict({"a": a, "c": c})
    del named["a"]
    named["b"] = b
    assert dict(named.items()) == {"c": c, "b": b} and named.c is c and "a" not in named


def test_a_captured_function_follows_the_mode():
    dropout, x = nn.Dropout(0.5), wg.ones(200)
    forward = wg.capture(dropout)
    for is_training in (True, False, True, False):
        dropout.train(is_training)
        assert (forward(x).numpy() == 0).any() == is_training


def test_a_mode_set_inside_a_captured_function_is_set_again_without_recording_again():
    dropout = nn.Dropout(0.5)

    @wg.capture
    def evaluate(x):
        return dropout.eval()(x)

    for _ in range(3):
        dropout.train()
        assert evaluate(wg.ones(200)).numpy().all() and not dropout.training
    assert evaluate.is_replaying


@pytest.mark.parametrize(
    "replace",
    [
        lambda model: setattr(model.blocks[0], "bias", nn.Parameter(wg.ones(3))),
        lambda model: setattr(model.blocks[0], "bias", None),
        lambda model: setattr(model, "shift", wg.ones(4)),
        lambda model: model.blocks.__setitem__(0, nn.Linear(3, 3)),
    ],
)
def test_a_captured_function_follows_a_replaced_member(replace):
    model = Tied()
    forward = wg.capture(model)
    forward(IDS)
    replace(model)
    assert forward(IDS).tolist() == model(IDS).tolist()


def test_an_augmented_assignment_replaces_nothing():
    model = Tied()
    forward = wg.capture(model)
    before = forward(IDS).numpy()
    model.shift += 1
    np.testing.assert_allclose(forward(IDS).numpy(), before + 1, atol=1e-6)
