"""`ndfuse cache info` and `ndfuse cache clear`."""

from __future__ import annotations

import os
import sys

from ndfuse._runtime import disk_cache


def _amount(entries: list[tuple[float, int, str]]) -> str:
    kernels = sum(not path.endswith(disk_cache.PLAN_SUFFIX) for _, _, path in entries)
    return f"{kernels} kernel{'s' * (kernels != 1)}, {sum(size for _, size, _ in entries) / 2**20:.1f} MiB"


def show_cache() -> int:
    folder = disk_cache.directory()
    print(f"{folder}: {_amount(disk_cache.entries())} of at most {disk_cache.MAX_BYTES / 2**20:.0f} MiB")
    if os.path.isdir(folder) and not disk_cache.is_private(folder.stat()):
        print("It is not used, since another user owns it or can write to it.")
    return 0


def clear_cache() -> int:
    folder, found = disk_cache.directory(), disk_cache.entries()
    disk_cache.trim(0)
    left = [entry for entry in found if os.path.exists(entry[2])]
    print(f"{folder}: removed {_amount(list(set(found) - set(left)))}")
    if left:
        print(f"ndfuse cache clear: cannot remove {_amount(left)}", file=sys.stderr)
    return 1 if left else 0
