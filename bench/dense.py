"""The dense cases of `layers`, and how each library runs them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .cases import Q_IN, Case, Shape
from .runners import Arrays, Runner, import_openvino, onnx_call, openvino_call
from .timing import Call

Q_OUT, GROUP = (0.04, 125), 32
QUINT8_STEPS = 63  # larger weights saturate some peers' sums on CPUs without VNNI
WEIGHT_BITS = {"float32": 32, "bfloat16": 16, "int8": 8, "int4": 4.5}
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.02, "int8": 0.1, "int4": 0.6}  # absolute, on results near 1


def storage(case: Case) -> str:
    return "int8" if case.dtype == "quint8" else case.options.get("weights", "float32")


@dataclass(frozen=True)
class Layer(Case):
    """`shapes` are those of x and of the weight, which is (outputs, inputs)."""

    @property
    def name(self) -> str:
        (rows, inputs), (outputs, _) = self.shapes
        kind = self.dtype if self.dtype == "quint8" else storage(self) + " rounded" * ("rounded" in self.options)
        return f"dense {kind} {rows}x{inputs} to {outputs}"

    @property
    def judge(self) -> str:
        return "numpy"

    def tolerance(self) -> tuple[float, float]:
        return 0, 1 if self.dtype == "quint8" else TOLERANCES[storage(self)]

    def work(self) -> dict[str, float]:
        (rows, inputs), (outputs, _) = self.shapes
        return {"Gmul/s": rows * inputs * outputs, "GB/s": inputs * outputs * WEIGHT_BITS[storage(self)] / 8}

    def inputs(self) -> Arrays:
        rng, (outputs, inputs) = np.random.default_rng(0), self.shapes[1]
        x, weight, bias = (rng.standard_normal(shape, dtype=np.float32) for shape in (*self.shapes, (outputs,)))
        weight *= inputs**-0.5
        if self.dtype == "quint8":
            x = np.rint(x / Q_IN[0] + Q_IN[1]).clip(0, 255).astype(np.uint8)
        return [x, weight, bias]

    def output(self) -> np.ndarray:
        return np.ones((self.shapes[0][0], self.shapes[1][0]), self.dtype.lstrip("q"))


def build(small: Shape = (1536, 384), medium: Shape = (3072, 768), large: Shape = (14336, 4096)) -> list[Case]:
    """Every case; the arguments are the weights' shapes."""

    def dense(rows: int, weight: Shape, dtype: str = "float32", **options: Any) -> Case:
        return Layer("dense", "dense", ((rows, weight[1]), weight), dtype, options)

    cases = [dense(1, small), dense(8, medium), dense(128, small), dense(1024, medium), dense(1, large)]
    cases += [dense(rows, large, weights="bfloat16") for rows in (1, 8)]
    cases += [dense(1, large, weights="int4")]
    for bits in ("int8", "int4"):
        cases += [dense(1, large, weights=bits, rounded=True), dense(128, medium, weights=bits, rounded=True)]
    return [*cases, dense(1, small, "quint8"), dense(128, medium, "quint8")]


