"""A pattern with its values, and the operations that give another pattern."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, from_node, to_node
from ndfuse._array.demands import require
from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT64, HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.layout import Layout
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse.sparse._moves import summed
from ndfuse.sparse._pattern import Pattern, from_coordinates, from_keys, from_scipy, is_increasing, keys, on_host


class Entries(NamedTuple):
    pattern: Pattern
    values: Array


def _keys(pattern: Pattern, format: str) -> HostArray:
    return keys(format, pattern.shape, *pattern.coordinates)


def taken(values: Array, positions: HostArray) -> Array:
    result: Array = ops.take(values, ops.asarray(positions), mode="clip") if positions.size else values[:0].copy()
    return result


def numbered(values: Array, numbers: Array) -> Array:
    """The values with these numbers, which count from 1. The number 0 gives zero."""
    if not values.size:
        return ops.zeros(numbers.shape, values.dtype)
    positions = to_node(ops.astype(numbers - (numbers != 0), INT64, copy=False))
    found = nodes.gather(to_node(values), positions, Layout(numbers.shape, (0,) * numbers.ndim))
    return ops.where(numbers == 0, ops.zeros((), values.dtype), from_node(found))


def _sorted(positions: HostArray) -> tuple[HostArray, HostArray]:
    """The sorted keys and their stable order. Sorting words that hold both is several times quicker than `argsort`."""
    bits = len(positions).bit_length()
    if int(positions.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(positions, kind="stable")
        return positions[order], order
    words = (positions << bits) | np.arange(len(positions))
    words.sort()
    return words >> bits, words & ((1 << bits) - 1)


def _collected(format: str, shape: Shape, positions: HostArray, values: Array) -> Entries:
    """Entries at some `keys`, put in order, with those at one place summed."""
    if is_increasing(positions):
        return Entries(from_keys(format, shape, positions), values.copy())
    positions, order = _sorted(positions)
    is_first = np.concatenate([[True], positions[1:] != positions[:-1]])
    if is_first.all():
        return Entries(from_keys(format, shape, positions), taken(values, order))
    pattern, slots = from_keys(format, shape, positions[is_first]), ops.cumsum(ops.asarray(is_first)) - 1
    return Entries(pattern, summed(taken(values, order), slots, len(pattern)))


def gathered(format: str, shape: Shape, rows: HostArray, columns: HostArray, values: Array) -> Entries:
    """Entries in any order. COO keeps them as they are; the other formats sort them and sum duplicates."""
    if format == "coo":
        return Entries(from_coordinates(format, shape, rows, columns), values)
    return _collected(format, shape, keys(format, shape, rows, columns), values)


def canonical(x: Entries) -> Entries:
    """In order and without duplicates."""
    format, shape = x.pattern.format, x.pattern.shape
    return x if x.pattern.is_canonical else _collected(format, shape, _keys(x.pattern, format), x.values)


def from_dense(format: str, dense: Array) -> Entries:
    lines = ops.reshape(dense.T if format == "csc" else dense, -1)
    positions = np.flatnonzero(on_host(lines != 0))
    return Entries(from_keys(format, dense.shape, positions), taken(lines, positions))


def to_dense(x: Entries) -> Array:
    pattern, values = x
    positions = ops.astype(pattern.rows.array, INT64) * pattern.shape[1] + pattern.columns.array
    result: Array = ops.reshape(summed(values, positions, prod(pattern.shape)), pattern.shape)
    return result


def without_zeros(x: Entries) -> Entries:
    pattern, kept = x.pattern, np.flatnonzero(on_host(x.values != 0))
    rows, columns = (indices[kept] for indices in pattern.coordinates)
    return Entries(from_coordinates(pattern.format, pattern.shape, rows, columns), taken(x.values, kept))


def aligned(a: Entries, b: Entries) -> tuple[Pattern, Array, Array]:
    """The places where either of two arrays of one shape has an entry, in the format of `a`, and their values there."""
    format, shape = a.pattern.format, a.pattern.shape
    a, b = canonical(a), canonical(b)
    if a.pattern == b.pattern:
        return a.pattern, a.values, b.values
    if format == b.pattern.format != "coo" and max(len(a.pattern), len(b.pattern)) < 2**31:
        # SciPy merges sorted lines in one pass. Each operand numbers its entries in its own half of a word.
        left, right = (
            x.to_scipy(np.arange(unit, (len(x) + 1) * unit, unit, dtype=INT64))
            for x, unit in ((a.pattern, 1), (b.pattern, 1 << 32))
        )
        left.has_canonical_format = right.has_canonical_format = True
        union = left + right
        words = from_host(union.data)
        return from_scipy(union), numbered(a.values, words & 0xFFFFFFFF), numbered(b.values, words >> 32)
    positions, order = _sorted(np.concatenate([_keys(x.pattern, format) for x in (a, b)]))
    is_first = np.diff(positions, prepend=-1) != 0
    pattern, slots = from_keys(format, shape, positions[is_first]), np.empty_like(order)
    slots[order] = np.cumsum(is_first) - 1
    in_a, in_b = (ops.asarray(part) for part in np.split(slots, [len(a.pattern)]))
    return pattern, summed(a.values, in_a, len(pattern)), summed(b.values, in_b, len(pattern))


def multiplied(a: Entries, b: Entries) -> Entries:
    """Of one shape. The result has the format of `a`, and an entry wherever both have one or it is NaN."""
    a, b, format = canonical(a), canonical(b), a.pattern.format
    if a.pattern == b.pattern:
        return Entries(a.pattern, a.values * b.values)
    shared, in_a, in_b = np.intersect1d(_keys(a.pattern, format), _keys(b.pattern, format), True, True)
    positions, values = [shared], [taken(a.values, in_a) * taken(b.values, in_b)]
    for x, matched in ((a, in_a), (b, in_b)):
        if (lone := _not_finite(x.values, matched)).size:  # NaN or infinity times an element that is not stored is NaN
            positions.append(_keys(x.pattern, format)[lone])
            values.append(taken(x.values, lone) * 0)
    return _collected(format, a.pattern.shape, np.concatenate(positions), ops.concatenate(values))


def _not_finite(values: Array, skipped: HostArray) -> HostArray:
    """The positions of NaNs and infinities, apart from some. Inside a transform there must be none."""
    is_fine = np.full(values.size, not dtypes.is_inexact(values.dtype))
    is_fine[skipped] = True
    if is_fine.all():
        return skipped[:0]
    passed = ops.isfinite(values) | ops.asarray(is_fine)
    if not current_mode().recorders:
        return np.flatnonzero(~on_host(passed))
    message = "sparse.multiply: NaN or infinity meets an element that is not stored, and a transform can add no entry"
    require(ops.all(passed), ArgumentError, message)
    return skipped[:0]


def stretched(x: Entries, shape: Shape) -> Entries:
    """Broadcast to a shape, by repeating the one row or the one column."""
    if x.pattern.shape == shape:
        return x
    repeats = [n if n != had else 1 for n, had in zip(shape, x.pattern.shape, strict=True)]
    entry, down, across = np.indices((len(x.pattern), *repeats)).reshape(3, -1)
    rows, columns = x.pattern.coordinates
    return gathered(x.pattern.format, shape, rows[entry] + down, columns[entry] + across, taken(x.values, entry))


def reshaped(x: Entries, shape: Shape, order: str) -> Entries:
    """As COO, with the elements counted in C or F order."""
    format = "csc" if order == "F" else "csr"
    major, minor = np.divmod(_keys(x.pattern, format), max(shape[0] if order == "F" else shape[1], 1))
    return gathered("coo", shape, *((minor, major) if order == "F" else (major, minor)), x.values.copy())


def matrix_product(a: Entries, b: Entries, shape: Shape) -> Entries:
    """Each entry of `a` meets those in the row of `b` that is its column. The result has the format of `a`."""
    (rows, inner), (lines, columns), format = a.pattern.coordinates, b.pattern.coordinates, a.pattern.format
    by_row, sizes = np.argsort(lines, kind="stable"), np.bincount(lines, minlength=b.pattern.shape[0])
    counts = sizes[inner]
    in_a = np.repeat(np.arange(len(inner)), counts)
    in_b = by_row[np.arange(len(in_a)) + (np.cumsum(sizes)[inner] - np.cumsum(counts))[in_a]]
    terms = taken(a.values, in_a) * taken(b.values, in_b)
    return _collected(format, shape, keys(format, shape, rows[in_a], columns[in_b]), terms)


def extremes(x: Entries, combine: Any, axes: tuple[int, ...], call: str) -> Array:
    """The fold of the whole matrix, or of its rows or columns, by `maximum` or `minimum`."""
    pattern, values = canonical(x)
    length = prod(pattern.shape[k] for k in axes)
    if not (axes and length):
        raise ShapeError(f"{call}: there are no elements along the axes {axes} of the shape {pattern.shape}")
    if len(axes) == 2:
        found: Array = combine.reduce(values, **{} if len(pattern) == length else {"initial": 0})
        return found
    lines, count = (pattern.columns, pattern.rows)[axes[0]], pattern.shape[1 - axes[0]]
    # A line with no gap starts from one of its own entries, and any other from 0.
    starts = np.zeros(count, INT64)
    starts[lines.host] = np.arange(1, len(pattern) + 1)
    found = numbered(values, ops.asarray(starts * (np.bincount(lines.host, minlength=count) == length)))
    combine.at(found, lines.array, values)
    return found


def diagonal(x: Entries, offset: int) -> Array:
    (height, width), (rows, columns) = x.pattern.shape, x.pattern.coordinates
    found = np.flatnonzero(columns.astype(INT64) - rows == offset)
    length = max(min(height + min(offset, 0), width - max(offset, 0)), 0)
    return summed(taken(x.values, found), ops.asarray(np.minimum(rows[found], columns[found])), length)
