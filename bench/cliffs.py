"""Find the calls that are slower than the plain NumPy formula, and the values that slow a kernel down.

Sweeps lengths, offsets, axes, views and short inner axes, with and without out=. Prints only the
calls that lose by more than the noise, and fails if there are any. Then times subnormal inputs and
far tails against ordinary ones.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import pykernels as pk

from .arguments import positive
from .formulas import numpy_call
from .timing import Call, in_turns

NOISE = 1.15
UNARY, BINARY, ALONG_AXIS = ("relu", "exp", "tanh", "gelu"), ("add", "divide"), ("softmax", "log_softmax")
BY_VALUE = "relu sigmoid tanh gelu silu softplus elu mish exp erf softmax log_softmax".split()
LENGTHS = (*range(1, 34), 47, 63, 64, 65, 100, 127, 129, 255, 257, 500, 777, 1023, 1025, 2047, 2500, 4097, 5000)
SHORT = (1, 2, 3, 4, 5, 8, 10, 17, 33)

rng = np.random.default_rng(0)


class Trial(NamedTuple):
    op: str
    layout: str
    inputs: list[np.ndarray]
    options: dict[str, int]


def normal(*shape: int) -> np.ndarray:
    return 3 * rng.standard_normal(shape, dtype=np.float32)


def views() -> Iterator[tuple[str, np.ndarray]]:
    for length in LENGTHS:
        yield f"length {length}", normal(length)
    for offset in (1, 3, 7):
        yield f"length 4096 at offset {offset}", normal(4096 + offset)[offset:]
    for length in (100, 5000):
        yield f"length {length} reversed", normal(length)[::-1]
        for step in (2, 7):
            yield f"length {length} step {step}", normal(length * step)[::step]
    yield "150x200 transposed", normal(200, 150).T
    yield "150x200 rows reversed", normal(150, 200)[::-1]
    yield "150x200 columns reversed", normal(150, 200)[:, ::-1]
    yield "150x200 every other row", normal(300, 200)[::2]
    yield "150x200 every other column", normal(150, 400)[:, ::2]
    yield "8x16x14x14 channels last", normal(8, 14, 14, 16).transpose(0, 3, 1, 2)
    yield "4x16x14x14 channel slice", normal(4, 32, 14, 14)[:, :16]
    for inner in SHORT:
        yield f"1000x{inner}", normal(1000, inner)
        yield f"1000x{inner} of wider rows", normal(1000, inner + 3)[:, :inner]


def trials() -> Iterator[Trial]:
    for layout, x in views():
        yield from (Trial(op, layout, [x], {}) for op in UNARY)
        yield from (Trial(op, layout, [x, normal(*x.shape)], {}) for op in BINARY)
        for axis in range(x.ndim):
            yield from (Trial(op, f"{layout}, axis {axis}", [x], {"axis": axis}) for op in ALONG_AXIS)
            if x.ndim > 1:
                vector = normal(x.shape[axis], *[1] * (x.ndim - 1 - axis))
                yield Trial("add", f"{layout}, vector along axis {axis}", [x, vector], {})


def slowdown(ours: Call, theirs: Call) -> tuple[float, float]:
    """Our time over theirs, and our time. Only what looks slow earns a longer look."""
    for rounds, seconds in ((2, 5e-4), (4, 1e-3)):
        times = in_turns({"ours": ours, "theirs": theirs}, rounds, seconds)
        if times["ours"] <= NOISE * times["theirs"]:
            break
    return times["ours"] / times["theirs"], times["ours"]


def sweep_layouts(match: str) -> int:
    """Print the calls that lose to NumPy; return their count."""
    ratios = {}
    chosen = [trial for trial in trials() if match in f"{trial.op} {trial.layout}"]
    for op, layout, inputs, options in tqdm(chosen, leave=False, disable=None):
        for out in (None, np.empty_like(inputs[0])):
            name = f"{op} {layout}" + ", out=" * (out is not None)
            ours = partial(getattr(pk, op), *inputs, out=out, **options)
            ratios[name], seconds = slowdown(ours, numpy_call(op, inputs, out, **options))
            if ratios[name] > NOISE:
                tqdm.write(f"{name:64}{seconds * 1e6:10.2f} us {ratios[name]:6.2f}x NumPy's time")
    slow = sum(ratio > NOISE for ratio in ratios.values())
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        print(f"{slow} of {len(ratios)} calls take over {NOISE}x NumPy's time.", end=" ")
        print(f"Geometric mean {geometric_mean(ratios.values()):.2f}x; worst {ratios[worst]:.2f}x ({worst}).")
    return slow


def sweep_values(match: str) -> None:
    x = normal(32, 512)
    out, half = np.empty_like(x), rng.random(x.shape) < 0.5
    kinds = {
        "subnormal": x * np.float32(1e-40),
        "tiny": x * np.float32(1e-21),  # its square is subnormal
        "wide": x * np.float32(30),
        "half -95": np.where(half, np.float32(-95), x),  # its exponential is subnormal
        "half -1e9": np.where(half, np.float32(-1e9), x),
        "half -inf": np.where(half, np.float32(-np.inf), x),
    }
    print(f"\n{'time over ordinary inputs':26}" + "".join(f"{kind:>11}" for kind in kinds))
    for op in (op for op in BY_VALUE if match in op):
        calls = {kind: partial(getattr(pk, op), values, out=out) for kind, values in {"ordinary": x, **kinds}.items()}
        times = in_turns(calls, rounds=3, seconds=2e-3)
        print(f"{op:26}" + "".join(f"{times[kind] / times['ordinary']:11.2f}" for kind in kinds))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--match", default="", metavar="TEXT", help="only calls whose name contains this")
    parser.add_argument("--threads", type=positive, default=1, metavar="N")


def run(args: argparse.Namespace) -> int:
    with threadpool_limits(args.threads), np.errstate(all="ignore"):
        slow = sweep_layouts(args.match)
        sweep_values(args.match)
    return int(slow > 0)
