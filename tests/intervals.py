"""Interval arithmetic over the documented error bounds.

NumPy code that is run on `Interval`s gives, for every element, all the values that it can have if each step keeps its
bound in docs/accuracy.md. An exact step on exact operands gives a single value.
"""

import itertools
import operator

import definitions
import numpy as np
import reference as ref
from scipy import special

# These give the value of the same formula in NumPy, in the type that is computed in.
EXACT = """add subtract multiply divide negative sqrt square reciprocal absolute sign floor ceil trunc rint minimum
maximum remainder floor_divide less less_equal greater greater_equal isnan isinf isfinite logical_and logical_or
logical_xor logical_not""".split()
LOGICAL = {np.bitwise_and: np.logical_and, np.bitwise_or: np.logical_or, np.bitwise_xor: np.logical_xor}
LOGICAL[np.invert] = np.logical_not
# SciPy's functions lack long double, or lose digits in their tails.
FORMULAS = {
    **definitions.NUMPY_MATH,
    "expit": ref.ACTIVATIONS["sigmoid"].formula,
    "erf": ref.ACTIVATIONS["erf"].formula,
    "xlogy": lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
}
BY_MPMATH = {special.erf, special.erfc, special.ndtr}  # in float64, which makes them slow
# Between these, a function is monotone in each operand, but for those in `_jumps`. A zero's sign is not promised.
BREAKS = (-1.0, -0.0, 0.0, 1.0)


class TooSlow(Exception):
    """The reference of this step would take too long on so many elements."""


class Interval(np.lib.mixins.NDArrayOperatorsMixin):
    """Each element is from `low` to `high`, or is NaN where `nan` allows it. Ends that are NaN leave only NaN."""

    def __init__(self, low, high, nan):
        self.low, self.high, self.nan = np.broadcast_arrays(low, high, nan | np.isnan(low))
        self.dtype, self.shape, self.ndim, self.size = self.low.dtype, self.low.shape, self.low.ndim, self.low.size

    @classmethod
    def exactly(cls, x, dtype):
        x = np.array(x, dtype)
        return cls(x, x, False)

    @classmethod
    def around(cls, low, high, nan, dtype):
        """The numbers of `dtype` between two more precise ends. What is beyond the type's range overflows."""
        tiny = np.finfo(dtype).tiny
        low, high = np.asarray(low), np.asarray(high)
        start, end = low.astype(dtype), high.astype(dtype)
        start = np.where((start < low) & np.isfinite(start), np.nextafter(start, dtype.type(np.inf)), start)
        end = np.where((end > high) & np.isfinite(end), np.nextafter(end, dtype.type(-np.inf)), end)
        # A result below the smallest normal number only has to be within that number of the exact value.
        start = np.where(np.abs(low) < tiny, start - tiny, start)
        end = np.where(np.abs(high) < tiny, end + tiny, end)
        return cls(np.minimum(start, end), np.maximum(start, end), nan)

    def or_anything(self, where):
        return Interval(np.where(where, -np.inf, self.low), np.where(where, np.inf, self.high), self.nan | where)

    def only_nan(self, where):
        return Interval(np.where(where, np.nan, self.low), np.where(where, np.nan, self.high), self.nan)

    def wide_ends(self):
        return ref.widen(self.low), ref.widen(self.high)

    def holds(self, got):
        """Which elements of a result are possible. A narrower type rounds once more, which keeps the order."""
        low, high = self.low.astype(got.dtype), self.high.astype(got.dtype)
        return np.where(np.isnan(got), self.nan, (low <= got) & (got <= high))

    def is_narrow(self, ulps):
        """Where there is one possible value, which may be NaN, or the numbers are within so many ULP of each other."""
        close = self.high - self.low <= ulps * ref.ulp(ref.convert(self.low), self.dtype)
        close |= self.high - self.low <= 4 * np.finfo(self.dtype).tiny
        return np.isnan(self.low) | ~self.nan & (close | (self.low == self.high))

    def __getitem__(self, index):
        return Interval(self.low[index], self.high[index], self.nan[index])

    @property
    def T(self):
        return Interval(self.low.T, self.high.T, self.nan.T)

    def any(self, axis=None, keepdims=False):
        return _extreme(np.max, self, axis=axis, keepdims=keepdims)

    def __array_ufunc__(self, ufunc, method, *operands):
        ufunc, operands = LOGICAL.get(ufunc, ufunc), _broadcast(operands, self.dtype)
        if ufunc is np.equal:
            return operator.le(*operands) & operator.ge(*operands)
        if ufunc in BY_MPMATH and self.dtype == np.float64 and self.size > 200:
            raise TooSlow
        if ufunc.__name__ in EXACT:
            result = _over_corners(lambda *x: [ufunc(*x)] * 2, operands, self.dtype)
        else:
            wide = ref.widen(np.zeros(0, self.dtype)).dtype
            ends = _over_corners(lambda *x: _within_four_ulp(ufunc, x), operands, wide)
            result = Interval.around(ends.low, ends.high, ends.nan, self.dtype)
        return result.or_anything(_jumps(ufunc, *operands))

    def __array_function__(self, function, types, arguments, options):
        return FUNCTIONS[function](*arguments, **options)


