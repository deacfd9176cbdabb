"""Opens pickles of format 1, which name private modules that are gone. Stand-ins for those modules are made here."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from ._arrays.calibration import calibrate
from ._call import plan
from ._fuse import fused
from ._fuse.replay import Replay
from ._ops.registry import FUNCTIONS

# A step's key was a name, and after a colon the flag that was set.
FLAGS = {"upcast": "upcast", "saturate": "saturate", "mask": "as_mask"}
RENAMED = {
    "scaled_tanh": ("tanh", {}), "scaled_softplus": ("softplus", {}), "gelu_tanh": ("gelu", {"approximate": "tanh"}),
    "divide_floor": ("divide", {"rounding": "floor"}), "divide_trunc": ("divide", {"rounding": "trunc"}),
}  # fmt: skip
SOFTMAX, NORM = ("x", "scale", "scale", "mask", "causal", "causal"), ("x", "weight", "bias", "eps")
OPERANDS = {
    "where": ("a", "b", "condition"), "softmax": SOFTMAX, "log_softmax": SOFTMAX, "layer_norm": NORM, "rms_norm": NORM,
    "l2_normalize": NORM,
}  # fmt: skip


class Node(NamedTuple):
    kind: str
    what: Any
    args: tuple[int | None, ...] = ()


class Derived(NamedTuple):
    """An operand that was made at each call: a causal mask, or a scale or a bias in the shape for its axis."""

    function: partial[None]
    like: int
    arrays: tuple[int, ...]


class Chain:
    nodes: list[Node]
    last: int

    def entry(self, node: Node) -> tuple[Any, ...]:
        if node.kind != "step":
            return (
                ("argument", node.what)
                if node.kind == "argument"
                else ("value", None if node.kind == "derived" else node.what)
            )
        key, _, flag = node.what.partition(":")
        name, renamed = RENAMED.get(key, (key, {}))
        settings: dict[str, object] = {**renamed, **({FLAGS[flag]: True} if flag in FLAGS else {})}
        names, places = OPERANDS.get(name, [argument.name for argument in FUNCTIONS[name].arguments]), {}
        for argument, place in zip(names, node.args, strict=False):
            if place is None:
                continue
            derived = self.nodes[place].what if self.nodes[place].kind == "derived" else None
            if argument == "causal":
                settings["causal"] = True
            else:
                places[argument] = derived.arrays[0] if derived else place
            if derived and name == "bias_add":
                settings["axis"] = derived.function.args[0]
        return "call", name, places, settings


def _fused(function: Callable[..., Any] | None, signature: inspect.Signature, chains: Any = ()) -> fused.Fused:
    steps = {count: (list(map(chain.entry, chain.nodes)), chain.last) for count, chain in chains}
    return fused.Fused(function or Replay(steps), signature)


_NAMES: dict[str, Mapping[str, object]] = {
    **dict.fromkeys(("_ops.activations", "_ops.binary", "_ops.axis"), FUNCTIONS),
    "_ops.conversion": FUNCTIONS | {"calibrate": calibrate},
    "_ops.plans": {"plan": plan.plan},
    "_ops.arguments": dict.fromkeys(
        ("bias_along", "row_scales", "causal_mask", "causal_limits"), print
    ),  # never called
    "_fusion": {},
    "_fusion.fused": {"fuse": fused.fuse, "Fused": _fused},
    "_fusion.chain": {"Chain": Chain},
    "_fusion.tracing": {"Node": Node, "Derived": Derived},
}
for _path, _names in _NAMES.items():
    vars(sys.modules.setdefault(f"pykernels.{_path}", ModuleType(f"pykernels.{_path}"))).update(_names)
