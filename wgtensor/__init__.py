"""An autograd tensor engine on WebGPU."""

import importlib as _importlib
import typing as _typing

from wgtensor import _draws, _einops, _engine, _profile, _released, _serialization, kernels, ops, transforms
from wgtensor._draws import *
from wgtensor._engine import *
from wgtensor._profile import *
from wgtensor._serialization import *
from wgtensor._tensor import Tensor
from wgtensor._tensor.interop import ARRAY_API_VERSIONS as _ARRAY_API_VERSIONS
from wgtensor._version import __version__
from wgtensor.checking import first_use as _first_use
from wgtensor.dtypes import bfloat16, complex64, complex128, float16, float32, float64, int32, int64, uint32
from wgtensor.dtypes import bool_ as bool
from wgtensor.errors import AnomalyError, CaptureError, CompileError, DeviceError
from wgtensor.graph.modes import enable_grad, is_grad_enabled, no_grad
from wgtensor.kernels.tuning import *
from wgtensor.ops.arrays.creation import *
from wgtensor.ops.arrays.editing import *
from wgtensor.ops.arrays.indexing import *
from wgtensor.ops.arrays.indices import *
from wgtensor.ops.arrays.manipulation import *
from wgtensor.ops.arrays.repetition import *
from wgtensor.ops.arrays.searching import *
from wgtensor.ops.arrays.sets import *
from wgtensor.ops.arrays.sorting import *
from wgtensor.ops.datatypes import *
from wgtensor.ops.linalg.polynomials import *
from wgtensor.ops.math.calculus import *
from wgtensor.ops.math.elementwise import *
from wgtensor.ops.math.exponentials import *
from wgtensor.ops.math.logic import *
from wgtensor.ops.math.phases import *
from wgtensor.ops.math.rounding import *
from wgtensor.ops.math.special import *
from wgtensor.ops.math.trigonometry import *
from wgtensor.ops.neural.softmax import *
from wgtensor.ops.precision import *
from wgtensor.ops.products.contractions import *
from wgtensor.ops.products.cross import *
from wgtensor.ops.products.matmul import *
from wgtensor.ops.pytorch.functions import *
from wgtensor.ops.reducing.covariance import *
from wgtensor.ops.reducing.histograms import *
from wgtensor.ops.reducing.nans import *
from wgtensor.ops.reducing.reductions import *
from wgtensor.ops.reducing.scans import *
from wgtensor.ops.reducing.statistics import *
from wgtensor.ops.signal.convolving import *
from wgtensor.ops.signal.spectrograms import *
from wgtensor.ops.signal.windows import *
from wgtensor.ops.views import *
from wgtensor.stream import stream as _stream
from wgtensor.stream.queue import SoftwareAdapterWarning
from wgtensor.transforms.anomaly import *
from wgtensor.transforms.capture import capture
from wgtensor.transforms.custom import *
from wgtensor.transforms.recompute import *

__all__ = [
    "AnomalyError",
    "CaptureError",
    "CompileError",
    "DeviceError",
    "SoftwareAdapterWarning",
    "Tensor",
    "__version__",
    "bfloat16",
    "bool",
    "capture",
    "complex64",
    "complex128",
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
__all__ += _draws.__all__ + _engine.__all__ + _profile.__all__ + _serialization.__all__
__all__ += transforms.anomaly.__all__
__all__ += ops.products.contractions.__all__
__all__ += ops.arrays.creation.__all__
__all__ += transforms.custom.__all__
__all__ += ops.datatypes.__all__
__all__ += ops.math.elementwise.__all__
__all__ += ops.math.exponentials.__all__
__all__ += ops.arrays.indexing.__all__
__all__ += ops.math.logic.__all__
__all__ += ops.arrays.manipulation.__all__
__all__ += ops.products.matmul.__all__
__all__ += ops.precision.__all__
__all__ += ops.pytorch.functions.__all__
__all__ += transforms.recompute.__all__
__all__ += ops.reducing.reductions.__all__
__all__ += ops.arrays.repetition.__all__
__all__ += ops.math.rounding.__all__
__all__ += ops.reducing.scans.__all__
__all__ += ops.arrays.searching.__all__
__all__ += ops.arrays.sets.__all__
__all__ += ops.arrays.editing.__all__
__all__ += ops.arrays.indices.__all__
__all__ += ops.linalg.polynomials.__all__
__all__ += ops.math.calculus.__all__
__all__ += ops.math.special.__all__
__all__ += ops.products.cross.__all__
__all__ += ops.reducing.covariance.__all__
__all__ += ops.reducing.histograms.__all__
__all__ += ops.reducing.nans.__all__
__all__ += ops.neural.softmax.__all__
__all__ += ops.arrays.sorting.__all__
__all__ += ops.reducing.statistics.__all__
__all__ += ops.math.trigonometry.__all__
__all__ += kernels.tuning.__all__
__all__ += ops.views.__all__
__all__ += ops.math.phases.__all__
__all__ += ops.signal.convolving.__all__
__all__ += ops.signal.spectrograms.__all__
__all__ += ops.signal.windows.__all__

# PyTorch's name stays out of `__all__`, where a star import would hide Python's own.
float = float32
__array_api_version__ = _ARRAY_API_VERSIONS[-1]

_stream.first_caps = _first_use.judged
_einops.register()
_released.publish(__name__)
_released.register_old_paths()

_SUBMODULES = (
    "autograd",
    "distributed",
    "distributions",
    "export",
    "fft",
    "func",
    "linalg",
    "models",
    "nn",
    "optim",
    "random",
    "testing",
    "training",
)

# Type checkers would take any misspelt name for an attribute that this provides.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports the larger submodules on first use."""
        if name in _SUBMODULES:
            return _importlib.import_module(f"wgtensor.{name}")
        raise AttributeError(f"module 'wgtensor' has no attribute {name!r}")
