"""Find the calls that are slower than the plain NumPy formula, and the values that slow a kernel down.

Sweeps lengths, offsets, axes, views and short inner axes, with and without out=. Prints only the
calls that lose by more than the noise, and fails if there are any. Then times subnormal inputs and
far tails against ordinary ones, and other spellings of a call against the quickest.
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import pykernels as pk

from .arguments import positive
from .in_numpy import numpy_call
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


def spellings() -> Iterator[tuple[str, Call, Call, float]]:
    """A call, one that does the same amount of work, and how many times as long the first may take."""
    small, row, scales = normal(64), normal(1, 768), itertools.cycle(np.linspace(0.01, 1, 100_000).tolist())
    yield (
        "a new scale", lambda: pk.quantize(row, pk.QuantType(np.int8, next(scales))),
        lambda: pk.quantize(row, pk.QuantType(np.int8, 0.5)), 1.5,
    )  # fmt: skip
    table, ids = normal(30_000, 384), rng.integers(0, 30_000, 32)
    q = pk.quantize(table, pk.calibrate(table, np.int8, symmetric=True, axis=0))
    yield "rows of a table", lambda: pk.dequantize(q[ids]), lambda: q.data[ids] * q.dtype.scale[ids, None], 1.5
    yield "a NumPy scalar", partial(pk.multiply, small, np.float32(2)), partial(pk.multiply, small, 2.0), 1.5
    yield "a plan", partial(pk.plan(pk.softmax, small), small), partial(pk.softmax, small), 1.2
    x = normal(9, 1, 200)
    yield "causal, one row", partial(pk.softmax, x, causal=True), partial(pk.softmax, x), 1.5
    x, weight = normal(4, 8, 16), normal(8, 16)
    flat = partial(pk.layer_norm, x.reshape(4, -1), weight.ravel())
    yield "a norm over two axes", partial(pk.layer_norm, x, weight, axis=(1, 2)), flat, 2.5
    for name, x in itertools.product(("layer_norm", "rms_norm", "softmax"), (normal(2**18 + 1), normal(1025, 128))):
        function = partial(getattr(pk, name), axis=0)
        yield f"{name}, {len(x)} for {len(x) - 1}", partial(function, x), partial(function, x[1:]), 1.6
    x = np.abs(normal(100_000))
    for exponent in (2, 0.5, -1, 3, -0.5, 1.5, 7):
        yield f"power {exponent}", partial(pk.power, x, exponent), partial(x.__pow__, exponent), 1.2
    for dtype in ("int8", "int16", "int32", "uint32", "int64"):
        x = rng.integers(-1000, 1000, 100_000).astype(dtype)
        yield f"{dtype} // 7", partial(pk.divide, x, 7, "floor"), partial(x.__floordiv__, 7), 1.5
    x, half = rng.standard_normal(64), np.float64(0.5)
    yield "a NumPy scalar as a parameter", partial(pk.elu, x, half), partial(pk.elu, x, 0.5), 1.5
    yield from layer_spellings()


def _largest_first(x: np.ndarray, k: int) -> np.ndarray:
    chosen = np.argpartition(x, len(x) - k)[-k:] if 2 * k < len(x) else None
    return np.argsort(-x)[:k] if chosen is None else chosen[np.argsort(-x[chosen])]


def layer_spellings() -> Iterator[tuple[str, Call, Call, float]]:
    x = normal(50_257)
    for k in (50, 1000, 10_000, len(x)):
        yield f"top_k, {k} of {len(x)}", partial(pk.top_k, x, k), partial(_largest_first, x, k), 1.5
    x = np.arange(100_000, dtype=np.float32)
    for k in (5, 500):
        yield f"top_k, {k} of a rising line", partial(pk.top_k, x, k), partial(_largest_first, x, k), 1.5
    for rows, inputs, outputs in ((100_000, 3, 3), (100_000, 3, 16), (30_000, 8, 1), (4000, 768, 1), (1, 50_000, 1)):
        x, weight = normal(rows, inputs), normal(outputs, inputs)
        name = f"dense, {rows}x{inputs} to {outputs}"
        yield name, partial(pk.dense, x, pk.pack(weight)), partial(np.matmul, x, weight.T), 1.5
    q, keys = normal(4, 8, 1, 64), normal(1, 8, 2048, 64)
    as_queries = partial(pk.attention, q.swapaxes(0, 2).copy(), keys, keys)
    yield "attention, beams that share keys", partial(pk.attention, q, keys, keys), as_queries, 1.5


def sweep_spellings(match: str) -> int:
    """Print each pair's ratio; return how many are over their limit."""
    print(f"\n{'time over its twin':36}{'ratio':>6}{'limit':>8}")
    slow = 0
    for name, ours, twin, limit in (pair for pair in spellings() if match in pair[0]):
        times = in_turns({"ours": ours, "twin": twin})
        print(f"{name:36}{times['ours'] / times['twin']:6.2f}{limit:8.1f}")
        slow += times["ours"] > limit * times["twin"]
    return slow


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--match", default="", metavar="TEXT", help="only calls whose name contains this")
    parser.add_argument("--threads", type=positive, default=1, metavar="N")


def run(args: argparse.Namespace) -> int:
    with threadpool_limits(args.threads), np.errstate(all="ignore"):
        slow = sweep_layouts(args.match)
        sweep_values(args.match)
        slow += sweep_spellings(args.match)
    return int(slow > 0)
