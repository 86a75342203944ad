"""Nodes: immutable values, each either evaluated or pending on its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from math import prod
from operator import attrgetter
from typing import Any, Protocol
from weakref import ref

from ndfuse._core.devices import CPU, Device, mixed_devices
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir import nodes
from ndfuse._ir.precision import working_dtypes
from ndfuse._ir.primitive import Elementwise, Primitive, Transfer

ABSTRACT = 1 << 40  # the depth of a placeholder, which all that depends on one inherits

next_serial = count().__next__
_FORGETTING = fork_safe_lock()


class Buffer(Protocol):
    """A back end's memory for one node's elements, in C order."""

    @property
    def host(self) -> HostArray:
        """The elements as a NumPy array."""


class Holder(Protocol):
    """Something outside the graph that needs a node's value to stay as it is, such as an array's cell."""

    @property
    def node(self) -> Node | None: ...


class Node:
    """A value. Evaluating it sets `data` and releases the inputs, and changes nothing that it means.

    `users` weakly lists the nodes and holders that took this node. It is the only source of the facts that
    decide what is stored and what may be overwritten, so code that keeps a node across an evaluation must hold it.

    A node that comes from constants and counters alone has None for its `device`. It goes with whatever it meets.
    """

    __slots__ = (
        "__weakref__",
        "computed",
        "data",
        "depth",
        "device",
        "dtype",
        "inputs",
        "params",
        "primitive",
        "serial",
        "shape",
        "size",
        "users",
    )

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Node, ...],
        params: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        device: Device | None = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.size = prod(shape)
        self.data: Buffer | None = None
        self.computed = False  # whether a kernel has computed it without storing it
        self.serial = next_serial()
        self.users: list[ref[Node | Holder]] = []
        depth = 0
        if inputs:
            me: ref[Node | Holder] = ref(self)
            for operand in inputs:
                operand.add_user(me)
                if operand.depth >= depth:
                    depth = operand.depth + 1
                if operand.device is not device and operand.device is not None:
                    if device is not None and primitive.name != "keep":
                        raise mixed_devices(primitive.name, device, operand.device)
                    device = operand.device
            if type(primitive) is Transfer:
                device = params[1]
            if device is not CPU and device is not None and device.lacks:
                self.check_runs_on(device)
        self.depth: int = depth  # at least the longest chain of pending nodes below
        self.device: Device | None = device

    def check_runs_on(self, device: Device) -> None:
        """Refuse a result, or work towards it, in a dtype that the device lacks."""
        primitive, needed = self.primitive, {self.dtype}
        if isinstance(primitive, Elementwise):
            needed |= working_dtypes(primitive, tuple(x.dtype for x in self.inputs), self.params)
        for dtype in needed:
            device.check_holds(dtype, primitive.name)

    def __repr__(self) -> str:
        return f"<{self.primitive} {self.dtype}{list(self.shape)}>"

    def __add__(self, other: Node | complex) -> Node:
        return nodes.operate("add", self, other)

    def __radd__(self, other: complex) -> Node:
        return nodes.operate("add", other, self)

    def __sub__(self, other: Node | complex) -> Node:
        return nodes.operate("subtract", self, other)

    def __rsub__(self, other: complex) -> Node:
        return nodes.operate("subtract", other, self)

    def __mul__(self, other: Node | complex) -> Node:
        return nodes.operate("multiply", self, other)

    def __rmul__(self, other: complex) -> Node:
        return nodes.operate("multiply", other, self)

    def __truediv__(self, other: Node | complex) -> Node:
        return nodes.operate("divide", self, other)

    def __rtruediv__(self, other: complex) -> Node:
        return nodes.operate("divide", other, self)

    def __lt__(self, other: Node | float) -> Node:
        return nodes.operate("less", self, other)

    def __gt__(self, other: Node | float) -> Node:
        return nodes.operate("greater", self, other)

    def __and__(self, other: Node | float) -> Node:
        return nodes.operate("bitwise_and", self, other)

    def __or__(self, other: Node | float) -> Node:
        return nodes.operate("bitwise_or", self, other)

    def __neg__(self) -> Node:
        return nodes.operate("negative", self)

    @property
    def is_abstract(self) -> bool:
        """Whether it depends on a placeholder, and so has no value."""
        return self.depth >= ABSTRACT

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def add_user(self, user: ref[Node | Holder]) -> None:
        users = self.users
        users.append(user)
        length = len(users)
        if length >= 32 and not length & (length - 1):
            self._forget_old_users()

    def _forget_old_users(self) -> None:
        with _FORGETTING:  # other threads may append meanwhile, but only one may remove
            known = self.users[:]
            live = [weak for weak in known if self._is_user(weak())]
            if 4 * len(live) <= len(known):  # otherwise a list that hovers here would be scanned on every call
                self.users[: len(known)] = live

    def _is_user(self, user: Node | Holder | None) -> bool:
        if user is None:
            return False
        return user.data is None if isinstance(user, Node) else user.node is self

    def live_users(self) -> Iterator[Node | Holder]:
        """The pending nodes that read this one, and its holders."""
        for weak in tuple(self.users):
            user = weak()
            if user is not None and self._is_user(user):
                yield user

    @property
    def is_held(self) -> bool:
        for weak in self.users[:]:
            user = weak()
            if user is not None and not isinstance(user, Node) and user.node is self:
                return True
        return False

    def settle(self, data: Buffer) -> None:
        self.data = data
        self.depth = 0
        self.inputs = ()


def _reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The pending nodes that can be reached through pending nodes, oldest first, which is a topological order."""
    found = {node for node in starts if node.data is None}
    stack = list(found)
    while stack:
        for node in neighbours(stack.pop()):
            if node.data is None and node not in found:
                found.add(node)
                stack.append(node)
    return sorted(found, key=attrgetter("serial"))


def pending_ancestors(starts: Iterable[Node]) -> list[Node]:
    """What must be computed for these nodes, themselves included."""
    return _reachable(starts, attrgetter("inputs"))


def pending_descendants(starts: Iterable[Node]) -> list[Node]:
    """What is still waiting to read these nodes."""

    def readers(node: Node) -> list[Node]:
        return [user for user in node.live_users() if isinstance(user, Node)]

    return _reachable((reader for node in starts for reader in readers(node)), readers)
