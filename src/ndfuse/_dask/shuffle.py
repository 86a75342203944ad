"""Rechunking from worker to worker, which Dask picks for large arrays. Importing this lets it take our chunks.

Dask measures shards with `memoryview`, which a class written in Python 3.11 cannot support. It has no public hook
there, so this wraps its own step for the NumPy arrays that have the same trouble.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from distributed.shuffle import _core

from ndfuse._array.array import Array

_as_buffer = _core._handle_datetime


def _measurable(shard: Any) -> Any:
    return np.broadcast_to(np.uint8(0), shard.nbytes) if isinstance(shard, Array) else _as_buffer(shard)


_core._handle_datetime = _measurable
