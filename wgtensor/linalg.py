"""Linear algebra on the device, in float32, on matrices or on stacks of them along leading axes."""

from wgtensor import _released
from wgtensor.errors import LinAlgError
from wgtensor.ops.linalg.determinants import det, slogdet
from wgtensor.ops.linalg.factoring import cholesky, qr
from wgtensor.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from wgtensor.ops.linalg.products import cross, diagonal, outer, trace
from wgtensor.ops.linalg.ranks import lstsq, matrix_rank, pinv
from wgtensor.ops.linalg.solving import inv, matrix_power, solve, solve_triangular
from wgtensor.ops.linalg.spectra import eigh, eigvalsh, svd, svdvals
from wgtensor.ops.products.contractions import tensordot, vecdot
from wgtensor.ops.products.matmul import matmul
from wgtensor.ops.views import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_released.publish(__name__)
