"""From users' files to batches of tokens."""

from wgtensor.training.data.batches import Batch, Split
from wgtensor.training.data.chats import ChatFormat
from wgtensor.training.data.datasets import Dataset
from wgtensor.training.data.options import DataOptions
from wgtensor.training.data.sources import Source, find_data, load_data
from wgtensor.training.data.tokenizer_lookup import load_tokenizer

__all__ = [
    "Batch",
    "ChatFormat",
    "DataOptions",
    "Dataset",
    "Source",
    "Split",
    "find_data",
    "load_data",
    "load_tokenizer",
]
