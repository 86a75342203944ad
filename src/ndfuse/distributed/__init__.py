"""Collectives among the processes of an MPI job."""

from ndfuse.distributed._collectives import all_gather, all_reduce, average_gradients, barrier, broadcast, rank, size
from ndfuse.distributed._job import MismatchError

__all__ = ["MismatchError", "all_gather", "all_reduce", "average_gradients", "barrier", "broadcast", "rank", "size"]
