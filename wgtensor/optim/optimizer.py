"""What every optimiser shares: parameter groups, and state that can be saved."""

from __future__ import annotations

import copy
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor._tensor.gradients import clear_gradients
from wgtensor.kernels.core import as_tensor, converted, overwrite
from wgtensor.stream import replays
from wgtensor.stream.settings import Settings, as_settings

Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


class Optimizer:
    """The base of the optimisers. For one of your own, define `step` and update tensors in place.

    Args:
        params: Tensors, or dicts that each hold `"params"` and the options that differ from `defaults`.

    Attributes:
        param_groups: Those dicts, filled in. Options such as `"lr"` may be changed at any time.
        state: A dict of tensors for each parameter, made by its first step.
    """

    #: The loaded rates that a schedule's constructor has since changed. Loading the schedule brings them back.
    _resumed_rates: list[float] | None = None

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        replays.note_new_state(self)
        self.defaults = defaults
        self.param_groups: list[Settings] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._check_options(defaults)
        given = self._as_list(params)
        if not given:
            raise ValueError(f"{self._name}: got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        replays.note_new_state(self)
        vars(self).update(state, param_groups=list(map(as_settings, state["param_groups"])))

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _as_list(self, params: Any) -> list[Any]:
        # A set's order changes from run to run, and saved state is matched by position.
        if isinstance(params, Tensor | set | dict) or not isinstance(params, Iterable):
            raise TypeError(f"{self._name}: needs a list such as model.parameters(), not {type(params).__name__}")
        return list(params)

    def _check_options(self, options: Mapping[str, Any]) -> None:
        """Raises if a group's options are invalid."""

    def _check_range(self, name: str, value: float, limit: float = math.inf) -> None:
        if not 0 <= value < limit:
            bound = "finite" if limit == math.inf else f"less than {limit}"
            raise ValueError(f"{self._name}: {name} must be at least 0 and {bound}, not {value}")

    def _check_state(self, parameter: Tensor, state: dict[str, Any]) -> None:
        """Raises if loaded state does not suit its parameter."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters with options of their own, such as layers that were frozen so far."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"{self._name}: a parameter group must be a dict with the key 'params'")
        given = param_group["params"]
        taken = {id(each) for each in self._parameters()}
        members: dict[int, Tensor] = {}
        for each in [given] if isinstance(given, Tensor) else self._as_list(given):
            parameter = each[1] if isinstance(each, tuple) and len(each) == 2 else each
            if not isinstance(parameter, Tensor) or not dtypes.has_gradients(parameter.dtype):
                kind = parameter.dtype if isinstance(parameter, Tensor) else type(parameter).__name__
                raise TypeError(f"{self._name}: can only optimise float or complex tensors, not {kind}")
            if not parameter.is_leaf or parameter._layout.is_broadcast:
                raise ValueError(f"{self._name}: cannot optimise a non-leaf tensor, or a broadcast view")
            if id(parameter) in taken:
                raise ValueError(f"{self._name}: a parameter of shape {parameter.shape} is in more than one group")
            if id(parameter) in members:
                warnings.warn(f"{self._name}: a group has duplicate parameters; each is updated once", stacklevel=3)
            members[id(parameter)] = parameter
        group = Settings(self.defaults | param_group, params=list(members.values()))
        self._check_options(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient."""
        raise NotImplementedError(f"{self._name} has no step method")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops every parameter's gradient, or fills it with zeros, which is slower."""
        clear_gradients(self._parameters(), set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """`"state"` and `"param_groups"`, with parameters numbered in order. The tensors are not copies."""
        numbers = {id(parameter): number for number, parameter in enumerate(self._parameters())}
        state = {numbers[id(each)]: dict(self.state[each]) for each in self._parameters() if self.state.get(each)}
        groups = [{**group, "params": [numbers[id(each)] for each in group["params"]]} for group in self.param_groups]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copies in a `state_dict`, whose tensors may be arrays. One that does not fit raises and changes nothing."""
        op = f"{self._name}.load_state_dict"
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(f"{op}: needs a dict with the keys 'state' and 'param_groups'")
        saved_groups = state_dict["param_groups"]
        sizes, saved_sizes = ([len(group["params"]) for group in each] for each in (self.param_groups, saved_groups))
        if sizes != saved_sizes:
            raise ValueError(f"{op}: the saved groups have {saved_sizes} parameters, but these have {sizes}")
        options = [
            {**self.defaults, **copy.deepcopy(dict(saved)), "params": group["params"]}
            for group, saved in zip(self.param_groups, saved_groups, strict=True)
        ]
        for each in options:
            # A finished `OneCycleLR` can leave a rate just below zero, which only a further step refuses.
            self._check_options((each | {"lr": abs(each["lr"])}) if "max_lr" in each else each)
        # JSON turns the numbers into strings.
        saved_states = {str(number): state for number, state in state_dict["state"].items()}
        numbers = [number for group in saved_groups for number in group["params"]]
        states = [{key: _held(value, op) for key, value in saved_states.get(str(n), {}).items()} for n in numbers]
        for parameter, state in zip(self._parameters(), states, strict=True):
            self._check_state(parameter, state)

        self._resumed_rates = None
        for group, each in zip(self.param_groups, options, strict=True):
            group.clear()
            group.update(each)
        for parameter, state in zip(self._parameters(), states, strict=True):
            old = self.state.pop(parameter, {})
            if state:
                self.state[parameter] = {key: _stored(value, old.get(key), op) for key, value in state.items()}

    def __repr__(self) -> str:
        groups = [
            ", ".join(f"{key}={len(value) if key == 'params' else value}" for key, value in group.items())
            for group in self.param_groups
        ]
        return f"{self._name}({'; '.join(groups)})"


def _held(value: Any, op: str) -> Any:
    if isinstance(value, Tensor):
        return value
    return dtypes.host_array(value, None, op) if hasattr(value, "__array__") else copy.deepcopy(value)


def _stored(value: Any, old: Any, op: str) -> Any:
    """A copy of `value`, in the tensor `old` if that fits, since recordings may use it."""
    if not hasattr(value, "shape"):
        return value
    if not isinstance(old, Tensor) or old.shape != value.shape:
        return converted(value) if isinstance(value, Tensor) else as_tensor(value, op)
    overwrite(old, as_tensor(value, op), op)
    return old
