#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing, which needs root.
set -euo pipefail
# apt allows one user at a time, and make may run several of these.
exec 9<"$0"
flock 9
if ! dpkg --status "$@" >/dev/null 2>&1; then
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
fi
