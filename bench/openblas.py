"""Kernels between NumPy's matmuls, at default settings, where OpenBLAS's and OpenMP's idle threads both spin.

`step` is the mean time of a matmul and a kernel in a loop, and `limited` the same with OpenMP held to one thread:
their ratio should not be much over 1. `gain` is how much faster back-to-back kernels are on all cores than on one,
when the machine was `idle` and straight `after` that loop. Each table comes from a fresh process.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from threadpoolctl import ThreadpoolController

import pykernels as pk

from . import results

SIZES = [(128, 2**16), (256, 2**18), (512, 2**18), (512, 2**22)]  # the matrices' side, the kernel's elements
SETTINGS = ("OMP_", "GOMP_", "OPENBLAS_", "MKL_", "KMP_")
SECONDS, ROUNDS = 0.2, 2
SETTLE_SECONDS = 0.2  # OpenBLAS's threads spin for about 0.1 s


def mean_seconds(call: Callable[[], object], seconds: float) -> float:
    """The mean and not the best, since the stalls are what is measured."""
    count, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < seconds or not count:
        call()
        count += 1
    return elapsed / count


def measure(side: int, elements: int, seconds: float) -> dict[str, float]:
    openmp, rng = ThreadpoolController().select(user_api="openmp"), np.random.default_rng(0)
    a, b, product = rng.standard_normal((3, side, side), np.float32)
    x, out = rng.standard_normal((2, elements), np.float32)

    def kernel() -> None:
        pk.gelu(x, out=out)

    def step() -> None:
        np.matmul(a, b, out=product)
        kernel()

    step()
    mean = partial(mean_seconds, seconds=seconds)
    rounds = []
    for _ in range(ROUNDS):
        with openmp.limit(limits=1):
            times = {"limited": mean(step)}
            sleep(SETTLE_SECONDS)
            times["alone"] = mean(kernel)
        times |= {"idle": mean(kernel), "step": mean(step), "after": mean(kernel)}
        rounds.append(times)
    return {"side": side, "elements": elements} | {name: min(times[name] for times in rounds) for name in rounds[0]}


def report(seconds: float) -> None:
    print(json.dumps([measure(*sizes, seconds) for sizes in SIZES]))


def in_fresh_process(first: str, seconds: float) -> list[dict[str, float]]:
    code = f"import {first}; from bench.openblas import report; report({seconds})"
    defaults = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    root = Path(__file__).parents[1]
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=defaults, cwd=root))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=SECONDS, help="how long each loop runs")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    tables = {}
    for first in filter(find_spec, ("numpy", "torch")):
        tables[first] = in_fresh_process(first, args.seconds)
        print(f"{first} imported first")
        titles = ("matmul", "elements", "step us", "limited us", "ratio", "gain idle", "gain after")
        print("".join(f"{title:>12}" for title in titles))
        for row in tables[first]:
            ratios = (row["step"] / row["limited"], row["alone"] / row["idle"], row["alone"] / row["after"])
            whole = (row["side"], row["elements"], 1e6 * row["step"], 1e6 * row["limited"])
            print("".join(f"{n:12,.0f}" for n in whole) + "".join(f"{ratio:12.2f}" for ratio in ratios))
    results.save(args.json, "openblas", target=pk.target(), tables=tables)
    return 0
