"""What the runtime needs from a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ndfuse._compiler.plan import Preferences
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.layout import Layout
from ndfuse._core.shapes import Shape
from ndfuse._ir.node import Buffer
from ndfuse._ir.primitive import Library

if TYPE_CHECKING:
    from ndfuse._compiler.ir import Kernel

# An operand of a library call: a buffer, and the view of it that is meant if that is not the whole.
LibraryOperand: TypeAlias = tuple[Any, Layout | None]


class Source(Protocol):
    """Something to compile. It is hashable, and equal sources have the same code."""

    def __hash__(self) -> int: ...

    def text(self) -> str:
        """The code in the device compiler's language."""

    def binary(self, text: str) -> bytes:
        """That text, compiled."""

    def load(self, binary: bytes) -> Any:
        """The binary, ready to run for as long as the result is kept."""


class Launch(Protocol):
    """A kernel with its sizes fixed. `buffers` and `scalars` name its arguments, in order.

    Off the CPU it also has `bind(code, buffers, scalars)`, which gives the calls that queue it, each to be made once.
    The buffers are followed by one for each spec of its `scratch`. If it `can_be_captured`, a graph of those calls
    needs no other memory. One that `is_loop` has enough calls for a graph of its own.
    """

    @property
    def source(self) -> Source: ...

    @property
    def parts(self) -> tuple[tuple[int, Source], ...]:
        """The code that the kernel calls, each with the place of its address in the launch's grid, as an index."""

    @property
    def buffers(self) -> tuple[int, ...]: ...

    @property
    def scalars(self) -> tuple[int, ...]: ...


class Backend(Preferences, Protocol):
    def __hash__(self) -> int: ...

    @property
    def identity(self) -> str:
        """Everything besides a source's text that its binary depends on."""

    def describe(self) -> str: ...

    def allocate(self, shape: Shape, dtype: DType) -> Buffer: ...

    def adopt(self, array: HostArray) -> Buffer:
        """A buffer with the contents of a C-contiguous array that nobody else will write to."""

    def prepare(self, kernel: Kernel, *, in_place: bool) -> Launch: ...

    def call_library(
        self, primitive: Library, operands: Sequence[LibraryOperand], params: tuple[Any, ...]
    ) -> Sequence[Buffer] | None:
        """All the results of a call, each in a buffer of its own, or None if the reference must run on the host."""

    def synchronize(self) -> None:
        """Wait for all launches."""
