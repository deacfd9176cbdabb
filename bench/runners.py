"""How each library does a case. A runner raises KeyError or NotImplementedError for work it lacks.

Each takes (case, inputs, out, threads) and returns the call to time, which leaves its result in
`out` or returns it. Set-up (graphs, primitives, compilation) stays outside the timing, in the
peers' favour.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from .cases import Q_IN, Q_OTHER, Q_OUT, Q_PROB, Case
from .in_numpy import numpy_call
from .onednn import OneDNN
from .timing import Call

Arrays = list[np.ndarray]
Runner = Callable[[Case, Arrays, np.ndarray, int], Call]


def spelled(case: Case, inputs: Arrays) -> tuple[str, Arrays]:
    """Spell a case as peers offer it: bias_add is a broadcast add, and their GELU stands for gelu_fast too."""
    if case.op == "bias_add":
        return "add", [inputs[0], inputs[1].reshape(1, -1, 1, 1)]
    return case.op.removesuffix("_fast"), inputs


def floats_only(case: Case) -> None:
    if case.dtype == "quint8":
        raise NotImplementedError


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import pykernels as pk

    operands: list[Any] = inputs
    options = {**case.options, "out": out}
    function: Callable[..., Any]
    if case.dtype == "quint8":
        types = [pk.QuantType(np.uint8, *q) for q in (Q_IN, Q_OTHER)]
        operands = list(map(pk.QuantizedArray, inputs, types))
        options["out"] = pk.QuantizedArray(out, pk.QuantType(np.uint8, *(Q_OUT if case.op == "add" else Q_PROB)))
    if case.dtype == "float16" and case.op == "gelu":
        options["upcast"] = True
    if case.op in ("gelu_tanh", "gelu_fast"):
        function = partial(pk.gelu, approximate=case.op.removeprefix("gelu_"))
    elif case.op == "bias_gelu":
        function = pk.fuse(lambda x, bias: pk.gelu(x + bias, approximate="fast"))
    elif case.op == "swiglu":
        function = pk.fuse(lambda gate, up: pk.silu(gate) * up)
    else:
        function = getattr(pk, case.op)
    return partial(function, *operands, **options)


def numpy(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    floats_only(case)
    return numpy_call(*spelled(case, inputs), out, **case.options)


def torch(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    t: Any = import_module("torch")  # its stubs lack the out= forms
    floats_only(case)
    t.set_num_threads(threads)
    t.set_grad_enabled(False)
    op, inputs = spelled(case, inputs)
    o, axis, nn, f = t.from_numpy(out), case.options.get("axis", -1), t._C._nn, t.nn.functional
    direct = {name: getattr(t, name) for name in "sigmoid tanh exp log add multiply maximum divide greater".split()}
    direct |= {"power": t.pow, "gelu": nn.gelu, "softplus": nn.softplus, "elu": nn.elu, "hardswish": nn.hardswish}
    direct |= {"silu": nn.silu, "mish": nn.mish, "gelu_tanh": partial(nn.gelu, approximate="tanh")}
    tensors = [t.from_numpy(x) for x in inputs]
    if op in direct:
        return partial(direct[op], *tensors, out=o)
    formulas: dict[str, Callable[..., Any]] = {
        "relu": lambda x: t.clamp_min(x, 0, out=o),
        "softmax": lambda x: t._softmax(x, axis, False, out=o),
        "log_softmax": lambda x: t._log_softmax(x, axis, False, out=o),
        "softmax_backward": lambda g, y: t._softmax_backward_data(g, y, axis, g.dtype, grad_input=o),
        "squared_difference": lambda a, b: t.sub(a, b, out=o).square_(),
        "prelu": lambda x, slope: t.prelu(x, slope.view(-1)),
        "bias_gelu": lambda x, bias: nn.gelu_(t.add(x, bias, out=o)),
        "swiglu": lambda gate, up: nn.silu(gate, out=o).mul_(up),
        "layer_norm": lambda x, w, b: f.layer_norm(x, w.shape, w, b),
        "rms_norm": lambda x, w: f.rms_norm(x, w.shape, w, 1e-5),
    }
    return partial(formulas[op], *tensors)


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from onnx import helper

    op, inputs = spelled(case, inputs)
    names = ["a", "b", "c"][: len(inputs)]
    constants: dict[str, Any] = {}
    axis = case.options.get("axis", -1)

    def node(kind: str, sources: list[str] = names, result: str = "y", **attributes: Any) -> Any:
        return helper.make_node(kind, sources, [result], **attributes)

    if case.dtype == "quint8":
        for name, (scale, zero) in {"a": Q_IN, "b": Q_OTHER, "y": Q_OUT if op == "add" else Q_PROB}.items():
            constants |= {name + "s": np.float32(scale), name + "z": np.uint8(zero)}
        sources = [name + part for name in names for part in ("", "s", "z")] + ["ys", "yz"]
        attributes = {"axis": axis, "opset": 13} if op == "softmax" else {}
        nodes = [node("QLinear" + op.title(), sources, domain="com.microsoft", **attributes)]
    else:
        plain = {name: name.title() for name in "relu sigmoid tanh gelu softplus elu mish exp log add greater".split()}
        plain |= {"hardswish": "HardSwish", "multiply": "Mul", "maximum": "Max", "divide": "Div", "power": "Pow"}
        plain |= {"prelu": "PRelu", "layer_norm": "LayerNormalization", "rms_norm": "RMSNormalization"}
        silu = partial(node, "QuickGelu", ["a"], domain="com.microsoft", alpha=1.0)
        nodes = [node(plain[op])] if op in plain else {
            "gelu_tanh": [node("Gelu", approximate="tanh")],
            "silu": [silu()],
            "softmax": [node("Softmax", axis=axis)],
            "log_softmax": [node("LogSoftmax", axis=axis)],
            "squared_difference": [node("Sub", result="d"), node("Mul", ["d", "d"])],
            "bias_gelu": [node("BiasGelu", domain="com.microsoft")],
            "swiglu": [silu("s"), node("Mul", ["s", "b"])],
        }[op]  # fmt: skip
    return onnx_call(nodes, inputs, constants, out, threads)


def onnx_model(nodes: list[Any], inputs: Arrays, constants: dict[str, Any], out: np.ndarray) -> bytes:
    """Of nodes that take the inputs as "a", "b" and "c", and give "y"."""
    from onnx import helper, numpy_helper

    def info(name: str, array: np.ndarray) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "case", list(map(info, "abc", inputs)), [info("y", out)], tensors)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()


def onnx_call(nodes: list[Any], inputs: Arrays, constants: dict[str, Any], out: np.ndarray, threads: int) -> Call:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(onnx_model(nodes, inputs, constants, out), options)
    binding = session.io_binding()
    for name, array in zip("abc", inputs, strict=False):
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)

    def call(keep_alive: object = (inputs, out)) -> None:  # the binding holds only their addresses
        session.run_with_iobinding(binding)

    return call


def jax(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import jax as j

    floats_only(case)
    j.config.update("jax_enable_x64", case.dtype == "float64")
    op, inputs = spelled(case, inputs)
    axis, nn, jnp = case.options.get("axis", -1), j.nn, j.numpy
    formulas = {name: getattr(nn, name) for name in "relu sigmoid silu softplus elu mish".split()}
    formulas |= {name: getattr(jnp, name) for name in "tanh exp log add multiply maximum divide power greater".split()}
    formulas |= {
        "hardswish": nn.hard_swish,
        "gelu": partial(nn.gelu, approximate=False),
        "gelu_tanh": nn.gelu,
        "softmax": partial(nn.softmax, axis=axis),
        "log_softmax": partial(nn.log_softmax, axis=axis),
        "softmax_backward": lambda g, y: y * (g - (g * y).sum(axis, keepdims=True)),
        "squared_difference": lambda a, b: (a - b) ** 2,
        "prelu": lambda x, slope: jnp.where(x > 0, x, x * slope),
        "bias_gelu": lambda x, bias: nn.gelu(x + bias, approximate=False),
        "swiglu": lambda gate, up: nn.silu(gate) * up,
        "layer_norm": lambda x, w, b: nn.standardize(x) * w + b,
        "rms_norm": lambda x, w: x * j.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w,
    }
    formula, operands, result = formulas[op], [jnp.asarray(x) for x in inputs], [jnp.array(out)]
    # Donating the last result is XLA's out=.
    compiled = j.jit(lambda spent, *args: formula(*args), donate_argnums=0, keep_unused=True)

    def call() -> Any:
        result[0] = compiled(result[0], *operands).block_until_ready()
        return result[0]

    return call


_onednn_library = cache(OneDNN)


def onednn(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    floats_only(case)
    call = _onednn_library().prepare(*spelled(case, inputs), out, **case.options)
    return lambda: call() or None


def xnnpack(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from .litert import Graph

    op, inputs = spelled(case, inputs)
    if case.dtype not in ("float32", "quint8") or (op == "softmax" and "axis" in case.options):
        raise NotImplementedError
    graph, quantized = Graph(), case.dtype == "quint8"
    sources = [graph.tensor(x, q if quantized else None) for x, q in zip(inputs, (Q_IN, Q_OTHER), strict=False)]
    result = graph.tensor(out, (Q_OUT if op == "add" else Q_PROB) if quantized else None)
    plain = {name: name.upper() for name in "relu tanh elu exp log add maximum greater prelu".split()}
    plain |= {name: name.upper() for name in ("log_softmax", "squared_difference")}
    plain |= {"hardswish": "HARD_SWISH", "sigmoid": "LOGISTIC", "multiply": "MUL", "divide": "DIV", "power": "POW"}
    if op in ("gelu", "gelu_tanh", "bias_gelu"):
        x = graph.apply("ADD", sources, graph.tensor(out), "AddOptions") if op == "bias_gelu" else sources[0]
        graph.apply("GELU", [x], result, "GeluOptions", approximate=op == "gelu_tanh")
    elif op in ("silu", "swiglu"):
        factors = [sources[0], graph.apply("LOGISTIC", sources[:1], graph.tensor(out))]
        if op == "swiglu":
            factors = [graph.apply("MUL", factors, graph.tensor(out), "MulOptions"), sources[1]]
        graph.apply("MUL", factors, result, "MulOptions")
    elif op == "softmax":
        graph.apply("SOFTMAX", sources, result, "SoftmaxOptions", beta=1.0)
    else:
        options = {"add": "AddOptions", "multiply": "MulOptions", "divide": "DivOptions"}.get(op, "")
        graph.apply(plain[op], sources, result, options)
    return graph.prepare(dict(zip(sources, inputs, strict=True)), result, out, threads)


def import_openvino() -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or OpenVINO reports its usage
    return import_module("openvino")


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    ov = import_openvino()
    if case.dtype != "float32":
        raise NotImplementedError
    op, inputs = spelled(case, inputs)
    ops, axis, last = ov.opset13, case.options.get("axis", -1), np.array([-1])
    same = "relu sigmoid tanh softplus mish exp log add multiply maximum divide power greater prelu squared_difference"
    formulas = {name: getattr(ops, name) for name in same.split()} | {
        "hardswish": ops.hswish,
        "silu": ops.swish,
        "elu": lambda x: ops.elu(x, 1.0),
        "gelu": lambda x: ops.gelu(x, "erf"),
        "gelu_tanh": lambda x: ops.gelu(x, "tanh"),
        "softmax": lambda x: ops.softmax(x, axis),
        "log_softmax": lambda x: ops.log_softmax(x, axis),
        "bias_gelu": lambda x, bias: ops.gelu(x + bias, "erf"),
        "swiglu": lambda gate, up: ops.swish(gate) * up,
        "layer_norm": lambda x, w, b: ops.mvn(x, last, True, 1e-5, "inside_sqrt") * w + b,
    }
    return openvino_call(formulas[op], inputs, out, threads)


def openvino_call(formula: Callable[..., Any], inputs: Arrays, out: np.ndarray, threads: int, **settings: Any) -> Call:
    ov = import_openvino()
    parameters = [ov.opset13.parameter(list(x.shape), x.dtype) for x in inputs]
    return openvino_request(ov.Model([formula(*parameters)], parameters), inputs, out, threads, **settings)


def openvino_request(model: Any, inputs: Arrays, out: np.ndarray, threads: int, **settings: Any) -> Call:
    ov = import_openvino()
    settings |= {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array, shared_memory=True))
    request.set_output_tensor(0, ov.Tensor(out, shared_memory=True))

    def call(keep_alive: object = (inputs, out)) -> Any:  # the tensors share their memory
        return request.infer(share_outputs=True)[0]

    return call


def copy(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """Not the case's work but its limit: moving as many bytes, on one thread."""
    nbytes = (sum(x.nbytes for x in inputs) + out.nbytes) // 2
    # The two lie half a page out of step. At 16 bytes, as `malloc` may leave them, a Zen 3 copies ten times slower.
    apart = nbytes + (2048 - nbytes) % 4096
    memory = np.ones(apart + nbytes, np.uint8)
    return partial(np.copyto, memory[apart:], memory[:nbytes])


RUNNERS: dict[str, Runner] = {
    runner.__name__: runner for runner in (copy, numpy, torch, onnxruntime, jax, onednn, xnnpack, openvino, pykernels)
}
