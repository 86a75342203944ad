"""The collectives on NumPy arrays. Each is one agreement among the ranks, and then one message for each bucket."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ndfuse._core.dtypes import DType, HostArray
from ndfuse.distributed._job import job

BUCKET_BYTES = 1 << 25


def add(flat: HostArray) -> HostArray:
    """The sum over the ranks. Complex numbers add as their parts do, so MPI need not know them."""
    job().communicator.Allreduce(job().mpi.IN_PLACE, flat.view(flat.real.dtype), job().mpi.SUM)
    return flat


def copy_from(root: int, flat: HostArray) -> HostArray:
    job().communicator.Bcast(flat.view(np.uint8), root)
    return flat


def gather(flat: HostArray) -> HostArray:
    """A row for each rank."""
    rows = np.empty((job().size, flat.size), flat.dtype)
    job().communicator.Allgather(flat.view(np.uint8), rows.view(np.uint8))
    return rows


class Exchange(NamedTuple):
    """`call` is what the user asked for, in words that are equal on all ranks. `send` may overwrite its bucket.

    `unreached` marks the gradients that this rank's loss did not depend on. One that every rank marks is not sent, and
    its result is an empty array of booleans. A compiled function checks the results' shapes, so it notices a change.
    """

    call: str
    send: Callable[[HostArray], HostArray]
    bucket_bytes: int = BUCKET_BYTES
    unreached: tuple[bool, ...] = ()

    def run(self, operands: Sequence[HostArray]) -> list[HostArray]:
        results: dict[int, HostArray] = {}
        if job().agree(f"called {self.call}", any(self.unreached)):
            everywhere = gather(np.array(self.unreached)).all(axis=0)
            results = {k: np.empty(0, bool) for k in np.flatnonzero(everywhere).tolist()}
        for bucket in _buckets({k: x for k, x in enumerate(operands) if k not in results}, self.bucket_bytes):
            received = self.send(np.concatenate([operands[k].reshape(-1) for k in bucket]))
            for k, end in zip(bucket, accumulate(operands[k].size for k in bucket), strict=True):
                part = received[..., end - operands[k].size : end].reshape(received.shape[:-1] + operands[k].shape)
                results[k] = part if len(bucket) == 1 else part.copy()  # an array must own all of its memory
        return [results[k] for k in range(len(operands))]


def _buckets(operands: Mapping[int, HostArray], limit: int) -> Iterator[list[int]]:
    """The positions of operands of one dtype that fit `limit` bytes together. A larger operand goes alone."""
    filling: dict[DType, tuple[list[int], int]] = {}
    for k, x in operands.items():
        bucket, size = filling.get(x.dtype, ([], 0))
        if bucket and size + x.nbytes > limit:
            yield bucket
            bucket, size = [], 0
        bucket.append(k)
        filling[x.dtype] = bucket, size + x.nbytes
    yield from (bucket for bucket, _ in filling.values())
