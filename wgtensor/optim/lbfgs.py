"""L-BFGS. Vectors stay on the device, and only the numbers that steer the search are read back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import autocast_mode, enable_grad, no_grad, switched
from wgtensor.kernels.core import as_tensor, compute, overwrite
from wgtensor.ops.arrays.creation import zeros_like
from wgtensor.ops.arrays.manipulation import concat
from wgtensor.ops.op import wide
from wgtensor.optim.curvature import Curvature
from wgtensor.optim.line_search import Point, strong_wolfe
from wgtensor.optim.optimizer import Optimizer, Params
from wgtensor.optim.parts import as_pairs, from_pairs
from wgtensor.runtime.interrupts import DeferredInterrupt
from wgtensor.stream import replays, stream

#: A move along which the loss curves upwards by no more than this is not remembered.
_LEAST_CURVATURE = 1e-10


class _Line(NamedTuple):
    """The direction of an iteration, and the gradient where it starts."""

    direction: Tensor
    gradient: Tensor


class _Evaluation(NamedTuple):
    """What a call of the closure gave, besides the numbers of its `Point`."""

    result: Any
    gradient: Tensor
    #: The largest magnitude in the gradient.
    steepness: float
    #: The change of the gradient since the start of the line, times the move and times itself.
    change_by_move: float = 0.0
    change_squared: float = 0.0


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses that are the same at each evaluation. It has one group of parameters.

    Args:
        max_iter: The most iterations in one `step`.
        max_eval: A `step` starts no iteration after this many calls of the closure. The default is `max_iter * 5 // 4`.
        tolerance_grad: A `step` ends when no element of the gradient is larger.
        tolerance_change: A `step` ends when an iteration changes the loss, or every parameter, by less.
        history_size: The number of iterations that are remembered. Each takes two float32 copies of the parameters.
        line_search_fn: None for steps of length `lr`, or "strong_wolfe".

    >>> w = nn.Parameter([0.0, 0.0])
    >>> opt = optim.LBFGS([w], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     opt.zero_grad()
    ...     loss = (w - wg.tensor([1.0, 2.0])).square().sum()
    ...     loss.backward()
    ...     return loss
    >>> opt.step(closure).item(), [round(each, 4) for each in w.tolist()]
    (5.0, [1.0, 2.0])
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        method = {"history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, {"lr": lr, **limits, **tolerances, **method})

    def _check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("lr", "max_iter", "max_eval"):
            self._check_range(name, options[name])
        if not isinstance(size := options["history_size"], Integral) or int(size) < 1:
            raise ValueError(f"{self._name}: history_size must be a positive integer, not {size!r}")
        if (search := options["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"{self._name}: line_search_fn must be None or 'strong_wolfe', not {search!r}")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Raises, since there can be only one group."""
        if self.param_groups:
            raise ValueError(f"{self._name}: takes only one parameter group")
        super().add_param_group(param_group)

    def _check_state(self, parameter: Tensor, state: dict[str, Any]) -> None:
        size = sum(map(_count_of_numbers, self._parameters()))
        if state.get("d") is not None and (shape := tuple(np.shape(state["d"]))) != (size,):
            raise ValueError(f"{self._name}: the state 'd' has shape {shape}, but needs {(size,)}")

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Runs up to `max_iter` iterations, and returns the loss from before them.

        `closure` clears the gradients, computes the loss, calls `backward` and returns the loss. If it raises, the
        parameters and the state are those of the last whole iteration.
        """
        if not callable(closure):
            raise TypeError(f"{self._name}.step: needs a closure that computes the loss and its gradients")
        # No replay could follow what it reads back. This has a captured function run plainly, where it would raise.
        replays.note_new_state(self)
        options, state = self.param_groups[0], self.state[self._parameters()[0]]
        self._check_options(options)
        calls_before = state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        evaluate, tolerance = enable_grad()(closure), options["tolerance_change"]

        def measure(line: _Line | None, step: float) -> Point:
            result = evaluate()
            state["func_evals"] += 1
            return self._measured(result, line, step)

        def calls_left() -> int:
            return int(options["max_eval"]) - (state["func_evals"] - calls_before)

        line, step, curvature = self._remembered(state)
        here = measure(line, step)
        first_result, iterations = here.found.result, int(options["max_iter"])
        for number in range(iterations):
            if here.found.steepness <= options["tolerance_grad"]:
                break
            with _own_arithmetic():
                curvature = _learn(curvature, line, here, options["history_size"])
                gradient = here.found.gradient
                direction = curvature.direction(gradient)
                slope, reach, total = _read((gradient * direction).sum(), abs(direction).max(), abs(gradient).sum())
            step = float(options["lr"]) / (max(total, 1.0) if line is None else 1.0)
            line, start = _Line(direction, gradient), Point(0.0, here.loss, slope, here.found)
            with self._moving_along(direction) as move:

                def probe(step: float, line: _Line = line) -> Point:
                    move(step)
                    return measure(line, step)

                if slope > -tolerance:
                    here = start
                elif options["line_search_fn"]:
                    here = strong_wolfe(probe, start, step, tolerance / reach if reach else math.inf, calls_left())
                    move(here.step)
                elif number + 1 < iterations:
                    here = probe(step)
                else:
                    move(step)
                    here = start._replace(step=step)
                _remember(state, line, here.step, start.loss, curvature)
            if here is start or calls_left() <= 0:
                break
            if reach * here.step <= tolerance or abs(here.loss - start.loss) < tolerance:
                break
        return first_result

    def _measured(self, result: Any, line: _Line | None, step: float) -> Point:
        if result is None or np.size(result) != 1:
            kind = "None" if result is None else f"shape {np.shape(result)}"
            raise TypeError(f"{self._name}.step: the closure must return the loss as one number, not {kind}")
        with _own_arithmetic():
            gradient = _flat([zeros_like(each) if each.grad is None else each.grad for each in self._parameters()])
            steepness = abs(gradient).max() if gradient.size else 0.0
            if line is None:
                loss, steepness = _read(result, steepness)
                return Point(step, loss, 0.0, _Evaluation(result, gradient, steepness))
            change = gradient - line.gradient
            terms = gradient * line.direction, change * (line.direction * step), change * change
            loss, steepness, slope, *products = _read(result, steepness, *(each.sum() for each in terms))
        return Point(step, loss, slope, _Evaluation(result, gradient, steepness, *products))

    @contextmanager
    def _moving_along(self, direction: Tensor) -> Iterator[Callable[[float], None]]:
        """Gives the function that puts the parameters some way from where they are now. An error puts them back."""
        parameters, state = self._parameters(), self.state[self._parameters()[0]]
        with _own_arithmetic():
            origin, iteration = _flat(parameters), state["n_iter"]

        def move(step: float) -> None:
            position = origin + step * direction if step else origin
            stream.all_or_nothing(lambda: _scatter(position, parameters), [each._storage for each in parameters])

        try:
            yield move
        except BaseException:
            if state["n_iter"] == iteration:
                move(0.0)
            raise

    def _remembered(self, state: dict[str, Any]) -> tuple[_Line | None, float, Curvature]:
        """The last iteration's line and step, and what was known before it. Loaded state may hold arrays."""
        if state.get("d") is None:
            return None, 0.0, Curvature()

        def tensors(*values: Any) -> list[Tensor]:
            return [wide(as_tensor(each, self._name)) for each in values]

        moves, changes, scale = tensors(*state["old_stps"]), tensors(*state["old_dirs"]), float(state["H_diag"])
        if state.get("products") is None:
            # PyTorch keeps single rows, and not their products.
            with _own_arithmetic():
                curvature = Curvature.from_rows(moves, changes, scale)
        else:
            curvature = Curvature(moves, changes, tensors(state["products"])[0], scale)
        return _Line(*tensors(state["d"], state["prev_flat_grad"])), float(state["t"]), curvature


