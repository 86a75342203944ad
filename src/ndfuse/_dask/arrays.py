"""Our arrays as chunks of `dask.array`, and its creation back end "ndfuse". Importing this registers them."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import dask.array as da
import numpy as np
from dask.array import backends, dispatch, slicing
from dask.tokenize import normalize_token

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import snapshot
from ndfuse.random import RandomState
from ndfuse.random._stream import Stream


def _token(x: Array) -> tuple[Any, ...]:
    """NumPy's token hashes memory without its order, so `x.T` would get that of a square `x`."""
    host = snapshot(x)
    return type(x).__name__, x.dtype.name, str(x.device), host.strides, normalize_token(host)


_set_block = slicing.setitem


@wraps(_set_block)  # so that tasks name Dask's function, which a worker without ndfuse has too
def _set_block_at_our_indices(x: Any, value: Any, indices: list[Any]) -> Any:
    """Dask marks the indices that belong to other blocks, and drops them again only from NumPy's arrays.

    It tests for those with `isinstance`, and calls no hook between making an index and using it. So this replaces its
    function, or `x[indices] = value` would raise `IndexError` for indices whose chunks are ours.
    """
    return _set_block(x, value, [snapshot(index) if isinstance(index, Array) else index for index in indices])


slicing.setitem = _set_block_at_our_indices
da.register_chunk_type(Array)
normalize_token.register(Array, _token)
dispatch.concatenate_lookup.register(Array, ops.concatenate)
dispatch.einsum_lookup.register(Array, ops.einsum)
dispatch.empty_lookup.register(Array, ops.empty)
dispatch.percentile_lookup.register(Array, backends.percentile)
dispatch.take_lookup.register(Array, ops.take)
dispatch.tensordot_lookup.register(Array, ops.tensordot)
dispatch.to_numpy_dispatch.register(Array, np.array)


class BitGenerator(Stream):
    """Our stream, with the constructor and the attributes that Dask expects of NumPy's bit generators."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed))
        self._seed_seq = self.seed_seq


def _creation(name: str, example: str) -> Callable[..., Any]:
    """Dask's own function, with one of our arrays for the keyword that says what kind of chunk to make."""

    def create(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get(example) is None:
            kwargs[example] = ops.empty(0)
        return getattr(backends.array_creation_dispatch.dispatch("numpy"), name)(*args, **kwargs)

    create.__name__ = name
    return create


class Backend(backends.ArrayBackendEntrypoint):  # type: ignore[misc]
    """What `dask.config.set({"array.backend": "ndfuse"})` and `x.to_backend("ndfuse")` use."""

    RandomState = RandomState
    default_bit_generator = BitGenerator
    arange = staticmethod(_creation("arange", "like"))
    empty = staticmethod(_creation("empty", "meta"))
    full = staticmethod(_creation("full", "meta"))
    ones = staticmethod(_creation("ones", "meta"))
    zeros = staticmethod(_creation("zeros", "meta"))

    @classmethod
    def to_backend_dispatch(cls) -> Callable[..., Array]:
        return ops.asarray

    @staticmethod
    def to_backend(data: Any, **kwargs: Any) -> Any:
        return data if isinstance(data._meta, Array) else data.map_blocks(ops.asarray, **kwargs)
