"""Compares a module with PyTorch's of the same name."""

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import nn

torch = pytest.importorskip("torch")
needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases of PyTorch lack this")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f4")


def to_torch(value):
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def twins(name, *args, **kwargs):
    """Our module and PyTorch's, with the same keys in the same order, and the same random weights."""
    ours = getattr(nn, name)(*args, **kwargs)
    theirs = getattr(torch.nn, name)(*map(to_torch, args), **{key: to_torch(each) for key, each in kwargs.items()})
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.tensor(0.4 * normal(*parameter.shape, seed=seed))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_close(ours, theirs, tolerance=2e-5):
    expected = theirs.detach().numpy()
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours.numpy(), expected, rtol=tolerance, atol=tolerance * max(np.abs(expected).max(), 1))


def assert_same_function(ours, theirs, *args, **kwargs):
    """The results agree, and so do the gradients of the parameters and of the float arguments."""
    mine = {id(each): wg.tensor(each, requires_grad=each.dtype.kind == "f") for each in args}
    other = {id(each): torch.tensor(each, requires_grad=each.dtype.kind == "f") for each in args}
    results = ours(*(mine[id(each)] for each in args), **kwargs)
    expected = theirs(*(other[id(each)] for each in args), **{key: to_torch(each) for key, each in kwargs.items()})
    if not isinstance(results, tuple):
        results, expected = (results,), (expected,)
    assert [each is None for each in results] == [each is None for each in expected]
    pairs = [(a, b) for a, b in zip(results, expected, strict=True) if a is not None]
    for a, b in pairs:
        assert_close(a, b)
    sum((a * normal(*a.shape, seed=7)).sum() for a, _ in pairs).backward()
    sum((b * torch.tensor(normal(*b.shape, seed=7))).sum() for _, b in pairs).backward()
    for a, b in zip([*mine.values(), *ours.parameters()], [*other.values(), *theirs.parameters()], strict=True):
        assert (a.grad is None) == (b.grad is None)
        if a.grad is not None:
            assert_close(a.grad, b.grad)
