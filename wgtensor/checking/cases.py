"""Compares a function of tensors, and its gradients, with the same function in NumPy."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wgtensor._tensor import Tensor
from wgtensor.dtypes import DType, float16, float32
from wgtensor.layout import Shape
from wgtensor.ops.arrays.creation import tensor
from wgtensor.stream import stream

#: Far above any driver's rounding, and far below what a wrong kernel does.
_TOLERANCES = {float32: 2e-4, float16: 1e-2}
_DIRECTIONS = 2
_STEP = 1e-6


@dataclass(frozen=True)
class Case:
    """`function` takes random tensors of `shapes`, and `reference` takes the same values as float64 arrays."""

    name: str
    function: Callable[..., Tensor]
    reference: Callable[..., Any]
    shapes: tuple[Shape, ...]
    dtype: DType = float32
    with_gradients: bool = False

    def _random(self, shape: Shape, purpose: str) -> np.ndarray:
        rng = np.random.default_rng(zlib.crc32(f"{self.name} {purpose}".encode()))
        return rng.standard_normal(shape).astype(self.dtype).astype(np.float64)

    @cached_property
    def _inputs(self) -> list[np.ndarray]:
        return [self._random(shape, f"input {number}") for number, shape in enumerate(self.shapes)]

    @cached_property
    def _expected(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self.reference(*self._inputs), np.float64)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self._random(self._expected.shape, "weights")

    @cached_property
    def _slopes(self) -> list[tuple[int, np.ndarray, float]]:
        """For each input, the weighted result's slope along random directions, by finite differences."""
        slopes = []
        for number, x in enumerate(self._inputs):
            for turn in range(_DIRECTIONS):
                direction = self._random(x.shape, f"direction {number} {turn}")
                above, below = (
                    self.reference(*self._inputs[:number], x + step * direction, *self._inputs[number + 1 :])
                    for step in (_STEP, -_STEP)
                )
                slopes.append((number, direction, float(np.sum((above - below) * self._weights)) / (2 * _STEP)))
        return slopes

    def start(self) -> list[Any]:
        """Queues the work, and gives the result and the gradients. Kernels that are queued together compile at once."""
        inputs = [tensor(each.astype(self.dtype), requires_grad=self.with_gradients) for each in self._inputs]
        result = self.function(*inputs)
        if not self.with_gradients:
            return [result]
        result.backward(tensor(self._weights.astype(result.dtype)))
        return [result.detach(), *[each.grad for each in inputs]]

    def is_right(self, started: list[Tensor]) -> bool:
        # A fault that the program's own work has left is for the program's own readback.
        stream.expects_fault = False
        result, *gradients = (each.numpy().astype(np.float64) for each in started)
        tolerance, expected = _TOLERANCES[self.dtype], self._expected
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if result.shape != expected.shape or not np.allclose(result, expected, 0, tolerance * largest, equal_nan=True):
            return False
        return not gradients or all(
            abs(np.sum(gradients[number] * direction) - slope) <= tolerance * np.linalg.norm(gradients[number]) < np.inf
            for number, direction, slope in self._slopes
        )
