"""The MiniLM pass of examples/minilm.py, beside plain NumPy/SciPy and ONNX Runtime. It downloads the model.

Each pass allocates its own memory, and the first touch of a matmul's result counts as time outside the matmuls.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import onnxruntime
from scipy import special
from threadpoolctl import threadpool_limits

import pykernels as pk
from examples.minilm import MiniLM, fetch

from . import results
from .arguments import positive

BATCH, LENGTH = 32, 128
PAGE_FLOATS = 1024
Pass = Callable[[np.ndarray, np.ndarray], np.ndarray]


class TimedMatmul:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seconds = 0.0
        self.touched: dict[int, np.ndarray] = {}

    def __call__(self, a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            out = np.empty((*a.shape[:-1], b.shape[-1]), np.float32)
            out.reshape(-1)[::PAGE_FLOATS] = 0
        elif id(buffer := out if out.base is None else out.base) not in self.touched:
            self.touched[id(buffer)] = buffer
            buffer.reshape(-1)[::PAGE_FLOATS] = 0
        start = perf_counter()
        np.matmul(a, b, out=out)
        self.seconds += perf_counter() - start
        return out


def pooled(states: np.ndarray, keep: np.ndarray) -> np.ndarray:
    sums = (states * keep[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def plain_numpy(model: MiniLM) -> Pass:
    def dense(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return model.matmul(x, weight) + bias

    def norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + model.eps) * weight + bias

    def embed(ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        mask = np.where(keep, np.float32(0), -np.inf)[:, None, None]
        x = model.words[ids] + model.types[0] + model.positions[: ids.shape[1]]
        x = norm(x, *model.first_norm).reshape(ids.size, -1)
        for layer in model.layers:
            query, key, value = dense(x, *layer["qkv"]).reshape(*ids.shape, 3, model.heads, -1).transpose(2, 0, 3, 1, 4)
            shares = special.softmax(model.matmul(query, key.mT) * query.shape[-1] ** -0.5 + mask, -1)
            context = model.matmul(shares, value).transpose(0, 2, 1, 3).reshape(x.shape)
            x = norm(dense(context, *layer["mix"]) + x, *layer["mix_norm"])
            hidden = dense(x, *layer["up"])
            hidden = 0.5 * hidden * (1 + special.erf(hidden * 0.5**0.5))
            x = norm(dense(hidden, *layer["down"]) + x, *layer["down_norm"])
        return pooled(x.reshape(*ids.shape, -1), keep)

    return embed


def onnx_runtime(threads: int) -> Pass:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options)

    def embed(ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": keep.astype(np.int64), "token_type_ids": 0 * ids}
        return pooled(session.run(None, inputs)[0], keep)

    return embed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=positive, default=2, metavar="N", help="the best of these counts")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    matmul, rng = TimedMatmul(), np.random.default_rng(0)
    model = MiniLM(matmul=matmul)
    ids = rng.integers(1000, len(model.words), (BATCH, LENGTH))
    keep = np.arange(LENGTH) < rng.integers(LENGTH // 2, LENGTH, (BATCH, 1), endpoint=True)
    passes = {"numpy": plain_numpy(model), "pykernels": model.embed, "onnxruntime": onnx_runtime(args.threads)}
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in passes}
    vectors = {}
    with threadpool_limits(args.threads):
        for embed in passes.values():
            embed(ids[:1], keep[:1])
        for name, embed in [*passes.items()] * args.rounds:
            sleep(0.2)  # for the last library's threads to stop spinning
            matmul.reset()
            start = perf_counter()
            vectors[name] = embed(ids, keep)
            whole = perf_counter() - start
            parts = {"matmuls": matmul.seconds, "outside": whole - matmul.seconds} if matmul.seconds else {}
            rounds[name].append({"whole": whole, **parts})

    best = {name: min(timings, key=lambda timing: timing["whole"]) for name, timings in rounds.items()}
    ours, plain = best["pykernels"], best["numpy"]
    ratios = {
        "time outside matmuls, numpy / pykernels": plain["outside"] / ours["outside"],
        "whole pass / its own matmuls": ours["whole"] / ours["matmuls"],
        "whole pass, numpy / pykernels": plain["whole"] / ours["whole"],
        "whole pass, onnxruntime / pykernels": best["onnxruntime"]["whole"] / ours["whole"],
    }
    error = max(float(np.abs(vectors["pykernels"] - other).max()) for other in vectors.values())
    print(f"{'seconds':12}" + "".join(f"{part:>10}" for part in ours))
    for name, timing in best.items():
        print(f"{name:12}" + "".join(f"{seconds:10.3f}" for seconds in timing.values()))
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.2f}")
    print(f"largest difference of the embeddings: {error:.1e}")
    figures = {"seconds": best, "ratios": ratios, "error": error}
    results.save(args.json, "minilm", target=pk.target(), threads=args.threads, **figures)
    return int(not error <= 1e-5)
