"""Each line of PyTorch runs unchanged on wgtensor, and gives PyTorch's values and gradients."""

import numpy as np
import pytest

import wgtensor as wg

torch = pytest.importorskip("torch")

random = np.random.default_rng(0)
ARRAYS = {
    "x": random.normal(size=(3, 4)).astype("f4"),
    "y": random.normal(size=(3, 4)).astype("f4"),
    "cube": random.normal(size=(2, 1, 5)).astype("f4"),
    "tied": np.array([[1, 5, 5, 0], [2, 2, 2, 2], [3, np.nan, 1, 9]], "f4"),
    "scalar": np.array(2.5, "f4"),
    "index": np.array([[3, 0, 1], [1, 2, 0]]),
    "rows": np.array([2, 0, 2]),
    "whole": np.array([-7, 7, 6, -1]),
}
LINES = {
    "reductions": """
        x.sum(dim=1, keepdim=True), x.mean(1, keepdim=True), x.sum(dim=()), scalar.sum(dim=-1), x.prod(dim=0)
        t.amax(x, dim=(0, 1)), x.amin(dim=1), x.argmax(dim=1, keepdim=True), (x > 0).any(dim=0), x.logsumexp(dim=[1])
        x.max(dim=1), t.min(x, 0, keepdim=True), tied.max(dim=1), scalar.max(dim=0, keepdim=True), x.max(dim=1).values
        x.var(dim=1), x.std(dim=(0, 1), keepdim=True), x.var(unbiased=False), t.std(x, 1, unbiased=True)
        x.var(dim=0, correction=0), x.var(dim=0, keepdims=True)
        x.median(), x.median(dim=1), t.median(x, dim=0, keepdim=True), tied[2:].median(1)
        t.nanmedian(tied[2:], dim=1), t.gradient(x, dim=0)[0], t.cdist(x, y), t.cdist(x, x, p=1)
        t.linalg.matrix_norm(cube, dim=(0, 2)), x.detach().half().softmax(dim=0, dtype=t.float32)
        x.norm(), x.norm(dim=1, keepdim=True), t.norm(x, p=1, dim=0), t.linalg.norm(x, dim=1), x.cumsum(dim=1)
    """,
    "order": """
        x.sort(dim=1), t.sort(x, dim=0, descending=True), x.argsort(dim=0), x.topk(2, dim=0).indices, x * 1
        t.nonzero(tied > 2, as_tuple=False), (tied > 2).nonzero(as_tuple=True)
    """,
    "shapes": """
        t.cat([x, y], dim=1), t.cat((x, y), axis=-1), t.cat([t.zeros(0), x], 1), t.stack([x, y], dim=1)
        x.chunk(3, dim=1), t.chunk(x, 2), x[:0].chunk(2), x.split(3, 1), x.split([1, 0, 2]), t.split(x, 3, dim=1)
        x.unbind(1), x.narrow(1, -3, 2), t.flatten(cube, 1), x.unflatten(1, (2, -1)), x.t(), x.view_as(x.T)
        cube.squeeze(dim=0), cube.squeeze(dim=(1, 2)), x.unsqueeze(dim=1), t.unsqueeze(x, -1), cube.movedim(0, 2)
        cube.permute(dims=(2, 0, 1)), cube.transpose(dim0=0, dim1=2), x.flip(0, 1), t.flip(x, dims=[1]), x.tile(2, 1)
        t.roll(x, shifts=1, dims=1), x.tril(diagonal=-1), x.diagonal(dim1=1, dim2=0), x[0].expand_as(x)
        x.repeat_interleave(2, dim=1), t.repeat_interleave(x, rows, 0), t.linspace(0, 1, steps=3)
        t.diag_embed(x), t.diag_embed(x, -1, 0, 2), x.select(1, -1), t.tile(x, dims=(1, 2)), x.where(y > 0, y)
    """,
    "indices": """
        x.gather(1, index), t.gather(x, dim=1, index=index[:1]), x.take_along_dim(index[:1], dim=1)
        x.index_select(0, rows), x.index_add(0, rows, y, alpha=2), x.masked_select(y[0] > 0)
        x.scatter(1, index, y[:2, :3]), x.scatter(1, index, 7.0), t.scatter(x, 1, index, value=-1)
        x.scatter_add(0, index % 3, y[:2, :3]), t.scatter_add(x, dim=1, index=index, src=y[:2, :3])
    """,
    "arithmetic": """
        t.rsqrt(x * x), x.add(y, alpha=2), t.sub(x, 3, alpha=0.5), x.mul(y).neg(), x.relu(), x.clamp_min(0), x.ge(y)
        whole.div(2, rounding_mode="trunc"), t.div(whole, -2, rounding_mode="floor"), x.div(0.3, rounding_mode="trunc")
        x.lerp(y, 0.25), t.lerp(x, y, x.sigmoid()), x.addcmul(x, y, value=2), t.addcdiv(x, x, y.exp(), value=-1)
        t.rsqrt(t.tensor([0.0, -0.0, -1.0, t.inf, -t.inf])), whole.rsqrt()
        x.mm(y.T), t.bmm(cube, cube.mT), t.fft.rfft(x, dim=0).abs()
    """,
    "in place": """
        (x * 1).mul_(y).add_(x, alpha=3).div_(2).clamp_(min=-1).addcmul_(x, y).lerp_(y, 0.75)
        (x * 1).masked_fill_(y > 0, 2.0), t.zeros_like(x).scatter_(1, index, 1.0), (x * 1).index_add_(0, rows, y)
        (a := x * 1)[1:].exp_(), a
        t.flip(a := x * 1, dims=[0]).add_(1), a.diag().add_(1), t.diag(a, diagonal=1).add_(1), a, scalar.flip(0)
    """,
    "types": """
        x.long(), x.to(t.int32), whole.to(x), whole.type_as(x), whole.bool(), x.to("cpu", t.float16), x.detach().cpu()
        x.new_zeros(2, 3), whole.new_ones((2,)), x.new_full((2,), 3), x.new_tensor([1, 2]), t.ones(2, dtype=t.long)
    """,
}


