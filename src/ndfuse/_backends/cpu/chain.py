"""The launch of a chain: a function in a kernel's form, which calls the stages' kernels on one tile after another.

Its one parallel loop counts the parts of the matrices. The stages are compiled as they always are. They find a strip
through an address that is moved back by the rows before the tile, and they stop early through their bounds and numbers.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ndfuse._backends.base import Source
from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.llvm import Function, Module, Variable, typed
from ndfuse._backends.cpu.memory import KERNEL_SCRATCH_BYTES
from ndfuse._backends.cpu.target import NativeSource, Target, link
from ndfuse._compiler.chains import Chain, Skipping, Stage
from ndfuse._core.dtypes import INT32, INT64, UINT8
from ndfuse._ir.builder import Value

COLUMN_GRAIN = 16  # a tile stops at a multiple of this, so that its rows are whole vectors


@dataclass(frozen=True)
class ChainSource(NativeSource):
    code: str

    def text(self) -> str:
        return self.code

    def load(self, binary: bytes) -> Any:
        return link(binary, "kernel")


class ChainLaunch:
    """`launches` are those of the chain's stages, in order."""

    def __init__(self, target: Target, chain: Chain, launches: Sequence[CpuLaunch]) -> None:
        kinds = {k: kind for x in launches for k, kind in zip(x.scalars, x.scalar_kinds, strict=True)}
        self.buffers = (*sorted(chain.reads()), *chain.writes())
        self.scalars, self.scalar_kinds = tuple(kinds), list(kinds.values())
        writer = _Writer(chain, launches, self.buffers, self.scalars)
        self.source = ChainSource(target, writer.text())
        self.work, tiles = sum(launch.work for launch in launches), chain.matrices * chain.parts
        header = tiles, 1, tiles, 1
        self.grid = array("q", [*header, *writer.numbers])
        self.parts = tuple((len(header) + place, source) for place, source in writer.parts)


