#!/usr/bin/env bash
# Makes FOLDER/python: Debian's arm64 Python with ndfuse's dependencies, run by QEMU as a Neoverse N1.
# Usage, on Debian: tools/arm_python.sh FOLDER. Only QEMU is installed outside that folder.
set -euo pipefail
tools=$(dirname "$(realpath "$0")")
rm -rf "$1"
mkdir -p "$1"/apt/{lists,archives}/partial
folder=$(realpath "$1")

"$tools/debian_packages.sh" qemu-user-static

# apt with a state of its own, so that the system gets no second architecture.
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$folder/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$folder/apt" -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$folder"/apt/archives/*.deb; do dpkg --extract "$package" "$folder/root"; done
rm -r "$folder/apt"

# -0 makes this script `sys.executable`, so that a test's child processes are emulated too.
cat >"$folder/python" <<SCRIPT
#!/bin/sh
export PYTHONHOME="$folder/root/usr" PYTHONPATH="$tools/../src:$folder/packages\${PYTHONPATH:+:\$PYTHONPATH}"
exec qemu-aarch64-static -cpu neoverse-n1 -L "$folder/root" -0 "\$0" "$folder/root/usr/bin/python3" "\$@"
SCRIPT
chmod +x "$folder/python"

version=$("$folder/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
"$tools/foreign_wheels.sh" "$folder/packages" "$version" aarch64-manylinux_2_28
