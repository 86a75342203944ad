"""Loads and stores of several lanes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ndfuse._backends.cpu.llvm import Function, suffix_of, type_of, typed
from ndfuse._backends.storage import from_memory, stored_as, to_memory
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, UINT8, DType
from ndfuse._ir.builder import Value

MAX_SHUFFLED_STRIDE = 4
CACHE_LINE = 64
_ZEROS = np.zeros(4096, UINT8)  # what a guarded load reads in place of memory that is not its own


class Place(NamedTuple):
    """Lane `k` is at element `first + k * stride`. Where lanes are not evenly spaced, `first` has them all."""

    first: Value
    stride: int | Value = 0
    summands: tuple[Value, ...] = ()  # of `first`, if the first of them stays the same throughout a loop

    def spread(self, f: Function, lanes: int) -> Value:
        """The element of each lane."""
        if isinstance(self.stride, int) and self.stride == 0:
            return self.first
        return self.first + f.lane_numbers(lanes) * self.stride


class Memory:
    """One buffer, seen by `lanes` lanes, of which those outside `mask` must touch nothing."""

    def __init__(self, f: Function, pointer: str, dtype: DType, lanes: int, mask: Value | None) -> None:
        self.f, self.pointer, self.dtype, self.lanes, self.mask = f, pointer, dtype, lanes, mask
        self.raw = stored_as(dtypes.real_dtype(dtype))
        self.words = 2 if dtype.kind == "c" else 1  # of the raw dtype, in one element

    def load(self, place: Place, guard: Value | None) -> Value:
        f, stride = self.f, place.stride
        if place.first.lanes > 1 and self.words == 2 and guard is None and self.mask is None:
            # A gather for each part would take every address out of its lane twice.
            elements = place.spread(f, self.lanes)
            parts = self._scalars([self._address(Place(f.shuffle(elements, [k])), None) for k in range(self.lanes)])
        elif place.first.lanes > 1 or (guard is not None and guard.lanes > 1):
            parts = self._gather(place, guard)
        elif isinstance(stride, int) and stride == 0:
            parts = self._scalars([self._address(place, guard)])
        elif (
            isinstance(stride, int) and abs(stride) <= MAX_SHUFFLED_STRIDE and (self.mask is None or stride in (1, -1))
        ):
            parts = self._shuffled(place, stride, guard)
        elif self.mask is None:
            start = self._address(place, guard)
            step = f.integer(stride) if isinstance(stride, int) else stride
            step = step if guard is None else f.select(guard, step, 0)
            parts = self._scalars([f.element(start, self.dtype, step * lane) for lane in range(self.lanes)])
        else:
            parts = self._gather(place, guard)
        return f.complex(*parts) if self.words == 2 else from_memory(f, parts[0], self.dtype)

    def _address(self, place: Place, guard: Value | None) -> str:
        f, address = self.f, self.pointer
        for summand in place.summands or [place.first]:
            address = f.element(address, self.dtype, summand)
        return (
            address
            if guard is None
            else f.assign(f"select {typed(guard)}, ptr {address}, ptr {f.module.table(_ZEROS)}")
        )

    def _word(self, address: str, word: int, lanes: int = 1) -> str:
        kind = "ptr" if lanes == 1 else f"<{lanes} x ptr>"
        return self.f.assign(f"getelementptr i8, {kind} {address}, i64 {word * self.raw.itemsize}") if word else address

    def _scalars(self, addresses: list[str]) -> list[Value]:
        words = [
            [self.f.read(self._word(address, word), self.raw) for address in addresses] for word in range(self.words)
        ]
        return [scalars[0] if len(scalars) == 1 else self.f.pack(scalars) for scalars in words]

    def _run(self, place: Place, stride: int) -> tuple[Place, list[int], Value | None]:
        """For lanes a short stride apart: the lowest element, each lane's distance from it, and the mask by word."""
        distances = [lane * abs(stride) for lane in range(self.lanes)][:: 1 if stride > 0 else -1]
        picks = (
            [distances.index(k // self.words) for k in range(self.lanes * self.words)] if self.mask is not None else []
        )
        mask = self.f.shuffle(self.mask, picks) if self.mask is not None else None
        return Place(place.first - distances[0]) if distances[0] else place, distances, mask

    def _shuffled(self, place: Place, stride: int, guard: Value | None) -> list[Value]:
        f, words = self.f, self.words
        lowest, distances, mask = self._run(place, stride)
        address, count = self._address(lowest, guard), self.lanes * words
        if abs(stride) > 1:
            # Whole vectors, the last drawn back so that it ends with the last element.
            overshoot = (abs(stride) - 1) * words
            starts = [k * count for k in range(abs(stride) - 1)] + [(abs(stride) - 1) * count - overshoot]
            vectors = [f.read(self._word(address, start), self.raw, count) for start in starts]
            wanted = [[distance * words + word for distance in distances] for word in range(words)]
            return [
                self._pick(vectors, [k if k < overshoot * self.lanes else k + overshoot for k in row]) for row in wanted
            ]
        if mask is None:
            run = f.read(address, self.raw, count)
        else:
            kind, name = type_of(self.raw, count), f"llvm.masked.load.{suffix_of(self.raw, count)}.p0"
            arguments = ("ptr", address), (type_of(BOOL, count), mask.code), (kind, "zeroinitializer")
            run = f.value(self.raw, count, f.call(kind, name, *arguments))
        if words == 1 and stride == 1:
            return [run]
        return [f.shuffle(run, [distance * words + word for distance in distances]) for word in range(words)]

    def _pick(self, vectors: list[Value], picks: list[int]) -> Value:
        """Lanes of up to four vectors laid end to end."""
        if len(vectors) > 2:
            pairs = (vectors[0], vectors[1]), (vectors[2], vectors[-1])
            vectors = [self.f.shuffle(x, range(2 * x.lanes), y) for x, y in pairs]
        return self.f.shuffle(vectors[0], picks, vectors[1])

    def _spread(self, place: Place, guard: Value | None) -> tuple[list[tuple[str, str]], tuple[str, str], str]:
        """For a gather or scatter: the addresses of each word, the mask, and the intrinsic's suffix."""
        f, lanes = self.f, self.lanes
        mask = f.constant(True, BOOL) if self.mask is None else self.mask
        mask = f.widen(mask if guard is None else mask & guard, lanes)
        addresses = f.element(self.pointer, self.dtype, f.widen(place.spread(f, lanes), lanes))
        words = [(f"<{lanes} x ptr>", self._word(addresses, word, lanes)) for word in range(self.words)]
        return words, (type_of(BOOL, lanes), mask.code), f"{suffix_of(self.raw, lanes)}.v{lanes}p0"

    def _gather(self, place: Place, guard: Value | None) -> list[Value]:
        words, mask, suffix = self._spread(place, guard)
        kind = type_of(self.raw, self.lanes)
        calls = [
            self.f.call(kind, f"llvm.masked.gather.{suffix}", word, mask, (kind, "zeroinitializer")) for word in words
        ]
        return [self.f.value(self.raw, self.lanes, call) for call in calls]

    def store(self, place: Place, x: Value, *, streaming: int = 0) -> None:
        """A store bypasses the caches if it is `streaming` in registers of so many bytes, to which it is aligned."""
        f, lanes, stride = self.f, self.lanes, place.stride
        parts = [f.widen(part, lanes) for part in (f.parts(x) if self.words == 2 else [to_memory(f, x, self.dtype)])]
        if lanes > 1 and place.first.lanes == 1 and isinstance(stride, int) and stride in (1, -1):
            lowest, distances, mask = self._run(place, stride)
            count, address = lanes * self.words, self._address(lowest, None)
            picks = [distances.index(k // self.words) + k % self.words * lanes for k in range(count)]
            run = parts[0] if picks == list(range(lanes)) else f.shuffle(parts[0], picks, parts[-1])
            if mask is not None:
                arguments = (type_of(self.raw, count), run.code), ("ptr", address), (type_of(BOOL, count), mask.code)
                is_partial = f.any_lane(~mask)  # on some processors a masked store takes forty cycles
                with f.when(is_partial):
                    f.line(f.call("void", f"llvm.masked.store.{suffix_of(self.raw, count)}.p0", *arguments))
                with f.when(~is_partial):
                    f.write(address, run)
            elif streaming:
                alignment = min(streaming, count * self.raw.itemsize)
                f.line(f"store {typed(run)}, ptr {address}, align {alignment}, !nontemporal !{{i32 1}}")
            else:
                f.write(address, run)
        elif place.first.lanes == 1 and self.mask is None:
            start, step = self._address(place, None), f.integer(stride) if isinstance(stride, int) else stride
            for lane in range(lanes):
                address = f.element(start, self.dtype, step * lane) if lane else start
                for word, part in enumerate(parts):
                    f.write(self._word(address, word), f.shuffle(part, [lane]))
        else:
            words, lane_mask, suffix = self._spread(place, None)
            for addresses, part in zip(words, parts, strict=True):
                value = (type_of(self.raw, lanes), part.code)
                f.line(f.call("void", f"llvm.masked.scatter.{suffix}", value, addresses, lane_mask))