class _Writer:
    """The function takes `numbers`, so that its text holds no size. The addresses of its `parts` go among them."""

    def __init__(
        self, chain: Chain, launches: Sequence[CpuLaunch], buffers: Sequence[int], scalars: Sequence[int]
    ) -> None:
        self.chain, self.calls = chain, list(enumerate(zip(chain.in_order(), launches, strict=True)))
        self.f = Function(Module(), "void @kernel(ptr %bounds, ptr %numbers, ptr %arguments, ptr %scratch)")
        self.buffers = {name: k for k, name in enumerate(buffers)}
        self.scalars = {name: k for k, name in enumerate(scalars, len(buffers))}
        self.numbers = [0] * len(launches)
        self.parts: list[tuple[int, Source]] = [(k, launch.source) for k, launch in enumerate(launches)]

    def _at(self, table: str, k: int) -> str:
        return self.f.element(table, INT64, self.f.integer(k))

    def _table(self, numbers: Sequence[int]) -> str:
        self.numbers += numbers
        return self._at("%numbers", len(self.numbers) - len(numbers))

    def _number(self, number: int) -> Value:
        return self.f.read(self._table([number]), INT64)

    def _stacked(self, words: Sequence[Value]) -> str:
        table = self.f.stack(f"[{len(words)} x i64]")
        for k, word in enumerate(words):
            self.f.write(self._at(table, k), word)
        return table

    def _pointer(self, address: Value) -> str:
        return self.f.assign(f"inttoptr {typed(address)} to ptr")

    def _address(self, buffer: int) -> Value:
        f, chain = self.f, self.chain
        if strip := chain.strips.get(buffer):
            start = KERNEL_SCRATCH_BYTES + strip.offset - strip.halo[0] * strip.row_bytes
            return self.scratch + self._number(start) - self.row_number * self._number(strip.row_bytes)
        address = f.read(self._at("%arguments", self.buffers[buffer]), INT64)
        return address + self.job * self._number(chain.totals[buffer]) if buffer in chain.totals else address

    def text(self) -> str:
        f, chain = self.f, self.chain
        self.scratch = f.value(INT64, 1, "ptrtoint ptr %scratch to i64")
        parts, height, rows = map(self._number, (chain.parts, chain.height, chain.rows))
        with f.count(*(f.read(self._at("%bounds", k), INT64) for k in (0, 1))) as self.job:
            self.matrix = self.job / parts
            for buffer, nbytes in chain.totals.items():
                place, size = self._pointer(self._address(buffer)), self._number(nbytes)
                operands = ("ptr", place), ("i8", "0"), ("i64", size.code), ("i1", "false")
                f.line(f.call("void", "llvm.memset.p0.i64", *operands))
            with f.count(self.job % parts * height, rows, parts * height) as self.start:
                self.stop, self.row_number = f.min(self.start + height, rows), self.matrix * rows + self.start
                if chain.skipping:
                    self._skip(chain.skipping)
                else:
                    for number, (stage, launch) in self.calls:
                        self._call(number, stage, launch, None)
        return str(f.module)

    def _skip(self, skipping: Skipping) -> None:
        f, columns = self.f, self._number(skipping.columns)
        seen, most = self._pointer(self._address(skipping.seen)), Variable(f, f.integer(0))
        of_matrix, of_row = map(self._number, skipping.strides)
        with f.count(self.start, self.stop) as row:
            count = f.read(f.element(seen, INT32, self.matrix * of_matrix + row * of_row), INT32)
            most.set(f.max(most.get(), f.cast(count, INT64)))
        width = Variable(f, f.min((most.get() + COLUMN_GRAIN) & -COLUMN_GRAIN, columns))
        check = next(number for number, (stage, _) in self.calls if stage is skipping.check)
        is_due = Variable(f, f.integer(1))
        with f.repeat(lambda: is_due.get() != 0):
            is_due.set(f.integer(0))
            for number, (stage, launch) in self.calls[:check]:
                self._call(number, stage, launch, width.get())
            with f.when(width.get() < columns):
                self._call(check, *self.calls[check][1], width.get())
                flags = self._pointer(self._address(skipping.flags))
                with f.count(self.row_number, self.row_number + self.stop - self.start) as row:
                    is_due.set(is_due.get() | f.cast(f.read(f.element(flags, UINT8, row), UINT8), INT64))
                width.set(f.select(is_due.get() != 0, columns, width.get()))
        for number, (stage, launch) in self.calls[check + 1 :]:
            self._call(number, stage, launch, width.get())

    def _call(self, number: int, stage: Stage, launch: CpuLaunch, width: Value | None) -> None:
        f, kernel = self.f, stage.kernel
        addresses = {k: self._address(k) for k in launch.buffers}
        stops = {} if width is None else {axis: width for axis in sorted(stage.columns) if axis in launch.stops}
        if stage.adds_up:  # its terms count from 0
            stops[stage.row] = self.stop - self.start
            for load in (op for op in kernel.ops if op.kind == "load"):
                if pitch := load.at.coefficient(stage.row) * load.dtype.itemsize:
                    addresses[load.detail] += self.start * self._number(pitch)
        numbers = self._table(launch.numbers)
        self.parts += [(len(self.numbers) + place, source) for place, source in launch.parts]
        if stops:
            shared, numbers = numbers, f.stack(f"[{len(launch.numbers)} x i64]")
            f.copy(numbers, shared, f.integer(8 * len(launch.numbers)))
            for axis, stop in stops.items():
                f.write(self._at(numbers, launch.stops[axis]), stop)
        scalars = [f.read(self._at("%arguments", self.scalars[k]), INT64) for k in launch.scalars]
        arguments, bounds = self._stacked([*map(addresses.__getitem__, launch.buffers), *scalars]), list[Value]()
        with ExitStack() as loops:
            for (axis, _), most in zip(kernel.loops, launch.largest_tile, strict=True):
                if axis == stage.matrix:
                    bounds += self.matrix, self.matrix + 1
                    continue
                first, stop = f.integer(0), self._number(axis.extent)
                if axis == stage.row:
                    before, after = map(self._number, stage.halo)
                    first, stop = f.max(self.start + before, 0), f.min(self.stop + after, stop)
                elif width is not None and axis in stage.columns:
                    stop = width
                step = self._number(most)
                first = loops.enter_context(f.count(first, stop, step))
                bounds += first, f.min(first + step, stop)
            passed = self._stacked(bounds), numbers, arguments, "%scratch"
            entry = self._pointer(f.read(self._at("%numbers", number), INT64))
            f.line(f"call void {entry}({', '.join(f'ptr {x}' for x in passed)})")
