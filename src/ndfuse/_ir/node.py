"""Nodes: immutable values, each either evaluated or pending on its inputs."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from operator import attrgetter
from typing import Any, Protocol
from weakref import ref

from ndfuse._core import intrinsics
from ndfuse._core.devices import Device, mixed_devices
from ndfuse._core.dtypes import DType, HostArray
from ndfuse._core.errors import OutOfMemoryError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.lazy_nodes import nodes
from ndfuse._ir.operation import WITH_FUNCTIONS, Operation, extent_of, primitive_operation, weight_of
from ndfuse._ir.primitive import Library, Primitive, Transfer

ABSTRACT = 1 << 40  # the depth of a placeholder, which all that depends on one inherits
_ALWAYS_FITS = 1 << 22  # elements

_SERIAL = attrgetter("serial")
# Held while pending work is walked and claimed, and never while it is computed.
CLAIMING = fork_safe_lock()
_latest_serial = 0


def next_serial() -> int:
    global _latest_serial
    _latest_serial += 1
    return _latest_serial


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

    While it is pending, `largest` is the most elements that an operation on the way to it touches, and `small_steps`
    counts the operations since that one.
    """

    __slots__ = (
        "__weakref__",
        "claim",
        "computed",
        "data",
        "depth",
        "device",
        "dtype",
        "inputs",
        "largest",
        "mark",
        "operation",
        "params",
        "place",
        "primitive",
        "serial",
        "shape",
        "size",
        "small_steps",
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
        self.operation: Operation | None = None  # found when it is first needed
        is_plain = not params or not isinstance(primitive, WITH_FUNCTIONS)
        touched = extent_of(primitive, inputs, self.size)
        self.link(device, weight_of(touched), is_plain)
        self.check_fits(touched)

    def link(self, device: Device | None, extent: float, is_plain: bool) -> None:
        """Become a pending user of the inputs.

        Only a function among the parameters can lead back to a node. If none is on the way, as when the node `is_plain`
        and its inputs are, the garbage collector need not visit it. Much pending work would keep it busy.
        """
        self.data: Buffer | None = None
        self.computed = False  # whether a kernel has computed it without storing it
        self.serial: float = next_serial()
        self.users: list[ref[Node | Holder]] = intrinsics.untracked([])
        self.largest, self.small_steps = extent, 0
        self.mark = self.place = self.claim = 0  # for `Pending`
        depth = 0
        if self.inputs:
            me: ref[Node | Holder] = intrinsics.weak(self)
            for operand in self.inputs:
                operand.add_user(me)
                is_plain = is_plain and not intrinsics.is_tracked(operand)
                if operand.depth >= depth:
                    depth = operand.depth + 1
                if operand.largest > self.largest:
                    self.largest, self.small_steps = operand.largest, operand.small_steps + 1
                if operand.device is not device and operand.device is not None:
                    if device is not None and self.primitive.name != "keep":
                        raise mixed_devices(self.primitive.name, device, operand.device)
                    device = operand.device
            if type(self.primitive) is Transfer:
                device = self.params[1]
        self.depth: int = depth  # at least the longest chain of pending nodes below
        self.device: Device | None = device
        if is_plain:
            intrinsics.untracked(self)
            intrinsics.untracked(self.inputs)

    def find_operation(self) -> Operation:
        operation = self.operation
        if operation is None:
            params = () if self.primitive.name == "constant" else self.params  # its value is a launch argument
            operation = primitive_operation(self.primitive, params, self.inputs, (self.shape, self.dtype))
            self.operation = operation
        return operation

    def become(self, other: Node) -> None:
        """Be computed as another pending node is, which has the same value."""
        me: ref[Node | Holder] = intrinsics.weak(self)
        for operand in other.inputs:
            if operand not in self.inputs:
                operand.add_user(me)
        self.inputs, self.params, self.operation = other.inputs, other.params, other.operation
        self.primitive = other.primitive

    def check_fits(self, touched: int) -> None:
        """Refuse work that needs more stored than its device holds. It would spoil any array that it was written to."""
        if touched <= _ALWAYS_FITS and self.largest <= _ALWAYS_FITS:  # if a length varies, the first leaves a guard
            return
        name, device = self.primitive.name, self.device or current_mode().device
        stored = [self] if name in ("part", "scan", "scatter", "update") else []
        if name == "gather":
            stored = [self.inputs[0]]
        elif name == "matmul":  # a kernel may read through views, and store something narrower in place of the result
            stored = [_viewed(x, ABSTRACT) for x in self.inputs] + [self] * (self.size > device.total_memory)
        elif isinstance(self.primitive, Library):
            stored = [self, *[_viewed(x, 1) for x in self.inputs]]
        for x in stored:
            if x.data is None and x.nbytes > device.total_memory > 0:
                raise OutOfMemoryError(
                    f"{name}: this needs {x.nbytes / 2**30:,.1f} GiB to store an array of shape {x.shape} and dtype "
                    f"{x.dtype}, but {device} has {device.total_memory / 2**30:.1f} GiB"
                )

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
        with CLAIMING:  # other threads may append meanwhile, but only one may remove
            known, live = self.users[:], []
            for link in known:
                if self._is_user(intrinsics.referent(link)):
                    live.append(link)
            if 4 * len(live) <= len(known):  # otherwise a list that hovers here would be scanned on every call
                self.users[: len(known)] = live

    def _is_user(self, user: Any) -> bool:
        if user is None:
            return False
        return user.data is None if type(user) is Node else user.node is self

    def live_users(self) -> list[Node | Holder]:
        """The pending nodes that read this one, and its holders."""
        return [
            user
            for user in [intrinsics.referent(link) for link in self.users[:]]
            if user is not None and self._is_user(user)
        ]

    def has_user_besides(self, user: Node | Holder) -> bool:
        for link in self.users[:]:
            other = intrinsics.referent(link)
            if other is not user and self._is_user(other):
                return True
        return False

    def has_holder(self) -> bool:
        for link in self.users[:]:
            user: Any = intrinsics.referent(link)
            if user is not None and type(user) is not Node and user.node is self:
                return True
        return False

    def settle(self, data: Buffer) -> None:
        self.data = data
        self.depth, self.largest = 0, 0.0
        self.inputs = ()


def _viewed(node: Node, most: int) -> Node:
    """What a chain of at `most` so many pending views reads."""
    while most and node.primitive.name == "view" and (inputs := node.inputs):
        node, most = inputs[0], most - 1
    return node


def apply_operation(operation: Operation, inputs: tuple[Node, ...], params: tuple[Any, ...]) -> Node:
    """A node for a known operation, whose operands need no checks and whose result needs no rule."""
    node = Node.__new__(Node)
    node.primitive, node.inputs, node.params = operation.primitive, inputs, params
    node.shape, node.dtype, node.size = operation.shape, operation.dtype, operation.size
    node.operation = operation
    node.link(None, operation.extent, not intrinsics.is_tracked(operation))
    return node


def apply_primitive(primitive: Primitive, inputs: tuple[Node, ...], params: tuple[Any, ...]) -> Node:
    operation = primitive_operation(primitive, params, inputs, None)
    node = apply_operation(operation, inputs, params)
    node.check_fits(operation.touched)
    return node


def pending_ancestors(starts: Iterable[Node]) -> list[Node]:
    """What must be computed for these nodes, themselves included. The oldest is first: a topological order."""
    found: dict[Node, None] = {}
    for node in starts:
        if node.data is None:
            found[node] = None
    ancestors, done = list(found), 0
    while done < len(ancestors):
        node = ancestors[done]
        done += 1
        for x in node.inputs:
            if x.data is None and x not in found:
                found[x] = None
                ancestors.append(x)
    ancestors.sort(key=_SERIAL)
    return ancestors


def pending_descendants(starts: Iterable[Node]) -> list[Node]:
    """What is still waiting to read these nodes, oldest first."""
    found: set[Node] = set()
    stack = list(starts)
    while stack:
        for user in stack.pop().live_users():
            if type(user) is Node and user not in found:
                found.add(user)
                stack.append(user)
    return sorted(found, key=_SERIAL)
