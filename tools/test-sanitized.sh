#!/bin/bash
# Build a copy with GCC's AddressSanitizer and UBSan, and run the quick tests on it. Any report is fatal.
#
#   tools/test-sanitized.sh WORKDIR [PYTEST_ARGS...]     PYTHON has the build's and the tests' dependencies
set -euo pipefail
"$(dirname "$0")/copy-checkout.sh" "${1:?usage: test-sanitized.sh WORKDIR [PYTEST_ARGS...]}"
cd "$1"
shift
python=${PYTHON:-python3}
# Checks by calls, not inline, and no use-after-scope: otherwise the unrolled kernels take very long to compile.
CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope \
        --param=asan-instrumentation-with-call-threshold=0" "$python" setup.py -q build_ext --inplace
# Python does not free everything at exit, so tests/test_process.py looks for leaks instead.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" PYTHONMALLOC=malloc \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
    "$python" -m pytest -q -p no:cacheprovider --capture=sys --quick "$@"
