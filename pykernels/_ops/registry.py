"""From an operation's class to its function, with a signature and a docstring."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TypeVar

from .._call.arguments import DTYPE, OUT, Argument
from .._call.bind import Function
from .._stored import restores
from .formula import Formula

Kind = TypeVar("Kind", bound=type[Formula])

CLASSES: dict[str, type[Formula]] = {}
FUNCTIONS: dict[str, Function] = {}
PUBLIC: list[str] = []


def docstring(doc: str, arguments: tuple[Argument, ...], returns: str) -> str:
    text, prompt, example = inspect.cleandoc(doc).partition(">>>")
    parameters = "\n".join(f"{argument.name} : {argument.doc}." for argument in arguments)
    parts = {"Parameters": parameters, "Returns": returns, "Examples": prompt + example}
    return text.strip() + "".join(f"\n\n{title}\n{'-' * len(title)}\n{part}" for title, part in parts.items())


def function(name: str, public: bool = True) -> Callable[[Kind], Kind]:
    """Makes `pykernels.<name>` of a class, whose docstring ends with an example. If not public, it serves `fuse`."""

    def register(kind: Kind) -> Kind:
        kind.name, CLASSES[name] = name, kind
        takes_dtype = any(argument.takes == "dtype" for argument in kind.arguments)
        keywords = (*kind.keywords, OUT) if takes_dtype else (*kind.keywords, OUT, DTYPE)
        doc = docstring(kind.__doc__ or "", kind.arguments + keywords, kind.returns)
        FUNCTIONS[name] = Function(name, doc, kind.arguments, keywords, kind)
        PUBLIC.extend([name] * public)
        return kind

    return register


restores("function")(FUNCTIONS.__getitem__)
restores("operation")(lambda name, settings: CLASSES[name](**settings))
