"""The functions behind the layers and losses, for use without a module."""

from wgtensor.ops.activations import elu, gelu, leaky_relu, relu, sigmoid, silu, softplus, tanh
from wgtensor.ops.embedding import embedding
from wgtensor.ops.rotary import rotary_embedding

__all__ = ["elu", "embedding", "gelu", "leaky_relu", "relu", "rotary_embedding", "sigmoid", "silu", "softplus", "tanh"]
