"""Run the same generated calls on this checkout and another, and report each whose outcome differs.

    python tools/compare-builds.py ../other               # both are built in place, for this Python
    python tools/compare-builds.py ../other --show 1234   # one call, with both outcomes in full

It compares a result's bits, class, type, shape and order in memory, whether it is `out`, the memory of all operands and
of `out` with the bytes around them, a plan's attributes, the categories of warnings, and the class of an error. The
wording of errors and the payloads of NaNs may differ. `PYKERNELS_TARGET` and `OMP_NUM_THREADS` reach both builds.
It needs ml_dtypes, and for some of the calls PyTorch, Dask, xarray and pandas.
"""

from __future__ import annotations

import argparse
import faulthandler
import json
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from comparison.families import Case, case

HERE = Path(__file__).resolve().parents[1]
NOT_COMPARED = ("message", "values")
SECONDS_A_CALL = 300
EXAMPLES, INDICES = 2, 12  # The report shows this many for each kind of difference.

Outcome = dict[str, str]


def work(checkout: Path, seed: int, indices: range) -> None:
    """Prints a line for each call, on that checkout's build."""
    sys.path.insert(0, str(checkout))
    from comparison.running import outcome, pk

    if checkout not in Path(pk.__file__).parents:
        sys.exit(f"{checkout} holds no pykernels")
    print("ready", flush=True)
    for index in indices:
        faulthandler.dump_traceback_later(SECONDS_A_CALL, exit=True)
        print(json.dumps(outcome(case(seed, index).script, len(indices) == 1)), flush=True)


def outcomes(checkout: Path, seed: int, indices: range) -> list[Outcome]:
    """A call that ends its process has that as its outcome, and a new process takes the rest."""
    found: list[Outcome] = []
    while rest := indices[len(found) :]:
        command = [
            sys.executable,
            "-B",
            __file__,
            str(checkout),
            f"--seed={seed}",
            "--work",
            str(rest.start),
            str(rest.stop),
        ]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if not done.stdout:
            sys.exit(f"the build in {checkout} does not start")
        found += map(json.loads, done.stdout.splitlines()[1:])
        if len(found) < len(indices):
            found.append({"error": f"a crash or a hang, with status {done.returncode}"})
    return found


def kinds_of_difference(ours: Outcome, theirs: Outcome, ignored: list[str]) -> dict[str, str]:
    """For each aspect that differs, a heading that calls which differ in the same way have in common."""
    aspects = [each for each in ours | theirs if ours.get(each) != theirs.get(each) and each not in ignored]
    kinds = {}
    for aspect in ["error"] if "error" in aspects else aspects:  # All else follows from another error.
        here, there = ours.get(aspect, "none"), theirs.get(aspect, "none")
        if aspect == "plan implementation":
            words = [set(re.findall(r"[a-z_]\w*", text)) for text in (here, there)]
            here, there = (" ".join(sorted(a - b)) or "no other word" for a, b in (words, words[::-1]))
        is_named = aspect in ("error", "warnings", "class", "identity", "plan implementation")
        kinds[aspect] = f"{aspect}: {here} here, {there} there" if is_named else aspect
    return kinds


def print_call(index: int, call: Case, ours: Outcome, theirs: Outcome, aspects: list[str]) -> None:
    print(f"  call {index}" + f", with a wrong {call.fault}" * bool(call.fault))
    print(textwrap.indent(call.script, " " * 6))
    for aspect in aspects:
        for side, seen in (("here", ours), ("there", theirs)):
            if aspect in seen:
                print(f"    {aspect}, {side}: {seen[aspect]}")


def report(calls: list[Case], ours: list[Outcome], theirs: list[Outcome], ignored: list[str]) -> int:
    """Prints the differences by kind, each with its shortest calls, and returns how many calls differ."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, pair in enumerate(zip(ours, theirs, strict=True)):
        for kind in kinds_of_difference(*pair, ignored).items():
            groups[kind].append(index)
    for (aspect, heading), indices in sorted(groups.items()):
        print(f"\n== {heading} ({len(indices)} calls)")
        by_name = defaultdict(list)
        for index in sorted(indices, key=lambda index: len(calls[index].script)):
            by_name[calls[index].name].append(index)
        for name, own in by_name.items():
            print(f"  {name} ({len(own)}):", *own[:INDICES], *["..."] * (len(own) > INDICES))
        examples = [own[0] for own in by_name.values()] if len(by_name) > 1 else next(iter(by_name.values()))
        for index in examples[:EXAMPLES]:
            print_call(index, calls[index], ours[index], theirs[index], [aspect, "message"])
    return len({index for indices in groups.values() for index in indices})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=lambda text: Path(text).resolve(), help="another checkout, built in place")
    parser.add_argument("--calls", type=int, default=6000, metavar="N")
    parser.add_argument("--seed", type=int, default=0, metavar="S")
    parser.add_argument("--show", type=int, metavar="INDEX", help="run only this call, and print all of it")
    parser.add_argument("--ignore", action="append", default=[], metavar="ASPECT", help="such as 'plan implementation'")
    parser.add_argument("--work", type=int, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.other, options.seed, range(*options.work))
    indices = range(options.calls) if options.show is None else range(options.show, options.show + 1)
    calls, ignored = [case(options.seed, index) for index in indices], [*NOT_COMPARED, *options.ignore]
    ours, theirs = (outcomes(checkout, options.seed, indices) for checkout in (HERE, options.other))
    if options.show is not None:
        print_call(options.show, calls[0], ours[0], theirs[0], list(ours[0] | theirs[0]))
        kinds = kinds_of_difference(ours[0], theirs[0], ignored)
        print("It differs in:", ", ".join(kinds) or "nothing")
        sys.exit(bool(kinds))
    differing = report(calls, ours, theirs, ignored)
    errors = [seen["error"] for seen in theirs if seen["error"] != "none"]
    faulty = sum(bool(call.fault) for call in calls)
    print(f"\n{differing} of {len(calls)} calls differ. {faulty} were given a fault, and {len(errors)} raise there.")
    if missing := sum(error.startswith("ModuleNotFoundError") for error in errors):
        print(f"{missing} calls compared nothing, because they need a library that is not installed.")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
