"""Time convolutions, pools and group_norm on channels-last images beside the peers, as `race` does.

Weights are packed outside the timing. Each convolution has a bias and a ReLU, and is padded by half its window. Only
pykernels is given `winograd`: the peers choose their own algorithms. "others" race PyTorch alone.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from . import race
from .arguments import positive
from .cases import Case
from .runners import Arrays, Runner, import_openvino, openvino_call
from .timing import Call

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Geometry(NamedTuple):
    window: int
    stride: int
    padding: int
    groups: int


def geometry(case: Case) -> Geometry:
    if case.op.endswith("pool"):
        return Geometry(case.options["window"], case.options["stride"], 0, 1)
    if case.op != "conv":
        raise NotImplementedError
    x, weight, _ = case.shapes
    return Geometry(weight[-1], case.options.get("stride", 1), weight[-1] // 2, x[-1] // weight[1])


@dataclass(frozen=True)
class Windows(Case):
    @property
    def judge(self) -> str:
        return "torch" if self.group == "others" else "numpy"

    def inputs(self) -> Arrays:
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in self.shapes]
        if self.op.startswith("conv"):
            arrays[1] *= arrays[1][0].size ** -0.5
        return arrays

    def output(self) -> np.ndarray:
        batch, *sides, channels = self.shapes[0]
        if self.op == "conv_transpose":
            sides, channels = [side * self.options["stride"] for side in sides], self.shapes[1][1]
        elif self.op != "group_norm":
            window, stride, padding, _ = geometry(self)
            sides = [(side + 2 * padding - window) // stride + 1 for side in sides]
        return np.ones((batch, *sides, self.shapes[1][0] if self.op == "conv" else channels), np.float32)

    def tolerance(self) -> tuple[float, float]:
        return 0, 2e-4


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import pykernels as pk

    x, *parameters = inputs
    if case.op == "group_norm":
        return partial(pk.group_norm, x, weight=parameters[0], bias=parameters[1], out=out, **case.options)
    if case.op == "conv_transpose":
        return partial(pk.conv_transpose, x, pk.pack(parameters[0]), parameters[1], out=out, **case.options)
    window, stride, padding, groups = geometry(case)
    if case.op != "conv":
        return partial(getattr(pk, case.op), x, (window, window), stride=stride, out=out)
    options = {"padding": padding, "groups": groups, "activation": pk.relu, "out": out, **case.options}
    return partial(pk.conv, x, pk.pack(parameters[0]), parameters[1], **options)


def numpy(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    window, stride, padding, groups = geometry(case)

    def windows() -> np.ndarray:
        padded = np.pad(inputs[0], [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, (window, window), (1, 2))[:, ::stride, ::stride]

    if case.op != "conv":
        return lambda: windows().max((-2, -1)) if case.op == "max_pool" else windows().mean((-2, -1))
    _, weight, bias = inputs
    if groups > 1:
        return lambda: np.maximum(np.einsum("nhwcij,cij->nhwc", windows(), weight[:, 0]) + bias, 0)
    return lambda: np.maximum(np.tensordot(windows(), weight, ((3, 4, 5), (1, 2, 3))) + bias, 0)


def torch(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """Convolutions go through the oneDNN primitives that torch.compile would pick, on packed weights."""
    t: Any = import_module("torch")
    t.set_num_threads(threads)
    t.set_grad_enabled(False)
    (x, *parameters), mkldnn = map(t.from_numpy, inputs), t.ops.mkldnn
    if case.op == "group_norm" and case.options.get("axis") == 1:
        return partial(t.group_norm, x, case.options["groups"], *parameters)
    x = x.permute(TO_FIRST)
    if case.op == "group_norm":
        call = partial(t.group_norm, x, case.options["groups"], *parameters)
    elif case.op == "conv_transpose":
        settings: tuple[Any, ...] = [case.options["padding"]] * 2, [0, 0], [case.options["stride"]] * 2, [1, 1], 1
        packed = mkldnn._reorder_convolution_transpose_weight(parameters[0], *settings, list(x.shape))
        call = partial(mkldnn._convolution_transpose_pointwise, x, packed, parameters[1], *settings, "none", [], "")
    elif case.op == "conv":
        _, stride, padding, groups = geometry(case)
        settings = [padding] * 2, [stride] * 2, [1, 1], groups
        packed = mkldnn._reorder_convolution_weight(parameters[0], *settings, list(x.shape))
        call = partial(mkldnn._convolution_pointwise, x, packed, parameters[1], *settings, "relu", [], "")
    else:
        call = partial(getattr(t.nn.functional, case.op + "2d"), x, *geometry(case)[:2])
    return lambda: call().permute(TO_LAST)


def xnnpack(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from .litert import Graph, schema

    window, stride, padding, groups = geometry(case)
    graph = Graph()
    x = source = graph.tensor(inputs[0])
    options: dict[str, Any] = {"padding": schema.Padding.VALID, "strideH": stride, "strideW": stride}
    if case.op != "conv":
        name = {"max_pool": "MAX_POOL_2D", "avg_pool": "AVERAGE_POOL_2D"}[case.op]
        options |= {"filterHeight": window, "filterWidth": window}
        result = graph.apply(name, [x], graph.tensor(out), "Pool2DOptions", **options)
        return graph.prepare({source: inputs[0]}, result, out, threads)
    if stride == 1 or inputs[0].shape[1] % stride:
        options["padding"] = schema.Padding.SAME
    elif padding:  # XNNPACK folds this into the convolution
        widths = np.array([(0, 0), (padding, padding), (padding, padding), (0, 0)], np.int32)
        x = graph.apply("PAD", [x, graph.constant(widths)], graph.tensor(np.pad(inputs[0], widths)))
    options["fusedActivationFunction"] = schema.ActivationFunctionType.RELU
    if groups > 1:
        name, kind, order, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", (1, 2, 3, 0), 1
    else:
        name, kind, order = "CONV_2D", "Conv2DOptions", TO_LAST
    operands = [x, graph.constant(inputs[1].transpose(order)), graph.constant(inputs[2])]
    result = graph.apply(name, operands, graph.tensor(out), kind, **options)
    return graph.prepare({source: inputs[0]}, result, out, threads)


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    ops = import_openvino().opset13
    window, stride, padding, groups = geometry(case)
    strides, pads, ones = [stride] * 2, [padding] * 2, [1, 1]

    def layer(x: Any) -> Any:
        if case.op == "max_pool":
            return ops.max_pool(x, strides, ones, pads, pads, [window] * 2).output(0)
        if case.op == "avg_pool":
            return ops.avg_pool(x, strides, pads, pads, [window] * 2, True)
        convolve, weight = (ops.group_convolution, inputs[1][:, None]) if groups > 1 else (ops.convolution, inputs[1])
        return ops.relu(convolve(x, ops.constant(weight), strides, pads, pads, ones) + inputs[2].reshape(1, -1, 1, 1))

    first, last = np.array(TO_FIRST), np.array(TO_LAST)
    return openvino_call(lambda x: ops.transpose(layer(ops.transpose(x, first)), last), inputs[:1], out, threads)


def build(side: int = 224, width: int = 64, batch: int = 8) -> list[Case]:
    """Layers of a ResNet, a MobileNet and a U-Net for a square image. `width` is the first stage's channels."""

    def images(shrunk: int, channels: int, count: int = 1) -> tuple[int, ...]:
        return count, side // shrunk, side // shrunk, channels

    def conv(x: tuple[int, ...], outputs: int, window: int, groups: int = 1, **options: Any) -> Case:
        shapes = x, (outputs, x[-1] // groups, window, window), (outputs,)
        return Windows("winograd" if options.get("winograd") else "conv", "conv", shapes, options=options)

    def pool(op: str, x: tuple[int, ...], window: int) -> Case:
        return Windows("conv", op, (x,), options={"window": window, "stride": 2})

    def upsample(x: tuple[int, ...], outputs: int, window: int) -> Case:
        shapes = x, (x[-1], outputs, window, window), (outputs,)
        return Windows("others", "conv_transpose", shapes, options={"stride": 2, "padding": window // 2 - 1})

    def norm(x: tuple[int, ...], axis: int) -> Case:
        return Windows("others", "group_norm", (x, (x[axis],), (x[axis],)), options={"groups": 32, "axis": axis})

    w = width
    return [
        conv(images(1, 3), w, 7, stride=2),
        conv(images(4, w), w, 3),
        conv(images(16, 4 * w), 4 * w, 3),
        conv(images(32, 8 * w), 8 * w, 3),
        conv(images(8, 2 * w, batch), 4 * w, 3, stride=2),
        conv(images(4, w), 4 * w, 1),
        conv(images(16, 16 * w), 4 * w, 1),
        conv(images(2, w // 2), w // 2, 3, groups=w // 2),
        conv(images(8, 3 * w), 3 * w, 3, groups=3 * w, stride=2),
        conv(images(16, 6 * w), 6 * w, 7, groups=6 * w),
        pool("max_pool", images(2, w), 3),
        pool("avg_pool", images(4, 2 * w), 2),
        *(conv(images(4 * step, step * w), step * w, 3, winograd=True) for step in (1, 2, 4)),
        conv(images(32, 8 * w, batch), 8 * w, 3, winograd=True),
        upsample(images(8, 4 * w), 2 * w, 2),
        upsample(images(16, 4 * w), 2 * w, 4),
        upsample(images(4, w), 3, 4),
        norm(images(4, 5 * w), -1),
        norm(images(16, 4 * w, batch), -1),
        norm((1, 5 * w, side // 4, side // 4), 1),
        norm((batch, 4 * w, side // 16, side // 16), 1),
    ]


RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (numpy, torch, xnnpack, openvino, pykernels)}


def configure(parser: argparse.ArgumentParser) -> None:
    race.add_arguments(parser, build())
    parser.add_argument("--side", type=positive, default=224, metavar="N", help="of the network's image")
    parser.add_argument("--width", type=positive, default=64, metavar="N", help="a multiple of 32")


def run(args: argparse.Namespace) -> int:
    return race.compare("convolutions", build(args.side, args.width), RUNNERS, args)
