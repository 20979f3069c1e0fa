"""Data that is ready to train on, and what there is to say about it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path

from wgtensor.training.data.batches import Split, Stream
from wgtensor.training.data.corpus import Tally
from wgtensor.training.data.packing import Examples
from wgtensor.training.data.tokenizers import Tokenizer

_SHOWN_TOKENS = 128
_COUNTS = {
    "spelled": ("special tokens", "{} spelled in the text are those tokens; --special-tokens-as-text keeps letters"),
    "disguised": ("special tokens in messages", "{} stay letters, so that no content can forge a turn"),
    "dropped calls": ("tool calls", "left out of {} answers, as the chat template has no place for them"),
    "dropped messages": ("messages left out", "{}, as the chat template has no place for them"),
}


def describe_tally(tally: Tally) -> dict[str, str]:
    counts = tally.counts
    rows = {"bad records": f"{counts['bad']:,} skipped; the first is {tally.first_bad_record}"} if counts["bad"] else {}
    return rows | {row: text.format(f"{counts[name]:,}") for name, (row, text) in _COUNTS.items() if counts[name]}


@dataclass(frozen=True, eq=False)
class Dataset:
    """What `load_data` gives.

    Attributes:
        kind: "examples" for chats and the like, which are packed whole; else "text" or "tokens", which run on.
        train: The training split.
        val: The validation split, if there is one.
        checksum: Of the training tokens, so that a resumed run notices other data.
    """

    name: str
    kind: str
    train: Split
    val: Split | None
    checksum: int
    #: The largest token, and where it is.
    _largest: tuple[int, str]
    _origins: dict[str, str]
    _tally: Tally

    @property
    def paths(self) -> list[Path]:
        """The files that batches are read from."""
        splits = (self.train, self.val)
        in_streams = [shard.path for each in splits if isinstance(each, Stream) for shard in each.shards]
        return in_streams + [each.path for each in splits if isinstance(each, Examples)]

    def check_vocabulary(self, vocab_size: int) -> None:
        token, place = self._largest
        if token >= vocab_size:
            raise ValueError(
                f"{place}: token {token} is outside the model's vocabulary of {vocab_size}. "
                "Use the tokenizer and the --model that belong together"
            )

    def check_batch(self, rows: int, length: int) -> None:
        """Refuses a shape in which the training split gives no batch."""
        train = self.train
        if isinstance(train, Examples) and not train.count_batches(rows, length):
            raise ValueError(
                f"{self.name}: every example is longer than -t {length}: they have {train.sizes.min()} to "
                f"{train.longest} tokens. Raise -t"
            )
        if isinstance(train, Stream) and not train.count_batches(rows, length):
            raise ValueError(
                f"{self.name}: too small for one batch: {rows} sequences of {length} need {rows * length + 1} training "
                f"tokens in one file, but it has {max(each.count for each in train.shards)}. "
                "Lower -b or -t, or add data"
            )

    def describe(self, length: int) -> dict[str, str]:
        """What was read, passed over and left out, for rows of `length` tokens."""
        rows, counts = {"data": self.name, **self._origins}, self._tally.counts
        rows["tokens"] = f"{self.train.tokens:,} for training, {self.val.tokens if self.val else 0:,} for validation"
        if packed := [each for each in (self.train, self.val) if isinstance(each, Examples)]:
            total, longest = sum(each.tokens for each in packed), max(each.longest for each in packed)
            sizes = [len(each) if isinstance(each, Examples) else 0 for each in (self.train, self.val)]
            rows["examples"] = "{:,} for training, {:,} for validation".format(*sizes)
            rows["trained tokens"] = f"{counts['trained']:,} of {total:,}"
            too_long = sum(each.count_too_long(length) for each in packed)
            rows["too long"] = f"{too_long:,} of {sum(sizes):,} examples"
            if too_long:
                rows["too long"] += f" have more than {length} tokens and are left out; -t {longest} keeps them all"
        return rows | describe_tally(self._tally)

    def example(self, tokenizer: Tokenizer | None) -> str:
        """The first example, or the start of running text, with the tokens that are trained on in [[brackets]]."""
        if isinstance(self.train, Examples):
            ids, trained = (each.tolist() for each in self.train[0])
        else:
            batch = next(iter(self.train.ordered(1, _SHOWN_TOKENS, whole=True)))
            ids = [int(batch.inputs[0, 0]), *batch.targets[0, : batch.trained].tolist()]
            trained = [index > 0 for index in range(len(ids))]
        parts, start = [], 0
        for is_trained, run in itertools.groupby(trained):
            tokens = ids[start : start + len(list(run))]
            text = "".join(tokenizer.decode_stream(tokens, ids[:start])) if tokenizer else " ".join(map(str, tokens))
            parts.append(f"[[{text}]]" if is_trained else text)
            start += len(tokens)
        return "".join(parts)
