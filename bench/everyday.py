"""Time everyday NumPy functions under `jit`, beside the functions themselves, and check that they agree.

Each call gets fresh copies of its arguments, since some functions update them.
"""

import argparse
import copy
import warnings
from collections.abc import Sequence
from statistics import geometric_mean
from time import perf_counter
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pykernels as pk

from .arguments import one_of, positive
from .everyday_functions import PROGRAMS, Function


def called(function: Function, arguments: Sequence[Any]) -> tuple[float, list[Any]]:
    """The seconds; and the results, followed by the arguments as the function leaves them."""
    arguments = copy.deepcopy(arguments)
    start = perf_counter()
    result = function(*arguments)
    return perf_counter() - start, [
        *(result if type(result) is tuple else [] if result is None else [result]),
        *arguments,
    ]


def require_agreement(got: Any, expected: Any) -> None:
    if np.asarray(expected).dtype.kind in "fc":
        tolerance = np.sqrt(np.finfo(np.asarray(expected).dtype).eps)
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", type=one_of(PROGRAMS), metavar="NAME")
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument("--rounds", type=positive, default=20, metavar="N")


def run(args: argparse.Namespace) -> int:
    print(f"{'':18}{'NumPy, ms':>12}{'jit, ms':>12}{'speed-up':>12}")
    speed_ups = []
    with threadpool_limits(args.threads), warnings.catch_warnings(action="ignore"):
        for name in args.names or PROGRAMS:
            function, make = PROGRAMS[name]
            both, arguments = (pk.jit(function), function), make(np.random.default_rng(0))
            for pair in zip(*(called(each, arguments)[1] for each in both), strict=True):
                require_agreement(*pair)
            ours, plain = np.min([[called(each, arguments)[0] for each in both] for _ in range(args.rounds)], axis=0)
            speed_ups.append(plain / ours)
            print(f"{name:18}{1e3 * plain:12.2f}{1e3 * ours:12.2f}{speed_ups[-1]:12.2f}", flush=True)
    print(f"geometric mean {geometric_mean(speed_ups):.2f}, least {min(speed_ups):.2f}")
    return 0
