"""The mutable thing that an array and all its views share. Mutation is renaming: a write puts a new node here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, cast
from weakref import ref

from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._core import intrinsics
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import CANONICAL, HostArray
from ndfuse._core.errors import ClosedError, DeviceError
from ndfuse._core.mode import current_mode
from ndfuse._core.system import fork_safe_lock
from ndfuse._ir.bind import evaluated
from ndfuse._ir.node import Node, next_serial
from ndfuse._ir.primitives.sources import ALIAS, INPUT, SpentError
from ndfuse._ir.threads import JOINABLE, is_followed
from ndfuse._ir.unreached import UNREACHED
from ndfuse._runtime.backends import accelerator_for, host_copy
from ndfuse._runtime.cuts import advance, run_readers
from ndfuse._runtime.evaluate import evaluate
from ndfuse._runtime.ledger import LEDGER

if TYPE_CHECKING:
    from ndfuse._array.exports import Exports
    from ndfuse._array.state import View

# Held from taking a base's node until that has a user, so that threads may write to separate parts of an array.
# It is taken before the locks of exports and of evaluation, never inside them.
WRITING = fork_safe_lock()


class Cell:
    """The current value, as a node, as C-contiguous host memory, or as both.

    While there is no node, nothing else can see the memory, and it may be written directly. A `shared` cell's
    memory is also another library's: it never moves and no graph reads it, so readers take snapshots. That lasts for
    good if `shared` is True, and otherwise while that set holds one of the memory's users.

    While a cell has `exports`, its node may be out of date. Take it with `current`, and call `before_write` first.

    On a GPU there is always a node, and never host memory, which keeps the array from running at once.
    """

    __slots__ = ("__weakref__", "born", "exports", "host", "node", "owner", "shared")

    def __init__(self, host: Any = None, *, shared: bool = False) -> None:
        self.host: Any = host
        self.node: Node | None = None
        self.shared: bool | set[Any] = shared
        self.exports: Exports | None = None
        self.born = next_serial()
        self.owner: ref[Any] | None = None  # the array that the views were taken from

    def is_seen_elsewhere(self) -> bool:
        """Whether another library has its memory, and so may read or write that unseen."""
        return self.exports is not None or bool(self.shared)

    def assign(self, node: Node) -> None:
        mode = current_mode()
        if node.device is None:
            node.device = mode.device
        self.hold(node)
        advance(node, mode)

    def hold(self, node: Node, host: Any = None) -> None:
        """`assign`, with nothing evaluated. `host` is the node's memory, if that is known."""
        try:
            self.node, self.host = node, host if self.exports is None else None
            node.add_user(intrinsics.weak(self))
        except BaseException:  # an interrupt must not leave a value that an evaluation would feel free to overwrite
            node.add_user(intrinsics.weak(self))
            raise

    def current(self) -> Node:
        if (exports := self.exports) is not None:
            exports.before_graph_read(self, None)
        node = self.node
        if node is None:
            host = self.host
            fresh = leaf(host)
            fresh.add_user(intrinsics.weak(self))
            if self.shared:  # by another thread, since the caller looked
                return self.snapshot()
            if self.host is not host:  # other threads have written meanwhile, and may have left no node again
                return self.current()
            # Threads that read at once must get one node: the memory of any other would seem free to overwrite.
            node = self.node = fresh if self.node is None else self.node
        return node

    def readable(self, view: View | None = None) -> HostArray:
        """The value on the host, evaluated if it was pending. From a GPU it is a new copy each time.

        With a `view`, only those elements are sure to be up to date.
        """
        memory = None if self.exports is None else self.exports.before_host_read(self, view)
        return self.evaluated_host() if memory is None else memory

    def evaluated_host(self) -> HostArray:
        """`readable`, without asking the exports."""
        node, host = self.node, self.host
        if host is None and node is not None:
            try:
                if node.data is None:
                    evaluate((node,))
                data = node.data or INPUT.reference()
            except SpentError:
                if self.node is node:
                    raise
                return self.evaluated_host()
            host = data.host
            # Work that runs at once takes `host`, and knows nothing of nodes or exports.
            is_marked = (node.primitive is ALIAS and node in UNREACHED) or (JOINABLE and is_followed(node))
            is_plain = self.exports is None and not is_marked
            if is_plain and node.device is CPU and self.node is node:  # other threads swap nodes of equal value
                self.host = host
        return host  # type: ignore[no-any-return]

    def before_write(self, view: View | None = None) -> None:
        """Part with the exports of these elements, or of all, which a write must leave alone."""
        if (exports := self.exports) is not None:
            exports.before_write(self, view)

    def writable(self, view: View | None = None) -> HostArray:
        """The value in memory that nothing else reads, for a write to a `view` of it or to all."""
        self.before_write(view)
        host = self.private_host()
        self.node, self.host = None, host
        if self.exports is not None and not self.shared:
            self.hold(leaf(host))
        return host

    def private_host(self) -> HostArray:
        """The value in memory that no graph reads. It is copied only if it is small or has another holder."""
        if self.node is not None and self.node.device is not CPU:
            raise DeviceError(f'an array on {self.node.device} has no host memory to share; use to_device("cpu")')
        host, mode = self.evaluated_host(), current_mode()
        node = self.node
        if node is not None:
            if not mode.is_small(host.size) and node.has_user_besides(self):
                run_readers(node)
            host = host_copy(host, host.dtype) if node.has_user_besides(self) else host
        return host

    def expose(self) -> Any:
        """The buffer of a value on a GPU, which from now on is shared, and so stays the cell's memory."""
        self.before_write()
        node = self.current()
        evaluate((node,))
        if not self.shared and node.has_user_besides(self):
            node = self.node = duplicate(node)
            node.add_user(intrinsics.weak(self))
        self.shared = True
        return node.data

    def snapshot(self) -> Node:
        """The present value of a shared cell. On the CPU it has a node if the sharing has ended meanwhile."""
        node = self.node
        return self.copy_of(self.readable()) if node is None or node.device is CPU else duplicate(node)

    def copy_of(self, part: HostArray) -> Node:
        """A node for some of the cell's memory. To a transform that saw the cell made, that is a constant."""
        node = leaf(host_copy(part, part.dtype))
        for recorder in current_mode().recorders:
            if self.born >= recorder.start:
                recorder.created(node)
        return node

    def overwrite(self, value: Node) -> None:
        """Put a value of the whole base into the memory of a shared cell on a GPU."""
        evaluate((value,))
        node = self.current()
        assert node.device is not None
        accelerator = accelerator_for(node.device)
        accelerator.copy(node.data, value.data, node.nbytes)
        accelerator.synchronize()


