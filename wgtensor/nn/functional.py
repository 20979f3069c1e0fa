"""The functions behind the layers and losses, for use without a module."""

from wgtensor.ops.activations import elu, gelu, leaky_relu, relu, silu, softplus
from wgtensor.ops.attention import packed_self_attention, scaled_dot_product_attention
from wgtensor.ops.batch_norm import batch_norm
from wgtensor.ops.convolution import conv1d, conv2d
from wgtensor.ops.cross_entropy import cross_entropy, linear_cross_entropy
from wgtensor.ops.dropout import dropout
from wgtensor.ops.embedding import embedding
from wgtensor.ops.exponentials import sigmoid
from wgtensor.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    log_loss,
    mse_loss,
    nll_loss,
    one_hot,
    smooth_l1_loss,
)
from wgtensor.ops.matmul import linear
from wgtensor.ops.normalization import layer_norm, rms_norm
from wgtensor.ops.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from wgtensor.ops.rotary import rotary_embedding
from wgtensor.ops.softmax import log_softmax, softmax
from wgtensor.ops.trigonometry import tanh

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log_loss",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "packed_self_attention",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]
