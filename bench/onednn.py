"""oneDNN's own primitives on NumPy arrays, through its C API. ONEDNN_LIB names libdnnl.so."""

from __future__ import annotations

import ctypes as c
import os
from collections.abc import Callable

import numpy as np

TYPES = {"float16": 1, "float32": 3, "int32": 4, "int8": 5, "uint8": 6, "bool": 6}
# algorithm, alpha, beta
ELTWISE = {
    "relu": (0x20, 0, 0), "tanh": (0x21, 0, 0), "elu": (0x22, 1, 0), "softplus": (0x27, 1, 0),
    "sigmoid": (0x29, 0, 0), "exp": (0x2A, 0, 0), "gelu_tanh": (0x2B, 0, 0), "silu": (0x2C, 1, 0),
    "log": (0x2D, 0, 0), "gelu": (0x31, 0, 0), "mish": (0x33, 0, 0), "hardswish": (0x34, 1 / 6, 0.5),
}  # fmt: skip
BINARY = {"add": 0x1FFF0, "multiply": 0x1FFF1, "maximum": 0x1FFF2, "divide": 0x1FFF4, "greater": 0x1FFF7}
SOFTMAX = {"softmax": 0x30000, "log_softmax": 0x30001}
SRC_0, SRC_1, DST, DIFF_SRC, DIFF_DST = 1, 2, 17, 129, 145
TRAINING, INFERENCE = 64, 96


class Argument(c.Structure):
    _fields_ = [("role", c.c_int), ("memory", c.c_void_p)]


class OneDNN:
    def __init__(self) -> None:
        self.lib = c.CDLL(os.environ["ONEDNN_LIB"])
        self.engine = self.create("engine_create", 1, c.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, 1)

    def create(self, function: str, *args: object) -> c.c_void_p:
        handle = c.c_void_p()
        if status := getattr(self.lib, "dnnl_" + function)(c.byref(handle), *args):
            raise NotImplementedError(f"dnnl_{function} returned {status}")
        return handle

    def describe(self, array: np.ndarray) -> c.c_void_p:
        dims = c.c_int64 * 12
        strides = dims(*(stride // array.itemsize for stride in array.strides))
        return self.create(
            "memory_desc_create_with_strides", array.ndim, dims(*array.shape), TYPES[array.dtype.name], strides
        )

    def bind(self, descriptor: c.c_void_p, arrays: dict[int, np.ndarray]) -> Callable[[], object]:
        primitive = self.create("primitive_create", descriptor)
        memories = [
            Argument(
                role, self.create("memory_create", self.describe(array), self.engine, c.c_void_p(array.ctypes.data))
            )
            for role, array in arrays.items()
        ]
        table = (Argument * len(memories))(*memories)
        execute, stream, count = self.lib.dnnl_primitive_execute, self.stream, len(memories)

        def call(keep_alive: object = arrays) -> object:
            return execute(primitive, stream, count, table)

        return call

    def prepare(self, op: str, inputs: list[np.ndarray], out: np.ndarray, axis: int = -1) -> Callable[[], object]:
        x, src, dst = inputs[0], self.describe(inputs[0]), self.describe(out)
        if op in ELTWISE:
            algorithm, alpha, beta = ELTWISE[op]
            args = (INFERENCE, algorithm, src, dst, c.c_float(alpha), c.c_float(beta), None)
            return self.bind(
                self.create("eltwise_forward_primitive_desc_create", self.engine, *args), {SRC_0: x, DST: out}
            )
        if op in BINARY:
            y = inputs[1].reshape((1,) * (x.ndim - inputs[1].ndim) + inputs[1].shape)
            descriptor = self.create(
                "binary_primitive_desc_create", self.engine, BINARY[op], src, self.describe(y), dst, None
            )
            return self.bind(descriptor, {SRC_0: x, SRC_1: y, DST: out})
        axis %= x.ndim
        algorithm = SOFTMAX[op.removesuffix("_backward")]
        forward = self.create(
            "softmax_forward_primitive_desc_create", self.engine, TRAINING, algorithm, src, dst, axis, None
        )
        if op in SOFTMAX:
            return self.bind(forward, {SRC_0: x, DST: out})
        backward = self.create(
            "softmax_backward_primitive_desc_create", self.engine, algorithm, dst, src, src, axis, forward, None
        )
        return self.bind(backward, {DIFF_DST: x, DST: inputs[1], DIFF_SRC: out})


def version() -> str:
    query = OneDNN().lib.dnnl_version
    query.restype = c.POINTER(c.c_int)
    return ".".join(map(str, query()[:3]))
