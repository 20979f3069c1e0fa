"""The functions behind the layers and losses, for use without a module."""

from wgtensor._released import publish
from wgtensor.ops.math.exponentials import sigmoid
from wgtensor.ops.math.trigonometry import tanh
from wgtensor.ops.neural.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softplus,
)
from wgtensor.ops.neural.attention import packed_self_attention, scaled_dot_product_attention
from wgtensor.ops.neural.batch_norm import batch_norm
from wgtensor.ops.neural.convolution import conv1d, conv2d, conv3d
from wgtensor.ops.neural.cross_entropy import cross_entropy, linear_cross_entropy
from wgtensor.ops.neural.dropout import dropout, dropout1d, dropout2d, dropout3d
from wgtensor.ops.neural.embedding import embedding
from wgtensor.ops.neural.grid_sampling import affine_grid, grid_sample
from wgtensor.ops.neural.group_norm import group_norm, instance_norm
from wgtensor.ops.neural.interpolation import interpolate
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
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from wgtensor.ops.neural.rearranging import fold, pad, pixel_shuffle, pixel_unshuffle, unfold
from wgtensor.ops.neural.rotary import rotary_embedding
from wgtensor.ops.neural.similarity import cosine_similarity, normalize
from wgtensor.ops.neural.softmax import log_softmax, softmax
from wgtensor.ops.neural.transposed_convolution import conv_transpose1d, conv_transpose2d, conv_transpose3d
from wgtensor.ops.products.matmul import linear

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "fold",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "linear_cross_entropy",
    "log_loss",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "packed_self_attention",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
    "unfold",
]
publish(__name__)
