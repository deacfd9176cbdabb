"""What formulas and layers share: how a class declares its function, and the rule for a type that is asked for."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .._arrays.types import Type
from .._call.arguments import DTYPE, OUT, Argument, X
from .._call.call import Call
from .._call.execute import TileOperation
from .._errors import UnsupportedError
from .._stored import pickled

AnyType = TypeVar("AnyType", bound=Type)
Types = Sequence[Type | None]


def allowed_type(name: str, natural: Type, asked: Type | None, explicit: bool) -> Type:
    """A result's type. `explicit` says that it was asked for by `dtype=`, and not only by `out=`."""
    if asked is None:
        return natural
    if asked.dtype == "bool" != natural.dtype:
        raise UnsupportedError(f"{name} gives numbers, not bool: ask for a number type, or compare the result")
    if asked.is_integer and not natural.is_integer and not explicit:
        raise UnsupportedError(
            f"{name} gives {'quantized ' * bool(natural.quant)}{natural.dtype} here, but out is {asked.dtype}. "
            f"To round and saturate the result, pass dtype=np.{asked.dtype} too."
        )
    return asked


class Declared(TileOperation):
    """There is one instance for each choice of its settings, and it has those as attributes."""

    name: str
    arguments: tuple[Argument, ...] = (X,)
    keywords: tuple[Argument, ...] = ()  # keyword-only
    outputs: tuple[Argument, ...] = OUT, DTYPE  # these follow, unless they are among the arguments
    returns: str
    along_axis = False  # it reduces, along the axes of its `AXIS` argument
    gives_one_value_a_line = False
    result_count = 1
    fusable, outside_fuse = True, "call it outside"

    def __init__(self, **settings: object) -> None:
        self.settings = settings
        vars(self).update(settings)
        declared = [argument for argument in (*self.arguments, *self.keywords) if argument.is_operand]
        per_line = [self.gives_one_value_a_line] * self.result_count
        super().__init__([*declared, *self.further_operands()], per_line, self.along_axis)
        self.precedence = sorted(range(len(self.operands)), key=lambda i: not self.operands[i].typed)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("operation", self.name, self.settings)

    def further_operands(self) -> Sequence[Argument]:
        """Those that no caller passes."""
        return ()

    def typed(self, operands: Sequence[AnyType | None]) -> list[AnyType]:
        return [
            operand for argument, operand in zip(self.operands, operands, strict=True) if argument.typed and operand
        ]

    def natural_type(self, types: Types) -> Type:
        """The result's type when none is asked for."""
        raise NotImplementedError

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        """Override it to refuse some types. `call` is there for the message."""
        return [allowed_type(self.name, self.natural_type(types), asked[0], explicit[0])]