def leaves(result):
    return [leaf for each in result for leaf in leaves(each)] if isinstance(result, tuple | list) else [result]


def outcome(t, line):
    scope = {name: t.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in ARRAYS.items()}
    inputs = [each for each in scope.values() if each.requires_grad]
    results = leaves(eval(line, {"t": t, **scope}))
    if weighted := [(each.float() * (place + 1)).sum() for place, each in enumerate(results) if each.requires_grad]:
        sum(weighted).backward()
    return [each.detach().numpy() for each in results + [each.grad for each in inputs if each.grad is not None]]


@pytest.mark.parametrize("group", LINES)
def test_lines_of_pytorch(group):
    for line in LINES[group].strip().splitlines():
        for place, (ours, theirs) in enumerate(
            zip(outcome(wg, line.strip()), outcome(torch, line.strip()), strict=True)
        ):
            assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), (line, place)
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, err_msg=f"{line}, result {place}")


def test_numpys_names_keep_numpys_meaning():
    x = wg.tensor([[1.0, 3.0, 2.0, 6.0]])
    assert x.max(1).tolist() == x.max(axis=1).tolist() == [6]
    assert x.var(1).tolist() == [3.5] and wg.median(x).item() == 2.5
    assert [each.shape for each in wg.split(x, 4, 1)] == [(1, 1)] * 4
    assert x.sort() is None and x.tolist() == [[1, 2, 3, 6]]


@pytest.mark.parametrize(
    ("line", "error", "pattern"),
    [
        ("x.var(axis=1, keepdim=True)", TypeError, "var: axis is NumPy's argument and keepdim is PyTorch's"),
        ("x.sum(axis=0, dim=1)", TypeError, "sum: give axis or dim"),
        ("x.gather(1, wg.tensor([[-1]])).numpy()", IndexError, "gather: index -1 is out of range for dim 1"),
        ("x.gather(1, [[0]] * 4)", IndexError, r"gather: an index of shape \(4, 1\) does not fit"),
        ("x.split([1, 1])", ValueError, "split: sizes"),
        ("x.argsort(-1, True)", TypeError, "argsort: kind must be .* give descending by name"),
        ("wg.sort(x, -1, True)", TypeError, "sort: kind must be"),
        ("x.sort(-1, True)", TypeError, "sort: kind must be"),
        ("x.std(False)", TypeError, "std: axis must be an integer, not False"),
        ("x.split(0)", ValueError, "split: sizes"),
        ("x.narrow(0, 2, 2)", IndexError, "narrow: 2 slices from 2"),
        ("x.to('cuda:1')", ValueError, "to: device must be"),
        ("x.long().mul_(0.5)", TypeError, "cannot store a float32 result"),
        ("wg.multinomial(-x, 2).numpy()", ValueError, "categorical"),
    ],
)
def test_errors(line, error, pattern):
    with pytest.raises(error, match=pattern):
        eval(line, {"wg": wg, "x": wg.ones((3, 4))})


def test_draws_follow_the_seed_and_their_arguments():
    def draws():
        wg.manual_seed(3)
        x = wg.randn(500, 2, requires_grad=True)
        filled = wg.empty(1000).normal_(5, 2), wg.empty(1000).uniform_(-3, -1), wg.empty(1000).bernoulli_(0.2)
        return x, wg.rand_like(x), wg.randint(3, (1000,)), wg.randint(4, 7, size=(1000,)), wg.randperm(9), *filled

    first = draws()
    assert first[0].requires_grad and not first[1].requires_grad and wg.randn_like(first[0].half()).dtype == wg.float16
    assert [each.tolist() for each in draws()] == [each.tolist() for each in first]
    np.testing.assert_allclose([each.numpy().mean() for each in first], [0, 0.5, 1, 5, 4, 5, -2, 0.2], atol=0.15)


def test_multinomial_draws_in_proportion_and_repeats_only_if_asked():
    wg.manual_seed(0)
    weights = wg.tensor([6.0, 0.0, 3.0, 1.0]).expand(4000, 4)
    pairs = wg.multinomial(weights, 2).numpy()
    assert (pairs[:, 0] != pairs[:, 1]).all()
    np.testing.assert_allclose(np.bincount(pairs[:, 0]) / 4000, [0.6, 0, 0.3, 0.1], atol=0.03)
    assert (pairs[pairs[:, 0] == 0, 1] == 2).mean() == pytest.approx(0.75, abs=0.03)
    assert wg.multinomial(weights[0], 9, replacement=True).shape == (9,)
