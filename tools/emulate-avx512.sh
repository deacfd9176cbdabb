#!/bin/bash
# Run Python on an emulated AVX-512 CPU, in a copy of this checkout (build it in place first).
#
#   tools/emulate-avx512.sh WORKDIR CPU_MODEL ARGS...     runs `python ARGS...`, exits with its status
#
# CPU_MODEL is corei7_skylake_x (F, BW, DQ, VL) or corei7_icelake_u (also VBMI). qemu has no AVX-512,
# so this boots Linux in Bochs: one core, no network. PYKERNELS_* and OMP_* variables reach the guest.
# WORKDIR caches the guest; delete it to renew. Emulation says nothing about speed. On Debian 12:
#
#   apt-get install --no-install-recommends bochs bochs-term bochsbios vgabios busybox-static \
#       isolinux syslinux-common xorriso e2fsprogs kmod python3 libgomp1
set -euo pipefail
[ $# -ge 3 ] || { sed -n '2,11s/^# \?//p' "$0" >&2; exit 2; }
checkout=$(realpath "$(dirname "$0")/..") work=$(realpath -m "$1") model=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin

# Debian's Python is optimised with profiles, which counts at this speed. Hashes outlive a copy; dates may not.
precompile() { /usr/bin/python3.11 -m compileall -qqf --invalidation-mode unchecked-hash -s "$1" -p / "$1" || true; }
make_disk() { mke2fs -qF -t ext4 -O ^has_journal,^metadata_csum -d "$1" "$2" "$3" >/dev/null; }

make_boot_cd() {
    apt-get -qq download "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2}')"
    dpkg -x linux-image-*.deb kernel
    local version && version=$(ls kernel/lib/modules)
    depmod -b kernel "$version"
    mkdir -p cd initrd/{bin,dev,root}
    cp /bin/busybox initrd/
    {
        printf '#!/busybox sh\n/busybox --install -s /bin\n'
        modprobe -d kernel -S "$version" -aD ata_piix sd_mod | awk '!seen[$2]++ {print $2}' | while read -r module; do
            cp "$module" initrd/ && echo "insmod /${module##*/}"
        done
        cat <<'INIT'
mount -t devtmpfs dev /dev
until [ -e /dev/sda -a -e /dev/sdb ]; do sleep 0.01; done
mount -t ext4 -o ro /dev/sda /root && mount -t ext4 -o noatime /dev/sdb /root/checkout
for place in devtmpfs:dev proc:proc sysfs:sys tmpfs:tmp; do mount -t ${place%:*} none /root/${place#*:}; done
stty -F /dev/ttyS0 115200 -opost
chroot /root /bin/sh /checkout/command </dev/null >/dev/ttyS0 2>&1
echo $? >/dev/ttyS1
poweroff -nf
INIT
    } >initrd/init
    chmod +x initrd/init
    (cd initrd && find . | busybox cpio -o -H newc 2>/dev/null) >cd/initrd
    cp kernel/boot/vmlinuz-* cd/linux
    cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd/
    # Bochs misreports the size of the compacted XSAVE area, and Linux would answer by turning AVX off.
    echo "DEFAULT linux initrd=initrd clearcpuid=xsaves,xsavec,fsrm,pku console=ttyS2,115200 quiet" \
        "mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 tsc=reliable no_timer_check" \
        "scsi_mod.scan=sync panic=-1 reboot=triple" >cd/isolinux.cfg
    xorriso -as mkisofs -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table \
        -o boot.iso cd 2>/dev/null
}

make_root_disk() {
    mkdir -p root/{bin,checkout,dev,proc,sys,tmp}
    python3 -m pip install -q --no-compile --no-warn-conflicts --python-version 3.11 --only-binary :all: \
        --target root/usr/lib/python3/dist-packages numpy scipy mpmath hypothesis ml_dtypes threadpoolctl pytest
    local programs=(/usr/bin/python3.11)
    programs+=(/usr/lib/x86_64-linux-gnu/lib{gomp.so.1,stdc++.so.6,pthread.so.0,dl.so.2,rt.so.1})
    ldd "${programs[@]}" /usr/lib/python3.11/lib-dynload/*.so | grep -o '/[^ ]* (' | tr -d ' (' | sort -u |
        xargs cp -rL --parents -t root "${programs[@]}" /usr/lib/python3.11
    cp /bin/busybox root/bin/sh
    precompile root
    make_disk root root.img 1008M
}

mkdir -p "$work"
run=$(mktemp -d "$work/run.XXXXXX")
trap 'kill -KILL $(jobs -p) 2>/dev/null || true; rm -rf "$run"' EXIT  # Bochs ignores TERM
cd "$run"
[ -e "$work/boot.iso" ] || { make_boot_cd; mv boot.iso "$work"; }
[ -e "$work/root.img" ] || { make_root_disk; mv root.img "$work"; }

mkdir -p guest/checkout
tar -C "$checkout" -c --exclude=__pycache__ --exclude='*.c' pykernels tests pyproject.toml | tar -C guest/checkout -x
precompile guest
{
    echo 'cd /checkout; export HOME=/tmp LANG=C.UTF-8 PYTHONUNBUFFERED=1'
    # pytest would compile the tests and all of hypothesis again to rewrite their asserts, which takes minutes.
    echo 'export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_ADDOPTS=--assert=plain'
    for name in "${!PYKERNELS_@}" "${!OMP_@}"; do echo "export $name=${!name@Q}"; done
    echo "exec /usr/bin/python3.11 ${*@Q}"
} >guest/checkout/command
make_disk guest/checkout checkout.img 504M

# The guest's clock counts instructions. A higher ips would only lengthen the boot's busy waits.
cat >bochsrc <<CONFIG
display_library: term
cpu: model=$model, ips=50000000, reset_on_triple_fault=0
memory: guest=2048, host=2048
clock: sync=none, time0=utc
romimage: file=/usr/share/bochs/BIOS-bochs-latest, options=fastboot
ata0-master: type=disk, path="$work/root.img", mode=volatile, journal=root.changes
ata0-slave: type=disk, path=checkout.img
ata1-master: type=cdrom, path="$work/boot.iso", status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=output
com2: enabled=1, mode=file, dev=status
com3: enabled=1, mode=file, dev=console
sound: driver=dummy
speaker: enabled=0
panic: action=fatal
info: action=ignore
error: action=ignore
CONFIG
touch output status console
echo continue >debugger  # Debian's build starts in its debugger
TERM=vt100 bochs -f bochsrc -rc debugger </dev/null >log 2>&1 &
bochs=$!
tail -c +1 -s 0.2 -f --pid $bochs output &
wait
status=$(tr -dc 0-9 <status)
[ -n "$status" ] || { echo "The guest stopped before Python did:" >&2; tail -n 20 console log >&2; exit 125; }
exit "$status"
