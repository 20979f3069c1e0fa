"""Optimisers whose update is one pass over each parameter, after one tiny kernel for each group."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.graph.modes import enable_grad
from wgtensor.kernels.core import ArrayLike, allocate, as_tensor, converted, dense, feed, filled, overwrite, with_layout
from wgtensor.kernels.tensor_lists import is_whole
from wgtensor.ops.precision import current_half_copy
from wgtensor.optim.optimizer import Optimizer, Params
from wgtensor.optim.parts import as_pairs, from_pairs
from wgtensor.stream import Kernel, Storage, kernel, replays, stream
from wgtensor.stream.settings import Settings, contents

_LANES = 256
_SETTINGS = 8
_SMALL_BYTES = 16 << 20


_storage_of, _capacity_of = attrgetter("_storage"), attrgetter("value.capacity")


@lru_cache(maxsize=4096)
def _update_plan(
    rule: str, shared: tuple[str, ...], outline: tuple[tuple[int, int, tuple[str, ...]], ...]
) -> tuple[Kernel, int, dict[str, int], list[str], list[str]]:
    """The kernel, its groups and parameters, and its names for the gradients and for what it changes.

    `outline` has each parameter's place in its group, its size, and the names of its tensors.
    """
    params: dict[str, int] = {}
    gradients, changed, groups = [], [], 0
    for number, (slot, size, names) in enumerate(outline):
        gradients.append(f"grad{number}")
        changed += [f"{name}{number}" for name in names if name != "grad"]
        vectors = layout.ceil_div(size, 4)
        params |= {f"start{number}": groups, f"vectors{number}": vectors, f"slot{number}": slot}
        groups += layout.ceil_div(vectors, _LANES)
    own = (*gradients, *changed)
    streams, count = own if len(outline) == 1 else (), len(outline)
    update = kernel(
        "optim/update.wgsl", rule, vec4=shared + own, span=4 * _LANES, streams=streams, rule=rule, count=count
    )
    return update, groups, params, gradients, changed


def _launch_update(rule: str, batch: Mapping[int, Mapping[str, Tensor]], shared: Mapping[str, Tensor]) -> None:
    """One kernel for the parameters in `batch`, which has each one's tensors under its place in the group."""
    outline = tuple([(slot, tensors["weight"].size, tuple(tensors)) for slot, tensors in batch.items()])
    update, groups, params, gradient_names, changed_names = _update_plan(rule, tuple(shared), outline)
    gradients = dict(zip(gradient_names, [tensors["grad"] for tensors in batch.values()], strict=True))
    changed = [tensor for tensors in batch.values() for name, tensor in tensors.items() if name != "grad"]
    updates = dict(zip(changed_names, changed, strict=True))
    stream.launch(update, groups, reads={**shared, **gradients}, updates=updates, params=params)


def _launch_complex_update(rule: str, slot: int, tensors: Mapping[str, Tensor], shared: Mapping[str, Tensor]) -> None:
    pairs = {name: as_pairs(each) for name, each in tensors.items()}
    _launch_update(rule, {slot: pairs}, shared)
    for name, each in tensors.items():
        if name != "grad":
            overwrite(each, from_pairs(pairs[name]))


def as_flag(skip: ArrayLike, op: str) -> Tensor:
    """`skip` as a dense bool scalar."""
    flag = as_tensor(skip, op)
    if flag.dtype is not dtypes.bool_:
        raise TypeError(f"{op}: skip must be a bool, not {flag.dtype}")
    if flag.size != 1:
        raise ValueError(f"{op}: skip must be a single bool, not shape {flag.shape}")
    return with_layout(dense(flag), layout.dense(()))


