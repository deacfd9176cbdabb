"""One call of each kind of kernel, for the promises that every function makes."""

from collections import namedtuple

import numpy as np
from reference import ACTIVATIONS, BACKWARD, BINARY, FORWARD
from samples import random

import pykernels as pk

Q8 = pk.QuantType(np.int8, 0.05, -3)
QU8 = pk.QuantType(np.uint8, 0.11, 120)
Q16 = pk.QuantType(np.int16, 0.0003, 11)

FUSED = {
    "swiglu": pk.fuse(lambda gate, up: pk.silu(gate) * up),
    "add_norm": pk.fuse(lambda x, residual: pk.layer_norm(x + residual)),
}


class Call(namedtuple("Call", "name types options", defaults=({},))):
    @property
    def function(self):
        return FUSED.get(self.name) or getattr(pk, self.name)

    def operands(self, shape):
        operands = [random(shape, dtype, seed) for seed, dtype in enumerate(self.types)]
        if "rounding" in self.options:
            operands[1] = np.asarray(operands[1] >> 4 * operands[1].itemsize | 1)
        return operands

    def __call__(self, *operands, **options):
        return self.function(*operands, **self.options, **options)

    def __str__(self):
        parts = [self.name, *self.types, *self.options.values()]
        return "-".join(f"q{np.dtype(p.storage)}" if isinstance(p, pk.QuantType) else str(p) for p in parts)


EVERY_FLOAT32 = [
    *(Call(activation.name, ["float32"], activation.options) for activation in ACTIVATIONS.values()),
    *(Call(name, ["float32"] * 2) for name in [*BINARY, "power"]),
]
ELEMENTWISE = [
    Call("gelu", ["float32"]),
    Call("exp", ["float64"]),
    Call("silu", ["float16"]),
    Call("tanh", ["bfloat16"]),
    Call("sigmoid", ["int16"]),
    Call("abs", ["int8"]),
    Call("tanh", [Q8]),
    Call("sigmoid", [Q16]),
    Call("subtract", ["float32", "float32"]),
    Call("multiply", ["float16", "float64"]),
    Call("add", ["uint8", "uint8"], {"saturate": True}),
    Call("multiply", ["int64", "int64"], {"saturate": True}),
    Call("maximum", ["int16", "int32"]),
    Call("divide", ["int32", "int32"], {"rounding": "floor"}),
    Call("add", [Q8, QU8], {"dtype": QU8}),
    Call("less", ["float32", "float32"]),
    Call("greater", ["int16", "int16"], {"as_mask": True}),
    Call("where", ["bool", "float32", "float32"]),
    Call("cast", ["float32"], {"dtype": "float16"}),
    Call("cast", ["float64"], {"dtype": "int16"}),
    Call("quantize", ["float32"], {"dtype": Q8}),
    Call("dequantize", [QU8]),
    Call("swiglu", ["float32", "float16"]),
]
ROWWISE = [
    *(Call(name, ["float32"]) for name in FORWARD),
    *(Call(name, ["float32"] * 2) for name in BACKWARD),
    Call("softmax", ["float32"], {"axis": 0}),
    Call("softmax", ["float64"]),
    Call("log_softmax", ["float16"]),
    Call("softmax", [Q8]),
    Call("log_softmax", ["float32"], {"dtype": QU8, "axis": 0}),
    Call("layer_norm", ["float32"]),
    Call("rms_norm", ["bfloat16"]),
    Call("l2_normalize", ["float64"], {"axis": 0}),
    Call("add_norm", ["float32"] * 2),
]
