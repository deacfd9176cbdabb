#!/bin/bash
# Check that one x86-64 build picks the right target on older CPUs, where qemu traps any instruction that they lack.
#
#   tools/test-dispatch.sh [PYTEST_ARGS...]     in a built checkout; PYTHON has the tests' dependencies
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(uname -m)" = x86_64 ] || { echo "On this machine, make test-arm emulates x86-64." >&2; exit 1; }
tools/require.sh qemu-x86_64:qemu-user
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
# NumPy's own AVX2 loops, which the references use, crash under qemu 7.2.
export NPY_DISABLE_CPU_FEATURES=X86_V3
# The features taken from Haswell are those that qemu lacks, and would warn about.
for pair in Nehalem:generic Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid:avx2; do
    echo "== ${pair%%[-:]*}"
    qemu-x86_64 -cpu "${pair%:*}" "$python" -m pytest -q -p no:cacheprovider --assert=plain \
        --quick --expect-target "${pair#*:}" --target "${pair#*:}" "${@:-@tests/subset.txt}"
done
