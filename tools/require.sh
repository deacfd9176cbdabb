#!/bin/bash
# Install the Debian packages of the programs and files that are missing, or say how to.
#
#   tools/require.sh PROGRAM_OR_FILE:PACKAGE...
set -euo pipefail
missing=()
for pair; do [ -e "${pair%:*}" ] || type -p "${pair%:*}" >/dev/null || missing+=("${pair#*:}"); done
[ ${#missing[@]} != 0 ] || exit 0
[ "$(id -u)" = 0 ] || { echo "Run this first: sudo apt-get install ${missing[*]}" >&2; exit 1; }
apt-get -qq update
apt-get -qq install -y "${missing[@]}" >/dev/null
