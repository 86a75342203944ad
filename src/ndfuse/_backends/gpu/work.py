"""What a GPU is asked to run, in no particular dialect."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ndfuse._backends.gpu.target import Target
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.mode import silently

SLOT = 8  # bytes for a pointer or a scalar


class Signature(NamedTuple):
    """Each entry point takes pointers to the buffers, pointers to scratch memory, and one structure.

    The structure has a slot for each scalar, and then the numbers. If it is too large for the device's
    arguments, it is put in device memory, and the last argument is a pointer to it.
    """

    buffers: tuple[DType, ...]
    written: frozenset[int]
    scratch: tuple[DType, ...]
    scalars: tuple[DType, ...]
    numbers: int
    index_dtype: DType
    may_alias: bool = False

    @property
    def structure_bytes(self) -> int:
        return SLOT * (len(self.scalars) + -(-self.numbers * self.index_dtype.itemsize // SLOT))

    def is_spilled(self, target: Target) -> bool:
        return SLOT * (len(self.buffers) + len(self.scratch)) + self.structure_bytes > target.argument_bytes

    def packer(self, numbers: Sequence[int]) -> Callable[[Sequence[Any]], HostArray]:
        """What makes the structure from the scalars, as one element of raw bytes.

        A kernel ignores the rest of a scalar's slot. Given a record, CuPy would run Python that drops interrupts.
        """
        tail = struct.pack(f"<{len(numbers)}{'i' if self.index_dtype.itemsize == 4 else 'q'}", *numbers)
        count, size = len(self.scalars), self.structure_bytes
        names, offsets = [f"slot{k}" for k in range(count + 1)], [SLOT * k for k in range(count + 1)]
        record = np.dtype({"names": names, "formats": [*self.scalars, f"V{size - SLOT * count}"], "offsets": offsets})
        raw = np.dtype(f"V{size}")
        return lambda scalars: silently(np.array, [(*scalars, tail)], record).view(raw)


class Code(Protocol):
    """A program that is generic in its sizes. It is hashable, and equal programs have the same text."""

    def __hash__(self) -> int: ...

    @property
    def signature(self) -> Signature: ...

    @property
    def entries(self) -> tuple[str, ...]: ...

    def text(self, target: Target) -> str:
        """The C that follows a dialect's prelude."""


class Pass(NamedTuple):
    """One run of an entry point, on a 1-d grid of blocks of `Target.threads` threads."""

    entry: str
    blocks: int


class Work(NamedTuple):
    """A program with its sizes fixed. The passes run in order, with the same arguments."""

    code: Code
    passes: tuple[Pass, ...]
    numbers: tuple[int, ...]
    buffers: tuple[int, ...]
    scalars: tuple[int, ...] = ()
    scratch: tuple[int, ...] = ()  # the length of each
