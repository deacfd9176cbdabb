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
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from . import cases, limits, peers, results
from .arguments import one_of, positive
from .runners import RUNNERS, Runner, import_openvino
from .timing import Call, best_seconds

ROUNDS, SETTLE_SECONDS, SAMPLE = 5, 0.02, 4096

_prepared: Call  # in a library's process, the current case
_first_seconds: float  # and the time to its first result


def prepare(name: str, runner: Runner, case: cases.Case, threads: int) -> np.ndarray | str:
    """In a library's process: set the case up. Returns a sample of its result, or why there is none."""
    global _prepared, _first_seconds
    np.seterr(all="ignore")
    try:
        out, inputs = case.output(), case.inputs()
        for module in peers.PEERS.get(name, [name] * (name == "pykernels")):
            import_openvino() if module == "openvino" else import_module(module)
        start = time.perf_counter()
        _prepared = runner(case, inputs, out, threads)
        _first_seconds = time.perf_counter() - start
        threadpool_limits(threads)  # only now is the library's pool loaded
        start = time.perf_counter()
        result = _prepared()
        _first_seconds += time.perf_counter() - start
    except Exception as error:
        return "" if name != "pykernels" and peers.lacks(error) else f"{type(error).__name__}: {error}"[:200]
    result = out if result is None or name == "pykernels" and out is not None else result
    flats = [np.asarray(each).reshape(-1) for each in (result if type(result) is tuple else [result])]
    return np.concatenate([flat[np.linspace(0, flat.size - 1, SAMPLE).astype(int)] for flat in flats], dtype=np.float64)


def first_seconds() -> float:
    return _first_seconds


def time_prepared() -> float:
    return best_seconds(_prepared)


def target() -> str:
    import pykernels

    return pykernels.target()


def time_case(
    case: cases.Case, runners: dict[str, Runner], processes: dict[str, Executor], threads: int, rounds: int
) -> dict[str, float]:
    """The best seconds of each library that gets the case right."""
    samples = {
        name: each.submit(prepare, name, runners[name], case, threads).result() for name, each in processes.items()
    }
    expected = samples.get(case.judge, "")
    rtol, atol = case.tolerance()
    times = {}
    for name, sample in samples.items():
        if isinstance(sample, str):
            if sample:
                tqdm.write(f"  {name}: {sample}")
        elif name == "copy" or isinstance(expected, str) or np.allclose(sample, expected, rtol, atol):
            times[name] = float("inf")
        else:
            tqdm.write(f"  {name}: WRONG on {case.name}")
    for _ in range(rounds):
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


def set_conditions(runners: dict[str, Runner], threads: int, isa: str | None) -> list[str]:
    """Set what the libraries' processes inherit. Returns the peers that can race on those terms."""
    rivals = peers.installed(runners)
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


def add_arguments(parser: argparse.ArgumentParser, suite: list[cases.Case]) -> None:
    groups = list(dict.fromkeys(case.group for case in suite))
    parser.add_argument("groups", nargs="*", type=one_of(groups), metavar="GROUP", help=" ".join(groups))
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=positive, default=ROUNDS, metavar="N", help="turns that each library gets")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases whose name contains this")
    parser.add_argument("--isa", choices=["avx2"], help="cap every library at this instruction set")
    parser.add_argument("--json", type=Path, metavar="FILE")


def time_cases(
    chosen: list[cases.Case], runners: dict[str, Runner], rivals: list[str], threads: int, rounds: int
) -> tuple[str, list[dict[str, Any]]]:
    """Prints a table. Returns pykernels' target, and a row for each case."""
    names = [name for name in ("copy", *rivals, "pykernels") if name in runners]
    rows: list[dict[str, Any]] = []
    with ExitStack() as stack:
        processes: dict[str, Executor] = {name: stack.enter_context(peers.process(name)) for name in names}
        used = processes["pykernels"].submit(target).result()
        title = f"microseconds, {used}, {threads} thread(s)"
        headings = "".join(f"{heading:>8}" for heading in ("lead", *chosen[0].work()))
        print(f"{title:52}" + "".join(f"{name:>12}" for name in names) + headings)
        for case in tqdm(chosen, unit="case", leave=False, disable=None):
            times = time_case(case, runners, processes, threads, rounds)
            ahead = lead(times)
            rates = {unit: n / times["pykernels"] / 1e9 for unit, n in case.work().items() if "pykernels" in times}
            rows.append({"group": case.group, "case": case.name, "seconds": times, "lead": ahead, **rates})
            rows[-1]["first seconds"] = {name: processes[name].submit(first_seconds).result() for name in times}
            cells = "".join(f"{times[name] * 1e6:12.2f}" if name in times else f"{'-':>12}" for name in names)
            cells += f"{'-':>8}" if ahead is None else f"{ahead:8.2f}"
            tqdm.write(f"{case.name:52}{cells}" + "".join(f"{rate:8.1f}" for rate in rates.values()))
    return used, rows


def print_summary(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    summary = summarize(rows)
    print(f"\n{'lead':12}{'geometric mean':>14}{'worst':>8}")
    for group, figures in summary.items():
        print(f"{group:12}{figures['mean']:14.2f}{figures['worst']:8.2f}  {figures['worst_case']}")
    return summary


def print_first_results(rows: list[dict[str, Any]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row["first seconds"]))
    print(f"\n{'milliseconds to the first result':52}" + "".join(f"{name:>12}" for name in names))
    for row in rows:
        print(f"{row['case']:52}" + "".join(f"{1e3 * row['first seconds'].get(name, np.nan):12.1f}" for name in names))


def compare(
    kind: str, suite: list[cases.Case], runners: dict[str, Runner], args: argparse.Namespace, shows_first: bool = False
) -> int:
    """Time, print and save the cases that `args` chooses. Returns the exit status."""
    chosen = [case for case in suite if case.group in (args.groups or [case.group]) and args.match in case.name]
    if not chosen:
        raise SystemExit(f"No chosen case has {args.match!r} in its name.")
    used, rows = time_cases(chosen, runners, set_conditions(runners, args.threads, args.isa), args.threads, args.rounds)
    if shows_first:
        print_first_results(rows)
    summary = print_summary(rows)
    if rates := limits.measure(args.threads) if chosen[0].work() else None:
        print("\nthe hardware's limits: " + ", ".join(f"{rate:.1f} {unit}" for unit, rate in rates.items()))
    results.save(args.json, kind, target=used, threads=args.threads, cases=rows, summary=summary, limits=rates)
    return int(any(row["lead"] == 0 for row in rows))


def configure(parser: argparse.ArgumentParser) -> None:
    add_arguments(parser, cases.build())


def run(args: argparse.Namespace) -> int:
    return compare("race", cases.build(), RUNNERS, args)
