"""Picks the next token from logits, in few kernels, since a GPU waits between each two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import wgtensor as wg
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import compute
from wgtensor.kernels.generator import BITS
from wgtensor.layout import Layout, dense
from wgtensor.models._config import is_integer, is_number
from wgtensor.ops.raw import draw

# Lower temperatures sample the likeliest token anyway, and dividing by them could overflow.
# Higher ones make all tokens as likely anyway, and could be infinite in float32.
_COLDEST, _HOTTEST = 1e-10, 1e30


@dataclass(frozen=True)
class Sampler:
    """Picks a token from each row of logits, with transformers' order of temperature, top-k and top-p."""

    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None

    @classmethod
    def checked(cls, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampler:
        for name, value, is_valid, wanted in (
            ("temperature", temperature, is_number(temperature) and temperature >= 0, "a number of at least 0"),
            ("top_k", top_k, is_integer(top_k) and top_k >= 0, "a positive integer, or 0 for no limit"),
            ("top_p", top_p, is_number(top_p) and 0 < top_p <= 1, "above 0 and at most 1"),
            ("seed", seed, is_integer(seed) and 0 <= seed < 2**64, "an integer from 0 to 2**64 - 1"),
        ):
            if value is not None and not is_valid:
                raise ValueError(f"generate: {name} must be {wanted}, not {value!r}")
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None and seed is None else 1
        if temperature < _COLDEST or top_k == 1:
            return cls()
        return cls(
            float(min(temperature, _HOTTEST)),
            int(top_k) if top_k else None,
            None if top_p in (None, 1) else float(top_p),
        )

    def __call__(self, logits: Tensor) -> Tensor:
        """A token for each row of (B, vocabulary) logits, or -1 where the largest is not finite."""
        count = logits.shape[-1]
        tokens: Tensor | Layout
        if self.top_k is None and self.top_p is None:
            tokens, peak = dense((count,)), logits.max(axis=-1, keepdims=True)
        else:
            logits, tokens = wg.topk(logits, min(self.top_k or count, count))
            peak = logits[:, :1]
        scores, best = logits, peak
        if self.temperature:
            scores = self._noisy(logits, peak)
            best = scores.max(axis=-1, keepdims=True)
        code = "select(-1, select(count, token, score == best), is_finite(peak))"
        chosen = compute("generate", code, wg.int32, score=scores, best=best, peak=peak, token=tokens, count=count)
        return chosen.min(axis=-1)

    def _noisy(self, logits: Tensor, peak: Tensor) -> Tensor:
        """Scores with Gumbel noise, whose largest is a sample. With `top_p`, the logits must be in falling order."""
        scores = compute("generate", "(x - peak) / heat", wg.float32, x=logits, peak=peak, heat=self.temperature)
        if self.top_p is not None:
            weights = wg.exp(scores)
            totals = wg.cumulative_sum(weights, axis=-1)
            code = "select(minus_infinity(), score, total - weight < share * whole)"
            sums = {"weight": weights, "total": totals, "whole": totals[:, -1:]}
            scores = compute("top_p", code, wg.float32, score=scores, share=max(self.top_p, 1e-30), **sums)
        return draw("generate", f"score + random_gumbel({BITS})", wg.float32, scores.shape, score=scores)
