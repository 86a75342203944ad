"""Short rows, with a vector lane for each. A turn's rows are transposed in scratch memory, so that columns are dense.

That moves several elements with each instruction, where a strided access moves one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ndfuse._backends.cpu.access import CACHE_LINE, MAX_SHUFFLED_STRIDE, Memory, Place
from ndfuse._backends.cpu.scope import Scope
from ndfuse._backends.cpu.target import Target
from ndfuse._backends.storage import stored_as
from ndfuse._compiler.ir import Kernel, Op, axes_of, looked_up, loop_over
from ndfuse._compiler.loops import turns
from ndfuse._core.dtypes import DType
from ndfuse._core.varying import typical, varies
from ndfuse._ir.builder import Value
from ndfuse._ir.index import ONE, ZERO, Atom, Axis, Index, unscaled

MAX_WIDTH = 64
MAX_BLOCKS = 8  # which are in scratch memory
_MAX_INTERLEAVED = 4  # a power of two
_PIECE_BYTES = 16  # within which shuffles are cheap


class RowBlock(NamedTuple):
    """Accesses to the same rows of a buffer: loads by their positions, or else stores by their numbers."""

    is_stored: bool
    members: tuple[int, ...]
    piece: int  # the most elements of a row that are moved together
    is_interleaved: bool  # the rows lie end to end, and are so short that they are stored as whole vectors


def row_blocks(kernel: Kernel, axis: Axis) -> dict[RowBlock, range]:
    """The blocks of a kernel whose lanes run along a parallel axis, each with the offsets of its columns."""
    parallel = [loop.axis for loop in kernel.loops]
    if kernel.ordered or axis not in parallel:
        return {}
    outer = parallel[: parallel.index(axis) + 1]
    groups: dict[tuple[bool, int, DType, Index], dict[int, list[int]]] = defaultdict(dict)
    for is_stored, k, access in _accesses(kernel):
        stride = abs(typical(access.at.coefficient(axis)))
        if stride > (1 if is_stored else MAX_SHUFFLED_STRIDE) and access.dtype.kind != "c":
            row, column = _parted(access.at, outer)
            if offsets := _offsets(kernel, column, access.guards, outer):
                groups[is_stored, access.detail, access.dtype, row][k] = offsets
    blocks = {}
    for (is_stored, buffer, dtype, row), members in groups.items():
        offsets = [offset for found in members.values() for offset in found]
        columns = range(min(offsets), max(offsets) + 1)
        if is_stored:  # all of the block is written, and later than any other store would be
            is_alone = len(members) == sum(store.buffer == buffer for store in kernel.stores)
            fits = is_alone and len(offsets) == len(set(offsets)) == len(columns)
        else:
            fits = 2 * len(set(offsets)) > len(columns)
        if fits and 2 <= len(columns) <= MAX_WIDTH:
            piece = min(4 if len(columns) >= 4 else 2, _PIECE_BYTES // dtype.itemsize)
            is_interleaved = is_stored and len(columns) == row.coefficient(axis) <= _MAX_INTERLEAVED
            blocks[RowBlock(is_stored, tuple(members), piece, is_interleaved)] = columns
    return blocks if len(blocks) <= MAX_BLOCKS else {}


def _accesses(kernel: Kernel) -> Iterator[tuple[bool, int, Op]]:
    """The plain loads and stores, named as members are. A store is given as the load of what it writes."""
    for k, op in enumerate(kernel.ops):
        if op.kind == "load" and op.period == ZERO:
            yield False, k, op
    for k, (buffer, at, position, combiner) in enumerate(kernel.stores):
        if combiner is None:
            yield True, k, Op("load", kernel.ops[position].dtype, detail=buffer, at=at)


def _parted(index: Index, outer: Container[Atom | None]) -> tuple[Index, Index]:
    """The terms of an index that choose a row, and the rest."""
    row = tuple(term for term in index.terms if unscaled(term[0]) in outer)
    return Index(0, row), Index(index.constant, tuple(term for term in index.terms if term not in row))


def _offsets(kernel: Kernel, column: Index, guards: tuple[Index, ...], outer: Sequence[Axis]) -> list[int]:
    """The columns that an access touches, if they are few and the same in every row."""
    axes = axes_of([column, *guards])
    loops = tuple(map(loop_over, axes))
    if varies(count := turns(loops)) or count > MAX_WIDTH or not axes.isdisjoint(outer):
        return []
    if any(map(looked_up, (column, *guards))):
        return []
    if any(loop.axis in axes and loop not in loops for nest in kernel.nests() for loop in nest):
        return []
    places = map(dict[Atom, Index], product(*([(axis, Index(k)) for k in range(axis.extent)] for axis in axes)))
    offsets = [column.substitute(at).constant for at in places if all(x.substitute(at) == ONE for x in guards)]
    return [] if any(map(varies, offsets)) else offsets


class TransposedRows:
    """A block in one turn of the vector loop, which is the scope's innermost. `columns` is their first and count."""

    def __init__(
        self,
        block: RowBlock,
        kernel: Kernel,
        buffers: Sequence[str],
        columns: Sequence[Value],
        scope: Scope,
        target: Target,
    ) -> None:
        member = next(x for is_stored, k, x in _accesses(kernel) if is_stored == block.is_stored and k in block.members)
        self.f, self.block, dtype = scope.f, block, member.dtype
        self._pointer, self._raw, self._lanes = buffers[member.detail], stored_as(dtype), scope.lanes
        self._register = min(scope.lanes, target.vector_bytes // max(dtype.itemsize, 4))
        self._piece = min(block.piece, self._register)
        self._outer = {atom for atom in scope.atoms if isinstance(atom, Axis)}
        self._first, self._width = columns
        start, self._stride, _ = scope.place(_parted(member.at, self._outer)[0])
        self._start = start + self._first
        scratch = self.f.scratch(MAX_WIDTH * scope.lanes * dtype.itemsize)
        self.memory = Memory(self.f, scratch, dtype, scope.lanes, None)

    def place(self, at: Index, scope: Scope) -> Place:
        """Where a member's lanes are in `memory`."""
        return Place((scope.index(_parted(at, self._outer)[1]) - self._first) * self._lanes, 1)

    def fill(self) -> None:
        f, piece = self.f, self._piece
        for rows, columns in self._parts():
            pieces = [f.read(row, self._raw, piece) for row in rows]
            vectors = self._transposed([self._joined(pieces[k::piece]) for k in range(piece)])
            for column, x in zip(columns, vectors, strict=True):
                f.write(column, x)

    def flush(self) -> None:
        f, piece = self.f, self._piece
        if self.block.is_interleaved:
            self._interleave()
            return
        for rows, columns in self._parts():
            vectors = self._transposed([f.read(column, self._raw, len(rows)) for column in columns])
            for k, row in enumerate(rows):
                f.write(row, f.shuffle(vectors[k % piece], range(k - k % piece, k - k % piece + piece)))

    def _interleave(self) -> None:
        f, lanes, width = self.f, self._register, self._stride
        assert isinstance(width, int)
        for lane in range(0, self._lanes, lanes):
            places = (self._column(f.integer(k % width), lane) for k in range(_MAX_INTERLEAVED))
            columns = [f.read(place, self._raw, lanes) for place in places]
            x = f.shuffle(self._joined(columns), [row + k * lanes for row in range(lanes) for k in range(width)])
            f.write(f.element(self._pointer, self._raw, self._start + lane * width), x)

    def _column(self, column: Value, lane: Value | int) -> str:
        return self.f.element(self.memory.pointer, self._raw, column * self._lanes + lane)

    def _parts(self) -> Iterator[tuple[list[str], list[str]]]:
        """Loops over a register's worth of rows, and over pieces of them, the last drawn back to end with the row.

        Gives the addresses of each row's piece, and of its columns in scratch memory. It asks for the next turn's rows.
        """
        f, raw, lanes, piece, zero = self.f, self._raw, self._register, self._piece, self.f.integer(0)
        steps = [f.integer(k) * self._stride for k in range(lanes)]
        with f.count(zero, f.integer(self._lanes), lanes) as lane, f.count(zero, self._width, piece) as wanted:
            column = f.min(wanted, self._width - piece)
            later = self._start + (lane + self._lanes) * self._stride + column * lanes
            for line in range(0, lanes * piece, CACHE_LINE // raw.itemsize):
                f.prefetch(f.element(self._pointer, raw, later + line))
            corner = f.element(self._pointer, raw, self._start + lane * self._stride + column)
            yield [f.element(corner, raw, x) for x in steps], [self._column(column + k, lane) for k in range(piece)]

    def _joined(self, vectors: list[Value]) -> Value:
        while len(vectors) > 1:
            vectors = [
                self.f.shuffle(x, range(2 * x.lanes), y) for x, y in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    def _transposed(self, vectors: list[Value]) -> list[Value]:
        """The vectors are the rows of squares that lie side by side. Each square is transposed."""
        side, lanes = len(vectors), vectors[0].lanes
        half = side // 2
        low = [start + k + other for start in range(0, lanes, side) for k in range(half) for other in (0, lanes)]
        for _ in range(half):  # which is the logarithm of 2 and of 4
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.f.shuffle(x, [k + shift for k in low], y) for x, y in pairs for shift in (0, half)]
        return vectors
