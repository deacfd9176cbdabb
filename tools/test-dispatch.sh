#!/bin/bash
# Check that one x86-64 build picks the right target on older CPUs, where qemu traps any instruction that they lack,
# and that AVX instructions are in the AVX targets alone.
#
#   tools/test-dispatch.sh [PYTEST_ARGS...]     in a built checkout; PYTHON has the tests' dependencies
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(uname -m)" = x86_64 ] || { echo "On this machine, make test-arm emulates x86-64." >&2; exit 1; }
tools/require.sh qemu-x86_64:qemu-user objdump:binutils
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
# NumPy's own AVX2 loops, which the references use, crash under qemu 7.2.
export NPY_DISABLE_CPU_FEATURES=X86_V3
selection=("${@:-@tests/subset.txt}")
# The features taken from Haswell are those that qemu lacks, and would warn about.
haswell=Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid

check() {  # CPU TARGET
    qemu-x86_64 -cpu "$1" "$python" -m pytest -q -p no:cacheprovider --assert=plain \
        --quick --expect-target "$2" --target "$2" "${selection[@]}"
}

echo "== Instructions"
"$python" tools/check-instructions.py
echo "== Haswell"
check $haswell avx2
echo "== Haswell without F16C"
# These need only show that generic is chosen and runs: the checks above and the native tests do the rest.
[ $# -gt 0 ] || selection=(tests/test_cast.py tests/test_rope.py::test_broadcasting tests/test_dense.py::test_lists)
check $haswell,-f16c generic
echo "== Nehalem"
# OPENBLAS_CORETYPE can force AVX on NumPy's BLAS. Its trap is expected then, so it leaves no message or core file.
if (ulimit -c 0; qemu-x86_64 -cpu Nehalem "$python" -c 'import numpy' || exit) 2>/dev/null; then
    check Nehalem generic
else
    echo "Left out: NumPy alone does not start on it${OPENBLAS_CORETYPE:+ (OPENBLAS_CORETYPE=$OPENBLAS_CORETYPE)}."
fi
