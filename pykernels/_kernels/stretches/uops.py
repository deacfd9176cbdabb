"""The uops of each register machine, which follow from the cheap rows of the table of chunk kernels.

setup.py runs this file, so it imports nothing of the package.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

COMMUTING = ("add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")
FROM_MEMORY = ("add", "subtract", "multiply", "square")  # common enough to save the uop that loads
# The forms of a comparison that is joined to its `where`. The block holds one of the two choices.
COMPARED, CHOSEN = ("mm", "ms", "sm"), ("am", "as", "ma", "sa")


class Uop(NamedTuple):
    """`form` has a letter for each argument: `a` is the block, `m` lies in memory, and `s` is a scalar.

    `dtype` is that of an integer uop, or the narrow type of a load or a store; else it is empty. A uop that `reduces`
    adds its result to a total, and leaves the block as it was.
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


def uops_of(rows: Iterable[Any], is_integer: bool) -> list[Uop]:
    """`rows` are one module's. A uop's code is its index, and call.pxd names the first two."""
    uops = [Uop("end", ""), Uop("prefetch", "m"), Uop("load", "m"), Uop("store", "m")]
    if not is_integer:
        uops += [Uop("load", "s"), Uop("store_result", "m")]
        uops += [Uop(f"{name}_product", form) for name in ("add", "subtract") for form in ("amm", "ams")]
    for row in (row for row in rows if row.is_cheap):
        first = row.arguments[0]
        if is_integer:
            uops += [Uop("load", "s", first), *(Uop(row.name, form, first) for form in _forms(row))]
            continue
        if row.name.startswith("is_") and row.result == "v":
            uops += [Uop(f"where_{row.name}", "".join(form)) for form in product(COMPARED, CHOSEN)]
        uops += [Uop("load", "m", first)] if first != "v" else []
        uops += [Uop("store", "m", row.result)] if row.result not in ("v", "") else []
        if row.name != "identity" or row.reduces:
            uops += [Uop(row.name, form, "", row.reduces) for form in _forms(row)]
    return list(dict.fromkeys(uops))
