"""An autograd tensor engine on WebGPU."""

import importlib as _importlib
import typing as _typing

from wgtensor import _einops, _engine, _profile, _serialization, ops
from wgtensor._capture import capture
from wgtensor._engine import *
from wgtensor._profile import *
from wgtensor._serialization import *
from wgtensor._tensor import Tensor
from wgtensor._version import __version__
from wgtensor.autograd.modes import enable_grad, is_grad_enabled, no_grad
from wgtensor.dtypes import bool_ as bool
from wgtensor.dtypes import float16, float32, float64, int32, int64, uint32
from wgtensor.errors import AnomalyError, CaptureError, CompileError, DeviceError
from wgtensor.ops.anomaly import *
from wgtensor.ops.contractions import *
from wgtensor.ops.creation import *
from wgtensor.ops.custom import *
from wgtensor.ops.datatypes import *
from wgtensor.ops.elementwise import *
from wgtensor.ops.exponentials import *
from wgtensor.ops.indexing import *
from wgtensor.ops.logic import *
from wgtensor.ops.manipulation import *
from wgtensor.ops.matmul import *
from wgtensor.ops.precision import *
from wgtensor.ops.recompute import *
from wgtensor.ops.reductions import *
from wgtensor.ops.repetition import *
from wgtensor.ops.rounding import *
from wgtensor.ops.scans import *
from wgtensor.ops.searching import *
from wgtensor.ops.sets import *
from wgtensor.ops.softmax import *
from wgtensor.ops.sorting import *
from wgtensor.ops.statistics import *
from wgtensor.ops.trigonometry import *
from wgtensor.ops.tuning import *
from wgtensor.ops.views import *
from wgtensor.stream.queue import SoftwareAdapterWarning

__all__ = [
    "AnomalyError",
    "CaptureError",
    "CompileError",
    "DeviceError",
    "SoftwareAdapterWarning",
    "Tensor",
    "__version__",
    "bool",
    "capture",
    "enable_grad",
    "float16",
    "float32",
    "float64",
    "int32",
    "int64",
    "is_grad_enabled",
    "no_grad",
    "uint32",
]
__all__ += _engine.__all__ + _profile.__all__ + _serialization.__all__
__all__ += ops.anomaly.__all__
__all__ += ops.contractions.__all__
__all__ += ops.creation.__all__
__all__ += ops.custom.__all__
__all__ += ops.datatypes.__all__
__all__ += ops.elementwise.__all__
__all__ += ops.exponentials.__all__
__all__ += ops.indexing.__all__
__all__ += ops.logic.__all__
__all__ += ops.manipulation.__all__
__all__ += ops.matmul.__all__
__all__ += ops.precision.__all__
__all__ += ops.recompute.__all__
__all__ += ops.reductions.__all__
__all__ += ops.repetition.__all__
__all__ += ops.rounding.__all__
__all__ += ops.scans.__all__
__all__ += ops.searching.__all__
__all__ += ops.sets.__all__
__all__ += ops.softmax.__all__
__all__ += ops.sorting.__all__
__all__ += ops.statistics.__all__
__all__ += ops.trigonometry.__all__
__all__ += ops.tuning.__all__
__all__ += ops.views.__all__

__array_api_version__ = ops.interop.ARRAY_API_VERSIONS[-1]

_einops.register_when_imported()

_SUBMODULES = ("distributed", "export", "models", "nn", "optim", "random", "testing")

# Type checkers would take any misspelt name for an attribute that this provides.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports the larger submodules on first use."""
        if name in _SUBMODULES:
            return _importlib.import_module(f"wgtensor.{name}")
        raise AttributeError(f"module 'wgtensor' has no attribute {name!r}")
