"""Views, joins, and reads and writes at positions, in ONNX."""

from __future__ import annotations

from collections.abc import Sequence

from ndfuse._core.dtypes import BOOL, INT32, INT64, UINT64, DType
from ndfuse._core.layout import Layout
from ndfuse._export.onnx import elementwise
from ndfuse._export.onnx.tensors import Builder, Tensor, Value, concat, join, parts, partwise, where
from ndfuse._export.views import find_recipe
from ndfuse._ir.primitive import Primitive

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


def positions(builder: Builder, layout: Layout) -> Tensor:
    """Where each element of a view is. The model computes them, so that it stays small."""
    total = builder.constant(layout.offset)
    for axis, (n, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        if stride and n > 1:
            total = total + (builder.count_to(n) * stride).reshape((n,) + (1,) * (len(layout.shape) - axis - 1))
    return total.broadcast(layout.shape)


def displaced(offsets: Tensor, layout: Layout, size: int) -> Tensor:
    """The layout's positions plus offsets, which are clamped to the base as our kernels clamp them."""
    low, high = layout.span
    highest = size - 1 - high
    return positions(offsets.builder, layout) + where(offsets < -low, -low, where(offsets > highest, highest, offsets))


def view(x: Tensor, layout: Layout) -> Tensor:
    result = _viewed(x, layout)
    x.builder.views.setdefault(result.name, (x, layout))
    return result


def _viewed(x: Tensor, layout: Layout) -> Tensor:
    recipe = find_recipe(layout, x.shape)
    if recipe is None:
        return x.flat().take(positions(x.builder, layout))
    x = x.reshape(recipe.source).pick(dict(enumerate(recipe.picks)))
    long, single = ([axis for axis, n in enumerate(x.shape) if (n > 1) == kind] for kind in (True, False))
    if recipe.permutes and recipe.picked == tuple(x.shape[k] for k in long) and len(recipe.compact) == len(x.shape):
        # Axes of length 1 stay, since runtimes cannot move a transpose past a reshape to cancel it.
        moved, kept = (long[k] for k in recipe.order), iter(single)
        x = x.permute([next(moved if n > 1 else kept) for n in recipe.compact])
    elif recipe.permutes:
        x = x.reshape(recipe.picked).permute(recipe.order)
    return (x.reshape(recipe.compact) if x.size > 1 or len(x.shape) > len(layout.shape) else x).broadcast(layout.shape)


def _runs(x: Tensor, axis: int, runs: Sequence[range]) -> Tensor:
    return concat([x.pick({axis: run}) for run in runs if run], axis)


def roll(x: Tensor, axis: int, shift: int) -> Tensor:
    length = x.shape[axis]
    return _runs(x, axis, [range(length - shift, length), range(length - shift)])


def wrap(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    length = x.shape[axis]
    return _runs(x, axis, [range(length - before, length), range(length), range(after)])


def write(base: Tensor, values: Tensor, places: Tensor, reduction: str = "none") -> Tensor:
    """Write to the flattened base."""
    wide = {BOOL: INT32, UINT64: INT64}.get(base.dtype, base.dtype)
    flat = base.cast(wide).flat()
    result = flat.moved("ScatterElements", flat.shape, places.flat(), values.cast(wide).flat(), reduction=reduction)
    return result.reshape(base.shape).cast(base.dtype)


def scatter(base: Value, values: Value, places: Tensor, combiner: Primitive | None, dtype: DType) -> Value:
    if combiner is None or combiner.name == "add":
        return partwise(lambda x, y: write(x, y, places, "add" if combiner else "none"), base, values)
    reduction = _REDUCTIONS.get(combiner.name)
    if isinstance(base, Tensor) and isinstance(values, Tensor) and reduction and dtype != UINT64:
        result = write(base, values, places, reduction)
        if dtype.kind in "biu":
            return result
        return where(write(base.isnan, values.isnan, places, "max"), float("nan"), result)
    return _scatter_in_turn(base, values, places, combiner, dtype)


def _scatter_in_turn(base: Value, values: Value, places: Tensor, combiner: Primitive, dtype: DType) -> Value:
    def turn(index: Tensor, flag: Tensor, *carry: Tensor) -> list[Tensor]:
        current, place = join(carry), places.flat().take(index)
        operands = [partwise(lambda x: x.flat().take(place), current), partwise(lambda x: x.flat().take(index), values)]
        combined = elementwise.apply(combiner.name, dtype, dtype, operands)
        return [flag, *parts(partwise(lambda x, y: write(x, y, place), current, combined))]

    return join(places.builder.loop(places.size, None, parts(base), turn))
