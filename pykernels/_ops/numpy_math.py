"""NumPy's and SciPy's elementwise functions that only `fuse` offers. Each is the kernel of its own name."""

from .arithmetic import A, B
from .elementwise import Elementwise
from .registry import function

OF_ONE = (
    "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "degrees", "radians", "exp2", "expm1", "log2",
    "log10", "log1p", "log_expit", "logit", "erfc", "ndtr", "floor", "ceil", "trunc", "sign",
)  # fmt: skip
OF_TWO = ("arctan2", "hypot", "logaddexp", "xlogy")

for name in (*OF_ONE, *OF_TWO):
    members = {"__module__": __name__} | ({"arguments": (A, B)} if name in OF_TWO else {})
    function(name, public=False)(type(name.title().replace("_", ""), (Elementwise,), members))
