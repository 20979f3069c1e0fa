"""Optimisers, learning-rate schedules and loss scaling. Their state lives on the device."""

from wgtensor._released import publish
from wgtensor.optim import lr_scheduler
from wgtensor.optim.adam import Adam, AdamW
from wgtensor.optim.grad_scaler import GradScaler
from wgtensor.optim.optimizer import Optimizer
from wgtensor.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "GradScaler", "Optimizer", "lr_scheduler"]
publish(__name__)
