import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
from wgtensor import distributions

torch = pytest.importorskip("torch")


def covariance(x, eye):
    return x @ x.mT + eye


# Each takes the module and three tensors of positive numbers, with shapes (2, 3), (3,) and (2, 3, 3), and an identity.
QUICK = {
    "normal": lambda d, a, b, m, eye: d.Normal(a - 1, b),
    "categorical": lambda d, a, b, m, eye: d.Categorical(logits=a * b),
    "bernoulli": lambda d, a, b, m, eye: d.Bernoulli(logits=a - b),
}
SLOW = {
    "categorical of probs": lambda d, a, b, m, eye: d.Categorical(a * b),
    "bernoulli of probs": lambda d, a, b, m, eye: d.Bernoulli(a / (a + b)),
    "one hot": lambda d, a, b, m, eye: d.OneHotCategorical(logits=a * b),
    "laplace": lambda d, a, b, m, eye: d.Laplace(a, b),
    "uniform": lambda d, a, b, m, eye: d.Uniform(-a, b),
    "exponential": lambda d, a, b, m, eye: d.Exponential(a * b),
    "log normal": lambda d, a, b, m, eye: d.LogNormal(a, b / 2),
    "gamma": lambda d, a, b, m, eye: d.Gamma(2 * a, b),
    "beta": lambda d, a, b, m, eye: d.Beta(a + 1, 2 * b),
    "dirichlet": lambda d, a, b, m, eye: d.Dirichlet(3 * a * b),
    "independent": lambda d, a, b, m, eye: d.Independent(d.Normal(a, b), 1),
    "covariance": lambda d, a, b, m, eye: d.MultivariateNormal(a, covariance(m[0], eye)),
    "precision": lambda d, a, b, m, eye: d.MultivariateNormal(b, precision_matrix=covariance(m, eye)),
    "factor": lambda d, a, b, m, eye: d.MultivariateNormal(a, scale_tril=(m * eye.cumsum(0))[:, None]),
    "squashed": lambda d, a, b, m, eye: d.TransformedDistribution(d.Normal(a - 1, b / 3), d.TanhTransform()),
    "chained": lambda d, a, b, m, eye: d.TransformedDistribution(
        d.Normal(b, 0.5), [d.SigmoidTransform(), d.ComposeTransform([d.ExpTransform().inv, d.AffineTransform(1, -a)])]
    ),
    "affine event": lambda d, a, b, m, eye: d.TransformedDistribution(d.Laplace(a, 1), d.AffineTransform(1.0, b, 1)),
}
FAMILIES = QUICK | SLOW
each_family = pytest.mark.parametrize("name", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)])


def leaves(seed, make):
    random = np.random.default_rng(seed)
    arrays = [random.uniform(0.4, 2, shape).astype("f4") for shape in [(2, 3), (3,), (2, 3, 3)]]
    return [make(each).requires_grad_() for each in arrays], make(np.eye(3, dtype="f4"))


def both(name, seed=0):
    """Our distribution and PyTorch's, in float64, each with its leaves."""
    for module, make in ((distributions, wg.tensor), (torch.distributions, lambda x: torch.tensor(x).double())):
        tensors, eye = leaves(seed, make)
        yield FAMILIES[name](module, *tensors, eye), tensors


def assert_close(found, expected, message=""):
    assert found.shape == expected.shape, message
    np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), rtol=2e-5, atol=1e-5, err_msg=message)


def compare(name, measure, ours, theirs, has_gradient=True):
    try:
        expected = measure(theirs[0], lambda x: torch.tensor(x))
    except NotImplementedError:
        with pytest.raises(NotImplementedError):
            measure(ours[0], wg.tensor)
        return
    found = measure(ours[0], wg.tensor)
    assert_close(found, expected, name)
    if has_gradient and expected.requires_grad and expected.isfinite().all():
        weights = np.linspace(0.5, 1, found.size, dtype="f4").reshape(found.shape)
        options = {"retain_graph": True, "allow_unused": True}
        mine = wg.autograd.grad(found, ours[1], wg.tensor(weights), **options)
        for a, b in zip(mine, torch.autograd.grad(expected, theirs[1], torch.tensor(weights), **options), strict=True):
            if b is not None:
                assert_close(wg.zeros(b.shape) if a is None else a, b, f"gradient of {name}")


