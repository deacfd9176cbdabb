"""The worst error of each binade from a sample of it: for the peers, and for float64."""

from __future__ import annotations

import numpy as np

from . import peers
from .cases import Case
from .errors import Worst, worst
from .references import ACTIVATIONS
from .runners import RUNNERS

PEER_STEP = 2039  # a prime, so that the low bits vary
SPARSE, DENSE = 16, 2048  # float64 samples a binade; dense from 2^-10 to 2^10, where the algorithms work


def float32_binades(step: int) -> list[np.ndarray]:
    offsets = np.arange(0, 2**23, max(step, PEER_STEP), dtype=np.uint32)
    return [(offsets + np.uint32(binade << 23)).view(np.float32) for binade in range(512)]


def float64_binades(step: int) -> list[np.ndarray]:
    rng, binades = np.random.default_rng(0), []
    for binade in range(4096):
        count = DENSE if -10 <= binade % 2048 - 1023 < 10 else SPARSE
        mantissas = rng.integers(0, 2**52, count, dtype=np.uint64)
        mantissas[:2] = 0, 2**52 - 1  # the ends, and with them zero and infinity
        binades.append((mantissas[::step] + np.uint64(binade << 52)).view(np.float64))
    return binades


def peer_result(peer: str, name: str, x: np.ndarray) -> np.ndarray | None:
    """In the peer's process: its result, or None if it lacks the function."""
    out = np.empty_like(x)
    try:
        with np.errstate(all="ignore"):
            result = RUNNERS[peer](Case("accuracy", name, (x.shape,), x.dtype.name), [x], out, 1)()
    except Exception as error:
        if peers.lacks(error):
            return None
        raise
    return out if result is None else np.asarray(result)


def judge(name: str, binades: list[np.ndarray], outputs: dict[str, np.ndarray]) -> dict[str, list[Worst]]:
    """Each library's worst error by binade, from its results on all the binades joined."""
    activation, start = ACTIVATIONS[name], 0
    found: dict[str, list[Worst]] = {library: [] for library in outputs}
    with np.errstate(all="ignore"):
        for x in binades:
            bound, exact = activation.bound_for(bool(np.signbit(x[0]))), activation.exact(x)
            for library, y in outputs.items():
                found[library].append(worst(bound, x, y[start : start + x.size], exact))
            start += x.size
    return found
