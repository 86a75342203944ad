"""What a transform is told about the function that it runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NamedTuple

from ndfuse._core import intrinsics
from ndfuse._core.dtypes import BOOL
from ndfuse._core.mode import current_mode, recording_all
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitive import Primitive
from ndfuse._ir.primitives.sources import KEEP


class Equation(NamedTuple):
    """One application of a primitive. Evaluation makes a node forget its inputs, and an equation does not."""

    primitive: Primitive
    inputs: tuple[Node, ...]
    params: tuple[Any, ...]
    outputs: tuple[Node, ...]
    several: bool = False


class Check(NamedTuple):
    """A 0-d boolean that must be true, and the error if it is not."""

    condition: Node
    error: type[Exception]
    message: str


class Keeper:
    """Keeps the values of nodes to be had, by counting as a reader of each."""

    __slots__ = ("_nodes", "_reader")

    def __init__(self) -> None:
        self._nodes: set[Node] = set()
        self._reader = Node(KEEP, (), (), (), BOOL)

    def keep(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node not in self._nodes:
                node.add_user(intrinsics.weak(self._reader))
                self._nodes.add(node)


class Recorder:
    """What a transform is told while it is in progress."""

    abstract = False  # whether the arguments that it traces with are placeholders
    conditional = False  # whether what it records may run never, or many times
    is_rehearsal = False  # whether its values are thrown away, so that only those that are read need computing
    is_dynamic = False  # whether it only follows values as they are computed, so that calls may be remembered under it
    numpy_cells: Collection[Any] = ()  # of our arrays that stand for NumPy's

    def __init__(self) -> None:
        self.start, self.thread = next_serial(), get_ident()
        self.keep = Keeper().keep  # for as long as this recorder lives

    @contextmanager
    def recording(self) -> Iterator[None]:
        mode = current_mode()
        with recording_all(recorders=(*mode.recorders, self), joined=mode.joined | {self.start}):
            yield

    def follows(self, node: Node) -> bool:
        """Whether it must see each use of a value, in other threads too. Only `joinable` and dynamic ones are asked."""
        return False

    def record(self, equation: Equation) -> None:
        """A primitive was applied."""

    def called(self, operation: Any, inputs: tuple[Node, ...], numbers: tuple[Any, ...]) -> Node | None:
        """The result of a remembered call, or None to be told of its steps. It is asked if there is no other."""
        return None

    def stands_for_work(self, node: Node) -> bool:
        """A function will choose its primitives by whether a kernel could compute this operand on the way."""
        return False

    def check(self, check: Check) -> None:
        """An operation needs a condition. It has been tested already, unless it is abstract."""

    def created(self, node: Node) -> None:
        """An array was made from data on the host."""

    def observed(self, node: Node, value: Any) -> None:
        """Python read a value, as a NumPy array or scalar."""

    def exported(self, node: Node, purpose: str) -> None:
        """A value, or its memory, went to other code that may compute with it."""

    def converted(self, node: Node) -> None:
        """A value is about to become a Python float or complex, which the program may not have meant."""

    def drew(self, stream: Any, count: int, operands: tuple[Node, Node] | None) -> None:
        """A random stream gave `count` words: from the nodes of a key and a first counter, or with None, to Python."""

    def sampled(self, stream_in_use: Callable[[], Any]) -> None:
        """A random generator is about to draw. The function gives its stream, which seeding it would replace."""

    def forced(self, nodes: Sequence[Node]) -> None:
        """These nodes are evaluated now, so that a library call among them fails at the user's line."""

    def failed(self) -> None:
        """An operation raised because of its data. The function may catch that."""

    def wrote(self, cell: Any) -> None:
        """An array's cell is about to get a new node."""

    def replacing(self, cell: Any, node: Node) -> Node:
        """The node that a cell gets from a write: this one, or another of the same value."""
        return node

    def printed(self) -> None:
        """A value was made into text."""

    def warned(self) -> None:
        """An operation is about to give a warning."""

    def unrepeatable(self, what: str) -> None:
        """State outside every graph was read or changed. `what` completes a sentence that starts with "it"."""

    def changing(self, containers: Sequence[Any]) -> None:
        """One of our objects is about to change the items of these lists or dicts, which it holds."""

    def looping(self, function: object, can_start_again: Callable[[], bool] | None) -> None:
        """A compiled function starts as Python, or with None, ends. The test says if giving it up leaves no trace."""

    def searched(self, search: Callable[..., Any], operands: Sequence[Node], results: Sequence[Node]) -> None:
        """Positions were found on the host, so their number depends on the operands' values."""
