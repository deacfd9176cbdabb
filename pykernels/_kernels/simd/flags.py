"""Each target's header and compiler flags. setup.py and the test of the primitives run this file."""

import os

Targets = dict[str, tuple[str, list[str]]]

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
X86: Targets = {"avx2": ("avx2.h", AVX2), "avx512": ("avx512.h", AVX2 + AVX512)}
NEON: Targets = {"neon": ("neon.h", [])}
SVE: Targets = {
    f"sve{bits}": ("sve.h", ["-march=armv8.2-a+sve", f"-msve-vector-bits={bits}"]) for bits in (256, 512)
}
TARGETS: Targets = {"generic": ("generic.h", []), **X86, **NEON, **SVE}
# Instructions for 8-bit products, which only some CPUs of a target have. Each gets a module of its own.
FEATURES: Targets = {
    "avx_vnni": ("avx2", ["-mavxvnni"]),
    "avx512_vnni": ("avx512", ["-mavx512vnni"]),
    "asimddp": ("neon", ["-march=armv8.2-a+dotprod"]),
}
# Linux says aarch64 and macOS arm64. Only Linux tells the length of SVE's vectors.
BY_MACHINE = {"x86_64": [*X86], "aarch64": [*NEON, *SVE], "arm64": [*NEON]}

# Contraction stays off, so that a formula rounds the same way in a loop's body and in its tail.
FLAGS = ["-O2", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fwrapv", "-fno-strict-aliasing"]
# An intrinsic that the compiler lacks would otherwise link, and fail at import.
FLAGS += ["-Werror=implicit-function-declaration", "-Wno-unused-function", "-Wno-unused-value"]

if folders := os.environ.get("PYKERNELS_SIMDE"):  # set by tools/test-simde.sh
    FLAGS += ["-DPK_SIMDE"]
    # Optimizing SIMDe's loops in every unrolled kernel would take far longer than the tests do.
    quickly = ["-O1", "-fno-inline", "-DSIMDE_NO_INLINE", "-UCYTHON_INLINE", "-Wno-psabi"]
    TARGETS["avx512"] = ("avx512.h", [*AVX2, *quickly, *(f"-isystem{folder}" for folder in folders.split(":"))])
    FEATURES["avx512_vnni"] = ("avx512", [])
