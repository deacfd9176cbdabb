"""Time ten NumPy formulas under `fuse`, beside NumPy, numexpr, Numba, JAX and torch.compile.

Each compiles the very same function, and allocates its results, as it would in a script. The second
table is the time from the plain function to its first result, with the library already imported.
"""

from __future__ import annotations

import argparse
import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np

from . import formula_functions, race
from .cases import Case, Shape
from .runners import Arrays, Runner
from .timing import Call


@dataclass(frozen=True)
class Formula(Case):
    @property
    def name(self) -> str:
        return f"{self.op} {self.dtype} {'x'.join(map(str, self.shapes[0]))}"

    def inputs(self) -> Arrays:
        rng = np.random.default_rng(0)
        return [rng.uniform(0.02, 1.5, shape).astype(self.dtype) for shape in self.shapes]

    def output(self) -> Any:
        return None

    def tolerance(self) -> tuple[float, float]:
        return 2e-3, 1e-3


def build(line: int = 1_000_000, table: Shape = (2048, 768), tall: Shape = (20_000, 96)) -> list[Case]:
    one = ((line,),)
    return [
        Formula("formula", "vegetation_index", one * 2),
        Formula("formula", "cubic", one),
        Formula("formula", "haversine", one * 2, "float64"),
        Formula("formula", "black_scholes", one * 3, "float64"),
        Formula("formula", "squared_distance", one * 2),
        Formula("formula", "logistic_loss", one * 2),
        Formula("formula", "cosine", (table, table[-1:])),
        Formula("formula", "standardize", (tall,)),
        Formula("formula", "adam", one * 4),
        Formula("formula", "layer_norm_backward", (table, table, table[-1:])),
    ]


def rewritten(case: Case, **names: Any) -> Callable[..., Any]:
    """The case's function, with other meanings for `np` and `ndtr`."""
    return FunctionType(getattr(formula_functions, case.op).__code__, vars(formula_functions) | names)


def pykernels(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    import pykernels as pk

    return partial(pk.fuse(rewritten(case)), *inputs)


def numpy(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    return partial(rewritten(case), *inputs)


def numexpr(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    ne: Any = import_module("numexpr")
    ne.set_num_threads(threads)
    return partial(ne.evaluate, formula_functions.EXPRESSIONS[case.op], dict(zip("ab", inputs, strict=False)))


def numba(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    nb: Any = import_module("numba")
    cdf = nb.vectorize(lambda x: 0.5 * math.erfc(-x * 0.7071067811865476))
    call = partial(nb.njit(rewritten(case, ndtr=cdf), parallel=True), *inputs)
    try:
        call()
    except nb.TypingError as error:  # it has no keepdims, and no mean along an axis
        raise NotImplementedError from error
    return call


def jax(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    j: Any = import_module("jax")
    j.config.update("jax_enable_x64", case.dtype == "float64")
    compiled = j.jit(rewritten(case, np=j.numpy, ndtr=j.scipy.special.ndtr))
    operands = [j.numpy.asarray(x) for x in inputs]
    return lambda: j.block_until_ready(compiled(*operands))


def inductor(case: Case, inputs: Arrays, out: object, threads: int) -> Call:
    """torch.compile, which needs a C++ compiler at run time."""
    t: Any = import_module("torch")
    t.set_num_threads(threads)
    return partial(t.compile(rewritten(case, np=t, ndtr=t.special.ndtr), dynamic=False), *map(t.from_numpy, inputs))


RUNNERS: dict[str, Runner] = {runner.__name__: runner for runner in (numpy, numexpr, numba, jax, inductor, pykernels)}


def configure(parser: argparse.ArgumentParser) -> None:
    race.add_arguments(parser, build())
    parser.add_argument("--warm", action="store_true", help="let torch.compile use what it compiled in earlier runs")


def run(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        with patch.dict(os.environ, {} if args.warm else {"TORCHINDUCTOR_CACHE_DIR": folder}):
            return race.compare("formulas", build(), RUNNERS, args, shows_first=True)
