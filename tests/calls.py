"""Calls of every operation and of each kind of kernel, for the promises that every function makes."""

import operator
from collections import namedtuple

import numpy as np
from reference import ACTIVATIONS, BACKWARD, BINARY, FORWARD
from samples import random

import pykernels as pk

Q8 = pk.QuantType(np.int8, 0.05, -3)
QU8 = pk.QuantType(np.uint8, 0.11, 120)
Q16 = pk.QuantType(np.int16, 0.0003, 11)

# The operations that are not functions of the package.
UNNAMED = {
    "swiglu": pk.fuse(lambda gate, up: pk.silu(gate) * up),
    "add_norm": pk.fuse(lambda x, residual: pk.layer_norm(x + residual)),
    "lookup": operator.getitem,
}


class Call(namedtuple("Call", "name types options arrange", defaults=({}, lambda *arrays: arrays))):
    """`arrange` makes the operands from arrays of one shape, which have `types`."""

    @property
    def function(self):
        return UNNAMED.get(self.name) or getattr(pk, self.name)

    @property
    def takes_out(self):
        return self.name not in ("top_k", "pack", "lookup")

    def arrays(self, shape):
        arrays = [random(shape, dtype, seed) for seed, dtype in enumerate(self.types)]
        if "rounding" in self.options:
            arrays[1] = np.asarray(arrays[1] >> 4 * arrays[1].itemsize | 1)
        return arrays

    def operands(self, shape):
        return list(self.arrange(*self.arrays(shape)))

    def __call__(self, *operands, **options):
        return self.function(*operands, **self.options, **options)

    def __str__(self):
        parts = [self.name, *self.types, *(getattr(value, "__name__", value) for value in self.options.values())]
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

# Weights and keys stop at this many rows, so that a layer's work and result grow only as fast as its first operand.
MOST_ROWS = 300


def _dense_on(storage=None, **options):
    """A further array gives the bias."""

    def arrange(x, weight, *others):
        weights = pk.pack(weight[:MOST_ROWS], storage, **options)
        return x, weights, *(other[: len(weights), 0] for other in others)

    return arrange


def _lookup_in(storage):
    return lambda table: (pk.pack(table[:MOST_ROWS], storage), np.arange(len(table)) % MOST_ROWS)


def _many_queries(q, k, v):
    return q, k[:MOST_ROWS], v[:MOST_ROWS]


def _half_as_many_angles(x, cos, sin):
    return x, cos[:, : x.shape[1] // 2], sin[:, : x.shape[1] // 2]


def _conv_on(storage=None, transposes=False):
    """x's rows are the pixels of a line."""

    def arrange(x, weight):
        taps = np.stack([weight[:MOST_ROWS]] * 3, -1)
        return x, pk.pack(taps.swapaxes(0, 1) if transposes else taps, storage, group=None)

    return arrange


LAYERS = [
    Call("dense", ["float32"] * 3, {"activation": pk.gelu}, _dense_on("bfloat16")),
    Call("dense", ["float32"] * 2, {"quantize_input": True}, _dense_on("int4")),
    Call("dense", [QU8, "float32", "int16"], {"dtype": Q8}, _dense_on("int8", group=None)),
    Call("dense", ["float64"] * 2, {}, lambda x, weight: (x, weight[:MOST_ROWS])),
    Call("conv", ["float32"] * 2, {"padding": 1, "activation": pk.gelu}, _conv_on()),
    Call("conv", [QU8, "float32"], {"padding": 1, "dtype": Q8}, _conv_on("int8")),
    Call("conv_transpose", ["float16", "float32"], {"stride": 2}, _conv_on(transposes=True)),
    Call("max_pool", ["float32"], {"window": (3,), "stride": 1, "padding": 1}),
    Call("avg_pool", [Q8], {"window": (3,), "stride": 1, "padding": 1}),
    Call("group_norm", ["float32"], {"groups": 1}),
    Call("attention", ["float32"] * 3, {"causal": True}, _many_queries),
    Call("attention", ["float64"] * 3, {}, _many_queries),  # only float64 shows the last bit of the default scale
    Call("attention", ["float64"] * 3, {"scale": 0.07}, _many_queries),
    Call("attention", ["float32", "float16", "float16"], {"scale": 0.07}, lambda q, k, v: (q[-1:], k, v)),
    Call("rope", ["float32"] * 3, {}, _half_as_many_angles),
    Call("rope", [Q8, "float64", "float16"], {"interleaved": True}, _half_as_many_angles),
    Call("top_k", ["float32"], {"k": 3}),
    Call("top_k", [Q8], {"k": 3}),
    Call("pack", ["float32"], {"storage": "int4"}),
    Call("pack", ["float64"], {"storage": "float16"}),
    Call("lookup", ["float32"], {}, _lookup_in("int8")),
]

# Every public operation, with each of its drivers. The tests of what a call does to the process run over all of these.
OPERATIONS = [
    *ELEMENTWISE,
    *ROWWISE,
    *LAYERS,
    Call("bias_add", ["float32"] * 2, {}, lambda x, bias: (x, bias[0])),
]
OPERATIONS += [call for call in EVERY_FLOAT32 if call.name not in {each.name for each in OPERATIONS}]

# The public callables that run no kernel of their own.
NO_KERNEL = {
    *("BlockedArray", "QuantType", "QuantizedArray", "Spec", "UnsupportedError"),  # These only hold values.
    *("calibrate", "from_blocked", "to_blocked"),  # NumPy does their work.
    *("available_targets", "get_num_threads", "show_config", "target"),  # These describe the process.
    *("PackedWeights", "Plan", "fuse", "jit", "plan"),  # These lead to the kernels of operations in the table.
}
