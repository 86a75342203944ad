"""A kernel with its sizes fixed, ready for the thread pool."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any

from ndfuse._backends.cpu.emit import ROW_BYTES, KernelSource
from ndfuse._backends.cpu.multiply import MultiplySource
from ndfuse._backends.cpu.product_tuning import ProductTuning
from ndfuse._backends.cpu.traffic import Tiling, Traffic
from ndfuse._compiler.generic import generalized
from ndfuse._compiler.reuse import row_to_keep
from ndfuse._core import dtypes
from ndfuse._core.settings import config
from ndfuse._ir.index import Scaled

if TYPE_CHECKING:
    from ndfuse._backends.base import Source
    from ndfuse._backends.cpu.backend import CpuBackend

_SCALAR_FORMATS = {"b": "?7x", "i": "q", "u": "Q", "f": "d"}


def tuned(tuning: Traffic) -> Traffic:
    """The final choices for a kernel, which may keep a row in scratch memory, or one for each lane."""
    kernel, target = tuning.kernel, tuning.target
    if product := kernel.product():
        return ProductTuning(kernel, target, product)
    if row := row_to_keep(kernel):
        keeping = Traffic(row.applied_to(kernel), target, tuning.vector_axes)
        across = tuning.free[row.reduction].intersection(tuning.vector_axes)
        rows = prod(keeping.stages(axis)[0].lanes for axis in across)
        if rows * row.axis.extent * kernel.ops[row.value].dtype.itemsize <= ROW_BYTES:
            return keeping
    return tuning


@lru_cache(maxsize=1024, typed=True)
def _grid(tiling: Tiling, extents: tuple[int, ...], numbers: tuple[int, ...], threads: int) -> array[int]:
    """The number of tiles and of loops, each loop's extent and tile, and the kernel's numbers.

    The layers of a network share one. A tiling may read the number of threads, so that is part of the key.
    """
    words = [1, len(extents)]
    for extent, tile in zip(extents, tiling.sizes(extents), strict=True):
        words[0] *= -(-extent // tile)
        words += extent, tile
    return array("q", [*words, *numbers])


class CpuLaunch:
    def __init__(self, backend: CpuBackend, first_choices: Traffic, in_place: bool, is_cold: bool) -> None:
        kernel, tuning = first_choices.kernel, tuned(first_choices)
        generic = generalized(tuning.compensated(), tuning.short_strides())
        vectors = tuple(sorted((generic.axes[axis], tuning.stages(axis)) for axis in tuning.vector_axes))
        # A result that is written in place is in cache already, and its memory may not be aligned.
        streaming = not in_place and tuning.streams()
        numbers = (*generic.numbers, *(n for columns in tuning.blocks.values() for n in (columns.start, len(columns))))
        self.parts: tuple[tuple[int, Source], ...] = ()
        if product := kernel.product():
            left, right = (kernel.ops[k].dtype for k in product.args)
            self.parts = ((-1, MultiplySource(backend.target, dtypes.compute_dtype(left), (left, right))),)
            numbers += (0,)
        ahead = tuning.prefetched(is_cold), None if streaming else tuning.stores_prefetch
        self.source = KernelSource(
            backend.target,
            generic.kernel,
            len(numbers),
            vectors,
            streaming,
            *ahead,
            tuning.staged,
            tuple(tuning.blocks),
            tuning.interior(),
            tuning.walks_down,
        )
        self.buffers, self.scalars = generic.buffers, generic.scalars
        self.scalar_kinds = [dtypes.kind(op.dtype) for op in generic.kernel.ops if op.kind == "scalar"]
        self.work, self.numbers = tuning.work, numbers
        self._extents, self._tiling = tuple(loop.axis.extent for loop in kernel.loops), tuning.tiling()
        # For a chain: the number at which each inner loop stops, and the most that one call may take of each outer one.
        places = {x.axis: x.stops[0].terms[0][0] for op in generic.kernel.ops for x in op.loops}
        stops = ((axis, places.get(twin)) for axis, twin in generic.axes.items())
        self.stops = {axis: stop.argument for axis, stop in stops if isinstance(stop, Scaled)}
        self.largest_tile, self.grains = tuning.largest_tile(), tuning.grains

    def renamed(self, buffers: Sequence[int], scalars: Sequence[int]) -> CpuLaunch:
        """The launch of an anonymous kernel, on the buffers and scalars that have these names."""
        other = copy(self)
        other.buffers = tuple([buffers[k] for k in self.buffers])
        other.scalars = tuple([scalars[k] for k in self.scalars])
        return other

    @property
    def grid(self) -> array[int]:
        """It is left for later because the launch may be a pattern, in which the numbers vary."""
        return _grid(self._tiling, self._extents, self.numbers, config.num_threads)

    @property
    def tiles(self) -> int:
        return self.grid[0]

    def scalar_words(self, scalars: Sequence[Any]) -> tuple[int, ...]:
        """Numbers in the form that the kernel takes."""
        packed = struct.pack("=" + "".join(_SCALAR_FORMATS[kind] for kind in self.scalar_kinds), *scalars)
        return struct.unpack(f"={len(scalars)}q", packed)
