"""The tape under which a user's function runs. It follows the function's values into other threads."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from threading import get_ident
from typing import Any
from weakref import WeakKeyDictionary

from ndfuse._array.array import Array
from ndfuse._core.errors import TraceError
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sources import ALIAS
from ndfuse._ir.recorder import Equation
from ndfuse._transforms.autodiff.differentiate import Tape

_POOLS = ("concurrent.futures", "multiprocessing.pool", "queue")


class UserTape(Tape):
    """A thread that uses only the parameters may be working for the function, or on its own, as one that serves
    predictions is. So what it computes is recorded, but unless the function is waiting for workers, it may take its
    results out of ndfuse.
    """

    def __init__(self) -> None:
        super().__init__(())
        self._public: set[Node] = set()  # the parameters, and what other threads compute from them alone
        self._parameters: dict[Any, Node] = {}  # what the cell of each held at the start
        self.written: WeakKeyDictionary[Any, None] = WeakKeyDictionary()  # cells
        self._refusal: TraceError | None = None  # the last one that another thread was spared

    def follow_in_place(self, parameters: Iterable[Array], arguments: Iterable[Node]) -> None:
        self._parameters = {x._cell: x._cell.current() for x in parameters}
        self._public.update(arguments, self._parameters.values())

    def replacing(self, cell: Any, node: Node) -> Node:
        """A parameter that is set to constants, as when it is initialised or loaded, is differentiated there."""
        if cell not in self._parameters or node in self.active:
            return node
        fresh = nodes.alias(node)
        self.record(Equation(ALIAS, (self._parameters[cell],), (), (fresh,)))
        return fresh

    def wrote(self, cell: Any) -> None:
        self.written[cell] = None

    def record(self, equation: Equation) -> None:
        if get_ident() != self.thread and self._public.issuperset(self.active.intersection(equation.inputs)):
            self._public.update(equation.outputs)
        Tape.record(self, equation)

    def refuse(self, node: Node, error: TraceError) -> None:
        if get_ident() == self.thread or node not in self._public or _waits_for_workers(self.thread):
            raise error
        self._refusal = error

    def check_result(self, outputs: Iterable[Node]) -> None:
        """A result with no derivative at all shows that the thread which was spared did the function's work."""
        if self._refusal is not None and self.active.isdisjoint(outputs):
            raise self._refusal


def _waits_for_workers(thread: int) -> bool:
    """Whether a thread is starting or joining another, or is inside a pool or a queue."""
    frame = sys._current_frames().get(thread)
    while frame is not None and frame.f_globals.get("__name__") == "threading":
        if frame.f_code.co_name in ("start", "join"):
            return True
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith(_POOLS)
