#!/bin/bash
# Cross-build for Arm (on an Arm machine, for x86-64), and run the quick tests under qemu on each kind of CPU.
#
#   tools/test-emulated.sh WORKDIR [PYTEST_ARGS...]
#
# PYTHON is a native Python with the build's requirements. CPUS="a72 sve512" runs those CPUs only.
set -euo pipefail
tools=$(realpath "$(dirname "$0")") work=$(realpath -m "${1:?usage: test-emulated.sh WORKDIR [PYTEST_ARGS...]}")
shift

# For each name: qemu's CPU, the target that it must pick, and its SVE length.
if [ "$(uname -m)" = aarch64 ]; then
    machine=x86_64 debian=amd64 all="nehalem haswell"
    declare -A cpus=([nehalem]="Nehalem generic 0" [haswell]="Haswell avx2 0")
else
    machine=aarch64 debian=arm64 all="a72 sve128 sve256 sve512"
    sve=max,pauth=off  # emulated pointer authentication is very slow
    declare -A cpus=([a72]="cortex-a72 neon 0" [sve128]="$sve,sve128=on neon 128"
                     [sve256]="$sve,sve256=on sve256 256" [sve512]="$sve,sve512=on sve512 512")
fi

compiler=$machine-linux-gnu-gcc root=$work/sysroot
"$tools/require.sh" qemu-$machine:qemu-user "$compiler:gcc-${machine/_/-}-linux-gnu" \
    "/usr/$machine-linux-gnu/include/stdio.h:libc6-dev-$debian-cross"
[ -e "$root/usr/bin/python" ] || "$tools/make-sysroot.sh" "$root" $machine

"$tools/copy-checkout.sh" "$work/checkout"
cd "$work/checkout"
# Cython and the compiler run natively. Debian's pyconfig.h includes another from the sysroot's usr/include.
CC="$(type -p ccache) $compiler" LDSHARED="$compiler -shared" CFLAGS="-Wall -DNDEBUG" \
    CPPFLAGS="-I$root/usr/include/python3.11 -idirafter $root/usr/include \
              -I$root/usr/local/lib/python3.11/dist-packages/numpy/_core/include" \
    _PYTHON_HOST_PLATFORM=linux-$machine SETUPTOOLS_EXT_SUFFIX=.cpython-311-$machine-linux-gnu.so \
    "${PYTHON:-python3}" setup.py -q build_ext --inplace

run() {
    read -r QEMU_CPU target bits <<<"${cpus[$1]}"
    export CC=$compiler  # tests/test_primitives.py compiles; qemu runs a native program as it is
    export QEMU_CPU PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
    "$root/usr/bin/python" -c "import ctypes; assert 8 * (max(ctypes.CDLL(None).prctl(51), 0) & 0xffff) == $bits" ||
        return
    "$root/usr/bin/python" -m pytest -q -p no:cacheprovider \
        --quick --expect-target "$target" --target "$target" "${@:2}"
}
status=0
for name in ${CPUS:-$all}; do
    echo "== $name"
    run "$name" "$@" || status=1
done
exit $status
