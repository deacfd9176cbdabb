"""From an operation's class to its function, with a signature and a docstring."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from .._call.arguments import Argument
from .._call.bind import Function
from .._stored import restores
from .declared import Declared

Kind = TypeVar("Kind", bound=type[Declared])

CLASSES: dict[str, type[Declared]] = {}
FUNCTIONS: dict[str, Function] = {}
PUBLIC: list[str] = []


def docstring(doc: str, arguments: tuple[Argument, ...], returns: str) -> str:
    text, prompt, example = inspect.cleandoc(doc).partition(">>>")
    parameters = "\n".join(f"{argument.name} : {argument.doc}." for argument in arguments)
    parts = {"Parameters": parameters, "Returns": returns, "Examples": prompt + example}
    return text.strip() + "".join(f"\n\n{title}\n{'-' * len(title)}\n{part}" for title, part in parts.items())


def function(name: str, public: bool = True, binds: bool = True) -> Callable[[Kind], Kind]:
    """Makes `pykernels.<name>` of a class, whose docstring ends with an example.

    If not `public`, it serves only `fuse`. If it `binds`, it becomes a method in a class, as a Python function would.
    """

    def register(kind: Kind) -> Kind:
        kind.name, CLASSES[name] = name, kind
        taken = {argument.takes for argument in kind.arguments}
        keywords = (*kind.keywords, *(output for output in kind.outputs if output.takes not in taken))
        doc = docstring(kind.__doc__ or "", kind.arguments + keywords, kind.returns)
        FUNCTIONS[name] = Function(name, doc, kind.arguments, keywords, kind, binds)
        PUBLIC.extend([name] * public)
        return kind

    return register


restores("function")(FUNCTIONS.__getitem__)
restores("operation")(lambda name, settings: CLASSES[name](**settings))
