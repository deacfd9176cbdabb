"""The worst error over a binade of float32 inputs, without paying for a reference at each.

Every input goes through the kernel, in blocks that fit the cache. Most inputs are tiny or huge, and
there a function is flat or straight across a block. A convex or concave function strays from its
chord by at most twice what it does in the middle, so three references show when the chord can stand
in for all the others. Large angles come from the addition theorem.
A block only nominates its worst inputs; the true reference then judges them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, lru_cache, partial

import numpy as np

import pykernels as pk
from pykernels._ops.registry import FUNCTIONS
from pykernels._runtime import targets
from tests.definitions import PERIODIC, SAME_AS_NUMPY, Bound

from .errors import Worst, errors, worst
from .references import ACTIVATIONS, Activation

BINADES, BINADE, BLOCK = 512, 2**23, 2**16  # a binade is one value of the sign and exponent bits
CORE = (2.0**-6, 2.0**7)  # holds every kink, extremum and inflection but the one at 0, unless the function is periodic
NEGLIGIBLE = 2.0**-12  # of the bound's unit
FLOAT32 = np.finfo(np.float32)
RAMP = np.arange(BLOCK, dtype=np.float64)


@lru_cache(1)
def turns(step: float) -> np.ndarray:
    """e^(i k step) for each place k in a block."""
    return np.exp(1j * (RAMP * step))


class Block:
    """Evenly spaced inputs of one binade, and what all targets share of their reference."""

    def __init__(self, activation: Activation, bound: Bound, x: np.ndarray) -> None:
        self.activation, self.bound, self.x = activation, bound, x
        self.undefined = self.flat = self.straight = self.one_unit = False
        self.winds = x.size > 1 and activation.name in PERIODIC and CORE[1] <= abs(x[0]) < np.inf
        if bound is SAME_AS_NUMPY or CORE[0] <= abs(x[0]) < CORE[1] or self.winds or x.size < 3:
            return
        probes = x[[0, x.size // 2, -1]]
        exact = activation.exact(probes)
        units = bound.unit(probes, exact, FLOAT32).tolist()
        first, middle, last = exact.tolist()
        self.first, self.slope = first, (last - first) / (x.size - 1)
        slack, sizes = NEGLIGIBLE * min(units), (abs(first), abs(last))
        self.undefined = first != first and last != last
        self.flat = abs(last - first) <= slack or min(sizes) >= 2.0**128 or max(sizes) < 2.0**-160
        self.straight = abs(first + self.slope * (x.size // 2) - middle) <= slack
        one_rule = max(sizes) < 2.0**-126 or 2.0**-126 <= min(sizes) <= max(sizes) < 2.0**127
        self.one_unit = one_rule and max(units) <= min(units) * (1 + NEGLIGIBLE)

    @cached_property
    def exact(self) -> np.ndarray:
        if self.winds:
            return self.by_addition()
        if not self.straight:
            return self.activation.exact(self.x)
        chord = RAMP[: self.x.size] * self.slope
        chord += self.first
        return chord

    def by_addition(self) -> np.ndarray:
        """sin, cos or tan. Near an axis the sum cancels, and the true reference steps in."""
        first, second = self.x[:2].tolist()
        point = turns(second - first)[: self.x.size] * np.exp(1j * first)
        name = self.activation.name
        values = point.imag / point.real if name == "tan" else (point.imag if name == "sin" else point.real).copy()
        doubtful = np.flatnonzero(np.abs(point.real * point.imag) < 1e-4)
        values[doubtful] = self.activation.exact(self.x[doubtful])
        return values

    def suspects(self, y: np.ndarray) -> Sequence[int | np.integer]:
        """Places that include the worst of the results `y`."""
        if self.undefined:
            return [np.isnan(y).argmin()]
        if self.flat and y.min() == y.max():
            return [0, -1]
        if self.bound is SAME_AS_NUMPY:
            right = y == self.exact
            if right.all() or (right | (np.isnan(y) & np.isnan(self.exact))).all():
                return [0]
        if self.one_unit:
            difference = y.astype(np.float64)
            difference -= self.exact
            return [difference.argmin(), difference.argmax()]  # either finds a NaN
        return [errors(self.bound, self.x, y, self.exact).argmax()]


def kernel(name: str) -> Callable[..., np.ndarray]:
    activation = ACTIVATIONS[name]
    return partial(FUNCTIONS[activation.name], **activation.options)


def scan(name: str, target_names: Sequence[str], step: int, binade: int) -> dict[str, Worst]:
    """Each target's worst error over every `step`th input of the binade."""
    activation, function = ACTIVATIONS[name], kernel(name)
    bound = activation.bound_for(negative=binade >= BINADES // 2)
    np.empty(2**24, np.uint8)  # once it has freed this, glibc stops handing each temporary back to the system
    offsets = np.arange(0, min(BLOCK * step, BINADE), step, dtype=np.uint32)
    nominated: dict[str, list[tuple[float, float]]] = {target: [] for target in target_names}
    with np.errstate(all="ignore"):
        for start in range(0, BINADE, BLOCK * step):
            count = len(range(start, BINADE, step))
            x = (offsets[:count] + np.uint32(binade * BINADE + start)).view(np.float32)
            block = Block(activation, bound, x)
            for target in target_names:
                # A switch drops the cached program, and building one costs more than a block.
                with nullcontext() if target == pk.target() else targets.use(target):
                    y = function(x)
                nominated[target] += [(x[place], y[place]) for place in block.suspects(y)]
        pairs = {target: np.array(found, np.float32).T for target, found in nominated.items()}
        return {target: worst(bound, x, y, activation.exact(x)) for target, (x, y) in pairs.items()}
