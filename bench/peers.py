"""Which peers are here, and a process for each, so that their thread pools and runtimes never meet."""

from __future__ import annotations

import os
from collections.abc import Container
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from unittest.mock import patch

import numpy._core._multiarray_umath as numpy_cpu

# The modules that each peer needs. oneDNN is a C library, named by ONEDNN_LIB.
PEERS = {
    "numpy": ["scipy"],
    "torch": ["torch"],
    "onnxruntime": ["onnxruntime", "onnx"],
    "jax": ["jax"],
    "onednn": [],
    "xnnpack": ["ai_edge_litert"],
    "openvino": ["openvino"],
    "numexpr": ["numexpr"],
    "numba": ["numba"],
    "inductor": ["torch"],
}
UNCAPPED = ("onnxruntime", "jax", "xnnpack", "numba")
HAS_AVX2, HAS_AVX512 = (numpy_cpu.__cpu_features__.get(name, False) for name in ("AVX2", "AVX512F"))
AVX2_CAP = {
    "PYKERNELS_TARGET": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",  # OpenVINO reads it too
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",  # PyTorch takes exp, log and tanh from MKL
    "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in numpy_cpu.__cpu_dispatch__ if "512" in name or "V4" in name),
}


def is_installed(name: str) -> bool:
    return bool(os.environ.get("ONEDNN_LIB")) if name == "onednn" else all(map(find_spec, PEERS[name]))


def installed(wanted: Container[str]) -> list[str]:
    """Those of the wanted peers that can run. Says which cannot."""
    found = [name for name in PEERS if name in wanted and is_installed(name)]
    if missing := [name for name in PEERS if name in wanted and name not in found]:
        hint = " (ONEDNN_LIB names its libdnnl.so)" * ("onednn" in missing)
        print(f"Left out, not installed: {', '.join(missing)}{hint}")
    return found


def lacks(error: BaseException) -> bool:
    """Whether a runner's error means only that its library does not offer the work."""
    return isinstance(error, KeyError) or "NotImplemented" in type(error).__name__


def process(name: str) -> ProcessPoolExecutor:
    """A fresh process for one library."""
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    # oneDNN may bring a newer libstdc++, which must load before NumPy's.
    with patch.dict(os.environ, {"LD_PRELOAD": os.environ["ONEDNN_LIB"]} if name == "onednn" else {}):
        pool.submit(int)  # the first task starts the process
    return pool
