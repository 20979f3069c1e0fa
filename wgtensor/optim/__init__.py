"""Optimisers, learning-rate schedules, weight averaging and loss scaling. Their state lives on the device."""

from wgtensor._released import publish
from wgtensor.optim import lr_scheduler, swa_utils
from wgtensor.optim.adagrad import Adagrad
from wgtensor.optim.adam import Adam, AdamW
from wgtensor.optim.grad_scaler import GradScaler
from wgtensor.optim.lbfgs import LBFGS
from wgtensor.optim.optimizer import Optimizer
from wgtensor.optim.rmsprop import RMSprop
from wgtensor.optim.sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "GradScaler",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
publish(__name__)
