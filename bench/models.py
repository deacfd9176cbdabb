"""Time whole models beside dedicated runtimes. It downloads the language models.

MiniLM and the image classifiers race ONNX Runtime and OpenVINO. SmolLM2 races the llama-bench that LLAMA_BENCH names,
which tools/build-llamacpp.sh builds.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import pykernels as pk

from . import embedding, generation, llamacpp, race, results, vision
from .arguments import one_of, positive

GROUPS = ["minilm", "vision", "smollm"]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("groups", nargs="*", type=one_of(GROUPS), metavar="GROUP", help=" ".join(GROUPS))
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=positive, default=3, metavar="N", help="turns of SmolLM2; others get 4 N")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases whose name contains this")
    parser.add_argument("--json", type=Path, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    rivals, rows = race.set_conditions(embedding.RUNNERS, args.threads, None), []
    for group, suite in (("minilm", embedding), ("vision", vision)):
        if group in (args.groups or GROUPS) and (chosen := [case for case in suite.CASES if args.match in case.name]):
            rows += race.time_cases(chosen, suite.RUNNERS, rivals, args.threads, 4 * args.rounds)[1]
    if "smollm" in (args.groups or GROUPS):
        if not llamacpp.is_installed():
            print("Left out, not installed: llama.cpp (LLAMA_BENCH names its llama-bench)")
        rows += generation.compare(args.threads, args.rounds, args.match)
    summary = race.print_summary(rows)
    results.save(args.json, "models", target=pk.target(), threads=args.threads, cases=rows, summary=summary)
    return int(any(row["lead"] == 0 for row in rows))
