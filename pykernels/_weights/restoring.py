"""Checks on the parts of pickled weights, which the kernels then trust."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from .panels import RANKS, TABLE, part_sizes

PARTS = ("panels", "group scales", "scales", "zero points")


def fault_in(storage: Any, shape: Any, group: Any, is_plain_integer: Any, parts: Sequence[Any]) -> str | None:
    if type(storage) is not str or storage not in TABLE:
        return f"the storage {storage!r} is unknown"
    is_shape = type(shape) is tuple and len(shape) in RANKS and all(type(n) is int and 0 <= n < 2**55 for n in shape)
    if not is_shape or (inputs := prod(shape[1:])) >= 2**55:
        return f"the shape is {shape!r}"
    if group is not None and not (type(group) is int and 0 < group < 2**55 and TABLE[storage].zero):
        return f"the group is {group!r}"
    if is_plain_integer is not False and (is_plain_integer is not True or group or storage not in ("int8", "uint8")):
        return f"{storage} with group={group} is marked as plain integers"
    if len(parts) != len(PARTS):
        return f"there are {len(parts)} arrays, not {len(PARTS)}"
    for name, part, size in zip(PARTS, parts, part_sizes(storage, shape[0], inputs, group or 0), strict=False):
        if not isinstance(part, np.ndarray) or part.dtype != np.uint8 or part.shape != (size,):
            return f"the {name} are not the {size} bytes that {storage} needs for the shape {shape} and group={group}"
    # A bfloat16 is the high half of a float32, so in both the exponent is in a number's last 16 bits.
    high_halves = parts[1].view(np.uint16)[slice(None) if TABLE[storage].scale_bytes == 2 else slice(1, None, 2)]
    scale, zero = parts[2].view(np.float32), parts[3][: shape[0]]
    if (high_halves & 0x7F80 == 0x7F80).any() or not np.isfinite(scale).all():
        return "a scale is not finite"
    if (group or is_plain_integer) and (scale != 1).any():
        return "an output's scale is not 1"
    if (group or is_plain_integer or storage == "int4") and (zero != TABLE[storage].zero).any():
        return "a zero point does not fit the storage"
    return None
