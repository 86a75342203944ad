"""The one way to apply a primitive, which is where transforms watch; and the nodes that have no inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import BOOL, CANONICAL, DType
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._core.shapes import Shape
from ndfuse._graph.node import ABSTRACT, Buffer, Node, next_serial
from ndfuse._graph.primitive import Composite, Primitive
from ndfuse._graph.primitives.complex_parts import COMPLEX
from ndfuse._graph.primitives.sources import ALIAS, CONSTANT, INPUT, KEEP, PART, PLACEHOLDER

REWRITES: dict[Primitive, list[Callable[..., Node | None]]] = {}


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


class Recorder:
    """What a transform is told while it is in progress."""

    abstract = False  # whether the arguments that it traces with are placeholders
    conditional = False  # whether what it records may run never, or many times

    def __init__(self) -> None:
        self.start = next_serial()
        self._keepers: list[Node] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        with changed_mode(recorders=(*current_mode().recorders, self), eager_below=0):
            yield

    def keep(self, nodes: Sequence[Node]) -> None:
        """Keep the values of these nodes to be had, for as long as this recorder lives."""
        self._keepers.append(keeper(nodes))

    def record(self, equation: Equation) -> None:
        """A primitive was applied."""

    def check(self, check: Check) -> None:
        """An operation needs a condition. It has been tested already, unless it is abstract."""

    def created(self, node: Node) -> None:
        """An array was made from data on the host."""

    def observed(self, node: Node, value: Any) -> None:
        """Python read a value, as a NumPy array or scalar."""

    def exported(self, node: Node, purpose: str) -> None:
        """A value, or its memory, went to other code that may compute with it."""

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

    def printed(self) -> None:
        """A value was made into text."""

    def unrepeatable(self, what: str) -> None:
        """State outside every graph was read or changed. `what` completes a sentence that starts with "it"."""

    def searched(self, search: Callable[..., Any], operands: Sequence[Node], results: Sequence[Node]) -> None:
        """Positions were found on the host, so their number depends on the operands' values."""


def report_unrepeatable(what: str) -> None:
    for recorder in current_mode().recorders:
        recorder.unrepeatable(what)


def is_conditional() -> bool:
    """Whether what is bound now may never run, so that nothing should be evaluated unasked."""
    return any(recorder.conditional for recorder in current_mode().recorders)


def bind(primitive: Primitive, inputs: tuple[Node, ...], *params: Any) -> Node:
    """The node for a primitive's result. The caller has checked the operands, and given them their dtypes."""
    if primitive in REWRITES:
        for rule in REWRITES[primitive]:
            simpler = rule(*inputs, *params)
            if simpler is not None:
                return simpler
    shape, dtype = primitive.infer(inputs, params)
    node = Node(primitive, inputs, params, shape, dtype)
    for recorder in current_mode().recorders:
        recorder.record(Equation(primitive, inputs, params, (node,)))
    return node


def bind_several(primitive: Primitive, inputs: tuple[Node, ...], *params: Any) -> tuple[Node, ...]:
    """The nodes for a composite, or for a library call that returns a tuple and runs once for all of them."""
    if isinstance(primitive, Composite):
        with changed_mode(recorders=()):
            parts = primitive.reference(*inputs, *params)
        outputs = tuple(Node(ALIAS, (x,), (), x.shape, x.dtype) for x in parts)
    else:
        specs: Any = primitive.infer(inputs, params)
        call = Node(primitive, inputs, params, (), BOOL)
        outputs = tuple(Node(PART, (call,), (number, *spec), *spec) for number, spec in enumerate(specs))
    for recorder in current_mode().recorders:
        recorder.record(Equation(primitive, inputs, params, outputs, several=True))
    return outputs


def constant(value: np.generic) -> Node:
    """A 0-d node whose value is a launch argument, so that other values reuse the plan and the kernel."""
    if isinstance(value, np.complexfloating):
        return bind(COMPLEX, (constant(value.real), constant(value.imag)))
    return Node(CONSTANT, (), (value,), (), CANONICAL[value.dtype])


def evaluated(data: Buffer, shape: Shape, dtype: DType, device: Device = CPU) -> Node:
    node = Node(INPUT, (), (), shape, dtype, device)
    node.data = data
    return node


def placeholder(shape: Shape, dtype: DType) -> Node:
    """It is on the default device, which a transform takes from its arguments."""
    node = Node(PLACEHOLDER, (), (), shape, dtype, current_mode().device)
    node.depth = ABSTRACT
    return node


def keeper(nodes: Sequence[Node]) -> Node:
    """While the result lives, these nodes can be read later, although no array holds them."""
    return Node(KEEP, tuple(nodes), (), (), BOOL)
