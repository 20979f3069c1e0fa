"""What a user may say about their data. Each field is named after its flag."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from wgtensor.training.data.text import check_encoding

LAYOUTS = ("text", "messages", "sharegpt", "alpaca", "completion")
#: Goes up whenever the same files would give other tokens, so that a run can resume on those that it began with.
DATA_VERSION = 2


@dataclass(frozen=True)
class DataOptions:
    data: Sequence[str] | None = None
    val_data: Sequence[str] | None = None
    train_tokens: Sequence[str] | None = None
    val_tokens: Sequence[str] | None = None
    encoding: str | None = None
    text_field: str = "text"
    layout: str | None = None
    chat_template: str | None = None
    skip_bad_records: bool = False
    train_on_everything: bool = False
    special_tokens_as_text: bool = False
    #: Whether data that comes with no validation split gives up a part for one.
    hold_out: bool = True
    data_version: int = DATA_VERSION

    def __post_init__(self) -> None:
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.layout not in (None, *LAYOUTS):
            raise ValueError(f"--layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        if self.data_version not in range(1, DATA_VERSION + 1):
            raise ValueError(f"data_version is {self.data_version!r}, but this wgtensor reads 1 to {DATA_VERSION}")
        if self.val_data and self.val_tokens:
            raise ValueError("--val-data and -j both name the validation data; give only one of them")

    @staticmethod
    def of(settings: object) -> DataOptions:
        """The options among the attributes of `settings`. One that is absent or None keeps its default."""
        values = {each.name: getattr(settings, each.name, None) for each in dataclasses.fields(DataOptions)}
        return DataOptions(**{name: value for name, value in values.items() if value is not None})

    @property
    def is_first_version(self) -> bool:
        """Version 1 knew only text and JSON Lines, had no splits of them, and took special tokens as letters."""
        return self.data_version == 1
