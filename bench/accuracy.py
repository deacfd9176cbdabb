"""The worst error of each function of one operand over all 2^32 float32 inputs, on each target that this CPU runs.

Fails if pykernels is outside a bound. Where the exact value is below the smallest normal number, a
result within that number of it counts as no error. The peers (on finite inputs) and float64 are sampled.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import pykernels as pk
from pykernels._runtime import targets
from tests.definitions import NUMPY_MATH

from . import exhaustive, peers, results, sampled
from .arguments import one_of, positive
from .errors import Worst
from .references import ACTIVATIONS

ByBinade = dict[str, list[Worst]]  # of each target or peer

CEILING = 1e30  # JSON has no infinity


def scan_float32(name: str, target_names: list[str], step: int, pool: Executor) -> ByBinade:
    scans = pool.map(partial(exhaustive.scan, name, target_names, step), range(exhaustive.BINADES))
    found = list(tqdm(scans, name, exhaustive.BINADES, leave=False, unit="binade", disable=None))
    return {target: [binade[target] for binade in found] for target in target_names}


def sample(name: str, binades: list[np.ndarray], target_names: list[str], rivals: dict[str, Executor]) -> ByBinade:
    x, outputs = np.concatenate(binades), {}
    for target in target_names:
        with targets.use(target):
            outputs[target] = exhaustive.kernel(name)(x)
    for peer, process in rivals.items():
        if (y := process.submit(sampled.peer_result, peer, name, x).result()) is not None:
            outputs[peer] = y
    return sampled.judge(name, binades, outputs) if outputs else {}


def verdicts(name: str, binades: list[Worst]) -> Iterator[dict[str, Any]]:
    """The worst error under each of the function's bounds."""
    activation, half = ACTIVATIONS[name], len(binades) // 2
    parts = [binades[:half], binades[half:]] if activation.negative_bound else [binades]
    for negative, part in enumerate(parts):
        bound = activation.bound_for(bool(negative))
        error, x = max(part, key=lambda worst: worst.error)
        verdict = {"error": min(error, CEILING), "input": repr(x), "bound": bound.limit, "unit": bound.unit_name}
        yield verdict | {"within": error <= bound.limit}


def report(name: str, library: str, binades: list[Worst]) -> dict[str, Any]:
    """Print a library's lines of the table; return its record."""
    # Most peers give NaN at an infinity, which would hide their worst on numbers.
    counted = [found for found in binades if library not in peers.PEERS or np.isfinite(found.input)]
    worst = list(verdicts(name, counted))
    for verdict in worst:
        word = "ok" if verdict["within"] else "outside" if library in peers.PEERS else "FAILS"
        line = "{error:10.4g}  {input:>24}  {bound:3} {unit:14}".format(**verdict)
        print(f"{name:14}{library:12}{line}{word}", flush=True)
    return {"worst": worst, "binades": [float(f"{min(error, CEILING):.3g}") for error, _ in binades]}


def configure(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("functions", nargs="*", type=one_of(ACTIVATIONS), metavar="FUNCTION", help="default: all")
    parser.add_argument("--target", action="append", choices=pk.available_targets(), help="default: all")
    parser.add_argument("--step", type=positive, default=1, metavar="N", help="every Nth input; best odd")
    parser.add_argument("--peers", action="store_true", help="also sample the installed peers")
    parser.add_argument("--double", action="store_true", help="sample float64 instead")
    parser.add_argument("--jobs", type=positive, default=cores, metavar="N", help="processes (default: one a core)")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    if args.double and np.finfo(np.longdouble).nmant < 63:
        raise SystemExit("--double needs a long double that is wider than float64.")
    target_names = list(args.target or pk.available_targets())
    binades = (sampled.float64_binades if args.double else sampled.float32_binades)(args.step)
    os.environ["OMP_NUM_THREADS"] = "1"  # the processes already fill the cores
    records = {}
    with ExitStack() as stack:
        pool = ProcessPoolExecutor(args.jobs, get_context("spawn"))
        stack.callback(pool.shutdown, cancel_futures=True)
        names = peers.installed(peers.PEERS) if args.peers else []
        rivals: dict[str, Executor] = {peer: stack.enter_context(peers.process(peer)) for peer in names}
        print(f"{'function':14}{'on':12}{'worst':>10}  {'at':>24}  bound")
        for name in args.functions or ACTIVATIONS:
            found = {} if args.double else scan_float32(name, target_names, args.step, pool)
            found |= sample(name, binades, target_names if args.double else [], {} if name in NUMPY_MATH else rivals)
            records[name] = {library: report(name, library, errors) for library, errors in found.items()}
    dtype = "float64" if args.double else "float32"
    results.save(args.json, "accuracy", dtype=dtype, step=args.step, targets=target_names, functions=records)
    ours = [record[target] for record in records.values() for target in target_names]
    return int(not all(verdict["within"] for record in ours for verdict in record["worst"]))