@each_family
def test_values_and_gradients(name):
    ours, theirs = both(name)
    torch.manual_seed(0)
    x = theirs[0].sample((4,)).numpy().astype("f4").astype("f8")
    assert (ours[0].batch_shape, ours[0].event_shape) == (theirs[0].batch_shape, theirs[0].event_shape)
    assert ours[0].has_rsample == theirs[0].has_rsample
    larger = (2, *ours[0].batch_shape)
    measures = {
        "log_prob": lambda d, tensor: d.log_prob(tensor(x)),
        "expanded": lambda d, tensor: d.expand(larger).log_prob(tensor(x[0])),
        "entropy": lambda d, tensor: d.entropy(),
        "icdf": lambda d, tensor: d.icdf(tensor(np.array([0.01, 0.4, 0.9]))),
        "enumerate_support": lambda d, tensor: d.enumerate_support(),
    }
    attributes = ["mean", "mode", "variance", "stddev", *theirs[0].arg_constraints]
    measures |= {each: lambda d, tensor, each=each: getattr(d, each) for each in attributes}
    for title, measure in measures.items():
        compare(title, measure, ours, theirs, has_gradient=title in ("log_prob", "entropy", "icdf"))
    # PyTorch has no gradient of the gamma's by its concentration.
    compare("cdf", lambda d, tensor: d.cdf(tensor(x)), ours, theirs, has_gradient=name != "gamma")


PAIRS = [(name, name) for name in FAMILIES if name not in ("chained", "affine event")]
PAIRS += [("covariance", "factor"), ("factor", "precision"), ("categorical", "categorical of probs")]
PAIRS += [(name, "normal") for name in ("uniform", "laplace", "exponential", "gamma", "beta")]


@pytest.mark.parametrize(
    ("p", "q"), [pytest.param(*pair, marks=() if set(pair) <= set(QUICK) else pytest.mark.slow) for pair in PAIRS]
)
def test_divergences_and_their_gradients(p, q):
    ours, theirs = (((a[0], b[0]), a[1] + b[1]) for a, b in zip(both(p), both(q, seed=1), strict=True))

    def measure(pair, tensor):
        return (distributions if tensor is wg.tensor else torch.distributions).kl_divergence(*pair)

    compare("kl", measure, ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_distribution(name):
    (ours, _), (theirs, _) = both(name)
    wg.random.seed(0)
    torch.manual_seed(0)
    found, expected = ours.sample((4000,)), theirs.sample((4000,))
    assert found.shape == expected.shape and not found.requires_grad
    assert ours.sample().shape == theirs.sample().shape and ours.sample((0, 2)).shape == (0, 2, *found.shape[1:])
    ks_2samp = pytest.importorskip("scipy.stats").ks_2samp
    # The log-probabilities show whether the parts of an event belong together.
    scores = [theirs.log_prob(each).detach().numpy() for each in (torch.tensor(found.numpy()).double(), expected)]
    for a, b in [(found.numpy(), expected.numpy()), np.round(scores, 4)]:
        assert ks_2samp(a, b, method="asymp").pvalue.min() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "laplace", "uniform", "exponential", "gamma", "dirichlet", "covariance"])
def test_gradients_through_draws_average_to_those_of_the_moments(name):
    (ours, tensors), _ = both(name)
    wg.random.seed(0)
    weights, options = wg.tensor([1.0, -0.5, 2.0]), {"retain_graph": True, "allow_unused": True}
    found = wg.autograd.grad((ours.rsample((40000,)).square() * weights).mean(0).sum(), tensors, **options)
    expected = wg.autograd.grad(((ours.variance + ours.mean.square()) * weights).sum(), tensors, **options)
    for a, b in zip(found, expected, strict=True):
        if b is not None:
            np.testing.assert_allclose(a.numpy(), b.numpy(), atol=0.04 * abs(b).max().item())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["categorical", "uniform", "covariance", "chained"])
