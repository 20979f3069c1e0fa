"""The Jacobi iteration behind eigenvalues and singular values, on square float32 stacks with three axes.

Nothing is read back, so every sweep that might be needed is queued. Those after convergence return at once.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from wgtensor.dtypes import float32, uint32
from wgtensor.errors import LinAlgError
from wgtensor.kernels.core import filled, overwrite
from wgtensor.kernels.matrices import identities
from wgtensor.layout import round_up
from wgtensor.stream import Fault, kernel, stream

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor

#: The rows that a workgroup turns. Matrices are padded to a multiple.
_SIDES = (4, 8, 32)


def rotate(op: str, a: Tensor, is_symmetric: bool) -> tuple[Tensor, Tensor]:
    """An orthogonal `basis`, and `basis @ a`, for matrices whose Frobenius norm is about 1.

    If `is_symmetric`, the rows of the basis are eigenvectors. Otherwise the rows of the product are orthogonal.
    """
    count, given, _ = a.shape
    side = next((each for each in _SIDES if given <= each), _SIDES[-1])
    size, sweeps = round_up(given, side), 6 + 2 * given.bit_length()
    basis, images = identities((count, size, size)), filled((count, size, size), 0, float32)
    overwrite(images[:, :given, :given], a)
    updates = {"basis": basis, "images": images, "progress": filled((count, sweeps), 0, uint32)}
    stage = kernel(
        "linalg/jacobi.wgsl",
        "jacobi",
        vec4=("basis", "images"),
        atomic=("progress",),
        side=side,
        is_symmetric=is_symmetric,
    )
    fault = Fault(LinAlgError, f"{op}: the iteration did not converge; check the matrix for NaNs and infinities")
    # The largest singular value is at least four times this floor.
    common = {"size": size, "sweeps": sweeps, "floor": 0.25 / math.sqrt(given)}
    for sweep in range(sweeps):
        for turn in range(2 * size // side - 1):
            stream.launch(
                stage,
                count * size // side,
                updates=updates,
                params=common | {"sweep": sweep, "round": turn},
                flops=6.0 * basis.size * side,
                fault=fault,
            )
    return basis[:, :given, :given], images[:, :given, :given]
