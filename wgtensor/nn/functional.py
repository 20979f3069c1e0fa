"""The functions behind the layers and losses, for use without a module."""

from wgtensor.ops.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from wgtensor.ops.cross_entropy import cross_entropy, linear_cross_entropy
from wgtensor.ops.dropout import dropout
from wgtensor.ops.embedding import embedding
from wgtensor.ops.matmul import linear
from wgtensor.ops.normalization import layer_norm, rms_norm
from wgtensor.ops.rotary import rotary_embedding
from wgtensor.ops.softmax import log_softmax, softmax

__all__ = [
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