class FusedOptimizer(Optimizer):
    """A group's step counts are one vector on the device. Each `state["step"]` is a view of its element."""

    #: The file under `wgsl/optim` that defines `updated`.
    _rule: ClassVar[str]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        super().__init__(params, defaults)
        self._counts: dict[int, Tensor] = {}

    def _moments(self, options: Mapping[str, Any]) -> tuple[str, ...]:
        """The names of the state tensors that have their parameter's shape."""
        raise NotImplementedError

    def _settings(self, options: Mapping[str, Any]) -> Sequence[float]:
        """`_SETTINGS` numbers for the kernels, of which `schedule.wgsl` reads the first two."""
        raise NotImplementedError

    def _initial_moment(self, options: Mapping[str, Any]) -> float:
        """What the moments hold before the first step."""
        return 0

    def _check_state(self, parameter: Tensor, state: dict[str, Any]) -> None:
        for key, value in state.items():
            shape = () if key == "step" else parameter.shape
            if value is not None and np.shape(value) != shape:
                raise ValueError(f"{self._name}: the state {key!r} has shape {np.shape(value)}, but needs {shape}")

    def step(self, closure: Callable[[], Any] | None = None, *, skip: ArrayLike | None = None) -> Any:
        """Updates the parameters that have a gradient.

        Args:
            closure: Called first, to compute the gradients. `step` returns its result.
            skip: A bool, usually on the device. If it is true, nothing changes, step counts included.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._step(None if skip is None else as_flag(skip, f"{self._name}.step"), None)
        return loss

    def _step(self, skip: Tensor | None, scale: Tensor | None) -> None:
        """Steps with the gradients divided by `scale`."""
        with stream.lock:
            for group in self.param_groups:
                self._check_options(contents(group))
            ready = [self._prepare(number, group) for number, group in enumerate(self.param_groups)]

            def step_groups() -> None:
                for number, (group, gradients) in enumerate(zip(self.param_groups, ready, strict=True)):
                    if gradients:
                        self._step_group(group, gradients, self._counts[number], skip, scale)

            stream.all_or_nothing(step_groups, self._storages())

    def _storages(self) -> list[Storage]:
        """All that a step may write to."""
        parameters = self._parameters()
        states = [each for parameter in parameters for each in self.state.get(parameter, {}).values()]
        storages = [each._storage for each in (*parameters, *states) if isinstance(each, Tensor)]
        return storages + [each.half_copy.storage for each in storages if each.half_copy is not None]

    def _prepare(self, number: int, group: Settings) -> dict[int, Tensor]:
        """The gradients that exist, by their parameter's place in the group. Their state is then complete."""
        parameters, moments = group["params"], self._moments(contents(group))
        replays.guard("the optimiser's options", lambda: self._moments(contents(group)))
        gradients = {slot: gradient for slot, each in enumerate(parameters) if (gradient := each.grad) is not None}
        counts = self._counts.get(number)
        is_sized = counts is not None and counts.size == len(parameters)
        home = counts._storage if counts is not None and is_sized else None
        lacking = [slot for slot in gradients if not self._is_complete(parameters[slot], moments, home, slot)]

        def complete() -> None:
            if not is_sized:
                self._counts[number] = filled((len(parameters),), 0, dtypes.int32)
            for slot in lacking:
                self._complete(parameters[slot], contents(group), self._counts[number][slot, ...], is_zero=not is_sized)

        if lacking:
            replays.outside(complete)
        return gradients

    def _is_complete(self, parameter: Tensor, moments: tuple[str, ...], counts: object, slot: int) -> bool:
        state = self.state.get(parameter, {})
        step = state.get("step")
        if not isinstance(step, Tensor) or step._storage is not counts or step._layout.offset != slot:
            return False
        return all(map(_is_moment, map(state.get, moments), itertools.repeat(parameter)))

    def _complete(self, parameter: Tensor, options: Mapping[str, Any], count: Tensor, is_zero: bool) -> None:
        state, moments, dtype = dict(self.state.get(parameter, {})), self._moments(options), _moment_type(parameter)
        self._check_state(parameter, state)
        # PyTorch's SGD saves no count, and has taken a step if it has a buffer.
        step = state.get("step", int(any(state.get(name) is not None for name in moments)))
        if not (is_zero and isinstance(step, int) and step == 0):
            overwrite(count, as_tensor(step, self._name))
        state["step"] = count
        initial = self._initial_moment(options) * (1 + 1j if dtype is dtypes.complex64 else 1)
        for name in moments:
            if state.get(name) is None:
                state[name] = filled(parameter.shape, initial, dtype)
            elif not _is_moment(state[name], parameter):
                state[name] = converted(as_tensor(state[name], self._name), dtype)
        self.state[parameter].update(state)

    def _step_group(
        self, group: Settings, gradients: dict[int, Tensor], counts: Tensor, skip: Tensor | None, scale: Tensor | None
    ) -> None:
        parameters, moments = group["params"], self._moments(contents(group))
        numbers = np.zeros(_SETTINGS + len(parameters), np.float32)
        numbers[_SETTINGS:][list(gradients)] = 1

        def current() -> np.ndarray:
            options = contents(group)
            self._check_options(options)
            numbers[:_SETTINGS] = self._settings(options)
            return numbers

        settings, plan = feed(current), allocate((len(parameters), 4), dtypes.float32)
        optional = {name: each for name, each in (("skip", skip), ("scale", scale)) if each is not None}
        stream.launch(
            kernel(
                "optim/schedule.wgsl",
                "step_counts",
                vec4=("plan",),
                skips="skip" in optional,
                unscales="scale" in optional,
            ),
            layout.ceil_div(len(parameters), 64),
            reads={"settings": settings, **optional},
            writes={"plan": plan},
            updates={"counts": counts},
            params={"count": len(parameters), "flags": _SETTINGS, "sign": -1.0 if group["maximize"] else 1.0},
        )
        shared, caps = {"settings": settings, "plan": plan}, stream.caps
        batch: dict[int, dict[str, Tensor]] = {}
        bound: set[Storage] = set()
        for slot, gradient in gradients.items():
            parameter = parameters[slot]
            state = self.state[parameter]
            weight = parameter if is_whole(parameter) else converted(parameter)
            tensors = {"weight": weight, "grad": dense(gradient)} | {name: state[name] for name in moments}
            if parameter.dtype is dtypes.complex64:
                _launch_complex_update(self._rule, slot, tensors | {"weight": parameter}, shared)
                continue
            if (half := current_half_copy(weight)) is not None:
                tensors["half"] = half
                replays.note_choice(slot)
            storages = set(map(_storage_of, tensors.values()))
            # A dispatch costs a GPU more than a small parameter does, so those share one.
            is_small = max(map(_capacity_of, storages)) <= min(_SMALL_BYTES, caps.binding_bytes)
            if caps.is_cpu or not is_small or weight is not parameter:
                _launch_update(self._rule, {slot: tensors}, shared)
                if weight is not parameter:
                    overwrite(parameter, weight)
                continue
            if batch and (bound & storages or sum(map(len, (shared, tensors, *batch.values()))) > caps.max_bindings):
                _launch_update(self._rule, batch, shared)
                batch, bound = {}, set()
            batch[slot] = tensors
            bound |= storages
        if batch:
            _launch_update(self._rule, batch, shared)


def _moment_type(parameter: Tensor) -> dtypes.DType:
    return dtypes.complex64 if parameter.dtype is dtypes.complex64 else dtypes.float32


def _is_moment(value: object, parameter: Tensor) -> bool:
    return (
        isinstance(value, Tensor)
        and value.dtype is _moment_type(parameter)
        and value.shape == parameter.shape
        and is_whole(value)
    )
