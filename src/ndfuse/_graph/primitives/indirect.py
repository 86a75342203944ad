"""Reads and writes at positions of a flattened base.

Element `i` of the region is at `layout`'s position for `i`, plus `offsets[i]` where there are offsets.
Offsets and values have the layout's shape. Kernels clamp the offsets, so no value takes them out of the base.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._core.dtypes import INT64, DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._graph.primitive import Elementwise, Structural, Typed


def _positions(offsets: HostArray, layout: Layout) -> HostArray:
    grids = np.indices(layout.shape, INT64, sparse=True)
    return np.asarray(sum((grid * s for grid, s in zip(grids, layout.strides, strict=True)), offsets + layout.offset))


def _update_reference(base: HostArray, value: HostArray, layout: Layout) -> HostArray:
    result = np.array(base, order="C")
    layout.over(result)[...] = value
    return result


def _scatter_reference(
    base: HostArray, value: HostArray, offsets: HostArray, layout: Layout, combiner: Elementwise | None
) -> HostArray:
    result = np.array(base, order="C")
    positions, values = _positions(offsets, layout).ravel(), np.ravel(value)
    if combiner is None:
        result.reshape(-1)[positions] = values
    else:
        ufunc: Any = combiner.reference
        ufunc.at(result.reshape(-1), positions, values)
    return result


def _like_base(base: Typed, *rest: Any) -> tuple[Shape, DType]:
    return base.shape, base.dtype


GATHER = Structural(
    "gather",
    lambda base, offsets, layout: np.ravel(base)[_positions(offsets, layout)],
    lambda base, offsets, layout: (layout.shape, base.dtype),
    cost=6,
)

# The base with a region replaced.
UPDATE = Structural("update", _update_reference, _like_base)

# The base after writing the values one by one in C order, each combined with what is there if there is a combiner.
SCATTER = Structural("scatter", _scatter_reference, _like_base)