def test_copies_and_pickles_score_alike(name):
    (ours, _), _ = both(name)
    x = ours.sample()
    for other in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        np.testing.assert_allclose(other.log_prob(x).numpy(), ours.log_prob(x).numpy(), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Categorical", "Bernoulli"])
def test_probabilities_of_zero_and_one(family):
    def measures(d, tensor):
        p = tensor(np.array([[0, 1], [1, 0], [0.5, 0.5]], "f4")).requires_grad_()
        certain, other = getattr(d, family)(p), getattr(d, family)(p.detach()[[0, 0, 2]])
        scores = certain.log_prob(certain.enumerate_support())
        (scores.sum() + certain.entropy().sum()).backward()
        return scores, certain.entropy(), p.grad, d.kl_divergence(certain, other), d.kl_divergence(other, certain)

    for found, expected in zip(
        measures(distributions, wg.tensor), measures(torch.distributions, torch.tensor), strict=True
    ):
        assert_close(found, expected)


def ppo_loss(library, d, networks, batch, draws=None):
    """A clipped objective for a masked choice and a continuous action, with an entropy bonus and a KL penalty."""
    (actor, log_std), (states, mask, advantages, old_outputs) = networks, batch

    def policy(outputs):
        choice = d.Categorical(logits=library.where(mask, outputs[:, :4], -np.inf))
        return choice, d.Independent(d.Normal(outputs[:, 4:], log_std.exp()), 1)

    new, old = policy(actor(states)), policy(old_outputs)
    draws = draws or [each.sample() for each in old]
    ratio = sum(a.log_prob(x) - b.log_prob(x) for a, b, x in zip(new, old, draws, strict=True)).exp()
    gain = library.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
    extras = sum(0.01 * a.entropy() - 0.1 * d.kl_divergence(b, a) for a, b in zip(new, old, strict=True))
    return -(gain + extras).mean(), draws


def test_a_captured_ppo_update_draws_afresh_and_equals_pytorch(monkeypatch):
    random = np.random.default_rng(0)
    mask = random.random((32, 4)) < 0.6
    mask[:, 0] = True
    arrays = [random.normal(size=(32, 5)), mask, random.normal(size=32), random.normal(size=(32, 6)) / 3]
    arrays = [each if each is mask else each.astype("f4") for each in arrays]
    wg.random.seed(0)
    ours = wg.nn.Linear(5, 6), wg.nn.Parameter(wg.zeros(2))
    theirs = torch.nn.Linear(5, 6), torch.nn.Parameter(torch.zeros(2))
    theirs[0].load_state_dict({name: torch.tensor(each.numpy()) for name, each in ours[0].state_dict().items()})
    optimizer, peer = (lib.optim.SGD([*net[0].parameters(), net[1]], 0.1) for lib, net in ((wg, ours), (torch, theirs)))

    @wg.capture
    def update(*batch):
        optimizer.zero_grad()
        loss, draws = ppo_loss(wg, distributions, ours, batch)
        loss.backward()
        optimizer.step()
        return loss, draws

    # PyTorch's own rule gives NaN gradients for a mask.
    def masked_kl(p, q):
        return (p.probs * torch.where(p.probs > 0, p.logits - q.logits, 0)).sum(-1)

    monkeypatch.setitem(torch.distributions.kl._KL_MEMOIZE, (torch.distributions.Categorical,) * 2, masked_kl)
    choices = set()
    for _ in range(5):
        loss, draws = update(*arrays)
        draws = [torch.tensor(each.numpy()) for each in draws]
        peer.zero_grad()
        expected, _ = ppo_loss(torch, torch.distributions, theirs, map(torch.tensor, arrays), draws)
        expected.backward()
        peer.step()
        assert_close(loss, expected)
        assert mask[np.arange(32), draws[0]].all()
        choices.add(tuple(draws[0].tolist()))
    assert_close(ours[0].weight, theirs[0].weight)
    assert_close(ours[1], theirs[1])
    assert update.is_replaying and len(choices) == 5
