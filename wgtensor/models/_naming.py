"""What a model's parameters are called in its files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

HEAD = "lm_head.weight"
#: Where transformers keeps the text model of a model that also sees.
TEXT_PREFIX = "model.language_model."
_TEXT_PART = re.compile(r"^(model\.)?language_model\.")
# Older checkpoints also store the causal mask or the rotary frequencies, which follow from the settings.
_UNUSED = re.compile(
    r".*\.(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)|(model\.)?(vision_tower|multi_modal_projector)\..*"
)


@dataclass(frozen=True)
class Naming:
    """How transformers stores a family's parameters."""

    prefix: str
    #: The token embedding, which a tied head shares.
    embedding: str
    #: The list of blocks.
    blocks: str
    #: The endings of the names of matrices that are stored as (in, out).
    transposed: tuple[str, ...] = ()
    #: Parts of dotted names: each of ours, and what the files have in its place.
    renamed: tuple[tuple[str, str], ...] = ()

    def stored_name(self, name: str) -> str:
        """The name in a file of a parameter or a layer."""
        return ("" if name.startswith("lm_head") else self.prefix) + _replaced(name, self.renamed)

    def own_name(self, key: str) -> str | None:
        """The inverse of `stored_name`, or None for a tensor that a language model does without."""
        if _UNUSED.fullmatch(key):
            return None
        name = _TEXT_PART.sub("", key).removeprefix(self.prefix)
        return _replaced(name, [(theirs, ours) for ours, theirs in reversed(self.renamed)])


def _replaced(name: str, pairs: Iterable[tuple[str, str]]) -> str:
    name = f".{name}."
    for old, new in pairs:
        name = name.replace(f".{old}.", f".{new}.")
    return name[1:-1]
