#!/bin/bash
# Install the last commit as users do, from a wheel built from the sdist and from git, and run it outside the checkout.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
install() { "${PYTHON:-python3}" -m venv "$1" && "$1/bin/pip" install -q "$2"; }

git clone -q "$checkout" source
install builder build
builder/bin/python -m build -q --outdir dist source
if tar -tf dist/*.tar.gz | grep -E '\.(c|so)$'; then echo "The sdist holds generated files." >&2; exit 1; fi
size=$(wc -c <dist/*.whl)
echo "The wheel has $size bytes."
[ "$size" -lt 5000000 ]

install from-wheel dist/*.whl
from-wheel/bin/python -m pykernels
install from-git "git+file://$checkout"
from-git/bin/python -m pykernels
