"""MiniLM of examples/minilm.py, and the same model in ONNX Runtime and OpenVINO. All give a vector for each token."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from examples.minilm import MiniLM, fetch

from .cases import Case
from .runners import Arrays, Runner, import_openvino
from .timing import Call, in_turns

EXPORTED = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


@dataclass(frozen=True)
class Sentences(Case):
    @property
    def name(self) -> str:
        return "MiniLM {} x {} tokens".format(*self.shapes[0])

    @property
    def judge(self) -> str:
        return "onnxruntime"

    def tolerance(self) -> tuple[float, float]:
        return 0, 1e-4

    def inputs(self) -> Arrays:
        """Ids, and which are not padding. In a batch, sentences have half the length at least."""
        rng, (batch, length) = np.random.default_rng(0), self.shapes[0]
        lengths = np.append(length, rng.integers(length // 2, length, batch - 1, endpoint=True))
        return [rng.integers(1000, 30000, (batch, length)), np.arange(length) < lengths[:, None]]

    def output(self) -> Any:
        return None


CASES: list[Case] = [Sentences("minilm", "encode", (shape,)) for shape in ((1, 16), (1, 256), (16, 128))]


def _named(ids: np.ndarray, keep: np.ndarray) -> dict[str, np.ndarray]:
    return {"input_ids": ids, "attention_mask": keep.astype(np.int64), "token_type_ids": 0 * ids}


def _without_padding(call: Call, keep: np.ndarray) -> Call:
    """Gives a view of each sentence's real tokens, as the libraries differ in what they leave in the padding."""
    lengths = keep.sum(axis=1).tolist()

    def real_tokens() -> tuple[np.ndarray, ...]:
        padded: Any = call()
        return tuple(states[:length] for states, length in zip(padded, lengths, strict=True))

    return real_tokens


def _fastest(calls: dict[str, Call]) -> Call:
    seconds = in_turns(calls, rounds=3)
    return calls[min(seconds, key=seconds.__getitem__)]


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    return _without_padding(partial(MiniLM().encode, *inputs), inputs[1])


@cache
def _optimized() -> bytes:
    optimizer: Any = import_module("onnxruntime.transformers.optimizer")
    return optimizer.optimize_model(str(fetch(*EXPORTED)), "bert", 12, 384, opt_level=0).model.SerializeToString()


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """The graph as exported, or after its optimizer for transformers."""
    import onnxruntime as ort

    def running(model: object) -> Call:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs: the other one is next
        session, named = ort.InferenceSession(model, options), _named(*inputs)
        return _without_padding(lambda: session.run(None, named)[0], inputs[1])

    return _fastest({"exported": running(fetch(*EXPORTED)), "optimized": running(_optimized())})


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """Compiled for any shape, or for this one."""
    core, named = import_openvino().Core(), _named(*inputs)

    def running(is_fixed: bool) -> Call:
        model = core.read_model(fetch(*EXPORTED))
        if is_fixed:
            model.reshape({name: list(case.shapes[0]) for name in named})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return _without_padding(lambda: request.infer(named, share_inputs=True, share_outputs=True)[0], inputs[1])

    return _fastest({"any": running(False), "fixed": running(True)})


RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (onnxruntime, openvino, pykernels)}
