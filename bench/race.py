"""Time pykernels beside its peers, in turns, each library in a process of its own.

Prints the best microseconds per call, then the lead: the fastest peer's time over pykernels'
(above 1, pykernels is ahead). `copy` is the time that np.copyto needs for as many bytes on one
thread. A library whose result differs from NumPy's is marked WRONG and does not count; if that is
pykernels, its lead is 0 and the command fails.
"""

from __future__ import annotations

import argparse
import os
import time
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from . import cases, peers, results
from .arguments import one_of, positive
from .runners import RUNNERS
from .timing import Call, best_seconds

ROUNDS, SETTLE_SECONDS, SAMPLE = 5, 0.02, 4096
TOLERANCES = {"quint8": (0, 1), "float16": (2e-2, 5e-3)}  # relative, absolute

_prepared: Call  # in a library's process, the current case


def prepare(name: str, case: cases.Case, threads: int) -> np.ndarray | str:
    """In a library's process: set the case up. Returns a sample of its result, or why there is none."""
    global _prepared
    np.seterr(all="ignore")
    try:
        out = case.output()
        _prepared = RUNNERS[name](case, case.inputs(), out, threads)
        threadpool_limits(threads)  # only now is the library's pool loaded
        result = _prepared()
    except Exception as error:
        return "" if name != "pykernels" and peers.lacks(error) else f"{type(error).__name__}: {error}"[:200]
    flat = np.asarray(out if result is None or name == "pykernels" else result).reshape(-1)
    return flat[np.linspace(0, flat.size - 1, SAMPLE).astype(int)].astype(np.float64)


def time_prepared() -> float:
    return best_seconds(_prepared)


def target() -> str:
    import pykernels

    return pykernels.target()


def time_case(case: cases.Case, processes: dict[str, Executor], threads: int) -> dict[str, float]:
    """The best seconds of each library that gets the case right."""
    pending = {name: process.submit(prepare, name, case, threads) for name, process in processes.items()}
    samples = {name: future.result() for name, future in pending.items()}
    expected = samples.get("onnxruntime" if case.dtype == "quint8" else "numpy", "")
    rtol, atol = TOLERANCES.get(case.dtype, (1e-3, 1e-5))
    times = {}
    for name, sample in samples.items():
        if isinstance(sample, str):
            if sample:
                tqdm.write(f"  {name}: {sample}")
        elif name == "copy" or isinstance(expected, str) or np.allclose(sample, expected, rtol, atol):
            times[name] = float("inf")
        else:
            tqdm.write(f"  {name}: WRONG on {case.name}")
    for _ in range(ROUNDS):
        for name in times:
            time.sleep(SETTLE_SECONDS)  # the last library's idle threads stop spinning
            times[name] = min(times[name], processes[name].submit(time_prepared).result())
    return times


def lead(times: dict[str, float]) -> float | None:
    """0 where pykernels failed, None where it has no rival."""
    if "pykernels" not in times:
        return 0.0
    return min((times[name] / times["pykernels"] for name in peers.PEERS if name in times), default=None)


def summarize(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The geometric mean of the leads and the worst case, by group and overall."""
    contested = [row for row in rows if row["lead"] is not None]
    summary = {}
    for group in dict.fromkeys([*(row["group"] for row in contested), "overall"]):
        if leads := {row["case"]: row["lead"] for row in contested if group in (row["group"], "overall")}:
            worst = min(leads, key=leads.__getitem__)
            mean = geometric_mean(leads.values()) if leads[worst] else 0.0
            summary[group] = {"mean": mean, "worst": leads[worst], "worst_case": worst}
    return summary


def set_conditions(threads: int, isa: str | None) -> list[str]:
    """Set what the libraries' processes inherit. Returns the peers that can race on those terms."""
    rivals = peers.installed()
    # threadpoolctl does not reach XLA's pool, which follows the affinity mask.
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["OMP_NUM_THREADS"] = str(threads)  # oneDNN fixes its team while a case is set up
    if isa:
        if not peers.HAS_AVX2:
            raise SystemExit("This CPU has no AVX2.")
        os.environ.update(peers.AVX2_CAP)
        if peers.HAS_AVX512:
            print(f"Left out, not capped at AVX2: {', '.join(peers.UNCAPPED)}")
            return [name for name in rivals if name not in peers.UNCAPPED]
    return rivals


def configure(parser: argparse.ArgumentParser) -> None:
    groups = list(dict.fromkeys(case.group for case in cases.build()))
    parser.add_argument("groups", nargs="*", type=one_of(groups), metavar="GROUP", help=" ".join(groups))
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases whose name contains this")
    parser.add_argument("--isa", choices=["avx2"], help="cap every library at this instruction set")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    chosen = [case for case in cases.build() if case.group in (args.groups or [case.group]) and args.match in case.name]
    if not chosen:
        raise SystemExit(f"No chosen case has {args.match!r} in its name.")
    names = ["copy", *set_conditions(args.threads, args.isa), "pykernels"]
    rows: list[dict[str, Any]] = []
    with ExitStack() as stack:
        processes: dict[str, Executor] = {name: stack.enter_context(peers.process(name)) for name in names}
        used = processes["pykernels"].submit(target).result()
        title = f"microseconds, {used}, {args.threads} thread(s)"
        print(f"{title:52}" + "".join(f"{name:>12}" for name in names) + "    lead")
        for case in tqdm(chosen, unit="case", leave=False, disable=None):
            times = time_case(case, processes, args.threads)
            ahead = lead(times)
            rows.append({"group": case.group, "case": case.name, "seconds": times, "lead": ahead})
            cells = "".join(f"{times[name] * 1e6:12.2f}" if name in times else f"{'-':>12}" for name in names)
            tqdm.write(f"{case.name:52}{cells}" + (f"{'-':>8}" if ahead is None else f"{ahead:8.2f}"))
    summary = summarize(rows)
    print(f"\n{'lead':12}{'geometric mean':>14}{'worst':>8}")
    for group, figures in summary.items():
        print(f"{group:12}{figures['mean']:14.2f}{figures['worst']:8.2f}  {figures['worst_case']}")
    results.save(args.json, "race", target=used, threads=args.threads, cases=rows, summary=summary)
    return int(any(row["lead"] == 0 for row in rows))
