"""Many launches in one call of native code. Python between two would cost as much as a small kernel takes."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.llvm import Function, Module, Variable, typed
from ndfuse._backends.cpu.replay import ARRAY_DATA
from ndfuse._backends.cpu.target import NativeSource, link
from ndfuse._core.dtypes import INT64, UINT8, HostArray
from ndfuse._ir.builder import Value

_ENTRY = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.py_object, ctypes.c_char_p, ctypes.c_int64)


class Call(NamedTuple):
    launch: CpuLaunch
    code: Any
    buffers: Sequence[tuple[int, int]]  # the position of an array, and an offset in bytes
    scalars: Sequence[int]  # positions among the words that are passed


def table_for(calls: Iterable[Call]) -> HostArray:
    """For each call: the kernel, the lengths of three lists, its buffers, its scalars and its grid. Then a zero."""
    words: list[int] = []
    for launch, code, buffers, scalars in calls:
        grid = np.frombuffer(launch.grid, INT64).tolist()
        words += [code["kernel"], len(buffers), len(scalars), len(grid), *(n for pair in buffers for n in pair)]
        words += [*scalars, *grid]
    return np.array([*words, 0], INT64)


@dataclass(frozen=True)
class SequenceSource(NativeSource):
    """`sequence(pool's launch, pool's state, table, tuple of arrays, words of scalars, threads)`"""

    def text(self) -> str:
        parameters = "ptr %launch, ptr %state, ptr %table, ptr %arrays, ptr %scalars, i64 %threads"
        f = Function(Module(), f"void @sequence({parameters})")
        zero, items = f.integer(0), f.element("%arrays", UINT8, f.integer(tuple.__basicsize__))

        def word(array: str, k: Value) -> Value:
            return f.read(f.element(array, INT64, k), INT64)

        def pointer(x: Value) -> str:
            return f.assign(f"inttoptr {typed(x)} to ptr")

        position = Variable(f, zero)
        with f.repeat(lambda: word("%table", position.get()) != 0):
            kernel, buffers, scalars, grid = (word("%table", position.get() + k) for k in range(4))
            top = f.assign(f.call("ptr", "llvm.stacksave.p0"))
            arguments, first = f.assign(f"alloca i64, {typed(buffers + scalars)}"), position.get() + 4
            with f.count(zero, buffers) as k:
                array = pointer(word(items, word("%table", first + 2 * k)))
                data = f.read(f.element(array, UINT8, f.integer(ARRAY_DATA)), INT64)
                f.write(f.element(arguments, INT64, k), data + word("%table", first + 2 * k + 1))
            first += 2 * buffers
            with f.count(zero, scalars) as k:
                f.write(f.element(arguments, INT64, buffers + k), word("%scalars", word("%table", first + k)))
            first += scalars
            passed = "%state", pointer(kernel), f.element("%table", INT64, first), arguments
            threads = pointer(Value(f, INT64, "%threads"))
            f.line(f"call void %launch({', '.join(f'ptr {x}' for x in (*passed, threads))})")
            f.line(f.call("void", "llvm.stackrestore.p0", ("ptr", top)))
            position.set(first + grid)
        return str(f.module)

    def load(self, binary: bytes) -> Any:
        library = link(binary, "sequence")
        entry = _ENTRY(library["sequence"])
        entry.library = library  # type: ignore[attr-defined]
        return entry
