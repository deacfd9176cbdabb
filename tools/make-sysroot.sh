#!/bin/bash
# Make a Python 3.11 for another CPU, with the tests' dependencies, that runs under qemu as DIR/usr/bin/python.
#
#   tools/make-sysroot.sh DIR aarch64|x86_64
#
# Needs Debian 12 and qemu-user. It uses the host's apt sources and pip settings, and changes nothing outside DIR.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
root=$(realpath -m "$1") machine=$2
case $machine in aarch64) debian=arm64 ;; x86_64) debian=amd64 ;; *) echo "unknown CPU: $machine" >&2; exit 2 ;; esac

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"  # lets apt download as its own unprivileged user
mkdir -p "$root" "$state"/{lists,archives}/partial
: >"$state/status"  # "nothing installed", so apt fetches every dependency
# The host's after-update hooks would refresh the host's caches.
echo '#clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;' >"$state/conf"
apt=(apt-get -qq -c "$state/conf" -oAPT::Architecture=$debian -oAPT::Architectures=$debian -oDir::State="$state"
     -oDir::State::Lists="$state/lists" -oDir::State::status="$state/status" -oDir::Cache="$state")
"${apt[@]}" update --error-on=any
"${apt[@]}" install -y --download-only --no-install-recommends python3.11 libpython3.11-dev libgomp1 libstdc++6
for deb in "$state"/archives/*.deb; do dpkg -x "$deb" "$root"; done
# The x86-64 loader is reached by an absolute link, which would lead out of DIR.
[ $machine != x86_64 ] || ln -sfr "$root/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$root/lib64/"

"${PYTHON:-python3}" -m pip install -q --no-compile --no-warn-conflicts --upgrade --only-binary :all: \
    --target "$root/usr/local/lib/python3.11/dist-packages" --python-version 3.11 \
    --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" \
    numpy scipy mpmath hypothesis ml_dtypes threadpoolctl pytest

# -0 makes the launcher sys.executable, so subprocesses work without binfmt_misc.
cat >"$root/usr/bin/python" <<END
#!/bin/sh
root=\$(cd "\$(dirname "\$0")/../.." && pwd)
unset PYTHONDONTWRITEBYTECODE  # compiling is slow here, so do it once
export PYTHONNOUSERSITE=1
exec qemu-$machine -L "\$root" -0 "\$root/usr/bin/python" "\$root/usr/bin/python3.11" "\$@"
END
chmod +x "$root/usr/bin/python"
