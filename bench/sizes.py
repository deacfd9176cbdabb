"""Throughput against size, from L1 to DRAM, in GB/s of operands read and result written.

`copy` is np.copyto on as many bytes, on one thread: a kernel close to it is limited by memory.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits
from tqdm import tqdm

import pykernels as pk

from . import results
from .arguments import one_of, positive
from .cases import Case
from .runners import RUNNERS
from .timing import in_turns

OPERANDS = {"relu": 1, "sigmoid": 1, "gelu": 1, "softmax": 1, "add": 2}
LIBRARIES = ("copy", "numpy", "pykernels")
COLUMNS, ROWS = 512, [2**power for power in range(17)]  # 2 KiB to 128 MiB an operand


def measure(op: str, rows: int, threads: int) -> dict[str, float]:
    case = Case("sizes", op, ((rows, COLUMNS),) * OPERANDS[op])
    inputs, out = case.inputs(), case.output()
    moved = out.nbytes * (len(inputs) + 1)
    times = in_turns({name: RUNNERS[name](case, inputs, out, threads) for name in LIBRARIES}, rounds=3)
    return {"bytes": moved} | {name: moved / seconds / 1e9 for name, seconds in times.items()}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("functions", nargs="*", type=one_of(OPERANDS), metavar="FUNCTION", help=" ".join(OPERANDS))
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    curves: dict[str, list[dict[str, float]]] = {op: [] for op in args.functions or OPERANDS}
    print(f"{'GB/s':10}{'KiB moved':>10}" + "".join(f"{name:>12}" for name in LIBRARIES))
    with threadpool_limits(args.threads):
        for op, rows in tqdm([(op, rows) for op in curves for rows in ROWS], leave=False, disable=None):
            point = measure(op, rows, args.threads)
            curves[op].append(point)
            tqdm.write(f"{op:10}{point['bytes'] // 1024:10,}" + "".join(f"{point[name]:12.2f}" for name in LIBRARIES))
    results.save(args.json, "sizes", target=pk.target(), threads=args.threads, curves=curves)
    return 0
