"""Identity, banded and random sparse arrays. Their default format is CSR."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._core import shapes
from ndfuse._core.errors import ArgumentError, ShapeError, translated
from ndfuse._numpy.creation.conversion import operand
from ndfuse.random import Generator, randint
from ndfuse.sparse._arrays import CLASSES, sparray
from ndfuse.sparse._pattern import checked_format, checked_shape, on_host


def _class_for(format: str | None, call: str) -> type[sparray]:
    return CLASSES[checked_format(format or "csr", call)]


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None
) -> sparray:
    """Each diagonal at its offset above the main one. One number fills a diagonal, and a longer vector is cut."""
    call = "sparse.diags_array"
    if not on_host(offsets).ndim and (isinstance(diagonals, list | tuple) or operand(diagonals).ndim):
        diagonals = [diagonals]
    offsets = shapes.as_integers(offsets, call, "an offset")
    vectors = [ops.atleast_1d(operand(x)) for x in (diagonals if np.iterable(diagonals) else [diagonals])]
    if not len(vectors) == len(offsets) == len(set(offsets)) > 0:
        raise ArgumentError(f"{call}: {len(vectors)} diagonals need as many different offsets, not {offsets}")
    shape = checked_shape((len(vectors[0]) + abs(offsets[0]),) * 2 if shape is None else shape, call)
    if len(shape) != 2:
        raise ShapeError(f"{call}: diagonals need two dimensions, but the shape is {shape}")
    rows, columns, values = [], [], []
    for vector, offset in zip(vectors, offsets, strict=True):
        length = min(shape[0] + min(offset, 0), shape[1] - max(offset, 0))
        if length < 0 or vector.ndim > 1 or 1 != len(vector) < length:
            raise ShapeError(f"{call}: a diagonal of shape {vector.shape} does not fit the offset {offset} in {shape}")
        rows.append(np.arange(length) - min(offset, 0))
        columns.append(rows[-1] + offset)
        values.append(ops.broadcast_to(vector[:length], length))
    data = ops.concatenate(values)
    dtype = ops.result_type(data.dtype, 0.0) if dtype is None else dtype
    return _class_for(format, call)((data, (np.concatenate(rows), np.concatenate(columns))), shape, dtype)


def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: str | None = None, dtype: Any = None) -> sparray:
    """`diags_array`, with SciPy's older order of arguments."""
    return diags_array(diagonals, offsets=offsets, shape=shape, format=format, dtype=dtype)


def eye_array(m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: str | None = None) -> sparray:
    """Ones on the diagonal `k` of an `m` by `n` matrix."""
    return diags([1], k, checked_shape((m, m if n is None else n), "sparse.eye_array"), format, dtype)


def eye(m: int, n: int | None = None, k: int = 0, dtype: Any = float, format: str | None = None) -> sparray:
    """`eye_array`, with SciPy's older order of arguments."""
    return eye_array(m, n, k=k, dtype=dtype, format=format)


def random_array(
    shape: Any,
    *,
    density: float = 0.01,
    format: str | None = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> sparray:
    """SciPy's random matrix for a seed or NumPy's generator. Otherwise our generator, or the global one, seeds it."""
    import scipy.sparse

    call = "sparse.random_array"
    kind, shape = _class_for(format, call), checked_shape(shape, call)
    if rng is None or isinstance(rng, Generator):
        rng = int((randint if rng is None else rng.integers)(2**62, size=()))
    try:
        drawn = scipy.sparse.random_array(shape, density=density, dtype=dtype, rng=rng, data_sampler=data_sampler)
    except (TypeError, ValueError) as error:
        raise translated(error, call) from None
    return kind(drawn)


def random(
    m: int, n: int, density: float = 0.01, format: str | None = "coo", dtype: Any = None, rng: Any = None
) -> sparray:
    """`random_array`, with SciPy's older order of arguments."""
    return random_array((m, n), density=density, format=format, dtype=dtype, rng=rng)