def _broadcast(operands, dtype):
    operands = [x if isinstance(x, Interval) else Interval.exactly(x, dtype) for x in operands]
    nowhere = np.zeros(np.broadcast_shapes(*(x.shape for x in operands)), bool)
    return [Interval(x.low, x.high, x.nan | nowhere) for x in operands]


def _corners(x):
    """The values at which a function of `x` can be least or greatest, each with the elements that can have it."""
    found = [(x.low, np.ones(x.shape, bool)), (x.high, x.high > x.low), (np.nan, x.nan & ~np.isnan(x.low))]
    found += [(point, (x.low <= point) & (point <= x.high)) for point in BREAKS]
    return [(np.broadcast_to(np.asarray(value, x.dtype), x.shape), where) for value, where in found if where.any()]


def _over_corners(ends, operands, dtype):
    shape = operands[0].shape
    low, high, nan = np.full(shape, np.nan, dtype), np.full(shape, np.nan, dtype), np.zeros(shape, bool)
    for corner in itertools.product(*map(_corners, operands)):
        where = np.logical_and.reduce([possible for _, possible in corner])
        least, most = ends(*(value[where] for value, _ in corner))
        low[where], high[where] = np.fmin(low[where], least), np.fmax(high[where], most)
        nan[where] |= np.isnan(least)
    return Interval(low, high, nan)


def _within_four_ulp(ufunc, operands):
    dtype, operands = operands[0].dtype, [ref.widen(x) for x in operands]
    exact = FORMULAS.get(ufunc.__name__, ufunc)(*operands)
    size = np.abs(exact)
    if ufunc is np.logaddexp:
        size = np.fmax(size, np.log1p(np.exp(-np.abs(operands[0] - operands[1]))))
    # A value next to the corner's may be in the next binade, where the ULP is twice as large.
    error = 4 * ref.ulp(size * (1 + 8 * ref.limits(dtype)[0]), dtype)
    return exact - error, exact + error


def _jumps(ufunc, a, b=None):
    """Where the function is not monotone between the corners, so that they do not bound it."""
    if ufunc in (np.sin, np.cos, np.tan):
        (low, high), slope = a.wide_ends(), np.sin if ufunc is np.cos else np.cos
        return (high - low > 3) | (slope(low) * slope(high) < 0)
    if ufunc is np.power:
        return (a.low < 0) & (b.low < b.high) & (np.ceil(b.low) <= b.high)
    if ufunc in (np.remainder, np.floor_divide):
        whole = _over_corners(lambda *x: [np.floor_divide(*x)] * 2, [a, b], a.dtype)
        is_steady = (whole.low == whole.high) & (np.abs(whole.low) < 2**20) & ~whole.nan
        return ((a.low < a.high) | (b.low < b.high)) & ~is_steady & ~np.isnan(a.low) & ~np.isnan(b.low)
    return False


def _where(condition, a, b):
    condition, a, b = _broadcast([condition, a, b], condition.dtype)
    first, second = condition.high == 1, condition.low == 0
    low = np.fmin(np.where(first, a.low, np.nan), np.where(second, b.low, np.nan))
    high = np.fmax(np.where(first, a.high, np.nan), np.where(second, b.high, np.nan))
    return Interval(low, high, first & a.nan | second & b.nan)


def _extreme(reduce, x, **along):
    return Interval(reduce(x.low, **along), reduce(x.high, **along), np.any(x.nan, **along))


