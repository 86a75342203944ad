#!/usr/bin/env bash
# Installs ndfuse's dependencies, and what the samples of its tests need, for a Python that cannot run pip quickly.
# Usage: tools/foreign_wheels.sh FOLDER PYTHON_VERSION PLATFORM, with uv's name for the platform.
set -euo pipefail
installer=$(mktemp -d)
trap 'rm -rf "$installer"' EXIT
"${PYTHON:-python3}" -m venv "$installer"
"$installer/bin/pip" install --quiet uv
"$installer/bin/uv" pip install --quiet --python "$installer" --only-binary :all: --link-mode copy --compile-bytecode \
    --target "$1" --python-version "$2" --python-platform "$3" \
    --requirements "$(dirname "$0")/../pyproject.toml" mpmath pytest pytest-xdist
