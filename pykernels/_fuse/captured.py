"""The arrays that a fused function uses without getting them as arguments. Writes to those cannot be seen.

A small one is copied when a step uses it. A large one is made read-only until the call ends. Since an older view of it
could still be written to, a sample of its elements is compared then.
"""

import threading
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._errors import UnsupportedError
from .nodes import refuse
from .operands import as_leaf, memory_of
from .tape import Traced, may_overlap, set_writable

SMALL = 256 << 10  # bytes
SAMPLE = 1024  # elements

_locks: Counter[int] = Counter()  # by identity; several threads may use one array
_locks_guard = threading.Lock()


def _lock(array: Any) -> list[np.ndarray]:
    """Locks it and the arrays that it is a view of, and returns those that must be unlocked."""
    locked = []
    with _locks_guard:
        while isinstance(array, np.ndarray):
            if array.flags.writeable or id(array) in _locks:
                _locks[id(array)] += 1
                set_writable(array, False)
                locked.append(array)
            array = array.base
    return locked


def _unlock(arrays: list[np.ndarray]) -> None:
    with _locks_guard:
        for array in arrays:
            _locks[id(array)] -= 1
            if not _locks[id(array)]:
                del _locks[id(array)]
                set_writable(array, True)


def _sample(memory: np.ndarray) -> bytes:
    return (memory if memory.nbytes <= SMALL else memory.flat[:: memory.size // SAMPLE | 1]).tobytes()


def refuse_change() -> UnsupportedError:
    return refuse("change a large captured array after using it", "change a copy, or pass the array as an argument")


class Capture(NamedTuple):
    array: Any
    value: Traced
    memory: np.ndarray
    sample: bytes
    locked: list[np.ndarray]


class Captures(dict[int, Capture]):
    """Those that are not copied, by the identity of each."""

    def value_of(self, array: Any) -> Traced:
        if (known := self.get(id(array))) is None:
            value = as_leaf(array)
            if type(array) in (list, tuple) or (memory := memory_of(value.array)) is None:
                return value
            locked = _lock(array if isinstance(array, np.ndarray) else memory)
            known = self[id(array)] = Capture(array, value, memory, _sample(memory), locked)
        return known.value

    @property
    def has_locks(self) -> bool:
        return any(each.locked for each in self.values())

    def release(self, written: np.ndarray | None = None) -> None:
        """All, or those that `written` may overlap. Refuses if one has changed."""
        released = [
            self.pop(k) for k, each in list(self.items()) if written is None or may_overlap(each.memory, written)
        ]
        _unlock([array for each in released for array in each.locked])
        if any(_sample(each.memory) != each.sample for each in released):
            raise refuse_change()
