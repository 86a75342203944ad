"""What `import dask` loads, through the entry point `dask.sizeof`. It makes every task evaluate its result."""

from __future__ import annotations

import re
from importlib.metadata import version
from math import prod
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import layout_of
from ndfuse._core.shapes import Shape
from ndfuse._dask.after_import import import_after
from ndfuse._numpy.arrays.evaluation import eval as evaluate

OLDEST_DASK = 2024, 12
MAX_SEARCHED = 10  # items of a container, as many as a worker measures


def distinct_shape(x: Array) -> Shape:
    """The shape with each broadcast axis cut to one element."""
    return tuple(n if stride else min(n, 1) for n, stride in zip(x.shape, layout_of(x).strides, strict=True))


def _evaluated_size(x: Array) -> int:
    """A worker measures a result on the task's thread, as its last step. No other hook runs there."""
    evaluate(x)
    return prod(distinct_shape(x)) * x.itemsize


def _chunks_in(result: Any) -> list[Array]:
    """Every task comes here, also one that gives a million records in a program that never uses ndfuse."""
    if type(result) in (list, tuple, dict) and len(result) <= MAX_SEARCHED:
        return [x for item in (result.values() if type(result) is dict else result) for x in _chunks_in(item)]
    return [result] if isinstance(result, Array) else []


def _after_local_task(key: Any, result: Any, *scheduler_state: Any) -> None:
    if chunks := _chunks_in(result):
        evaluate(chunks)


def register(sizeof: Any) -> None:
    """Dask calls this early in its own import, and has no entry point for the parts that it imports later."""
    from dask.callbacks import Callback

    # Programs that never use ndfuse come here too. An older Dask lacks hooks, and calls this while half imported.
    if tuple(map(int, re.findall(r"\d+", version("dask"))[:2])) < OLDEST_DASK:
        return
    sizeof.register(Array, _evaluated_size)
    Callback(posttask=_after_local_task).register()
    import_after("ndfuse._transforms.compile.compiled", "ndfuse._dask.functions")
    import_after("dask.array", "ndfuse._dask.arrays")
    # `distributed` itself is no leader, since its import may be the one that is in progress.
    import_after("distributed.protocol", "ndfuse._dask.frames")
    import_after("distributed.scheduler", "ndfuse._dask.scheduler")
    import_after("distributed.shuffle", "ndfuse._dask.shuffle")
    import_after("distributed.worker", "ndfuse._dask.worker")
