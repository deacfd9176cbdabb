"""Time dense layers and attention beside the peers, as `race` does. Weights are packed outside the timing.

A dense case names the narrowest storage allowed; a peer that lacks it uses a wider one. "int8" has
a scale for each output and "int4" one for each 32 weights. With `rounded`, x may be rounded to 8 bits
on the way. "quint8" is 8 bits in, weights and out. The last columns are pykernels' multiplications
and bytes a second, in units of 10^9: hold them against the hardware's limits, which follow the table.
"""

from __future__ import annotations

import argparse
import os
from functools import partial
from unittest.mock import patch

import numpy as np

from . import attention, dense, race
from .cases import Case
from .runners import Arrays, Runner
from .timing import Call

OPENBLAS_PINS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # where set, they can slow NumPy's matmul
CASES = dense.build() + attention.build()


def _prepare(name: str, case: Case, inputs: Arrays, out: np.ndarray, threads: int) -> Call:
    return (dense.RUNNERS if case.group == "dense" else attention.RUNNERS)[name](case, inputs, out, threads)


def configure(parser: argparse.ArgumentParser) -> None:
    race.add_arguments(parser, CASES)


def run(args: argparse.Namespace) -> int:
    runners: dict[str, Runner] = {name: partial(_prepare, name) for name in dense.RUNNERS}
    with patch.dict(os.environ):  # what the libraries' processes inherit
        for name in OPENBLAS_PINS:
            os.environ.pop(name, None)
        return race.compare("layers", CASES, runners, args)
