"""Checks of a record under the function transforms, against its float64 reference."""

import warnings

import numpy as np

import wgtensor as wg
from tests.ops import harness
from wgtensor import func


class Trial:
    """A call as a function of its float32 arrays, in both wgtensor and the reference."""

    def __init__(self, record, call):
        self.record, self.call, self.arrays = record, call, call.arrays()
        self.places = [place for place, each in enumerate(self.arrays) if each.dtype == np.float32 and each.size]
        self.point = [self.arrays[place] for place in self.places]
        self.random = np.random.default_rng(3)
        self.is_half = any(each.dtype == np.float16 for each in self.arrays)

    def _outputs(self, function, convert, values):
        given = dict(zip(self.places, values, strict=True))
        inputs = [given[place] if place in given else convert(each) for place, each in enumerate(self.arrays)]
        return [each for each in self.call.apply(function, inputs) if np.issubdtype(each.dtype, np.floating)]

    def ours(self, *values):
        # Copies, since an op may write to its argument.
        return self._outputs(self.record.function, wg.tensor, [each.copy() for each in values])

    def reference(self, *moves):
        values = [sum(each, x.astype(np.float64)) for x, *each in zip(self.point, *moves, strict=True)]
        with np.errstate(all="ignore"):
            return self._outputs(self._as_arrays, harness.widened, [np.array(each) for each in values])

    def _as_arrays(self, *args, **kwargs):
        result = self.record.reference(*args, **kwargs)
        return [np.array(each) for each in (result if isinstance(result, tuple | list) else [result])]

    def direction(self):
        """It moves only a few elements, so that a short step along it rarely crosses a kink."""
        found = [np.zeros(each.shape, np.float32) for each in self.point]
        for each in found:
            places = {0, each.size - 1, *self.random.integers(each.size, size=4).tolist()}
            each.flat[list(places)] = self.random.uniform(0.5, 1, len(places)) * self.random.choice(
                [-1, 1], len(places)
            )
        return found

    def assert_close(self, actual, expected, scale=None):
        scale = max(np.abs(expected).max(initial=0) if scale is None else scale, 1.0)
        rtol, atol = (1e-2, 1e-2) if self.is_half else (20 * self.record.rtol, 20 * self.record.atol)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol * scale)


def scaled(direction, step):
    return [step * each.astype(np.float64) for each in direction]


def tensors(arrays):
    return tuple(wg.tensor(each) for each in arrays)


def check_jvp(record, call, step=1e-6):
    trial = Trial(record, call)
    if not trial.point or not trial.reference():
        return
    direction = trial.direction()
    _, changes = func.jvp(trial.ours, tensors(trial.point), tensors(direction))
    above, below = (trial.reference(scaled(direction, each)) for each in (step, -step))
    for change, high, low in zip(changes, above, below, strict=True):
        trial.assert_close(change.numpy(), (high - low) / (2 * step))


def check_second_derivatives(record, call):
    """Of a weighted sum of the results and their squares, which bends even if the op is linear."""
    trial = Trial(record, call)
    if not trial.point or not (centre := trial.reference()):
        return
    weights = harness.weights_like(centre)
    bends = [np.asarray(weight / (1 + each * each), np.float32) for weight, each in zip(weights, centre, strict=True)]

    def terms(results):
        return [y * weight + y * (y * bend) for y, weight, bend in zip(results, weights, bends, strict=True)]

    def loss(*values):
        return sum(each.sum() for each in terms([each.astype(wg.float32) for each in trial.ours(*values)]))

    def mixed_difference(first, second, step):
        corners = [
            terms(trial.reference(scaled(first, a), scaled(second, b))) for a in (step, -step) for b in (step, -step)
        ]
        return sum(((a - b) - (c - d)).sum() for a, b, c, d in zip(*corners, strict=True)) / (4 * step * step)

    first, everything = trial.direction(), tuple(range(len(trial.point)))
    _, pull_back = func.vjp(func.grad(loss, everything), *tensors(trial.point))
    product = [each.numpy() for each in pull_back(tensors(first))]
    estimates = []
    for second in (first, trial.direction(), trial.direction()):
        # A step that crosses a kink gives another answer than a shorter one.
        pairs = [[mixed_difference(first, second, each) for each in (step, step / 2)] for step in (1e-3, 1e-4, 2e-5)]
        wide, narrow = min(pairs, key=lambda pair: abs(pair[0] - pair[1]))
        if abs(wide - narrow) <= 1e-4 * max(abs(narrow), 1):
            parts = np.concatenate([(a * b).ravel() for a, b in zip(product, second, strict=True)], dtype=np.float64)
            estimates.append((parts.sum(), (4 * narrow - wide) / 3, np.abs(parts).sum()))
    assert estimates, "the reference is not smooth here"
    for actual, expected, scale in estimates:
        trial.assert_close(actual, expected, scale)


def check_vmap(record, call, is_mapped):
    """Values against the reference. Each example's gradients against its own run, which is checked elsewhere."""
    arrays = call.arrays()
    other = [
        np.flip(x).copy() if mapped and record.flips(x) else x for x, mapped in zip(arrays, is_mapped, strict=True)
    ]
    examples, axes = (arrays, other, arrays), tuple(-1 if mapped else None for mapped in is_mapped)
    stacked = tensors(np.stack(each, -1) if m else each[0] for m, *each in zip(is_mapped, *examples, strict=True))

    def function(*inputs):
        return call.apply(record.function, inputs)

    def gradients(*inputs):
        places = [place for place, each in enumerate(inputs) if each.dtype == wg.float32]

        def loss(*all_inputs):
            results = function(*all_inputs)
            return sum((y * w).sum() for y, w in zip(results, harness.weights_like(results), strict=True))

        return func.grad(loss, places)(*inputs)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if record.loops else "error", "vmap: ")
        results = func.vmap(function, axes, randomness="same")(*stacked)
        for index, example in enumerate(examples):
            harness.compare_values(record, call.with_arrays(example), [each[index] for each in results])
        trial = Trial(record, call)
        if not record.differentiable or not trial.point or not trial.reference():
            return
        batched = func.vmap(gradients, axes, randomness="same")(*stacked)
        for each, alone in zip(batched, gradients(*tensors(other)), strict=True):
            trial.assert_close(each[1].numpy(), alone.numpy())

        outputs, pull_back = func.vjp(trial.ours, *tensors(trial.point))
        weights = [
            np.stack([each, 1 - each]).astype(y.dtype)
            for each, y in zip(harness.weights_like(outputs), outputs, strict=True)
        ]
        alone = pull_back([each[1] for each in weights])
        for each, expected in zip(func.vmap(pull_back)(weights), alone, strict=True):
            trial.assert_close(each[1].numpy(), expected.numpy())
