from typing import Any, TypeAlias

Axis: TypeAlias = int | str | tuple[int | str, ...] | None

def softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: Any = 1.0,
    mask: Any = None,
    causal: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def log_softmax(
    x: Any,
    axis: Axis = -1,
    *,
    scale: Any = 1.0,
    mask: Any = None,
    causal: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def logsumexp(
    x: Any,
    axis: Axis = -1,
    *,
    scale: Any = 1.0,
    mask: Any = None,
    causal: bool = False,
    keepdims: bool = False,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def softmax_backward(grad: Any, y: Any, axis: Axis = -1, *, out: Any = None, dtype: Any = None) -> Any: ...
def log_softmax_backward(grad: Any, y: Any, axis: Axis = -1, *, out: Any = None, dtype: Any = None) -> Any: ...
def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    axis: Axis = -1,
    eps: float = 1e-5,
    out: Any = None,
    dtype: Any = None,
) -> Any: ...
def rms_norm(
    x: Any, weight: Any = None, *, axis: Axis = -1, eps: float = 1e-5, out: Any = None, dtype: Any = None
) -> Any: ...
def l2_normalize(x: Any, axis: Axis = -1, *, eps: float = 1e-12, out: Any = None, dtype: Any = None) -> Any: ...