def _remember(state: dict[str, Any], line: _Line, step: float, loss: float, curvature: Curvature) -> None:
    with DeferredInterrupt():
        state.update(d=line.direction, t=step, prev_flat_grad=line.gradient, prev_loss=loss, n_iter=state["n_iter"] + 1)
        state.update(old_stps=curvature.moves, old_dirs=curvature.changes)
        state.update(products=curvature.products, H_diag=curvature.scale)


def _learn(curvature: Curvature, line: _Line | None, end: Point, limit: int) -> Curvature:
    product, squared = end.found.change_by_move, end.found.change_squared
    if line is None or not (_LEAST_CURVATURE < product < math.inf and squared > 0):
        return curvature
    move, change = line.direction * end.step, end.found.gradient - line.gradient
    return curvature.extended(move, change, product, product / squared, limit)


@contextmanager
def _own_arithmetic() -> Iterator[None]:
    with no_grad(), switched(autocast_mode, False):
        yield


def _read(*numbers: Any) -> list[float]:
    """One kernel and one readback for all that are tensors."""
    tensors = {f"x{place}": each.reshape(()) for place, each in enumerate(numbers) if isinstance(each, Tensor)}
    code = "0.0"
    for place, name in enumerate(tensors):
        code = f"select({code}, f32({name}), place == {place})"
    found = iter(compute("gather", code, dtypes.float32, place=layout.dense((len(tensors),)), **tensors).tolist())
    return [next(found) if isinstance(each, Tensor) else np.asarray(each, float).item() for each in numbers]


def _count_of_numbers(x: Tensor) -> int:
    return x.size * (2 if x.dtype is dtypes.complex64 else 1)


def _flat(tensors: list[Tensor]) -> Tensor:
    return concat([(as_pairs(x) if x.dtype is dtypes.complex64 else wide(x)).ravel() for x in tensors])


def _scatter(flat: Tensor, parameters: list[Tensor]) -> None:
    end = 0
    for each in parameters:
        start, end = end, end + _count_of_numbers(each)
        part, is_complex = flat[start:end], each.dtype is dtypes.complex64
        overwrite(each, from_pairs(part.reshape((*each.shape, 2))) if is_complex else part.reshape(each.shape))
