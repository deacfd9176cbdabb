"""The operands of a pass, as views that plain broadcasting lines up with its space."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._arrays.spec import Spec
from .expressions import Expression, Places, Shape
from .nodes import index_of
from .passes import Buffer


class Source(NamedTuple):
    """How a pass gets one of its operands."""

    origin: int | Buffer  # a node's place, or a temporary
    views: tuple[Any, ...]
    order: Shape | None  # of its axes, if that changes
    key: tuple[Any, ...] | None  # the index that then lines it up with the space
    shape: Shape
    is_address: bool = False


def source_of(expression: Expression, places: Places, origin: int | Buffer, space: Shape, is_lazy: bool) -> Source:
    views = () if isinstance(origin, Buffer) else expression.what[1]
    held = [d for d, place in enumerate(places) if place is not None]
    if not expression.shape or not held and isinstance(origin, Buffer) and math.prod(space) != 1 and not is_lazy:
        return Source(origin, views, None, (*[0] * len(places), ...) if places else None, ())
    order = (*(d for d in range(len(places)) if d not in held), *sorted(held, key=places.__getitem__))  # type: ignore[arg-type]
    shape = tuple(n if d in places else 1 for d, n in enumerate(space))
    if all(places[d] == d + len(space) - len(places) for d in held) and len(places) == len(space):
        return Source(origin, views, None, None, shape)
    index = (*[0] * (len(places) - len(held)), *(slice(None) if d in places else None for d in range(len(space))), ...)
    return Source(origin, views, None if order == tuple(range(len(places))) else order, index, shape)


def fetch(source: Source, values: Any) -> Any:
    origin, views, order, key, shape, is_address = source
    value = values[origin]
    if type(value) is Spec:
        return value._reshaped(shape)
    if is_address:
        return np.uint64(value.ctypes.data)
    for view in views:
        value = np.asarray(value) if type(value) in (int, float) else value
        value = value.T if view == "T" else value[index_of(view)]
    value = value if order is None else value.transpose(order)
    return value if key is None else value[key]