def _sum(x, is_mean=False, **along):
    (low, high), info = x.wide_ends(), np.finfo(x.dtype)
    eps = float(info.eps)
    # In some order of the terms, a partial sum can overflow although the total does not.
    rises, falls = (np.sum(np.fmax(end, 0), **along) * (1 + 8 * eps) > info.max for end in (high, -low))
    ends = []
    for sign, terms, overflows in ((-1, low, falls), (1, high, rises)):
        end = np.sum(np.where(np.isinf(terms), terms, terms + sign * 8 * eps * np.abs(terms)), **along)
        if is_mean:  # the division rounds once more
            end = end / (x.size // end.size) * (1 + sign * np.sign(end) * eps / 2)
        ends.append(np.where(overflows, sign * np.inf, end))
    result = Interval.around(*ends, np.any(x.nan, **along) | rises & falls, x.dtype)
    return result.only_nan(np.any(np.isnan(low), **along))


def _spread(x, axis):
    """The deviations of the midpoints from their mean, the radii, and the least and the greatest variance."""
    low, high = x.wide_ends()
    middle, radius = (low + high) / 2, (high - low) / 2
    # The second subtraction removes the rounding error of a mean that dwarfs the spread.
    deviation = middle - middle.mean(axis, keepdims=True)
    deviation = deviation - deviation.mean(axis, keepdims=True)
    # A standard deviation moves by at most the root mean square of its operands' moves.
    spread, move = (np.sqrt(np.mean(v * v, axis, keepdims=True)) for v in (deviation, radius))
    return deviation, radius, np.maximum(spread - move, 0) ** 2, (spread + move) ** 2


def _with_special_lines(result, x, axis):
    """A line with NaN or an infinity has no variance."""
    is_finite = np.isfinite(x.low) & np.isfinite(x.high) & ~x.nan
    is_special = np.isnan(x.low) | np.isinf(x.low) & (x.low == x.high)
    return result.or_anything(~is_finite.all(axis, keepdims=True)).only_nan(is_special.any(axis, keepdims=True))


def _var(x, axis=None, keepdims=False):
    (*_, least, most), info = _spread(x, axis), np.finfo(x.dtype)
    eps, count = float(info.eps), x.size // most.size
    result = Interval.around(least * (1 - 8 * eps), most * (1 + 8 * eps), False, x.dtype)
    # As in NumPy, the sum of the squares can overflow, also through the mean's rounding error alone.
    sizes = np.maximum(*map(np.abs, x.wide_ends())).sum(axis, keepdims=True)
    overflows = (most + (8 * eps * sizes / count) ** 2) * count * (1 + 8 * eps) > info.max
    result = Interval(np.maximum(result.low, 0), np.where(overflows, np.inf, result.high), False)
    result = result.or_anything(sizes * (1 + 8 * eps) > info.max)  # partial sums of both signs may overflow
    result = _with_special_lines(result, x, axis)
    return result if keepdims else Interval(*(np.squeeze(v, axis) for v in (result.low, result.high, result.nan)))


def layer_norm(x, axis):
    (deviation, radius, *variances), eps = _spread(x, axis), ref.limits(x.dtype)[0]
    move = radius + radius.mean(axis, keepdims=True)
    ends = [(deviation + sign * move) / np.sqrt(v + x.dtype.type(1e-5)) for sign in (-1, 1) for v in variances]
    low, high = np.min(ends, 0), np.max(ends, 0)
    result = Interval.around(low - 8 * eps * (1 + abs(low)), high + 8 * eps * (1 + abs(high)), False, x.dtype)
    return _with_special_lines(result, x, axis)


def softmax(x, axis):
    (low, high), eps, ends = x.wide_ends(), ref.limits(x.dtype)[0], []
    for sign, own, others in ((-1, low, high), (1, high, low)):
        top = others.max(axis, keepdims=True)
        p = np.minimum(np.exp(own - top) / np.exp(others - top).sum(axis, keepdims=True), 1)
        gap = high.max(axis, keepdims=True) - low
        ends.append(np.where(p == 0, 0, p * np.maximum(1 + sign * (8 + 2 * gap) * eps, 0)))
    # A line is NaN if it holds NaN or its largest entry is infinite.
    top = _extreme(np.max, x, axis=axis, keepdims=True)
    result = Interval.around(*ends, False, x.dtype).or_anything(top.nan | np.isinf(top.low) | np.isinf(top.high))
    return result.only_nan(np.isnan(top.low) | np.isinf(top.low) & (top.low == top.high))


FUNCTIONS = {
    np.where: _where,
    np.clip: lambda x, lower, upper: np.minimum(np.maximum(x, lower), upper),
    np.all: lambda x: _extreme(np.min, x),
    np.max: lambda x, **along: _extreme(np.max, x, **along),
    np.min: lambda x, **along: _extreme(np.min, x, **along),
    np.sum: _sum,
    np.mean: lambda x, **along: _sum(x, True, **along),
    np.var: _var,
    np.std: lambda x, **along: np.sqrt(_var(x, **along)),
}
