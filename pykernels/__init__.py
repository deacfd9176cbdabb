"""Fast, accurate neural-network kernels for NumPy arrays."""

from ._arrays.blocked import BlockedArray, from_blocked, to_blocked
from ._arrays.quantized import QuantizedArray, QuantType
from ._errors import UnsupportedError
from ._fusion.fused import fuse
from ._ops.activations import (
    abs,
    bounded_relu,
    clip,
    elu,
    erf,
    exp,
    gelu,
    hardsigmoid,
    hardswish,
    identity,
    leaky_relu,
    linear,
    log,
    mish,
    relu,
    round,
    sigmoid,
    silu,
    softplus,
    sqrt,
    square,
    swish,
    tanh,
)
from ._ops.axis import (
    l2_normalize,
    layer_norm,
    log_softmax,
    log_softmax_backward,
    logsumexp,
    rms_norm,
    softmax,
    softmax_backward,
)
from ._ops.binary import (
    add,
    bias_add,
    divide,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    maximum,
    minimum,
    multiply,
    not_equal,
    power,
    prelu,
    squared_difference,
    subtract,
    where,
)
from ._ops.conversion import calibrate, cast, dequantize, quantize
from ._ops.plans import Plan, Spec, plan
from ._runtime.config import show_config
from ._runtime.targets import available_targets, target
from ._runtime.team import get_num_threads
from ._version import __version__

__all__ = [
    "BlockedArray", "Plan", "QuantType", "QuantizedArray", "Spec", "UnsupportedError", "__version__", "abs", "add",
    "available_targets", "bias_add", "bounded_relu", "calibrate", "cast", "clip", "dequantize", "divide", "elu",
    "equal", "erf", "exp", "from_blocked", "fuse", "gelu", "get_num_threads", "greater", "greater_equal", "hardsigmoid",
    "hardswish", "identity", "l2_normalize", "layer_norm", "leaky_relu", "less", "less_equal", "linear", "log",
    "log_softmax", "log_softmax_backward", "logsumexp", "maximum", "minimum", "mish", "multiply", "not_equal", "plan",
    "power", "prelu", "quantize", "relu", "rms_norm", "round", "show_config", "sigmoid", "silu", "softmax",
    "softmax_backward", "softplus", "sqrt", "square", "squared_difference", "subtract", "swish", "tanh", "target",
    "to_blocked", "where",
]  # fmt: skip
