"""Subscripts that have arrays of integers side by side, with slices before and after them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ndfuse._core.dtypes import BOOL, INT64
from ndfuse._ir.builder import Value
from ndfuse._ir.primitives.arithmetic import MAXIMUM
from ndfuse._transforms.loops import kernels
from ndfuse._transforms.loops.code import Code
from ndfuse._transforms.loops.elementwise import broadcast_shape, mapped, order_of, sample_of
from ndfuse._transforms.loops.storing import cast, copy_of, fitted, kernel, positions, stored
from ndfuse._transforms.loops.values import Elements, Mapped, Selected, View, identity, parts_of, rearranged
from ndfuse._transforms.loops.writer import Writer


def _is_beyond(code: Code, operands: Sequence[Value]) -> Value:
    index, extent = operands
    return (index >= extent) | (index < -extent)


def _with_index(code: Code, operands: Sequence[Value]) -> Value:
    offset, index, extent, stride = operands
    index = code.select(index < 0, index + extent, index)
    # Another thread may have changed the index since it was checked.
    return offset + code.max(code.min(index, extent - 1), 0) * stride


def offsets_of(w: Writer, view: View, first: int, indexes: Sequence[Elements | Selected]) -> Mapped:
    """Where each picked element lies in a view. The indexes are for the axes from `first` on."""
    code, axes = w.code, range(first, first + len(indexes))
    arrays = [cast(stored(w, x), INT64) for x in indexes]
    ndim, after = len(broadcast_shape(code, arrays)), view.ndim - axes.stop
    others = [*range(first), *[None] * ndim, *range(axes.stop, view.ndim)]
    shape, strides = zip(*((1, 0) if k is None else (view.shape[k], view.strides[k]) for k in others), strict=True)
    offsets = positions(shape, strides, view.origin)
    for axis, x in zip(axes, arrays, strict=True):
        extent, stride = code.word(view.shape[axis]), code.word(view.strides[axis])
        beyond = mapped(w, _is_beyond, _is_beyond, [x, extent], BOOL, view.origin)
        code.check(~kernel(w, beyond).fold_all(beyond, MAXIMUM))
        spread = rearranged(x, [*range(x.ndim), *[None] * after])
        offsets = replace(
            mapped(w, _with_index, _with_index, [offsets, spread, extent, stride], INT64, view.origin), cost=0
        )
    key: Any = (*[slice(None)] * first, *map(sample_of, arrays))
    return replace(offsets, order=order_of(sample_of(view)[key]))


def gathered(w: Writer, view: View, offsets: Mapped) -> Mapped:
    def rule(code: Code, operands: Sequence[Value]) -> Value:
        lanes = (code.shuffle(operands[0], [k]) for k in range(operands[0].lanes))
        pointers = (code.offset(view.pointer, view.dtype.itemsize, offset) for offset in lanes)
        return kernels.packed(code, [kernels.read(code, view, pointer) for pointer in pointers])

    result: Mapped = mapped(w, (gathered, identity(view)), rule, [offsets], view.dtype, view.origin, 4)
    return replace(result, tables=(view,))


def scattering(w: Writer, view: View, offsets: Elements, source: Elements | Value) -> Callable[[], None]:
    """As `assignment`. Where an offset repeats, the last value stays."""

    def apart(x: Elements) -> Elements:
        read = (y for part in parts_of(x) for y in (part.tables if isinstance(part, Mapped) else [part]))
        return stored(w, copy_of(x)) if any(y.roots & view.roots for y in read) else x

    if isinstance(source, Elements):
        source = fitted(w, apart(source), offsets.shape, view.dtype)
    offsets = apart(offsets)
    w.before_write(view)
    return lambda: kernel(w, offsets, source).scatter(view, offsets, source)
