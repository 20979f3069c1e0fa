"""Functions that turn functions into their derivatives or batched forms, as `torch.func` does."""

from wgtensor import _released
from wgtensor.transforms.differentiation import grad, grad_and_value, jvp, vjp
from wgtensor.transforms.jacobians import hessian, jacfwd, jacrev
from wgtensor.transforms.stateless import functional_call
from wgtensor.transforms.vectorization import vmap

__all__ = ["functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "vjp", "vmap"]

_released.publish(__name__)
