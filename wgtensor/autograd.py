"""Gradients as return values, of any order."""

from wgtensor import _released
from wgtensor._tensor.gradients import grad

__all__ = ["grad"]

_released.publish(__name__)
