"""The operations, one file a family. Importing a family makes its functions."""

from . import activations, arithmetic, comparisons, conversion, logic, norms, numpy_math, softmax, totals  # noqa: F401
