"""The attention and rope cases of `layers`, and how each library runs them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from .cases import Case, Shape
from .runners import Arrays, Runner, import_openvino, onnx_call, openvino_call
from .timing import Call


@dataclass(frozen=True)
class Heads(Case):
    @property
    def name(self) -> str:
        first, second = ("x".join(map(str, shape)) for shape in self.shapes[:2])
        return f"{self.op} {first}{f' on {second}' * (first != second)}{' causal' * ('causal' in self.options)}"

    def tolerance(self) -> tuple[float, float]:
        return 0, 1e-4

    def work(self) -> dict[str, float]:
        size, others = int(np.prod(self.shapes[0])), 4 * sum(int(np.prod(shape)) for shape in self.shapes[1:])
        products = 2 * size * (1 if self.op == "rope" else self.shapes[1][-2] / (1 + ("causal" in self.options)))
        return {"Gmul/s": products, "GB/s": 8 * size + others}

    def inputs(self) -> Arrays:
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, dtype=np.float32) for shape in self.shapes]

    def output(self) -> np.ndarray:
        return np.ones(self.shapes[0], np.float32)


def build() -> list[Case]:
    """Two encoders, a prompt, and one query over a long cache."""

    def attention(q: Shape, shared: Shape, **options: bool) -> Case:
        return Heads("attention", "attention", (q, shared, shared), options=options)

    return [
        *(attention(shape, shape) for shape in ((8, 12, 128, 32), (1, 6, 1500, 64))),
        attention((1, 9, 1024, 64), (1, 3, 1024, 64), causal=True),
        attention((1, 32, 1, 128), (1, 8, 4096, 128)),
        Heads("attention", "rope", ((1, 9, 1024, 64), (1024, 32), (1024, 32))),
    ]


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    import pykernels as pk

    return partial(getattr(pk, case.op), *inputs, out=out, **case.options)


def numpy(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    if case.op == "rope":
        (a, b), cos, sin = np.split(inputs[0], 2, -1), inputs[1], inputs[2]
        return lambda: np.concatenate([a * cos - b * sin, b * cos + a * sin], -1, out=out)
    q, k, v = inputs
    q, k, v = q.reshape(*k.shape[:2], -1, *q.shape[2:]), k[:, :, None], v[:, :, None]
    rows, columns = q.shape[-2], k.shape[-2]
    hidden = np.where(np.tri(rows, columns, columns - rows, bool), 0, -np.inf).astype(np.float32)

    def attend() -> np.ndarray:
        scores = q * np.float32(q.shape[-1] ** -0.5) @ k.mT
        if "causal" in case.options:
            scores += hidden
        np.exp(np.subtract(scores, scores.max(-1, keepdims=True), out=scores), out=scores)
        return scores @ v / scores.sum(-1, keepdims=True)

    return attend


def torch(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    t: Any = import_module("torch")
    t.set_num_threads(threads)
    t.set_grad_enabled(False)
    attend = {"attention": t.nn.functional.scaled_dot_product_attention}[case.op]
    return partial(attend, *map(t.from_numpy, inputs), is_causal="causal" in case.options, enable_gqa=True)


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    from onnx.helper import make_node

    if case.op == "rope":
        constants = {"cos": inputs[1][None], "sin": inputs[2][None]}
        return onnx_call([make_node("RotaryEmbedding", ["a", *constants], ["y"])], inputs[:1], constants, out, threads)
    node = make_node("Attention", ["a", "b", "c"], ["y"], is_causal=int("causal" in case.options))
    return onnx_call([node], inputs, {}, out, threads)


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    if case.op == "rope" or inputs[0].shape[1] != inputs[1].shape[1]:
        raise NotImplementedError
    attend = import_openvino().opset13.scaled_dot_product_attention
    return openvino_call(partial(attend, causal="causal" in case.options), inputs, out, threads)


RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (numpy, torch, onnxruntime, openvino, pykernels)}
