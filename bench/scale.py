"""Time an element and extra memory, from 10^7 to 10^9 elements. Both should stay flat.

Every call works in place on one array, so the largest size needs 4 GB. Extra memory is the call's peak allocation.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pykernels as pk

from . import results
from .arguments import positive
from .chain import peak_bytes

COLUMNS = 1000
ROW = np.random.default_rng(0).standard_normal(COLUMNS, np.float32)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "gelu": pk.gelu,
    "softmax, rows": pk.softmax,
    "softmax, columns": partial(pk.softmax, axis=0),
    "softmax, all": partial(pk.softmax, axis=None),
    "layer_norm": pk.layer_norm,
    "fused": pk.fuse(lambda x: pk.silu(x + ROW) * x),
}


def measure(function: Callable[..., Any], x: np.ndarray) -> dict[str, float]:
    times = []

    def call() -> None:
        start = perf_counter()
        function(x, out=x)
        times.append(perf_counter() - start)

    function(x[:2])  # builds the program
    peak = 0
    for _ in range(min(max(3 * 10**8 // x.size, 1), 5)):
        pk.identity(ROW, out=x)
        peak = max(peak, peak_bytes(call))
    return {"elements": x.size, "nanoseconds": 1e9 * min(times) / x.size, "extra_bytes": peak}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--largest", type=int, choices=(7, 8, 9), default=9, help="the last power of ten")
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    powers = range(7, args.largest + 1)
    x = np.ones((10**args.largest // COLUMNS, COLUMNS), np.float32)
    curves = {}
    print(f"{'':18}" + "".join(f"{f'10^{power}: ns':>12}{'KiB':>8}" for power in powers))
    with threadpool_limits(args.threads):
        for name, function in FUNCTIONS.items():
            curves[name] = points = [measure(function, x[: 10**power // COLUMNS]) for power in powers]
            print(f"{name:18}" + "".join(f"{p['nanoseconds']:12.3f}{p['extra_bytes'] / 1024:8.0f}" for p in points))
    results.save(args.json, "scale", target=pk.target(), threads=args.threads, curves=curves)
    return 0
