"""Which of a tokenizer's tokens start, end and stop a text, according to the files beside it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgtensor.models._hub import CONFIG, GENERATION_CONFIG, read_json
from wgtensor.training.data.templates import SETTINGS_FILE

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>")


def settings_in(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def listed_ends(settings: Mapping[str, Any]) -> list[int]:
    ends = settings.get("eos_token_id")
    return [each for each in (ends if isinstance(ends, list) else [ends]) if isinstance(each, int)]


@dataclass(frozen=True)
class SpecialTokens:
    #: Spellings under the names that templates use, such as "eos_token".
    named: dict[str, str]
    #: What the tokenizer puts before every prompt.
    start: list[int]
    end: int | None
    stops: list[int]
    #: The first token with a usual name, whatever the model says. It ended documents in version 1 of the data.
    usual_end: int | None

    @staticmethod
    def of(native: Any, folder: Path) -> SpecialTokens:
        settings = settings_in(folder / "special_tokens_map.json") | settings_in(folder / SETTINGS_FILE)
        spellings = {name: each.get("content") if isinstance(each, dict) else each for name, each in settings.items()}
        named = {name: each for name, each in spellings.items() if name.endswith("_token") and isinstance(each, str)}
        stated = [native.token_to_id(named["eos_token"])] if "eos_token" in named else []
        # A config's default may be an ordinary token of this tokenizer, which ends nothing.
        added = native.get_added_tokens_decoder()
        listed = [each for name in (GENERATION_CONFIG, CONFIG) for each in listed_ends(settings_in(folder / name))]
        stops = [each for each in (*stated, *(token for token in listed if token in added)) if each is not None]
        usual_end = next((each for each in (*map(native.token_to_id, _USUAL_ENDS), *stated) if each is not None), None)
        end = stops[0] if stops else usual_end

        sample = native.encode("a")
        start = sample.ids[: sample.special_tokens_mask.index(0)] if 0 in sample.special_tokens_mask else []
        if end is not None and "eos_token" not in named:
            named |= {
                "eos_token": native.id_to_token(end),
                "bos_token": named.get("bos_token", native.id_to_token(end)),
            }
        if start and "bos_token" not in settings:
            named["bos_token"] = native.id_to_token(start[0])
        return SpecialTokens(named, start, end, list(dict.fromkeys(stops)), usual_end)
