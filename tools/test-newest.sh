#!/bin/bash
# Run `make test` in a copy of the checkout, on a Python that micromamba fetches from conda-forge.
#
#   tools/test-newest.sh WORKDIR VERSION [PYTEST_ARGS...]
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,4s/^# \?//p' "$0" >&2; exit 2; }
tools=$(realpath "$(dirname "$0")") version=$2 work=$(realpath -m "$1/$2")
shift 2
python=$work/conda/bin/python
if [ ! -e "$python" ]; then
    type -p micromamba >/dev/null || { echo "Install micromamba, which fetches Python $version." >&2; exit 1; }
    micromamba create -qy -p "$work/conda" --override-channels -c conda-forge "python=$version"
fi

"$tools/copy-checkout.sh" "$work/checkout"
cd "$work/checkout"
unset PYTHONPATH
# The kernels do not touch Python, so one target is enough.
export PYKERNELS_BUILD_TARGETS=${PYKERNELS_BUILD_TARGETS:-generic}
make build PYTHON="$python" VENV=.venv
# Of the `interop` extra, these take the most Python code to support. The rest may lack wheels for a new Python.
.venv/bin/python -m pip install -q pandas xarray 'dask[distributed]'
make -o build test VENV=.venv ARGS="${*@Q}"
