"""Test inputs. All are seeded, and the same whichever tests run."""

import ml_dtypes
import numpy as np

import pykernels as pk

quick = False  # set by --small and --quick, before any test module is imported

HALVES = ["float16", ml_dtypes.bfloat16.__name__]
FLOATS = ["float32", "float64", *HALVES]
INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
STORAGES = ["int8", "uint8", "int16", "uint16", "int32"]
BODY_AND_TAIL = 83  # an unrolled loop of the widest vectors, one more vector, and a tail

THRESHOLDS = {
    "float32": [3, 6, 9, 9.011, 10, 10.2, 13, 13.15, 13.3, 17, 64, 87, 87.3365, 88, 88.7228, 89, 91, 100, 103.972, 104],
    "float64": [3, 6, 19, 19.06, 37, 37.5, 38.7, 512, 708, 708.3964, 709.782712893384, 710, 714, 745.1332, 746],
}
BANDS = {
    "float32": [(0, 1), (0, 6), (9, 10.2), (13, 13.3), (0, 20), (87, 89), (91, 100), (0, 110)],
    "float64": [(0, 1), (0, 6), (0, 22), (37, 38.7), (0, 40), (708, 710), (714, 746), (0, 750)],
}


def pick(full, short):
    """`full`, or `short` under --small and --quick."""
    return short if quick else full


def stored(array):
    """The NumPy array that holds a plain or quantized array's elements."""
    return array.data if isinstance(array, pk.QuantizedArray) else array


def restore(array, change):
    """A plain or quantized array with `change` applied to its stored elements."""
    data = change(stored(array))
    return pk.QuantizedArray(data, array.dtype) if isinstance(array, pk.QuantizedArray) else data


def random(shape, dtype="float32", seed=0, spread=3):
    """Normal floats, or integers (plain, quantized or bool) from the type's whole range."""
    if isinstance(dtype, pk.QuantType):
        return pk.QuantizedArray(random(shape, dtype.storage, seed), dtype)
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.7)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.normal(0, spread, shape)).astype(dtype)


def repeated(values, dtype="float32"):
    """The values over and over, so that each reaches many lanes of the vector body, and the tail."""
    return np.tile(np.atleast_1d(np.array(values, dtype)), BODY_AND_TAIL)


def bit_patterns(dtype, count=None):
    """Every value of an 8- or 16-bit type (a sample under --small), or `count` spread over all of a type's patterns."""
    bits = 8 * np.dtype(dtype).itemsize
    count = min(count or pick(2**16, 2**9), 2**bits)
    step = 2**bits // count
    patterns = np.arange(count, dtype=np.uint64) * np.uint64(step)
    patterns += np.random.default_rng(0).integers(0, step, count, np.uint64)
    return patterns.astype(f"uint{bits}").view(dtype)


def extremes(dtype):
    """A type's special values and limits, with small numbers and those where narrower arithmetic would fail."""
    if np.dtype(dtype).kind == "b":
        return np.array([False, True])
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        sizes = [0, 1, 7, high // 2 + 1, int(high**0.5) + 1, *pick([2, 3, 100, 2**24 + 1, 2**53 + 1, high - 1], [])]
        values = {low, low + 1, high, *sizes, *(-size for size in sizes)}
        return np.array(sorted(value for value in values if low <= value <= high), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 2, 2.5, 3, np.inf, *map(float, (info.smallest_subnormal, info.tiny, info.max))])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def pairs(a, b):
    """Every element of `a` with every element of `b`, as two flat arrays."""
    return np.repeat(a, len(b)), np.tile(b, len(a))


def hard_floats(dtype, count):
    """About `count` each of: all bit patterns, the ranges where results change, the neighbours of thresholds."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    steps = np.arange(1, 4 * (info.maxexp + info.nmant + 2)) * np.log(2) / 4
    roots = np.ldexp(np.sqrt(0.5), np.arange(info.minexp, info.maxexp))
    some = [np.concatenate([v[:4], rng.permutation(v)[: count // 24]]) for v in (steps, roots)]
    centres = np.concatenate([*some, THRESHOLDS[dtype], [0.5**0.5, 1, 2**0.5], float(info.tiny) * np.array([1, 2, 4])])
    reach = np.clip(count // (4 * len(centres)), pick(1, 0), 64)
    integer = f"int{info.bits}"
    near = (centres.astype(dtype).view(integer)[:, None] + np.arange(-reach, reach + 1, dtype=integer)).view(dtype)
    bands = [rng.uniform(low, high, count // 16).astype(dtype) for low, high in BANDS[dtype]]
    sizes = np.concatenate([near.ravel(), *bands])
    return np.concatenate([bit_patterns(dtype, count), sizes, -sizes, extremes(dtype)])
