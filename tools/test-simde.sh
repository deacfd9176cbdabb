#!/bin/bash
# Build a copy whose avx512 target runs on any CPU with AVX2, through SIMDe, and run the quick tests on it.
#
#   tools/test-simde.sh WORKDIR [PYTEST_ARGS...]     PYTHON has the build's and the tests' dependencies
#
# SIMDE is a folder that holds simde/, of version 0.8.2. Without it, micromamba fetches that from conda-forge.
set -euo pipefail
tools=$(realpath "$(dirname "$0")") work=$(realpath -m "${1:?usage: test-simde.sh WORKDIR [PYTEST_ARGS...]}")
shift
python=${PYTHON:-python3} simde=$(realpath -m "${SIMDE:-$work/conda/include}")
if [ ! -e "$simde/simde" ]; then
    type -p micromamba >/dev/null || { echo "Install micromamba, or set SIMDE to SIMDe's include folder." >&2; exit 1; }
    micromamba create -qy -p "$work/conda" -c conda-forge --no-deps simde=0.8.2
fi

"$tools/copy-checkout.sh" "$work/checkout"
cd "$work/checkout"
export PYKERNELS_SIMDE=$tools/simde:$simde PYTHONPATH=$PWD
PYKERNELS_BUILD_TARGETS=avx512 "$python" setup.py -q build_ext --inplace
"$python" -m pytest -q -p no:cacheprovider --quick --expect-target avx512 --target avx512 "${@:-@tests/subset.txt}"