class _ClosedCell(Cell):
    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ClosedError("this array was closed, by close() or by the end of a Scope that did not keep() it")

    assign = current = readable = writable = _refuse


class _Keeper(ref):  # type: ignore[type-arg]
    """Among a node's users, it stands for a holder that lives as long as the node does."""

    def __call__(self) -> Any:
        return self

    @property
    def node(self) -> Node | None:
        return super().__call__()


def cell_holding(node: Node) -> Cell:
    cell = Cell.__new__(Cell)
    cell.host = cell.exports = cell.owner = None
    cell.node, cell.shared, cell.born = node, False, next_serial()
    node.add_user(intrinsics.weak(cell))
    return cell


def keep_for_good(node: Node) -> None:
    """Never overwrite a node.

    A cell that drops one without a write needs this: another thread may have just taken it, and not yet be its user.
    """
    if _Keeper not in map(type, node.users):
        node.add_user(cast(Any, _Keeper(node)))


def leaf(host: HostArray) -> Node:
    node = evaluated(HostBuffer(host), host.shape, CANONICAL[host.dtype])
    LEDGER.enter(node)
    return node


def on_device(buffer: Any, device: Device) -> Node:
    node = evaluated(buffer, buffer.shape, CANONICAL[buffer.dtype], device)
    LEDGER.enter(node)
    return node


def plain_buffer(cell: Cell) -> Any:
    """That of a value on a GPU, if it is evaluated and its elements are all that there is to know of it."""
    node = cell.node
    if node is None or cell.is_seen_elsewhere() or (node.primitive is ALIAS and node in UNREACHED):
        return None
    return node.data


def duplicate(node: Node) -> Node:
    """A copy of an evaluated node on a GPU. It is complete on return, so others may then write the original."""
    assert node.device is not None
    accelerator = accelerator_for(node.device)
    buffer = accelerator.copied(node.data)
    accelerator.synchronize()
    return on_device(buffer, node.device)


# The cell of every array that is alone with its host memory, such as the result of a small operation.
# Such an array gets a cell of its own when it is first viewed or read lazily.
ALONE = Cell(host=object())
CLOSED: Cell = _ClosedCell()
