"""Keeps a layer on the shaders that it has while its batches change in length, since a compile stalls a whole step.

A layer's products have two fixed sizes, its weight's, and one that counts the batch's rows. Two things would
otherwise follow that length, and each takes another shader: whether k is split, and the tiling.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache

from wgtensor.kernels.tilings import Choice, Sizes, candidates, estimated_seconds, speeds
from wgtensor.layout import ceil_div
from wgtensor.runtime.capabilities import Capabilities
from wgtensor.runtime.profiles import Tiling

#: More partial results than this are added up by another kernel.
FEW_SPLITS = 32
# A large layer is split at all of these lengths or at none, as suits the longest.
_LENGTHS = range(65, 2049)
_LARGE_WEIGHT = 1 << 19
# That gives way where it would cost each call more than this.
_MOST_LOST_SECONDS = 1e-4
_COMPILE_SECONDS = 0.25


class Layer:
    """The tilings that products with one weight's shape have run on."""

    def __init__(self) -> None:
        self.used: list[Tiling] = []
        #: The time that going without each of the others has cost.
        self.lost: defaultdict[Tiling, float] = defaultdict(float)


@lru_cache(maxsize=4096)
def _layer(caps: Capabilities, identity: Hashable) -> Layer:
    return Layer()


class Chooser:
    """Picks the tiling for each call of one product. `kind` is whatever else decides its shader."""

    def __init__(
        self,
        caps: Capabilities,
        on_matrices: bool,
        sizes: Sizes,
        length_is_k: bool,
        kind: Hashable,
        unpacks: bool = False,
    ) -> None:
        length, longest = (
            (sizes.k, sizes._replace(k=_LENGTHS[-1])) if length_is_k else (sizes.m, sizes._replace(m=_LENGTHS[-1]))
        )
        rates = {} if caps.is_cpu and not on_matrices else speeds(caps, on_matrices, unpacks=unpacks)

        def seconds(choice: Choice) -> float:
            return estimated_seconds(caps, choice, rates[choice.tiling], sizes)

        #: Best first. The sizes alone decide them, so a result never depends on what ran before.
        self.choices = choices = candidates(caps, on_matrices, sizes, unpacks=unpacks)
        if rates and length in _LENGTHS and sizes.batch == 1 and math.prod(sizes) >= _LARGE_WEIGHT * length:
            is_split = candidates(caps, on_matrices, longest, unpacks=unpacks)[0].k_chunk < longest.k
            wanted = range(2, FEW_SPLITS + 1) if is_split else (1,)
            steady = tuple(each for each in choices if ceil_div(sizes.k, each.k_chunk) in wanted)
            if steady and seconds(steady[0]) <= seconds(choices[0]) + _MOST_LOST_SECONDS:
                self.choices = steady
        self._layer = _layer(caps, (on_matrices, longest, kind))
        self._seconds = {tiling: seconds(Choice(tiling, self.choices[0].k_chunk)) for tiling in rates}

    def choose(self, will_repeat: bool) -> Choice:
        """The best choice, or one with the same bits that the layer has used, until that has cost a compile's time."""
        best, layer, seconds = self.choices[0], self._layer, self._seconds
        if best.tiling in layer.used or not seconds:
            return best
        if layer.used and not will_repeat:
            ready = min(layer.used, key=seconds.__getitem__)
            layer.lost[best.tiling] += seconds[ready] - seconds[best.tiling]
            if layer.lost[best.tiling] < _COMPILE_SECONDS:
                return Choice(ready, best.k_chunk)
        layer.used.append(best.tiling)
        return best
