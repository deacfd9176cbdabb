"""The steps of each register machine, which follow from the cheap rows of the table of chunk kernels.

setup.py runs this file, so it imports nothing of the package.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

COMMUTING = ("add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
FROM_MEMORY = ("add", "subtract", "multiply", "square")  # common enough to save the step that loads


class Step(NamedTuple):
    """`form` has a letter for each argument: `a` is the accumulator, `m` lies in memory, and `s` is a scalar.

    `dtype` is that of an integer step, or the narrow type of a load or a store; else it is empty. A step that `reduces`
    adds its result to a total, and leaves the accumulator as it was.
    """

    name: str
    form: str
    dtype: str = ""
    reduces: str = ""


def _forms(row: Any) -> Iterator[str]:
    # A reduction's "u" is one value a line. An integer shift is quick only by a scalar.
    letters = ["s" if kind == "u" and not row.reduces else "ams" for kind in row.arguments]
    letters[-1] = "s" if row.name.endswith("shift") else letters[-1]
    for form in map("".join, product(*letters)):
        is_repeat = row.name in COMMUTING and form in ("ma", "sa", "sm") or row.reduces and form[0] != "a"
        is_from_memory = row.name in FROM_MEMORY and "v" in row.arguments and "m" in form and "a" not in form
        if (form.count("a") == 1 or is_from_memory) and not is_repeat:
            yield form


def steps_of(rows: Iterable[Any], is_integer: bool) -> list[Step]:
    """`rows` are one module's. A step's code is its index, and call.pxd names the first two."""
    steps = [Step("end", ""), Step("prefetch", "m"), Step("load", "m"), Step("store", "m")]
    if not is_integer:
        steps += [Step("load", "s"), Step("store_result", "m")]
        steps += [Step(f"{name}_product", form) for name in ("add", "subtract") for form in ("amm", "ams")]
    for row in (row for row in rows if row.is_cheap):
        first = row.arguments[0]
        if is_integer:
            steps += [Step("load", "s", first), *(Step(row.name, form, first) for form in _forms(row))]
            continue
        steps += [Step("load", "m", first)] if first != "v" else []
        steps += [Step("store", "m", row.result)] if row.result not in ("v", "") else []
        if row.name != "identity" or row.reduces:
            steps += [Step(row.name, form, "", row.reduces) for form in _forms(row)]
    return list(dict.fromkeys(steps))
