"""The operations, one file a family. Importing a family makes its functions."""

from . import activations, arithmetic, comparisons, conversion, norms, numpy_math, softmax  # noqa: F401
