"""Finds the arrays that a Python function can reach, and the paths to them. None of the user's code is run."""

from __future__ import annotations

import dis
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial, partialmethod
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._arrays.spec import Placeholder
from .._call.bind import Binder
from .listing import Replay
from .tracing import is_array

MAX_LINKS = 4096
LIBRARIES = sys.stdlib_module_names | {"pykernels", "numpy", "scipy", "pandas", "xarray", "dask", "torch"}
IMPLICIT = frozenset({"__call__", "__getitem__", "__getattr__", "__iter__", "__get__", "__wrapped__", "forward"})
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
PARTS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"), staticmethod: ("__func__",), classmethod: ("__func__",),
    partial: ("func", "args", "keywords"), partialmethod: ("func", "args", "keywords"), property: ("fget",),
    cached_property: ("func",), CellType: ("cell_contents",),
}  # fmt: skip
Read = Callable[[Any, Any], Any]


class Link(NamedTuple):
    """`read(objects[holder], key)` is `objects[held]`."""

    holder: int
    read: Read
    key: Any
    held: int


class Uses(NamedTuple):
    """What some code does, with the functions that are defined in it."""

    names: frozenset[str] = frozenset()  # with its strings, which `getattr` may be given
    writes: bool = False
    branches: bool = False  # on something other than a call's result
    indexes: bool = False

    def joined(self, other: Uses) -> Uses:
        return Uses(self.names | other.names, *map(operator.or_, self[1:], other[1:]))


@lru_cache(maxsize=1024)
def _uses(code: CodeType) -> Uses:
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("TO_BOOL", "COPY")]
    uses = Uses(
        frozenset({*code.co_names, *(each for each in code.co_consts if type(each) is str)}),
        any(s.opname in ("STORE_SUBSCR", "STORE_SLICE") or s.opname == "BINARY_OP" and "=" in s.argrepr for s in steps),
        any(("_IF_TRUE" in s.opname or "_IF_FALSE" in s.opname) and "CALL" not in b.opname for b, s in pairwise(steps)),
        any(s.opname == "BINARY_SUBSCR" or s.argrepr == "[]" for s in steps),
    )
    for inner in code.co_consts:
        uses = uses.joined(_uses(inner)) if isinstance(inner, CodeType) else uses
    return uses


def _is_library(module: object) -> bool:
    return isinstance(module, str) and module != "__main__" and module.partition(".")[0] in LIBRARIES


def read_global(function: FunctionType, name: str) -> object:
    return function.__globals__[name]


def _read_declared(kind: type, name: str) -> object:
    return vars(kind)[name]


def _read_class(value: object, _: None) -> type:
    return type(value)


class Reach:
    """`objects` starts with the function. A link's holder is that, or is held by an earlier link."""

    def __init__(self, function: object) -> None:
        self._instance = function.__self__ if isinstance(function, MethodType) else None
        self.uses, names = Uses(IMPLICIT), None
        while names != self.uses.names:  # a helper may name an attribute of an object that was met before it
            names = self.uses.names
            self._walk(function)
        self.arrays = {place: each for place, each in enumerate(self.objects) if self._is_array(each)}

    @property
    def has_caches(self) -> bool:
        return any(isinstance(each, cached_property) for each in self.objects)

    def _is_array(self, value: object) -> bool:
        # A method's instance is searched, even if it can also pass for an array.
        return is_array(value) and (value is not self._instance or isinstance(value, np.ndarray))

    def _walk(self, function: object) -> None:
        self.objects: list[Any] = [function]
        self.links: list[Link] = []
        self.is_complete, places = True, {id(function): 0}
        for holder, value in enumerate(self.objects):
            for read, key in () if self._is_array(value) else self._ways_on(value):
                try:
                    held = read(value, key)
                except (AttributeError, LookupError, ValueError):  # a name, slot or cell that is empty
                    continue
                if type(held) in PLAIN or isinstance(held, Placeholder):
                    continue
                if len(self.links) == MAX_LINKS:
                    self.is_complete = False
                    return
                if places.setdefault(id(held), len(self.objects)) == len(self.objects):
                    self.objects.append(held)
                self.links.append(Link(holder, read, key, places[id(held)]))

    def _ways_on(self, value: Any) -> Iterator[tuple[Read, Any]]:
        kind, names = type(value), self.uses.names
        if kind in PARTS:
            yield from ((getattr, name) for name in PARTS[kind])
        elif kind is FunctionType:
            if not _is_library(value.__globals__.get("__name__")):
                self.uses = self.uses.joined(_uses(value.__code__))
                yield from ((read_global, name) for name in _uses(value.__code__).names)
            yield from ((getattr, name) for name in ("__closure__", "__defaults__", "__kwdefaults__", *vars(value)))
        elif kind is Replay:
            yield getattr, "arrays"
        elif isinstance(value, Binder):
            yield getattr, "_function"
        elif isinstance(value, ModuleType):
            if not _is_library(value.__name__):
                yield from ((getattr, name) for name in names & vars(value).keys())
        elif isinstance(value, type):
            if not _is_library(value.__module__):
                yield from ((_read_declared, name) for name in names & vars(value).keys())
                yield getattr, "__bases__"
        else:
            if isinstance(value, dict | MappingProxyType):
                yield from ((operator.getitem, key) for key in list(value))
            elif isinstance(value, list | tuple | deque) and not PLAIN.issuperset(map(type, value)):
                yield from ((operator.getitem, i) for i in range(len(value)))
            if kind not in (dict, list, tuple):
                yield from ((getattr, name) for name in self._attributes(value))
                yield _read_class, None

    def _attributes(self, value: object) -> Iterator[str]:
        """Those that are stored, not computed."""
        kind, names = type(value), self.uses.names
        own = vars(value) if kind.__dictoffset__ else {}
        # These look up names that no code spells out.
        is_open = hasattr(kind, "__getattr__") or not names.isdisjoint(("getattr", "vars", "__dict__"))
        is_open = is_open or kind.__module__ == "collections"
        declared = {name: each for base in kind.__mro__[-2::-1] for name, each in vars(base).items()}
        for name, each in (declared | own).items():
            if name in names or is_open and not name.startswith("__"):
                if name in own or type(each) is MemberDescriptorType or not hasattr(type(each), "__get__"):
                    yield name

    def leading_to_arrays(self) -> list[Link]:
        useful, count = set(self.arrays), 0
        while count != len(useful):
            count = len(useful)
            useful.update(link.holder for link in reversed(self.links) if link.held in useful)
        return [link for link in self.links if link.held in useful]
