"""Fast, accurate neural-network kernels for NumPy arrays."""

from . import _format1, _ops  # noqa: F401
from ._arrays.blocked import BlockedArray, from_blocked, to_blocked
from ._arrays.calibration import calibrate
from ._arrays.quant_type import QuantType
from ._arrays.quantized import QuantizedArray
from ._arrays.spec import Spec
from ._call import call as _call_module
from ._call.plan import Plan, plan
from ._errors import UnsupportedError
from ._fuse import weak as _weak
from ._fuse.fused import fuse
from ._fuse.jitted import jit
from ._interop import blocked as _blocked
from ._interop import dask as _dask
from ._interop import pandas as _pandas
from ._interop import xarray as _xarray
from ._ops import registry as _registry
from ._runtime.config import show_config
from ._runtime.targets import available_targets, target
from ._runtime.team import get_num_threads
from ._stored import _restore  # noqa: F401
from ._version import __version__
from ._weights.packed_weights import PackedWeights, pack

__all__ = [
    "BlockedArray", "PackedWeights", "Plan", "QuantType", "QuantizedArray", "Spec", "UnsupportedError", "__version__",
    "available_targets", "calibrate", "from_blocked", "fuse", "get_num_threads", "jit", "pack", "plan",
    "show_config", "target", "to_blocked",
]  # fmt: skip

# Where a call has operands for several front ends, the earliest takes it.
_call_module.FRONTENDS += [_weak, _blocked, _xarray, _pandas, _dask]

for _name in __all__:
    if _name.islower() and callable(globals()[_name]):
        globals()[_name].__module__ = __name__  # so that pickles name no private module

# The kernels. Each is declared in its family's file in _ops.
globals().update({_name: _registry.FUNCTIONS[_name] for _name in _registry.PUBLIC})
__all__ += _registry.PUBLIC
