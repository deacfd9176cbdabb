"""Telling other libraries' classes without importing them."""

import sys


def is_subclass(kind: type, module: str, *names: str) -> bool:
    """Whether `kind` is one of these classes. It cannot be if their module was never imported."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(issubclass(kind, getattr(loaded, name, ())) for name in names)


def is_instance(value: object, module: str, *names: str) -> bool:
    return is_subclass(type(value), module, *names)
