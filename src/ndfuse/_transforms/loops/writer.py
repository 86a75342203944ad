"""What every part needs while it writes one version of a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ndfuse._backends.cpu.llvm import Module
from ndfuse._backends.cpu.target import Target
from ndfuse._transforms.loops.attributes import Attributes
from ndfuse._transforms.loops.code import Code
from ndfuse._transforms.loops.outside import Inputs
from ndfuse._transforms.loops.services import STREAMS, Fuel, cell, change_holders, release_lock, write_routines
from ndfuse._transforms.loops.slots import Slots
from ndfuse._transforms.loops.streams import SAVED
from ndfuse._transforms.loops.values import Root, View

if TYPE_CHECKING:
    from ndfuse._transforms.loops.scope import Frame


class NotNative(Exception):
    """A function's native form does not take these arguments, so the loop must call Python for it."""


class Writer:
    """`held` has the blocks of the temporaries, and `root` is that of new arrays.

    `before_write` is told of each view that is about to be written. Nothing may exit to Python after that write until
    the statement has ended, since Python would make it again.
    """

    def __init__(
        self,
        target: Target,
        inputs: Inputs,
        attributes: Attributes,
        drawing: set[tuple[Frame, ...]],
        code_type: type[Code],
    ) -> None:
        self.module = Module()
        write_routines(self.module, target)
        self.code = code_type(self.module, "", target)
        release_lock(self.code)
        self.fuel, self.slots = Fuel(), Slots()
        self.inputs, self.attributes = inputs, attributes
        inputs.restart(self.code.mark())
        attributes.start(self.code, self.slots, inputs)
        self.calls: list[Any] = []
        self.routines: list[int] = []  # addresses in libraries, which no code on disk may contain
        self.held: list[str] = []
        self.root: Root = ()
        self.before_write: Callable[[View], None] = lambda view: None
        self.lines: dict[str, None] = {}  # of the loops
        self.passes = 0  # over whole arrays, and calls of Python
        self.read_roots: set[Root] = set()  # of the arrays whose single elements have been read
        self.has_moving_views = False  # whether some view changes from turn to turn
        self.has_scalar_while = False  # whether a `while` works only on single elements
        self.leaves_ndfuse = False  # whether a float goes to `math`, `float` or a new NumPy array
        self.site: tuple[Frame, ...] = ()  # where Python would take over
        self.drawing, self.draws = drawing, 0  # the sites from which it would draw again, and the draws so far

    def _stream(self, number: int) -> str:
        code = self.code
        return code.read_pointer(code.offset(code.read_pointer(cell(code, STREAMS)), 8, number))

    def start_site(self, site: tuple[Frame, ...]) -> None:
        self.site = site
        for number in range(len(self.inputs.methods) if site in self.drawing and not self.code.is_outlined else 0):
            stream = self._stream(number)
            self.code.copy(self.code.offset(stream, 8, SAVED), stream, self.code.integer(8 * SAVED))

    def start_draw(self, place: int) -> str:
        """The stream of the generator's method at a place."""
        self.drawing.add(self.site)
        self.draws += 1
        return self._stream(list(self.inputs.methods).index(place))

    def text(self) -> str:
        """What is said of the frame lets LLVM move its stores out of the loops, to their exits."""
        frame = f"ptr noalias writable dereferenceable({8 * len(self.slots.cells) + 8}) align 8 %frame"
        self.code.header = f"void @run(ptr %context, ptr noalias %inputs, {frame})"
        return str(self.module)

    def release(self, start: int = 0) -> None:
        """Let go of the temporaries from a position on."""
        for block in self.held[start:]:
            change_holders(self.code, "release", block)
        del self.held[start:]

    @contextmanager
    def uncertain(self) -> Iterator[None]:
        """For code that a turn may skip."""
        nest, was_certain = self.code.nest, self.code.nest is not None and self.code.nest.is_certain
        if nest is not None:
            nest.is_certain = False
        with self.code.branch():
            yield
        if nest is not None:
            nest.is_certain = was_certain
