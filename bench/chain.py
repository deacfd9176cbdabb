"""The five steps of tanh(x * a + b) * y + x on arrays larger than the cache, and what a small fused call costs.

Each way makes a new result. `in place` is the unfused steps at their best, all with that result as `out=`.
"""

from __future__ import annotations

import argparse
import tracemalloc
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pykernels as pk

from . import results
from .arguments import positive
from .timing import Call, in_turns

SMALL = 64


def steps(x: Any, y: Any, a: Any, b: Any) -> Any:
    return pk.add(pk.multiply(pk.tanh(pk.add(pk.multiply(x, a), b)), y), x)


def in_place(x: Any, y: Any, a: Any, b: Any) -> Any:
    t = pk.multiply(x, a)
    return pk.add(pk.multiply(pk.tanh(pk.add(t, b, out=t), out=t), y, out=t), x, out=t)


def ways(size: int, threads: int) -> dict[str, Call]:
    x, y = np.random.default_rng(0).standard_normal((2, size), np.float32)
    a, b = 0.75, 0.5
    functions: dict[str, Any] = {"fused": pk.fuse(steps), "unfused": steps, "in place": in_place}
    calls: dict[str, Call] = {name: partial(function, x, y, a, b) for name, function in functions.items()}
    calls["numpy"] = lambda: np.tanh(x * a + b) * y + x
    if find_spec("numexpr"):
        import numexpr

        numexpr.set_num_threads(threads)
        operands = {"x": x, "y": y, "a": np.float32(a), "b": np.float32(b)}
        calls["numexpr"] = partial(numexpr.evaluate, "tanh(x * a + b) * y + x", operands)
    return calls


def peak_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def call_seconds(threads: int) -> dict[str, float]:
    x = np.ones(SMALL, np.float32)
    one_step = {"relu": partial(pk.relu, x), "fused relu": partial(pk.fuse(lambda x: pk.relu(x)), x)}
    return in_turns(one_step | ways(SMALL, threads))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--size", type=positive, default=2**25, metavar="ELEMENTS")
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    with threadpool_limits(args.threads):
        calls = ways(args.size, args.threads)
        seconds = in_turns(calls, rounds=3)
        peaks = {name: peak_bytes(call) / (4 * args.size) for name, call in calls.items()}
        small = call_seconds(args.threads)
    print(f"{'':12}{'ms':>10}{'/ fused':>10}{'peak memory / result':>24}")
    for name, time in seconds.items():
        print(f"{name:12}{1e3 * time:10.1f}{time / seconds['fused']:10.2f}{peaks[name]:24.3f}")
    print(f"\nmicroseconds for a whole call on {SMALL} elements")
    for name, time in small.items():
        print(f"{name:12}{1e6 * time:10.2f}")
    figures = {"size": args.size, "seconds": seconds, "peaks": peaks, "small": small}
    results.save(args.json, "chain", target=pk.target(), threads=args.threads, **figures)
    return 0
