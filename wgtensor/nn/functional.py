"""The functions behind the layers and losses, for use without a module."""

from wgtensor._released import publish
from wgtensor.ops.math.exponentials import sigmoid
from wgtensor.ops.math.trigonometry import tanh
from wgtensor.ops.neural.activations import elu, gelu, leaky_relu, relu, silu, softplus
from wgtensor.ops.neural.attention import packed_self_attention, scaled_dot_product_attention
from wgtensor.ops.neural.batch_norm import batch_norm
from wgtensor.ops.neural.convolution import conv1d, conv2d
from wgtensor.ops.neural.cross_entropy import cross_entropy, linear_cross_entropy
from wgtensor.ops.neural.dropout import dropout
from wgtensor.ops.neural.embedding import embedding
from wgtensor.ops.neural.losses import (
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
from wgtensor.ops.neural.normalization import layer_norm, rms_norm
from wgtensor.ops.neural.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from wgtensor.ops.neural.rotary import rotary_embedding
from wgtensor.ops.neural.softmax import log_softmax, softmax
from wgtensor.ops.products.matmul import linear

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
publish(__name__)
