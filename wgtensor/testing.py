"""Checks for users' own ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from wgtensor._tensor import Tensor
from wgtensor._tensor.gradients import gradients
from wgtensor.dtypes import canonical, is_float, is_half
from wgtensor.graph.modes import autocast_mode, enable_grad, no_grad, switched
from wgtensor.graph.trees import tensors_in
from wgtensor.kernels import generator
from wgtensor.ops.arrays.creation import tensor
from wgtensor.transforms.differentiation import partly_applied, vjp

__all__ = ["gradcheck"]

# The rounding error allowed for in a function's results: a few units in the last place.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_MAX_ELEMENTS = 128
_RANDOM_DIRECTIONS = 3
# Multiples of `eps`. Short steps suit sharp bends, and long ones suit results that are large and nearly linear.
_STEPS = (1, 2**-3, 2**-6, 2**3)


def _real_outputs(result: Any) -> list[Tensor]:
    """The float tensors in `result`, and the two parts of each complex one."""
    parts = ((each.real, each.imag) if each.dtype.kind == "c" else (each,) for each in tensors_in(result))
    return [each for group in parts for each in group if is_float(each.dtype)]


class _Probe:
    """A function's results, weighted at random and summed, as one input moves."""

    def __init__(self, function: Callable[..., Any], inputs: list[Any], checked: list[int]) -> None:
        self._function, self._inputs = function, inputs
        self._random_state = generator.snapshot()
        self.random = np.random.default_rng(0)
        self.points = {position: tensor(inputs[position]).numpy() for position in checked}
        leaves = {position: tensor(point, requires_grad=True) for position, point in self.points.items()}
        with enable_grad():
            outputs = self._call(leaves)
        if not outputs:
            raise ValueError("gradcheck: the function returned no float tensor")
        self._centre = self._flat(outputs)
        if not np.isfinite(self._centre).all():
            raise ValueError("gradcheck: the function is not finite at these inputs")
        weights = [self.signs(each.shape) * self.random.uniform(0.5, 1.5, each.shape) for each in outputs]
        self._weights = np.concatenate([np.ravel(each) for each in weights])

        found = gradients(outputs, [tensor(each) for each in weights], list(leaves.values()), True, False)
        self.gradients = {
            position: np.zeros(leaf.shape) if each is None else each.numpy()
            for (position, leaf), each in zip(leaves.items(), found, strict=True)
        }

    def signs(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.random.choice([-1.0, 1.0], shape)

    def _call(self, replaced: dict[int, Tensor]) -> list[Tensor]:
        with generator.restored(self._random_state), switched(autocast_mode, False):
            result = self._function(*(replaced.get(position, each) for position, each in enumerate(self._inputs)))
        outputs = _real_outputs(result)
        if any(is_half(each.dtype) for each in outputs):
            raise TypeError(
                "gradcheck: bfloat16 and float16 results are too coarse for finite differences; check in float32"
            )
        return outputs

    @staticmethod
    def _flat(outputs: list[Tensor]) -> np.ndarray:
        return np.concatenate([each.numpy().ravel() for each in outputs], dtype=np.float64)

    def slope(self, position: int, direction: np.ndarray, step: float) -> tuple[float, float]:
        """The derivative along `direction` from four points, and a bound on its error."""
        changes = []
        for distance in (-step, -step / 2, step / 2, step):
            points = self.points | {position: self.points[position] + distance * direction}
            with no_grad():
                changes.append(self._flat(self._call({n: tensor(each) for n, each in points.items()})) - self._centre)
        if not np.isfinite(changes).all():
            return np.nan, np.inf
        far_below, below, above, far_above = np.array(changes) @ self._weights
        wide, narrow = (far_above - far_below) / (2 * step), (above - below) / step
        # Zero for a parabola, and about the jump in slope at a kink.
        kink = (far_above + far_below - 4 * (above + below)) / step
        sizes = (np.abs(self._centre) + np.abs(changes).max(axis=0))[np.any(changes, axis=0)]
        rounding = _ROUNDING * np.linalg.norm(sizes) / step
        return (4 * narrow - wide) / 3, float(abs(wide - narrow) + abs(kink) + rounding)


def _directions(probe: _Probe, point: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each element, or a sample of them and then all at once: in words, as a vector, and the scale of its step."""
    for index in np.linspace(0, point.size - 1, min(point.size, _MAX_ELEMENTS)).round().astype(int):
        direction = np.zeros(point.shape)
        direction.flat[index] = 1
        place = tuple(map(int, np.unravel_index(index, point.shape)))
        yield f"at index {place}", direction, _scale(point.flat[index])
    for _ in range(_RANDOM_DIRECTIONS if point.size > _MAX_ELEMENTS else 0):
        yield "along a random direction", probe.signs(point.shape), _scale(np.abs(point).mean())


def _scale(value: float) -> float:
    """A power of two, which keeps the moved points nearly exact."""
    return 2.0 ** (math.frexp(max(abs(value), 1))[1] - 1)


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 2**-6,
    rtol: float = 5e-3,
    atol: float = 1e-4,
    order: int = 1,
) -> bool:
    """Compares the gradients of `function(*inputs)` with finite differences. Returns True or raises AssertionError.

    The inputs that require a gradient are checked, or every float tensor and array if none does. Differences
    in float32 are noisy, so each one's own error is estimated and allowed for, on top of `atol` and `rtol`.
    `eps` is the first step, relative for values above 1; other steps are tried if that one is in doubt.
    With an `order` of 2, the gradient's own gradients are checked too, and so on.

    >>> from wgtensor.testing import gradcheck
    >>> gradcheck(lambda x: x * x, [wg.tensor([1.0, -2.0], requires_grad=True)])
    True
    """
    if not eps > 0:
        raise ValueError(f"gradcheck: eps must be positive, not {eps}")
    if order < 1:
        raise ValueError(f"gradcheck: order must be at least 1, not {order}")
    inputs = list(inputs) if isinstance(inputs, Sequence) else [inputs]
    if any(isinstance(each, Tensor | np.ndarray) and each.dtype.kind == "c" for each in inputs):
        raise TypeError("gradcheck: takes real inputs; give it the two parts, and join them inside the function")
    floats = [n for n, each in enumerate(inputs) if isinstance(each, Tensor | np.ndarray) and is_float(each.dtype)]
    checked = [n for n in floats if getattr(inputs[n], "requires_grad", False)] or floats
    if not checked:
        raise ValueError("gradcheck: needs at least one float tensor among the inputs")
    if any(is_half(canonical(inputs[position].dtype)) for position in checked):
        raise TypeError(
            "gradcheck: bfloat16 and float16 inputs are too coarse for finite differences; check in float32"
        )
    for reached in range(1, order + 1):
        try:
            _compare(_Probe(function, inputs, checked), checked, eps, rtol, atol)
        except AssertionError as error:
            raise AssertionError(f"{error}, at order {reached}" if reached > 1 else error) from None
        if reached < order:
            function, inputs, checked = _differentiated(function, inputs, checked)
    return True


def _differentiated(
    function: Callable[..., Any], inputs: list[Any], checked: list[int]
) -> tuple[Any, list[Any], list[int]]:
    """The gradients of `function` as a function of its inputs and of weights for its results, and those inputs."""
    count, random = len(inputs), np.random.default_rng(1)

    def floats(*given: Any) -> list[Tensor]:
        return _real_outputs(function(*given))

    def pulled_back(*given: Any) -> Any:
        of_checked, primals = partly_applied("gradcheck", floats, checked, given[:count], {})
        return vjp(of_checked, *primals)[1](list(given[count:]))

    with no_grad(), generator.restored(generator.snapshot()):
        shapes = [each.shape for each in floats(*(tensor(x) if n in checked else x for n, x in enumerate(inputs)))]
    weights = [np.asarray(random.uniform(0.5, 1.5, shape), np.float32) for shape in shapes]
    return pulled_back, inputs + weights, checked + list(range(count, count + len(weights)))


def _compare(probe: _Probe, checked: list[int], eps: float, rtol: float, atol: float) -> None:
    for position in checked:
        for place, direction, scale in _directions(probe, probe.points[position]):
            claimed = float((probe.gradients[position] * direction)[direction != 0].sum())
            slope, error = np.nan, np.inf
            for step in _STEPS:
                estimate = probe.slope(position, direction, eps * step * scale)
                slope, error = min((slope, error), estimate, key=lambda pair: pair[1])
                if abs(claimed - slope) + error <= atol + rtol * abs(slope):
                    break
            if not abs(claimed - slope) <= atol + rtol * abs(slope) + error:
                raise AssertionError(
                    f"gradcheck: the gradient of input {position} {place} is {claimed:.6g}, but finite differences "
                    f"give {slope:.6g} ± {error:.2g} (for the outputs summed with random weights)"
                )
