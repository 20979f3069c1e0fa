"""The trainer behind `wgtensor train`, for models, batches, optimisers and losses of your own too."""

from wgtensor._released import publish
from wgtensor.training.api import evaluate, train
from wgtensor.training.data import Batch, ChatFormat, Dataset, load_data, load_tokenizer
from wgtensor.training.loop import Result
from wgtensor.training.reporting import StepReport
from wgtensor.training.settings import Settings

__all__ = [
    "Batch",
    "ChatFormat",
    "Dataset",
    "Result",
    "Settings",
    "StepReport",
    "evaluate",
    "load_data",
    "load_tokenizer",
    "train",
]
publish(__name__)
