"""A model's size from its settings alone, with no device."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from wgtensor.models._lora import checked_targets
from wgtensor.models._storing import check_kind, kind_of
from wgtensor.nn import frozen


def parameter_count(config: Any) -> int:
    outer, block = (sum(map(math.prod, shapes.values())) for shapes in config._shapes())
    return outer + config.num_hidden_layers * block


def weight_bytes(config: Any, weights: str = "float32") -> int:
    """What the parameters take on the device when they are loaded with `weights=`."""
    check_kind(weights)
    outer, block = (
        sum(frozen.weight_bytes(shape, kind_of(shape, is_table, weights)) for shape in shapes.values())
        for shapes, is_table in zip(config._shapes(), (True, False), strict=True)
    )
    return outer + config.num_hidden_layers * block


def lora_parameter_count(config: Any, rank: int, targets: Collection[str] | None = None) -> int:
    """How many parameters `add_lora` would add."""
    layers = [(name.split(".")[-2], shape) for name, shape in config._shapes()[1].items() if len(shape) == 2]
    wanted = checked_targets(targets, (name for name, _ in layers))
    return config.num_hidden_layers * rank * sum(sum(shape) for name, shape in layers if name in wanted)
