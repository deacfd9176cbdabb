#!/bin/bash
# Bring DIR up to date with the sources of this checkout, and keep what was built there.
#
#   tools/copy-checkout.sh DIR
set -euo pipefail
mkdir -p "${1:?usage: copy-checkout.sh DIR}"
copy=$(realpath "$1")
cd "$(dirname "$0")/.."
tools/require.sh rsync:rsync
rsync -a --delete --exclude='*.so' --exclude=__pycache__ \
    pykernels bench docs examples tests tools Makefile setup.py pyproject.toml README.md "$copy"
