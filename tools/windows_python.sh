#!/usr/bin/env bash
# Makes FOLDER/python: conda-forge's Python for Windows with ndfuse's dependencies, run by Wine.
# Usage, on Debian for x86-64 with micromamba: tools/windows_python.sh FOLDER. Only Wine is installed outside that folder.
set -euo pipefail
tools=$(dirname "$(realpath "$0")")
version=3.11
rm -rf "$1"
mkdir -p "$1"
folder=$(realpath "$1")

"$tools/debian_packages.sh" wine64
micromamba create --yes --quiet --prefix "$folder/root" --platform win-64 --override-channels --channel conda-forge \
    "python=$version"
"$tools/foreign_wheels.sh" "$folder/root/Lib/site-packages" "$version" x86_64-pc-windows-msvc

# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, which comes with Python, goes first.
# Python does not start there if a standard stream is a file, so all three are pipes. Wine's server is waited for, since
# it outlives the program.
cat >"$folder/python" <<SCRIPT
#!/usr/bin/env bash
set -o pipefail
export WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml="
export WINEPATH="Z:$folder/root/Library/bin" PYTHONPATH="Z:$tools/../src"
trap '/usr/lib/wine/wineserver --wait' EXIT
true | /usr/lib/wine/wine64 "$folder/root/python.exe" "\$@" 2>&1 | cat
SCRIPT
chmod +x "$folder/python"
