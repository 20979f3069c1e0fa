"""Buffers, dicts of parameters, conversions, and the less common initialisers and layers."""

import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.nn.peer import assert_close, assert_same_function, normal, torch, twins
from wgtensor import nn, optim


def holder(library):
    module = library.nn.Module()
    module.total = library.nn.Buffer(library.zeros(2))
    module.scratch = library.nn.Buffer(library.ones(2), persistent=False)
    module.steps = library.nn.Buffer(library.tensor(3))
    module.table = library.nn.ParameterDict({"b": library.nn.Parameter(library.ones(2)), "a": library.zeros(3)})
    module.table["tied"] = module.table["b"]
    module.total += 1
    module.scratch = module.scratch * 2
    return module


@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_buffers_and_dicts_of_parameters(duplicate):
    def members(module):
        listings = module.state_dict().items(), module.named_buffers(), module.named_parameters()
        return [[(name, x.tolist(), x.requires_grad) for name, x in each] for each in listings]

    ours = duplicate(holder(wg))
    assert members(ours) == members(holder(torch))
    assert ours.get_buffer("total") is ours.total and ours.table.get("c") is None
    ours.table.clear()
    assert not list(ours.parameters())


def test_conversion_keeps_parameters_and_reaches_optimisers_and_captured_functions():
    module = holder(wg)
    weight, optimizer = module.table["b"], optim.SGD(module.parameters(), 0.25, momentum=0.5)

    @wg.capture
    def step():
        optimizer.zero_grad()
        (loss := (weight * module.total).sum()).backward()
        optimizer.step()
        return loss

    losses = [step() for _ in range(4)]
    assert module.half() is module and module.table["tied"] is weight
    assert {each.dtype for each in (weight, weight.grad, module.total, module.scratch)} == {wg.float16}
    assert module.steps.dtype == wg.int32 and "scratch" not in module.state_dict()
    losses += [step() for _ in range(2)]
    assert losses[-1].dtype == weight.grad.dtype == wg.float16
    assert [each.item() for each in losses] == [2, 1.5, 0.75, -0.125, -1.0625, -2.03125]
    assert module.float().table["a"].dtype == wg.float32


def test_to_takes_a_type_or_the_device():
    layer = nn.Linear(2, 2)
    assert layer.to(wg.bfloat16).to(wg.current_device()).to("cuda").cpu().weight.dtype == wg.bfloat16
    assert layer.to(dtype=wg.float32).bias.dtype == wg.float32
    with pytest.raises(TypeError, match=r"Linear\.to"):
        layer.to(wg.int32)


def test_members_may_have_the_names_of_conversions():
    parts = nn.ModuleDict({"half": nn.ReLU(), "to": nn.Tanh()})
    assert parts.half is parts["half"]
    parts.set_submodule("to", replacement := nn.GELU())
    assert parts["to"] is replacement
    with pytest.raises(AttributeError, match="no module 'other'"):
        parts.set_submodule("other", replacement, strict=True)


def test_parameters_as_one_vector():
    ours, theirs = twins("Linear", 3, 2)
    vector = nn.utils.parameters_to_vector(ours.parameters())
    assert_close(vector, torch.nn.utils.parameters_to_vector(theirs.parameters()))
    nn.utils.vector_to_parameters(np.arange(8.0), ours.parameters())
    assert (ours.weight.tolist(), ours.bias.tolist()) == ([[0, 1, 2], [3, 4, 5]], [6, 7])
    with pytest.raises(ValueError, match="8 elements"):
        nn.utils.vector_to_parameters(np.zeros(9), ours.parameters())


@pytest.mark.slow
def test_orthogonal_matrices_of_either_shape_and_any_sign():
    wg.random.seed(0)
    tall = [nn.init.orthogonal_(nn.Parameter(wg.zeros((6, 3))), 2).numpy() for _ in range(12)]
    wide = nn.init.orthogonal_(wg.zeros((3, 2, 3))).numpy().reshape(3, 6)
    np.testing.assert_allclose([tall[0].T @ tall[0] / 4, wide @ wide.T], [np.eye(3)] * 2, atol=1e-5)
    assert {np.sign(each[0, 0]) for each in tall} == {-1, 1}


@pytest.mark.slow
def test_sparse_and_dirac_weights():
    zeros = nn.init.sparse_(wg.zeros((10, 6)), 0.25).numpy() == 0
    assert zeros.sum(0).tolist() == [3] * 6 and len(np.unique(zeros, axis=1).T) > 1
    for shape, groups in (((6, 2, 3, 4), 2), ((2, 3, 3), 1)):
        assert_close(nn.init.dirac_(wg.ones(shape), groups), torch.nn.init.dirac_(torch.ones(shape), groups))


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_bilinear(batch):
    assert_same_function(*twins("Bilinear", 3, 4, 5), normal(*batch, 3), normal(*batch, 4))


def test_a_pretrained_embedding():
    layer = nn.Embedding.from_pretrained(table := normal(4, 2), padding_idx=0)
    assert layer([0, 3]).tolist() == table[[0, 3]].tolist() and not layer.weight.requires_grad
