"""The tape under which a user's function runs. It follows the function's values into other threads."""

from __future__ import annotations

from collections.abc import Iterable
from threading import active_count, get_ident

from ndfuse._core.errors import TraceError
from ndfuse._graph.node import Node
from ndfuse._graph.recorder import Equation
from ndfuse._transforms.differentiate import Tape


class UserTape(Tape):
    """A thread that uses only the parameters may be working for the function, or on its own, as one that serves
    predictions is. So what it computes is recorded, but it may take its results out of ndfuse.
    """

    def __init__(self) -> None:
        super().__init__(())
        self._public: set[Node] = set()  # the parameters, and what other threads compute from them alone
        self._is_alone = active_count() == 1  # so that any other thread is one that the function started
        self._refusal: TraceError | None = None  # the last one that another thread was spared

    def publish(self, parameters: Iterable[Node]) -> None:
        self._public.update(parameters)

    def follows(self, node: Node) -> bool:
        return node in self.active

    def record(self, equation: Equation) -> None:
        if get_ident() != self.thread and self._public.issuperset(self.active.intersection(equation.inputs)):
            self._public.update(equation.outputs)
        super().record(equation)

    def refuse(self, node: Node, error: TraceError) -> None:
        if self._is_alone or get_ident() == self.thread or node not in self._public:
            raise error
        self._refusal = error

    def check_result(self, outputs: Iterable[Node]) -> None:
        """A result with no derivative at all shows that the thread which was spared did the function's work."""
        if self._refusal is not None and self.active.isdisjoint(outputs):
            raise self._refusal
