"""Which fused functions are methods, and the traces of each instance."""

import dis
import inspect
import weakref
from itertools import pairwise
from typing import Any


def is_method(function: object, signature: inspect.Signature) -> bool:
    """Whether its first parameter is for an instance. If not, it does not bind, even as a class attribute."""
    first = next(iter(signature.parameters), None)
    if first in ("self", "cls") or not inspect.isfunction(function):
        return first in ("self", "cls")
    *scopes, name = function.__qualname__.split(".")
    if not scopes or scopes[-1].startswith("<") or name == "<lambda>" or len(signature.parameters) < 2:
        return False
    # A `def` in a class, with another name for `self`: it is only asked for its attributes.
    steps = pairwise(dis.get_instructions(function))
    uses = [after.opname for step, after in steps if step.opname.startswith("LOAD_") and step.argval == first]
    return all(use in ("LOAD_ATTR", "LOAD_METHOD", "COPY") for use in uses)


class Instances(dict[int, tuple[Any, ...]]):
    """By identity, since instances may be unhashable, or equal and yet hold other arrays."""

    def caches_of(self, instance: object) -> tuple[Any, ...]:
        """A dictionary of traces and one of kernels, which go when the instance does, and a weak reference."""
        key, owner = id(instance), weakref.ref(self)

        def forget(_: object) -> None:
            if instances := owner():
                instances.pop(key, None)

        try:
            watch = weakref.ref(instance, forget)
        except TypeError:  # nothing would tell that its identity has passed to another
            return {}, {}, None
        return self.setdefault(key, ({}, {}, watch))
