"""Parameters: the arrays that are differentiated in place, so that it does not matter how a function reaches them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, base_node, become, from_node, layout_of, to_node, whole_node
from ndfuse._array.cell import Cell, keep_for_good
from ndfuse._array.state import SCALARS
from ndfuse._array.writing import replace_base
from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.node import Node


class Model:
    """What the transforms know of `nn.Module`: a tree whose leaves are parameters."""

    def _split_parameters(self) -> tuple[list[Any], list[Any]]:
        """The leaves that are trained, and those that are frozen."""
        raise NotImplementedError

    def _check_complete(self, members: Collection[int]) -> None:
        """Raise if it holds parameters that would get no gradient, since their ids are not among these."""
        raise NotImplementedError

    def _called_through(self, transform: Callable[[Any], Callable[..., Any]]) -> Any:
        """A model with the same state, whose calls go to `transform(self)`."""
        raise NotImplementedError

    def _become_gradient(self, call: int, position: int) -> None:
        """Note that the leaves are gradients, from the call of this number, and which of its models this is."""
        raise NotImplementedError


class _Swap(NamedTuple):
    """A cell that holds `marker` in place of the equal value that `before` keeps."""

    array: Array
    cell: Cell
    marker: Node
    before: Cell


@contextmanager
def standing_for(arrays: Sequence[Array], argument_of: Callable[[Node], Node]) -> Iterator[list[Node]]:
    """Inside the block, each array and its views read `argument_of` its value, which is a new node that equals it.

    Where arrays overlap, the first one's argument stands for the elements. What the block writes to them stays.
    """
    swaps: dict[Cell, _Swap] = {}
    try:
        with WRITING:
            for x in arrays:
                if type(x) in SCALARS:  # it may have no cell
                    become(x, from_node(to_node(x)))
            arguments = [argument_of(to_node(x)) for x in arrays]
            for x, argument in reversed(list(zip(arrays, arguments, strict=True))):
                _swap_in(x, argument, swaps)
        yield arguments
    finally:
        with WRITING:
            for swap in swaps.values():
                _swap_out(swap)


def _swap_in(x: Array, argument: Node, swaps: dict[Cell, _Swap]) -> None:
    base, cell = base_node(x), x._cell
    marker = argument
    if whole_node(x) is None:
        whole = cell.host if cell.node is None else cell.node
        marker = nodes.reshape(nodes.reinterpret(nodes.update(base, argument, layout_of(x)), whole.dtype), whole.shape)
    before = swaps[cell].before if cell in swaps else _copy_of(cell)
    swaps[cell] = _Swap(x, cell, marker, before)
    keep_for_good(marker)  # another thread may have read it and not yet be its user when it is swapped out
    cell.shared = False
    cell.hold(marker)


def _copy_of(cell: Cell) -> Cell:
    copy = Cell(cell.host)
    copy.shared = cell.shared
    if cell.node is not None:
        copy.hold(cell.node, cell.host)
    return copy


def _swap_out(swap: _Swap) -> None:
    x, cell, marker, before = swap
    if cell.node is not marker and not before.shared:
        return
    last = cell.current()
    if before.node is None:
        cell.node, cell.host = None, before.host
    else:
        cell.hold(before.node, before.host)
    cell.shared = before.shared
    if last is not marker:
        with changed_mode(recorders=()):  # the function has returned, so no derivative is lost
            replace_base(x, last)
