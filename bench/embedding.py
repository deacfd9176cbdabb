"""MiniLM of examples/minilm.py, and the same model in ONNX Runtime and OpenVINO. All give a vector for each token."""

from __future__ import annotations

import itertools
from collections.abc import Callable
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
        return ("MiniLM {} x up to {} tokens" if self.options else "MiniLM {} x {} tokens").format(*self.shapes[0])

    @property
    def judge(self) -> str:
        return "onnxruntime"

    def tolerance(self) -> tuple[float, float]:
        return 0, 1e-4

    def inputs(self) -> Arrays:
        """Ids, and which are not padding. Mixed lengths are log-normal, as those of real sentences are, roughly."""
        rng, (batch, length) = np.random.default_rng(0), self.shapes[0]
        lengths = np.full(batch, length)
        if self.options:
            lengths[1:] = np.clip(rng.lognormal(np.log(length / 4), 0.6, batch - 1), 4, length)
        return [rng.integers(1000, 30000, (batch, length)), np.arange(length) < lengths[:, None]]

    def output(self) -> Any:
        return None


CASES: list[Case] = [Sentences("minilm", "encode", (shape,)) for shape in ((1, 13), (1, 64), (1, 256), (16, 128))]
CASES += [Sentences("minilm", "encode", ((32, 128),), options={"lengths": "mixed"})]


def _named(ids: np.ndarray, keep: np.ndarray) -> dict[str, np.ndarray]:
    return {"input_ids": ids, "attention_mask": keep.astype(np.int64), "token_type_ids": 0 * ids}


def _in_batches(prepare: Callable[..., Call], ids: np.ndarray, keep: np.ndarray, size: int) -> Call:
    """Sorts the sentences by length, and pads each batch of this size only to its own longest, as `encode` of
    sentence-transformers does. Gives a view of each sentence's real tokens."""
    lengths = keep.sum(axis=1)
    order = np.argsort(-lengths, kind="stable")
    batches = [order[first : first + size] for first in range(0, len(order), size)]
    calls = [prepare(*(x[rows, : lengths[rows[0]]] for x in (ids, keep))) for rows in batches]
    places = [(*divmod(place, size), length) for place, length in zip(np.argsort(order).tolist(), lengths, strict=True)]

    def real_tokens() -> tuple[np.ndarray, ...]:
        states = [call() for call in calls]
        return tuple(states[batch][row, :length] for batch, row, length in places)

    return real_tokens


def _batch_sizes(case: Case) -> tuple[int, ...]:
    return (4, 8, case.shapes[0][0]) if case.options else case.shapes[0][:1]


def _fastest(calls: list[Call]) -> Call:
    seconds = in_turns({str(i): call for i, call in enumerate(calls)}, rounds=3)
    return calls[int(min(seconds, key=seconds.__getitem__))]


def pykernels(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    return _in_batches(partial(partial, MiniLM().encode), inputs[0], inputs[1], len(inputs[0]))


@cache
def _optimized() -> bytes:
    optimizer: Any = import_module("onnxruntime.transformers.optimizer")
    return optimizer.optimize_model(str(fetch(*EXPORTED)), "bert", 12, 384, opt_level=0).model.SerializeToString()


def onnxruntime(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """The graph as exported, or after its optimizer for transformers."""
    import onnxruntime as ort

    def running(model: object) -> Callable[..., Call]:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs: the other one is next
        session = ort.InferenceSession(model, options)
        return lambda *batch: partial(lambda named: session.run(None, named)[0], _named(*batch))

    ways = itertools.product((running(fetch(*EXPORTED)), running(_optimized())), _batch_sizes(case))
    return _fastest([_in_batches(prepare, inputs[0], inputs[1], size) for prepare, size in ways])


def openvino(case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    """Compiled for any shape, or for this one if all sentences have one length."""
    core = import_openvino().Core()

    def running(is_fixed: bool) -> Callable[..., Call]:
        model = core.read_model(fetch(*EXPORTED))
        if is_fixed:
            model.reshape({name: list(case.shapes[0]) for name in _named(*inputs)})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = core.compile_model(model, "CPU", settings)

        def prepare(*batch: np.ndarray) -> Call:
            request, named = compiled.create_infer_request(), _named(*batch)
            return lambda: request.infer(named, share_inputs=True, share_outputs=True)[0]

        return prepare

    ways = itertools.product(map(running, (False,) if case.options else (False, True)), _batch_sizes(case))
    return _fastest([_in_batches(prepare, inputs[0], inputs[1], size) for prepare, size in ways])


RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (onnxruntime, openvino, pykernels)}
