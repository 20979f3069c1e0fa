"""The angles of rotary positions, and the ways of stretching them over a longer context."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import nn
from wgtensor._tensor import Tensor
from wgtensor.models._config import is_positive
from wgtensor.models._places import Places

ORIGINAL = "original_max_position_embeddings"
#: For each `rope_type`, the settings that it needs and those that it may have.
_SETTINGS: dict[str, tuple[set[str], set[str]]] = {
    "default": (set(), set()),
    "linear": ({"factor"}, set()),
    "dynamic": ({"factor"}, set()),
    "llama3": ({"factor", "low_freq_factor", "high_freq_factor", ORIGINAL}, set()),
    "yarn": (
        {ORIGINAL},
        {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"},
    ),
    "longrope": ({"short_factor", "long_factor", ORIGINAL}, {"factor", "attention_factor"}),
}


def checked_scaling(given: Mapping[str, Any], rotary_dim: int, positions: int) -> dict[str, Any] | None:
    """`rope_scaling` in one spelling, or None if it changes nothing."""
    kind = given.get("rope_type", given.get("type", "default"))
    if not isinstance(kind, str) or kind not in _SETTINGS:
        raise ValueError(f"rope_type {kind!r} is not implemented, only {', '.join(_SETTINGS)}")
    needed, optional = _SETTINGS[kind]
    values = {name: value for name, value in given.items() if name not in ("rope_type", "type") and value is not None}
    if values.get("partial_rotary_factor") == 1:
        del values["partial_rotary_factor"]
    if ORIGINAL in needed:
        values.setdefault(ORIGINAL, positions)
    if missing := needed - values.keys():
        raise ValueError(f"rope_type {kind!r} needs {', '.join(sorted(missing))}")
    for name, value in values.items():
        if name not in needed | optional:
            raise ValueError(f"the setting {name!r} is not implemented for rope_type {kind!r}")
        if name in ("short_factor", "long_factor"):
            wanted = f"a list of {rotary_dim // 2} positive numbers"
            holds = isinstance(value, list | tuple) and len(value) == rotary_dim // 2 and all(map(is_positive, value))
        elif name == "truncate":
            wanted, holds = "True or False", isinstance(value, bool)
        else:
            wanted, holds = "a positive number", is_positive(value)
        if not holds:
            raise ValueError(f"{name} of rope_type {kind!r} must be {wanted}, not {value!r}")
    if kind == "llama3" and values["high_freq_factor"] <= values["low_freq_factor"]:
        raise ValueError("high_freq_factor must be greater than low_freq_factor")
    return None if kind == "default" else {"rope_type": kind, **values}


class Rotary(nn.Module):
    """Gives the cosines and sines for some positions. A table of them all would take up to hundreds of MiB."""

    frequencies: Tensor
    long_frequencies: Tensor

    def __init__(self, dim: int, theta: float, scaling: Mapping[str, Any] | None, positions: int) -> None:
        super().__init__()
        scaling = scaling or {"rope_type": "default"}
        self.kind = scaling["rope_type"]
        #: The length of the texts that the model was trained on before it was stretched.
        self.original = scaling.get(ORIGINAL, positions)
        self.factor = scaling.get("factor", positions / self.original)
        self.amplitude = _amplitude(scaling, self.factor)
        # Rounded to float32 as they were when the models were trained.
        exponents = np.arange(0, dim, 2, dtype=np.float32) / np.float32(dim)
        frequencies = 1 / (theta ** exponents.astype(np.float64)).astype(np.float32)
        if self.kind == "longrope":
            self.register_buffer("long_frequencies", frequencies / scaling["long_factor"], persistent=False)
            frequencies = frequencies / scaling["short_factor"]
        elif self.kind in ("linear", "llama3", "yarn"):
            kept = _share_kept(scaling, frequencies, theta)
            frequencies = frequencies * (kept + (1 - kept) / self.factor)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, places: Places, count: int) -> tuple[Tensor, Tensor]:
        """Tables that `rotary_embedding` takes for (B, H, `count`, D)."""
        positions, frequencies = places.positions_of(count), self.frequencies
        if self.kind == "longrope":
            is_long = places.text_lengths(positions)[..., None] > self.original
            frequencies = wg.where(is_long, self.long_frequencies, frequencies)
        elif self.kind == "dynamic":
            excess = wg.maximum(places.text_lengths(positions)[..., None] / self.original - 1, 0.0)
            pairs = frequencies.size
            frequencies = frequencies * (1 + self.factor * excess) ** (-wg.arange(pairs) / max(pairs - 1, 1))
        angles = positions[..., None] * frequencies
        angles = angles if angles.ndim == 2 else angles[:, None]
        return wg.cos(angles) * self.amplitude, wg.sin(angles) * self.amplitude


def _share_kept(scaling: Mapping[str, Any], frequencies: np.ndarray, theta: float) -> Any:
    """Pairs that turn often within the original context keep their speed (1), and slow ones are stretched (0)."""
    if scaling["rope_type"] == "linear":
        return 0.0
    if scaling["rope_type"] == "llama3":
        turns = scaling[ORIGINAL] * frequencies / (2 * np.pi)
        return np.interp(turns, (scaling["low_freq_factor"], scaling["high_freq_factor"]), (0, 1))
    pairs = len(frequencies)
    first, last = (
        pairs * math.log(scaling[ORIGINAL] / (2 * math.pi * turns), theta)
        for turns in (scaling.get("beta_fast", 32), scaling.get("beta_slow", 1))
    )
    if scaling.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return 1 - np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)


def _amplitude(scaling: Mapping[str, Any], factor: float) -> float:
    """Yarn and LongRoPE lengthen queries and keys, so that attention stays as sharp over more positions."""
    if "attention_factor" in scaling:
        return float(scaling["attention_factor"])
    stretch = math.log(max(factor, 1))
    if scaling["rope_type"] == "longrope":
        return math.sqrt(1 + stretch / math.log(scaling[ORIGINAL]))
    if scaling["rope_type"] != "yarn":
        return 1.0
    if "mscale" in scaling and "mscale_all_dim" in scaling:
        return float((1 + 0.1 * scaling["mscale"] * stretch) / (1 + 0.1 * scaling["mscale_all_dim"] * stretch))
    return 1 + 0.1 * stretch
