"""Fit the polynomials that the formulas use, and write them to pykernels/_kernels/math/series.pxd, with tables.pxd.

    python tools/fit-series.py        # needs mpmath; about two minutes
    python tools/fit-series.py NAME   # refits the named series, and keeps the others

Each fit minimises the largest relative error of the function that it serves (Lawson's reweighted
least squares). Coefficients are rounded one at a time, and the rest refitted to absorb the rounding.
"""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 70
Real = Any
NODES = 120
HALF_LN2 = mp.log(2) / 2 * 1.001  # a little over, because the reduction rounds
ENTRIES = 32  # of a table
# The exponential's tables are divided by this and its series is multiplied, since a value below 1 rounds half as far.
BELOW_ONE = mp.mpf(31) / 32
NEAR_ONE = ((mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)) ** 2
HEADER = """# Written by tools/fit-series.py. To change a coefficient, change the fit.
from pykernels._kernels.simd.simd cimport DOUBLE, fma, splat, vec


cdef struct Ratio:
    vec top
    vec bottom"""


@dataclass(frozen=True)
class Fit:
    """`value(x)` as a polynomial, or as a ratio whose denominator is monic; pairs are (float32, float64)."""

    name: str
    identity: str
    value: Callable[[Real], Real]
    weight: Callable[[Real], Real]  # the served function's relative error for a unit error in `value`
    low: Real
    high: tuple[Real, Real]
    degree: tuple[int, int]
    denominator_degree: tuple[int, int] = (0, 0)
    apart: bool = False  # gives a `Ratio`, so that the formula can join its division to another


def atanh_rest(z: Real) -> Real:
    return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def inverse_mills(a: Real) -> Real:
    return mp.exp(-a * a / 2) / mp.ncdf(-a)


def odd_rest(function: Callable[[Real], Real], name: str, high: tuple[Real, Real], degree: tuple[int, int]) -> Fit:
    """The fit of an odd function whose slope at 0 is 1, for |r| up to `high`."""
    return Fit(
        f"{name}_series", f"{name} r = r + r x p(x), x = r^2, |r| <= {float(min(high)):.3g}",
        lambda x: (function(mp.sqrt(x)) / mp.sqrt(x) - 1) / x, lambda x: x * mp.sqrt(x) / function(mp.sqrt(x)),
        0, (high[0] ** 2, high[1] ** 2), degree,
    )  # fmt: skip


