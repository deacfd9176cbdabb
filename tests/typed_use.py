"""What a user's type checker knows. `make test-stubs` gives this file to mypy."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import pykernels as pk


def use(x: NDArray[np.float32], q: pk.QuantizedArray, out: NDArray[np.float16]) -> None:
    assert_type(pk.softmax(x, axis=(0, 1), scale=0.5), NDArray[Any])
    assert_type(pk.add(x, 2.0, dtype=np.float64), NDArray[Any])
    assert_type(pk.gelu(x, "tanh", out=out), NDArray[np.float16])
    assert_type(pk.quantize(x, q.dtype), pk.QuantizedArray)
    assert_type(pk.relu(q), pk.QuantizedArray)
    assert_type(pk.relu(q, dtype=np.float32), NDArray[Any])
    assert_type(pk.exp(q), NDArray[Any])
    assert_type(pk.exp(q, dtype=q.dtype), pk.QuantizedArray)
    assert_type(pk.sigmoid(q), pk.QuantizedArray | NDArray[Any])  # it depends on the storage
    assert_type(pk.dequantize(q), NDArray[Any])
    assert_type(pk.plan(pk.relu, x), pk.Plan)
    pk.gelu(x, "tan")  # type: ignore[call-overload]
