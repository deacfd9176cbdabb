"""The functions that `accuracy` checks. Their formulas and bounds are the tests' own."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tests.definitions import DEFINITIONS, NUMPY_MATH, WHOLE, Bound, Definition, affine


class Activation(Definition):
    def exact(self, x: np.ndarray) -> np.ndarray:
        wide = np.float64 if x.dtype == np.float32 else np.longdouble
        return self.formula(x if self.precise is None else x.astype(wide))

    def given(self, **parameters: float) -> Activation:
        return replace(self, formula=partial(self.formula, **parameters), options=parameters)


class NumpyMath(Activation):
    """A function that only `fuse` offers, and that is within its bound of a wider formula."""

    def exact(self, x: np.ndarray) -> np.ndarray:
        return self.formula(x.astype(np.float64 if x.dtype == np.float32 else np.longdouble))

    def bound_for(self, negative: bool) -> Bound:
        return self.bound


ACTIVATIONS = {"_".join([row.name, *row.options.values()]): Activation(**vars(row)) for row in DEFINITIONS}
# These two get parameters, since their defaults do nothing.
ACTIVATIONS["clip"] = ACTIVATIONS["clip"].given(lower=-1.5, upper=2.5)
ACTIVATIONS["linear"] = replace(ACTIVATIONS["linear"].given(alpha=0.7, beta=0.3), bound=affine(0.7, 0.3))
ACTIVATIONS |= {name: (Activation if name in WHOLE else NumpyMath)(name, f) for name, f in NUMPY_MATH.items()}
