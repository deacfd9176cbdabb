"""Imports that wait until a call needs them."""

import os
import threading
from importlib import import_module
from types import ModuleType

# A child forked in the middle of another thread's import would wait forever for that module's lock.
_importing = threading.RLock()
os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release)


def import_late(name: str) -> ModuleType:
    """`import_module`, which a fork waits for."""
    with _importing:
        return import_module(name)
