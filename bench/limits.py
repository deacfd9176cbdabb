"""What the hardware allows: `float32` products in registers, and bytes read from memory. It needs a C compiler."""

import ctypes
import operator
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from .timing import best_seconds

TURNS, MEMORY_BYTES = 1 << 20, 256 << 20
SOURCE = """
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__), aligned(4)));
enum { CHAINS = 12 };  /* enough to hide the latency */
int products_a_turn(void) { return CHAINS * sizeof(vector) / sizeof(float); }

void multiply(vector *sums, long turns) {
    vector held[CHAINS], factor = sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) held[i] = sums[i];
    while (turns--)
        for (int i = 0; i < CHAINS; i++) held[i] = held[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++) sums[i] = held[i];
}

void read_all(vector *x, long nbytes) {
    long quarter = nbytes / sizeof(vector) / 4;
    vector sum = x[0];
    for (long i = 0; i < quarter; i++) sum += (x[i] + x[i + quarter]) + (x[i + 2 * quarter] + x[i + 3 * quarter]);
    x[0] = sum;
}
"""


def measure(threads: int) -> dict[str, float]:
    """Both rates, in 10^9 a second, on this many threads together."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(threads) as pool:
        path = Path(folder, "limits.so")
        command = ["cc", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-", "-o", str(path)]
        subprocess.run(command, input=SOURCE, text=True, check=True)
        library, arrays = ctypes.CDLL(str(path)), np.full((threads, MEMORY_BYTES // 4), 0.0, np.float32)

        def rate(function: Callable[..., object], count: int) -> float:
            calls = [partial(function, x.ctypes, ctypes.c_long(count)) for x in arrays]
            return threads * count / best_seconds(lambda: list(pool.map(operator.call, calls)), 1) / 1e9

        peak = rate(library.multiply, TURNS) * library.products_a_turn()
        return {"Gmul/s": peak, "GB/s": rate(library.read_all, MEMORY_BYTES)}
