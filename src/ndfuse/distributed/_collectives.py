"""The public collectives, on arrays and trees of arrays."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, is_unreached
from ndfuse._core.dtypes import BOOL, is_inexact
from ndfuse._core.errors import ArgumentError
from ndfuse._core.shapes import as_integer
from ndfuse._ir.unreached import unreached
from ndfuse._transforms import trees
from ndfuse.distributed._exchanges import BUCKET_BYTES
from ndfuse.distributed._job import job
from ndfuse.distributed._linear import copied, gathered, summed

# MPI's own minimum and maximum lose NaN, on some ranks and not others, and none of the three would have a gradient.
_AFTER_GATHERING = ("min", "max", "prod")
_OPERATIONS = ("sum", "mean", *_AFTER_GATHERING)


def rank() -> int:
    """This process's number in the job, from 0."""
    return job().rank


def size() -> int:
    """The number of processes in the job, which is 1 without `mpiexec`."""
    return job().size


def barrier() -> None:
    """Wait until every rank has come here. Pending arrays stay pending."""
    gathered("barrier()", [])


@trees.placed
def all_reduce(x: Any, op: str = "sum") -> Any:
    """The elementwise "sum", "mean", "min", "max" or "prod" over the ranks of an array, or of each one in a tree.

    The dtype stays, except that a sum or product of booleans is int64, and a mean of them or of integers is float64.
    """
    if op not in _OPERATIONS:
        raise ArgumentError(f"all_reduce: op must be one of {', '.join(map(repr, _OPERATIONS))}, not {op!r}")
    return _reduced(f"all_reduce({{}}, op={op!r})", x, op, BUCKET_BYTES)


@trees.placed
def average_gradients(gradients: Any, bucket_bytes: int = BUCKET_BYTES) -> Any:
    """The mean over the ranks of each array in a tree. Those of one dtype travel together, `bucket_bytes` at a time."""
    bucket_bytes = as_integer(bucket_bytes, "average_gradients", "bucket_bytes")
    if bucket_bytes < 1:
        raise ArgumentError(f"average_gradients: bucket_bytes must be positive, not {bucket_bytes}")
    return _reduced(f"average_gradients({{}}, bucket_bytes={bucket_bytes})", gradients, "mean", bucket_bytes)


@trees.placed
def broadcast(x: Any, root: int = 0) -> Any:
    """A copy of the array or tree that rank `root` gives. The other ranks give one of the same shapes and dtypes."""
    root = as_integer(root, "broadcast", "root")
    if not 0 <= root < size():
        raise ArgumentError(f"broadcast: root must be a rank, from 0 to {size() - 1}, not {root}")
    call, arrays, structure = _opened(f"broadcast({{}}, root={root})", x)
    return structure.unflatten(copied(call, arrays, root))


@trees.placed
def all_gather(x: Any) -> Any:
    """Every rank's array, stacked along a new first axis; or that for each array in a tree."""
    call, arrays, structure = _opened("all_gather({})", x)
    return structure.unflatten(gathered(call, arrays))


def _opened(template: str, tree: Any) -> tuple[str, list[Array], trees.Structure]:
    """The call in words, with each array's place in the tree, its dtype and its shape; and the tree taken apart."""
    arrays, structure = trees.flatten(tree, template.partition("(")[0])
    places = [".".join(map(str, path)) + ": " * bool(path) for path in structure.paths()]
    described = (f"{place}{x.dtype} of shape {x.shape}" for place, x in zip(places, arrays, strict=True))
    return template.format(", ".join(described)), arrays, structure


def _reduced(template: str, tree: Any, op: str, bucket_bytes: int) -> Any:
    call, arrays, structure = _opened(template, tree)
    if op in _AFTER_GATHERING:
        results = [getattr(ops, op)(rows, axis=0) for rows in gathered(call, arrays)]
    else:
        if op == "mean":
            arrays = [x if is_inexact(x.dtype) else ops.astype(x, float) for x in arrays]
        totals = summed(call, arrays, bucket_bytes, tuple(map(is_unreached, arrays)))
        # A gradient that no rank's loss reached stays one that optimisers skip.
        results = [None if y.dtype == BOOL else y / size() if op == "mean" else y for y in totals]
    return structure.unflatten(_like(x, y) for x, y in zip(arrays, results, strict=True))


def _like(operand: Array, result: Array | None) -> Any:
    if result is None:
        return from_node(unreached(operand))
    kept = result if operand.dtype == BOOL else ops.astype(result, operand.dtype, copy=False)
    return kept if kept.ndim else kept[()]
