"""What a GPU is asked to run, in no particular dialect."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ndfuse._backends.gpu.target import Target
from ndfuse._core.dtypes import DType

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

    def packed_numbers(self, numbers: Sequence[int]) -> bytes:
        packed = struct.pack(f"<{len(numbers)}{'i' if self.index_dtype.itemsize == 4 else 'q'}", *numbers)
        return packed + bytes(-len(packed) % SLOT)

    @property
    def structure_dtype(self) -> DType:
        """A record of the scalars and then the packed numbers. A kernel ignores the rest of a scalar's slot."""
        count = len(self.scalars)
        formats = [*self.scalars, f"V{self.structure_bytes - SLOT * count}"]
        names, offsets = [f"slot{k}" for k in range(count + 1)], [SLOT * k for k in range(count + 1)]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets})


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
