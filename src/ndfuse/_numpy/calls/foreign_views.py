"""Functions that give a view in NumPy are handed foreign memory itself, not a copy, so that writes reach it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_shared, peek
from ndfuse._core.devices import CPU
from ndfuse._core.foreign_arrays import INERT, SEQUENCES, can_share
from ndfuse._core.mode import current_mode
from ndfuse._numpy.creation.conversion import memory_of

Viewed = Callable[..., Sequence[Any]]


def _first(*args: Any, **kwargs: Any) -> Sequence[Any]:
    return args[:1] or [kwargs[name] for name in ("a", "m", "x", "v", "ary", "array", "val", "filt") if name in kwargs]


def _each(*args: Any, **kwargs: Any) -> Sequence[Any]:
    return args


_OF_FIRST = (
    np.array_split, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.broadcast_to, np.diag, np.diagonal,
    np.dsplit, np.expand_dims, np.flip, np.fliplr, np.flipud, np.hsplit, np.imag, np.lib.stride_tricks.as_strided,
    np.lib.stride_tricks.sliding_window_view, np.linalg.diagonal, np.linalg.matrix_transpose, np.matrix_transpose,
    np.moveaxis, np.ravel, np.real, np.real_if_close, np.reshape, np.rollaxis, np.rot90, np.split, np.squeeze,
    np.swapaxes, np.transpose, np.trim_zeros, np.unstack, np.vsplit,
)  # fmt: skip

# For each of NumPy's functions: given a call's arguments, those whose memory the result may share.
VIEWED: dict[Any, Viewed] = {
    **dict.fromkeys(_OF_FIRST, _first),
    **dict.fromkeys((np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.ix_), _each),
    np.apply_along_axis: lambda func1d, axis, arr, *_, **__: (arr,),  # `func1d` gets the views
    np.astype: lambda x, *_, copy=True, **__: () if copy else (x,),
    np.diff: lambda a, n=1, *_, **__: () if n else (a,),
    np.einsum: lambda *operands, **_: operands[1:] if len(operands) == 2 else operands[:1] * (len(operands) < 4),
    np.linalg.matrix_power: lambda a, n: (a,) if n == 1 else (),
    np.meshgrid: lambda *xi, copy=True, **_: () if copy else xi,
    np.nan_to_num: lambda x, copy=True, *_, **__: () if copy else (x,),
}


def _may_have_host_memory(value: Any) -> bool:
    if type(value) in INERT or isinstance(value, (Array, Number, *SEQUENCES)):
        return False
    return not hasattr(value, "__cuda_array_interface__")


def with_shared_memory(
    viewed: Viewed, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """A call's arguments, with our arrays over the foreign memory that it views. None leaves the views to NumPy."""
    try:
        operands = viewed(*args, **kwargs)
    except TypeError:  # the function itself has the better message
        return args, kwargs
    foreign = [] if kwargs.get("device") is not None else filter(_may_have_host_memory, operands)
    shared: dict[int, Array] = {}
    for x in foreign:
        memory = memory_of(x)
        if isinstance(memory, Array):
            shared[id(x)] = memory
        # Each read of a shared array takes a copy, and a mapped file may not fit in memory.
        elif can_share(memory) and current_mode().device is CPU and (len(operands) > 1 or type(x) is not np.memmap):
            shared[id(x)] = from_shared(memory)
            peek(shared[id(x)])  # so that calls on it can run at once
        elif not any(isinstance(other, Array) for other in operands):
            return None
    return tuple(shared.get(id(x), x) for x in args), {name: shared.get(id(x), x) for name, x in kwargs.items()}