def rounded(x: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +x


def fits(bits: int) -> list[Fit]:
    """The fits for a significand of this many bits; three of them absorb a rounded constant."""
    third, root_two_pi = rounded(mp.mpf(1) / 3, bits), rounded(mp.sqrt(2 * mp.pi), bits)
    root_pi = rounded(mp.sqrt(mp.pi), bits)
    return [
        Fit("exp_series", "e^x = 1 + x p(x), |x| <= ln2/2",
            lambda x: mp.expm1(x) / x, lambda x: abs(x) / mp.exp(x), -HALF_LN2, (HALF_LN2,) * 2, (4, 10)),
        Fit("expm1_series", "e^x - 1 = x + x^2 p(x), |x| <= ln2/2",
            lambda x: (mp.expm1(x) - x) / x**2, lambda x: abs(x * x / mp.expm1(x)),
            -HALF_LN2, (HALF_LN2,) * 2, (4, 9)),
        Fit("gauss_series", "e^(-x/2) = 1 + x p(x), |x| <= ln2",
            lambda x: mp.expm1(-x / 2) / x, lambda x: abs(x) * mp.exp(x / 2),
            -2 * HALF_LN2, (2 * HALF_LN2,) * 2, (5, 10)),
        Fit("tanh_series", "tanh r = r + r x p(x), x = r^2, |r| <= ln2/4",
            lambda x: (mp.tanh(mp.sqrt(x)) / mp.sqrt(x) - 1) / x, lambda x: x,
            0, (HALF_LN2**2 / 4,) * 2, (1, 5)),
        Fit("log_series", "2 atanh s = 2s + s x p(x), x = s^2, |s| <= 3 - sqrt8",
            lambda x: 2 * atanh_rest(x), lambda x: x / 2, 0, (NEAR_ONE,) * 2, (2, 6)),
        Fit("log1p_series", "2 atanh s = 2s + s x p(x), x = s^2, |s| <= 1/3",
            lambda x: 2 * atanh_rest(x), lambda x: x / 2, 0, (mp.mpf(1) / 9,) * 2, (3, 9)),
        Fit("power_series", "atanh s = s + s x (rounded(1/3) + p(x)), x = s^2, |s| <= 3 - sqrt8",
            lambda x: atanh_rest(x) - third, lambda x: x, 0, (NEAR_ONE,) * 2, (3, 8)),
        Fit("gelu_ratio", "e^(-x^2/2) / Phi(-x) = 2 + x (rounded(sqrt(2 pi)) - p(x))",
            lambda x: root_two_pi - (inverse_mills(x) - 2) / x, lambda x: x / inverse_mills(x),
            0, (13.3, 37.8), (3, 9), (4, 10), apart=True),
        Fit("erf_ratio", "1 - erf x = e^-(x + x p(x))",
            lambda x: -mp.log(mp.erfc(x)) / x - 1, lambda x: x * mp.erfc(x) / mp.erf(x),
            0, (4, 6), (7, 8), (0, 7)),
        Fit("exp2_series", "2^x = 1 + x p(x), |x| <= 0.505",
            lambda x: mp.expm1(x * mp.ln2) / x, lambda x: abs(x) / 2**x, -0.505, (0.505,) * 2, (4, 10)),
        Fit("gelu_exponent", "Phi(-x) = 2^(x p(x) - 1), with an absolute error; for float32 alone",
            lambda x: (mp.log(mp.ncdf(-x), 2) + 1) / x, lambda x: x * mp.ncdf(-x) * mp.ln2, 0, (5.5, 5.5), (4, 4)),
        Fit("erfc_ratio", "e^(-x^2) / erfc x = 1 + x (rounded(sqrt pi) - p(x))",
            lambda x: root_pi - (mp.exp(-x * x) / mp.erfc(x) - 1) / x, lambda x: x * mp.erfc(x) * mp.exp(x * x),
            0, (9.4, 26.7), (3, 9), (4, 10), apart=True),
        Fit("exp_step_series", "31/32 e^x = 31/32 + x p(x), |x| <= ln2/64; for float32 alone",
            lambda x: BELOW_ONE * mp.expm1(x) / x, lambda x: abs(x) / mp.exp(x) / BELOW_ONE,
            -HALF_LN2 / ENTRIES, (HALF_LN2 / ENTRIES,) * 2, (1, 1)),
        Fit("decay_step_series", "31/32 e^-x = 31/32 + x p(x), |x| <= ln2/64; for float32 alone",
            lambda x: BELOW_ONE * mp.expm1(-x) / x, lambda x: abs(x) * mp.exp(x) / BELOW_ONE,
            -HALF_LN2 / ENTRIES, (HALF_LN2 / ENTRIES,) * 2, (1, 1)),
        Fit("log_step_series", "ln(1 + x) = x + x^2 p(x), -1/64 <= x <= 1/32; for float32 alone",
            lambda x: (mp.log1p(x) - x) / x**2, lambda x: abs(x * x / mp.log1p(x)),
            -0.5 / ENTRIES, (1 / ENTRIES,) * 2, (2, 2)),
        # The count of turns in a large angle is rounded, so the rest may pass pi/2 or pi/4 by a little.
        odd_rest(mp.sin, "sin", (mp.pi / 2 * 1.012, mp.pi / 2 * 1.001), (3, 7)),
        Fit("cot_series", "r cot r = 1 + x p(x), x = r^2, |r| <= pi/4",
            lambda x: (mp.sqrt(x) * mp.cot(mp.sqrt(x)) - 1) / x, lambda x: mp.sqrt(x) * mp.tan(mp.sqrt(x)),
            0, ((mp.pi / 4 * 1.02) ** 2, (mp.pi / 4 * 1.001) ** 2), (3, 8)),
        odd_rest(mp.asin, "arcsin", (0.5, 0.5), (4, 11)),
        odd_rest(mp.atan, "arctan", (1, 1), (7, 19)),
        odd_rest(mp.sinh, "sinh", (HALF_LN2,) * 2, (1, 4)),
        Fit("cosh_series", "cosh r = 1 + x p(x), x = r^2, |r| <= ln2/2",
            lambda x: (mp.cosh(mp.sqrt(x)) - 1) / x, lambda x: x, 0, (HALF_LN2**2,) * 2, (2, 4)),
    ]  # fmt: skip


def solve(fit: Fit, bits: int) -> tuple[list[Real], list[Real], Real]:
    """Numerator and denominator, lowest power first, and the largest weighted error."""
    which = int(bits > 24)
    high, top, bottom = fit.high[which], fit.degree[which] + 1, fit.denominator_degree[which]
    nodes = [fit.low + (high - fit.low) * (1 - mp.cospi((i + 0.5) / NODES)) / 2 for i in range(NODES)]
    values, weights = [fit.value(x) for x in nodes], [fit.weight(x) for x in nodes]
    # numerator(x) - value * (denominator(x) - x^bottom) = value * x^bottom is linear in the coefficients.
    columns = [[x**k for x in nodes] for k in range(top)]
    columns += [[-v * x**k for x, v in zip(nodes, values, strict=True)] for k in range(bottom)]
    goal = [v * x**bottom for x, v in zip(nodes, values, strict=True)]
    emphasis, denominators = [mp.mpf(1)] * NODES, [(1 + x) ** bottom for x in nodes]
    fixed: dict[int, Real] = {}

    def refit() -> list[Real]:
        free = [k for k in range(len(columns)) if k not in fixed]
        scales = [e * (w / d) ** 2 for e, w, d in zip(emphasis, weights, denominators, strict=True)]
        rest = [g - sum(c * columns[k][i] for k, c in fixed.items()) for i, g in enumerate(goal)]
        scaled = [[s * c for s, c in zip(scales, columns[k], strict=True)] for k in free]
        normal = mp.matrix([[mp.fdot(row, columns[k]) for k in free] for row in scaled])
        found = mp.lu_solve(normal, [mp.fdot(row, rest) for row in scaled])
        known = fixed | dict(zip(free, found, strict=True))
        return [known[k] for k in range(len(columns))]

    def errors(coefficients: list[Real]) -> list[Real]:
        denominators[:] = [mp.polyval([1, *coefficients[top:][::-1]], x) for x in nodes]
        numerators = [mp.polyval(coefficients[:top][::-1], x) for x in nodes]
        return [abs(n / d - v) * w for n, d, v, w in zip(numerators, denominators, values, weights, strict=True)]

    for k in sorted(range(len(columns)), key=lambda k: k % top if k < top else k - top):
        for _ in range(6 if fixed else 40):
            coefficients = refit()
            missed = errors(coefficients)
            total = mp.fdot(emphasis, missed)
            emphasis = [e * m / total + 1e-9 for e, m in zip(emphasis, missed, strict=True)]
        fixed[k] = coefficients[k] = rounded(coefficients[k], bits)
    return coefficients[:top], coefficients[top:], max(errors(coefficients))


def horner(name: str, coefficients: list[Real], monic: bool = False) -> list[str]:
    first, *rest = (f"splat({float(c)!r})" for c in reversed(coefficients))
    return [f"{name} = {'x + ' * monic}{first}", *(f"{name} = fma({name}, x, {c})" for c in rest)]


def source(single: Fit, double: Fit) -> str:
    rational = any(single.denominator_degree)
    kind, result = ("Ratio", "Ratio(p, q)") if single.apart else ("vec", "p")
    lines = [f"cdef inline {kind} {single.name}(vec x) noexcept nogil:", f"    # {single.identity}"]
    lines.append("    cdef vec p, q" if rational else "    cdef vec p")
    for branch, fit, bits in (("if DOUBLE", double, 53), ("else", single, 24)):
        numerator, denominator, error = solve(fit, bits)
        body = horner("p", numerator)
        if denominator:
            body += [*horner("q", denominator, monic=True), *["p = p / q"] * (not fit.apart)]
        lines += [f"    {branch}:  # relative error {float(error):.1e}", *(f"        {line}" for line in body)]
    return "\n".join([*lines, f"    return {result}"])


def log_step(j: int) -> tuple[Real, Real]:
    """An inverse near the middle of the j-th step from 1 to 2, and minus its logarithm, both as float32."""
    # An x just below 1 has the exponent -1, so the upper steps take on the error of the rounded ln 2.
    excess = rounded(mp.ln2, 24) - mp.ln2 if j >= ENTRIES // 2 else 0
    middle = rounded(1 / (1 + mp.mpf(j + 0.5) / ENTRIES), 24)
    # Next to x = 1 the logarithm must be exact. Elsewhere, some inverse has one that hardly rounds.
    nearby = [middle + mp.ldexp(k, -24) for k in range(-100, 100)]
    inverses: list[Real] = [1] if j == 0 else [0.5] if j == ENTRIES - 1 else nearby
    logarithms = {inverse: excess - mp.log(inverse) for inverse in inverses}
    best = min(inverses, key=lambda inverse: abs(rounded(logarithms[inverse], 24) - logarithms[inverse]))
    return best, logarithms[best]


def tables() -> str:
    steps = [mp.mpf(j) / ENTRIES for j in range(ENTRIES)]
    inverses, logarithms = zip(*map(log_step, range(ENTRIES)), strict=True)
    contents = {
        "RISING_POWERS": ("32/31 2^(j/32)", [2**step / BELOW_ONE for step in steps]),
        "FALLING_POWERS": ("32/31 2^(-j/32)", [2**-step / BELOW_ONE for step in steps]),
        "INVERSES": ("near 1 / (1 + j/32)", inverses),
        "LOGARITHMS": ("-ln INVERSES[j]", logarithms),
    }
    lines = [HEADER.splitlines()[0], "cdef extern from * nogil:", '    """']
    for name, (_, values) in contents.items():
        entries = ", ".join(f"{float(rounded(value, 24)):.9g}" for value in values)
        lines += [
            f"    static const float PK_{name}[] = {{",
            *textwrap.indent(textwrap.fill(entries, 108), 8 * " ").splitlines(),
        ]
        lines.append("    };")
    lines += [
        '    """',
        *(f'    const float* {name} "PK_{name}"  # {meaning}' for name, (meaning, _) in contents.items()),
    ]
    return "\n".join(lines) + "\n"


def main(names: list[str]) -> None:
    path = Path(__file__).parents[1] / "pykernels" / "_kernels" / "math" / "series.pxd"
    pairs = list(zip(fits(24), fits(53), strict=True))
    if unknown := set(names) - {single.name for single, _ in pairs}:
        raise SystemExit(f"There is no fit named {', '.join(sorted(unknown))}.")
    written = re.finditer(r"cdef inline \w+ (\w+).*(\n .*)+", path.read_text() if names else "")
    kept = {found[1]: found[0] for found in written if found[1] not in names}
    parts = [HEADER, *(kept.get(single.name) or source(single, double) for single, double in pairs)]
    path.write_text("\n\n\n".join(parts) + "\n")
    path.with_name("tables.pxd").write_text(tables())


if __name__ == "__main__":
    main(sys.argv[1:])
