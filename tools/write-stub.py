"""Writes pykernels/__init__.pyi from the operations' declarations. With --check, fails if that would change it."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path

import numpy as np

import pykernels as pk
from pykernels._call.arguments import Argument
from pykernels._call.bind import Function
from pykernels._ops.layer import Layer
from pykernels._ops.pools import Pool
from pykernels._ops.registry import CLASSES, FUNCTIONS, PUBLIC

STUB = Path(__file__).parents[1] / "pykernels" / "__init__.pyi"
HEAD = """\
# Written by tools/write-stub.py. Other libraries' arrays, and tracers, take each function's last form.
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
from collections.abc import Sequence
from typing import Any, Literal, SupportsFloat, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

{imports}

__all__ = {names}

_Array: TypeAlias = NDArray[Any]
_Plain: TypeAlias = _Array | np.generic | float
_Axis: TypeAlias = int | str | tuple[int | str, ...] | None
_Sizes: TypeAlias = int | str | Sequence[int | Sequence[int]] | None
_Out = TypeVar("_Out")
"""
TYPES = {
    "number": "SupportsFloat", "flag": "bool", "keepdims": "bool", "axis": "_Axis", "integer": "SupportsIndex",
    "integers": "int | tuple[int, ...]", "sizes": "_Sizes",
}  # fmt: skip


def of_quantized(function: Function) -> set[str]:
    """The classes that a quantized first operand gives, found by planning."""
    if issubclass(CLASSES[function.__name__], Layer):
        return {"QuantizedArray" if issubclass(CLASSES[function.__name__], Pool) else "_Array"}
    found = set()
    required = [each for each in function.arguments if each.default is inspect.Parameter.empty]
    for storage in (np.int8, np.int32):
        q = pk.Spec(2, pk.QuantType(storage, 0.5))
        for other in (q, pk.Spec(2, np.float32)):
            try:
                dtype = pk.plan(function, q, *[other] * (len(required) - 1)).dtype
            except pk.UnsupportedError:
                continue
            found.add("QuantizedArray" if isinstance(dtype, pk.QuantType) else "_Array")
    return found


def form(function: Function, first: str, others: str, out: str, dtype: str, returns: str) -> str:
    def parameter(argument: Argument) -> str:
        has_default = argument.default is not inspect.Parameter.empty
        is_typed = (argument.typed or argument.raw) and argument.fits != "rows"
        if argument.takes in ("out", "dtype"):
            kind = out if argument.takes == "out" else dtype
            has_default = "None" in kind
        elif argument is function.arguments[0]:
            kind = first
        elif argument.takes == "choice":
            kind = f"Literal[{', '.join(map(repr, argument.choices))}]".replace("'", '"')
        else:
            kind = TYPES.get(argument.takes, others if is_typed else "Any")
        return f"{argument.name}: {kind}{' = ...' * has_default}"

    parts = list(map(parameter, function.arguments))
    kinds = [each.kind for each in inspect.signature(function).parameters.values()]
    if inspect.Parameter.KEYWORD_ONLY in kinds:
        parts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return f"def {function.__name__}({', '.join(parts)}) -> {returns}: ..."


def forms(function: Function) -> list[str]:
    if (count := CLASSES[function.__name__].result_count) > 1:
        return [form(function, "Any", "Any", "Any", "Any", f"tuple[{', '.join(['Any'] * count)}]")]
    either, any_type = "_Plain | QuantizedArray", "DTypeLike | QuantType | None"
    of_default_type = " | ".join(sorted(of_quantized(function)))
    overloads = [
        form(function, "_Array | QuantizedArray", either, "None", "QuantType", "QuantizedArray"),
        form(function, "_Array", "_Plain", "None", "DTypeLike | None", "_Array"),
        *([form(function, "QuantizedArray", either, "None", "None", of_default_type)] if of_default_type else []),
        form(function, "_Array | QuantizedArray", either, "None", "DTypeLike", "_Array"),
        form(function, "object", "object", "None", any_type, "Any"),
        form(function, "object", "object", "_Out", any_type, "_Out"),
    ]
    return [f"@overload\n{each}" for each in overloads]


def stub() -> str:
    source = (STUB.parent / "__init__.py").read_text().splitlines()
    imports = [line for line in source if line.startswith("from ._") and line.split()[-1] in pk.__all__]
    head = HEAD.format(imports="\n".join(imports), names=str(sorted(pk.__all__)).replace("'", '"'))
    return "\n".join([head, *(line for name in sorted(PUBLIC) for line in forms(FUNCTIONS[name]))]) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        STUB.write_text(stub())
    elif STUB.read_text() != stub():
        sys.exit(f"{STUB.name} is out of date: run `make stub`")
