"""Argument types that the commands share."""

from __future__ import annotations

from argparse import ArgumentTypeError
from collections.abc import Callable, Collection


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is not positive")
    return int(text)


def one_of(names: Collection[str]) -> Callable[[str], str]:
    """Stands in for `choices=`, which before Python 3.12 refuses an empty list of positionals."""

    def check(text: str) -> str:
        if text not in names:
            raise ArgumentTypeError(f"{text!r} is not one of: {' '.join(names)}")
        return text

    return check
