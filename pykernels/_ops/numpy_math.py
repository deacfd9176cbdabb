"""NumPy's and SciPy's elementwise functions that only `fuse` offers. Each is the kernel of its own name."""

from .arithmetic import A, B
from .elementwise import Elementwise
from .registry import function

CHEAP = ("degrees", "radians", "floor", "ceil", "trunc", "sign")
OF_ONE = (
    "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "exp2", "expm1", "log2", "log10", "log1p",
    "log_expit", "logit", "erfc", "ndtr",
)  # fmt: skip
OF_TWO = ("arctan2", "hypot", "logaddexp", "xlogy")

for names, members in ((CHEAP, {"numpy_cost": 1}), (OF_ONE, {}), (OF_TWO, {"arguments": (A, B)})):
    for name in names:
        title = name.title().replace("_", "")
        function(name, public=False)(type(title, (Elementwise,), {"__module__": __name__, **members}))
