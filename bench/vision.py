"""Image classifiers with seeded random weights, and how each library runs them. Batch norms are already folded in.

A network is written once, as steps on a `Builder`. pykernels gets its image channels-last, and the peers as NCHW.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .cases import Case
from .runners import Arrays, Runner, import_openvino, onnx_call, onnx_model, openvino_request
from .timing import Call

CLASSES = 1000


class Step(NamedTuple):
    """It reads the results of earlier steps, by their numbers. Number 0 is the image."""

    op: str
    source: int
    channels: int
    weight: Any = None
    bias: Any = None
    stride: int = 1
    groups: int = 1
    addend: int | None = None
    upper: float | None = None  # of its ReLU, if it has one


@dataclass
class Builder:
    steps: list[Step] = field(default_factory=lambda: [Step("image", 0, 3)])
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def conv(self, x: int, outputs: int, window: int, groups: int = 1, op: str = "conv", **options: Any) -> int:
        weight = self.rng.standard_normal((outputs, self.steps[x].channels // groups, window, window), np.float32)
        bias = self.rng.standard_normal(outputs, np.float32) / 10
        return self.add(Step(op, x, outputs, weight * weight[0].size ** -0.5, bias, groups=groups, **options))


def resnet(net: Builder, counts: tuple[int, ...], has_bottlenecks: bool) -> int:
    relu = partial(net.conv, upper=np.inf)
    x = net.add(Step("max_pool", relu(0, 64, 7, stride=2), 64))
    for stage, count in enumerate(counts):
        for index in range(count):
            width, stride = 64 << stage, 2 if stage and not index else 1
            outputs = 4 * width if has_bottlenecks else width
            skip = x if net.steps[x].channels == outputs else net.conv(x, outputs, 1, stride=stride)
            x = relu(relu(x, width, 1) if has_bottlenecks else x, width, 3, stride=stride)
            x = relu(x, outputs, 1 if has_bottlenecks else 3, addend=skip)
    return x


def mobilenet_v2(net: Builder) -> int:
    relu6 = partial(net.conv, upper=6)
    x = relu6(0, 32, 3, stride=2)
    for outputs, count, stride in (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        for index in range(count):
            wide = relu6(x, 6 * net.steps[x].channels, 1) if outputs > 16 else x
            channels = net.steps[wide].channels
            wide = relu6(wide, channels, 3, channels, stride=1 if index else stride)
            x = net.conv(wide, outputs, 1, addend=x if index else None)
    return relu6(x, 1280, 1)


NETWORKS: dict[str, Callable[[Builder], int]] = {
    "ResNet-18": partial(resnet, counts=(2, 2, 2, 2), has_bottlenecks=False),
    "ResNet-50": partial(resnet, counts=(3, 4, 6, 3), has_bottlenecks=True),
    "MobileNetV2": mobilenet_v2,
}


@dataclass(frozen=True)
class Network(Case):
    @property
    def name(self) -> str:
        batch, side, *_ = self.shapes[0]
        return f"{self.op} {batch} x {side} x {side}"

    @property
    def judge(self) -> str:
        return "onnxruntime"

    def tolerance(self) -> tuple[float, float]:
        return 1e-3, 1e-3

    def output(self) -> np.ndarray:
        return np.ones((self.shapes[0][0], CLASSES), np.float32)


def steps_of(case: Case) -> list[Step]:
    net = Builder()
    net.conv(NETWORKS[case.op](net), CLASSES, 1, op="head")
    return net.steps


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import pykernels as pk

    def prepared(step: Step) -> Callable[..., Any]:
        if step.op == "max_pool":
            return lambda x, addend: pk.max_pool(x, (3, 3), stride=2, padding=1)
        if step.op == "head":
            matrix = pk.pack(step.weight[:, :, 0, 0])
            return lambda x, addend: pk.dense(pk.avg_pool(x, x.shape[1:3])[:, 0, 0], matrix, step.bias, out=out)
        weights, activation = pk.pack(step.weight), {None: None, 6: pk.bounded_relu, np.inf: pk.relu}[step.upper]
        padding = step.weight.shape[-1] // 2
        return lambda x, addend: pk.conv(
            x, weights, step.bias, stride=step.stride, padding=padding, groups=step.groups, addend=addend,
            activation=activation, winograd=True,
        )  # fmt: skip

    steps = steps_of(case)[1:]
    last_read = {source: step for step in steps for source in (step.source, step.addend)}
    layers = [(prepared(step), step, [k for k, reader in last_read.items() if reader is step]) for step in steps]

    def call() -> None:
        results: dict[int | None, Any] = {0: inputs[0]}
        for number, (layer, step, spent) in enumerate(layers, 1):
            results[number] = layer(results[step.source], results.get(step.addend))
            for k in spent:
                results.pop(k, None)

    return call


def onnx_graph(case: Case) -> tuple[list[Any], dict[str, Any]]:
    """Its nodes and constants."""
    from onnx import helper

    nodes: list[Any] = []
    names, constants = ["a"], {"zero": np.float32(0), "six": np.float32(6)}

    def node(kind: str, *sources: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, sources, ["y" if kind == "Gemm" else f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    for number, step in enumerate(steps_of(case)[1:]):
        x, parameters = names[step.source], (f"w{number}", f"b{number}")
        if step.op == "max_pool":
            x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        elif step.op == "head":
            constants |= dict(zip(parameters, (step.weight[:, :, 0, 0], step.bias), strict=True))
            x = node("Gemm", node("Flatten", node("GlobalAveragePool", x)), *parameters, transB=1)
        else:
            constants |= dict(zip(parameters, (step.weight, step.bias), strict=True))
            pads = [step.weight.shape[-1] // 2] * 4
            x = node("Conv", x, *parameters, strides=[step.stride] * 2, pads=pads, group=step.groups)
            x = x if step.addend is None else node("Add", x, names[step.addend])
            x = x if step.upper is None else node("Clip", x, "zero", "six") if step.upper == 6 else node("Relu", x)
        names.append(x)
    return nodes, constants


def channels_first(inputs: Arrays) -> Arrays:
    return [inputs[0].transpose(0, 3, 1, 2).copy()]


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    nodes, constants = onnx_graph(case)
    return onnx_call(nodes, channels_first(inputs), constants, out, threads)


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    (nodes, constants), inputs = onnx_graph(case), channels_first(inputs)
    model = import_openvino().Core().read_model(onnx_model(nodes, inputs, constants, out))
    return openvino_request(model, inputs, out, threads)


SIZES = (1, 224, 224, 3), (1, 320, 320, 3), (8, 160, 160, 3)
CASES: list[Case] = [Network("vision", name, (shape,)) for name in NETWORKS for shape in SIZES]
RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (onnxruntime, openvino, pykernels)}