def steps(weight: np.ndarray, largest: int, group: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Weights as whole steps within ±largest, and a step's size for each row or group."""
    groups = weight.reshape(len(weight), -1, group or weight.shape[1])
    scale = np.abs(groups).max(-1) / np.float32(largest)
    return np.rint(groups / scale[..., None]).astype(np.int8).reshape(weight.shape), scale.ravel()


def bias_steps(bias: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.rint(bias / scale / Q_IN[0]).astype(np.int32)


def unsigned(stored: np.ndarray, bits: int) -> np.ndarray:
    """Signed steps, moved up by half their range."""
    return (stored.astype(np.int16) + 2 ** (bits - 1)).astype(np.uint8)


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import pykernels as pk

    x, weight, bias = inputs
    if case.dtype == "quint8":
        stored, scale = steps(weight, QUINT8_STEPS)
        packed = pk.pack(pk.QuantizedArray(stored, pk.QuantType(np.int8, scale, axis=0)))
        source, result = (pk.QuantizedArray(a, pk.QuantType(np.uint8, *q)) for a, q in ((x, Q_IN), (out, Q_OUT)))
        return partial(pk.dense, source, packed, bias, out=result)
    packed = pk.pack(weight, storage(case), group=None if storage(case) == "int8" else GROUP)
    return partial(pk.dense, x, packed, bias, quantize_input="rounded" in case.options, out=out)


def numpy(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    x, weight, bias = inputs
    if case.dtype == "quint8":
        stored, scale = steps(weight, QUINT8_STEPS)
        columns = (stored * scale[:, None]).T * np.float32(Q_IN[0] / Q_OUT[0])
        shift = bias / np.float32(Q_OUT[0]) + Q_OUT[1]
        return lambda: np.rint((x - np.float32(Q_IN[1])) @ columns + shift).clip(0, 255).astype(np.uint8)
    return lambda: np.add(np.matmul(x, weight.T, out=out), bias, out=out)


def torch(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """The oneDNN primitives that torch.compile would pick, on packed weights."""
    t: Any = import_module("torch")
    t.set_num_threads(threads)
    t.set_grad_enabled(False)
    x, weight, bias = map(t.from_numpy, inputs)
    no_activation: tuple[Any, ...] = ("none", [], "")
    if case.dtype == "quint8":
        stored, scale = map(t.from_numpy, steps(inputs[1], QUINT8_STEPS))
        packed, zeros = t.ops.onednn.qlinear_prepack(stored, x.shape), t.zeros(len(scale), dtype=t.int64)
        linear = t.ops.onednn.qlinear_pointwise
        return partial(linear, x, *Q_IN, packed, scale, zeros, bias, *Q_OUT, None, *no_activation)
    linear, reorder = t.ops.mkldnn._linear_pointwise, t.ops.mkldnn._reorder_linear_weight
    if "rounded" in case.options and t.ops.mkldnn._is_mkldnn_bf16_supported():
        packed, bias = reorder(weight.bfloat16(), len(x)), bias.bfloat16()
        return lambda: linear(x.bfloat16(), packed, bias, *no_activation).float()
    return partial(linear, x, reorder(weight, len(x)), bias, *no_activation)


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from onnx.helper import make_node

    x, weight, bias = inputs
    constants: dict[str, Any]
    if case.dtype == "quint8":
        stored, scale = steps(weight, QUINT8_STEPS)
        constants = {"as": np.float32(Q_IN[0]), "az": np.uint8(Q_IN[1])}
        constants |= {"w": stored, "ws": scale, "wz": np.zeros(len(scale), np.int8), "bias": bias_steps(bias, scale)}
        constants |= {"ys": np.float32(Q_OUT[0]), "yz": np.uint8(Q_OUT[1])}
        node = make_node("QGemm", ["a", *constants], ["y"], domain="com.microsoft", transB=1)
    elif bits := {"int8": 8, "int4": 4}.get(storage(case)):
        stored, scale = steps(weight, 2 ** (bits - 1) - 1, GROUP)
        stored = unsigned(stored, bits).reshape(len(weight), -1, GROUP)
        if bits == 4:
            stored = stored[..., ::2] | stored[..., 1::2] << 4
        constants = {"w": stored, "scale": scale, "bias": bias}
        attributes: dict[str, Any] = {"N": weight.shape[0], "K": weight.shape[1], "bits": bits, "block_size": GROUP}
        attributes["accuracy_level"] = 4 if "rounded" in case.options else 1
        sources = ["a", "w", "scale", "", "", "bias"]  # no zero points, no group indices
        node = make_node("MatMulNBits", sources, ["y"], domain="com.microsoft", **attributes)
    else:
        constants = {"w": weight, "bias": bias}
        node = make_node("Gemm", ["a", *constants], ["y"], transB=1)
    return onnx_call([node], [x], constants, out, threads)


def xnnpack(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from .litert import Graph

    (x, weight, bias), graph = inputs, Graph()

    def connect(x: np.ndarray, source: int, constants: list[int], out: np.ndarray, result: int) -> Call:
        graph.apply("FULLY_CONNECTED", [source, *constants], result, "FullyConnectedOptions")
        return graph.prepare({source: x}, result, out, threads)

    if case.dtype == "quint8":  # its fast kernels are the signed ones
        stored, scale = steps(weight, QUINT8_STEPS)
        x, signed = (x ^ 128).view(np.int8), out.view(np.int8)
        source, result = (graph.tensor(a, (step, zero - 128)) for a, (step, zero) in ((x, Q_IN), (signed, Q_OUT)))
        constants = [graph.constant(stored, (scale, 0)), graph.constant(bias_steps(bias, scale), (scale * Q_IN[0], 0))]
        call = connect(x, source, constants, signed, result)
        out ^= 128
        return call
    if storage(case) == "int8":
        stored, scale = steps(weight, 127)
        constants = [graph.constant(stored, (scale, 0)), graph.constant(bias)]
    else:
        constants = [graph.constant(weight), graph.constant(bias)]
    return connect(x, graph.tensor(x), constants, out, graph.tensor(out))


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    if case.dtype == "quint8":
        raise NotImplementedError
    ov = import_openvino()
    ops, (x, weight, bias) = ov.opset13, inputs

    def widened(values: np.ndarray, *kind: Any) -> Any:
        return ops.convert(ops.constant(values, *kind), "f32")

    matrix: Any = weight
    if storage(case) == "int8":
        stored, scale = steps(weight, 127)
        matrix = widened(unsigned(stored, 8), ov.Type.u8) - widened(np.array([128], np.uint8), ov.Type.u8)
        matrix = matrix * scale[:, None]
    elif storage(case) == "int4":
        stored, scale = steps(weight, 7, GROUP)
        groups = widened(unsigned(stored, 4).reshape(len(weight), -1, GROUP), ov.Type.u4)
        groups = (groups - widened(np.array([8], np.uint8), ov.Type.u4)) * scale.reshape(len(weight), -1, 1)
        matrix = ops.reshape(groups, weight.shape, False)
    elif storage(case) == "bfloat16":
        matrix = widened(weight.astype(np.float16))
        matrix.get_rt_info()["decompression_0"] = ""
    settings = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": GROUP if "rounded" in case.options else 0}
    return openvino_call(lambda x: ops.matmul(x, matrix, False, True) + bias, [x], out, threads, **settings)


RUNNERS: dict[str, Runner] = {
    runner.__name__: runner for runner in (numpy, torch, onnxruntime, xnnpack, openvino, pykernels)
}
