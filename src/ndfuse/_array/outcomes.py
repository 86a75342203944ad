"""What a remembered call leaves behind if that is more than one array: several results, or writes to its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse._array.cell import Cell, cell_holding
from ndfuse._array.state import OUR_CLASSES, STALE, form_of, new_array
from ndfuse._core import intrinsics
from ndfuse._core.mode import Mode, current_mode
from ndfuse._ir.bind import keeper
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sources import CONSTANT
from ndfuse._ir.recorder import Equation
from ndfuse._ir.scripts import Script
from ndfuse._ir.steps import is_replayable, number_node, whole_function
from ndfuse._runtime.cuts import advance


class Outcome:
    """It is made from a call's result on stand-ins, whose nodes were `given`, and raises if it cannot repeat that.

    The cells are numbered: first the operands', and then the new ones. `filled` are those that get a node. `arrays`
    has a cell and a form for each array in the result, or no form for an operand itself, and `tree` is the result with
    their positions in their places. `owners` says which of them owns each new cell.
    """

    __slots__ = ("arrays", "device", "filled", "function", "is_fresh", "owners", "script", "tree", "written")

    def __init__(self, result: Any, stand_ins: list[Any], given: list[Node], equations: Sequence[Equation]) -> None:
        arrays: list[Any] = []
        self.tree = _numbered(result, arrays)
        cells = list(dict.fromkeys([x._cell for x in (*stand_ins, *arrays)]))
        self.written = [k for k, node in enumerate(given) if cells[k].node is not node]
        self.filled = [*self.written, *range(len(given), len(cells))]
        wanted = [cells[k].node for k in self.filled]
        self.device = device = current_mode().device
        if any(type(x) is not Cell or x.node is None or x.node.nbytes > device.total_memory for x in cells):
            raise LookupError("a result has no node to stand for it")
        if any(x.node.device is not device for x in cells):
            raise LookupError("a result is on another device")
        self.arrays = [(cells.index(x._cell), None if _position(x, stand_ins) >= 0 else form_of(x)) for x in arrays]
        self.is_fresh = not self.written and all(k >= len(given) for k, _ in self.arrays)  # or a copy would not do
        self.owners = [_owner(cell, arrays) for cell in cells[len(given) :]]
        self.script = Script(given, (), wanted)
        self.function: Any = None
        if not all(map(is_replayable, equations)):  # a transform must see composites whole
            function, read = whole_function(equations, wanted)
            self.function = (
                function,
                [(x.params[0], x.dtype) if x.primitive is CONSTANT else given.index(x) for x in read],
            )

    def repeat(self, operands: tuple[Any, ...], given: list[Node], mode: Mode) -> Any:
        """Do the call to operands with these nodes. It gives None, and does nothing, if a write would reach another."""
        cells = [operands[k]._cell for k in range(len(given))]
        for k in self.written:
            if cells.count(cells[k]) > 1:
                return None
        kept = keeper(self._values(given, mode))
        for k, node in zip(self.filled, kept.inputs, strict=True):
            node.device = self.device
            if k >= len(given):
                cells.append(cell_holding(node))
            else:
                _write(operands[k], node, mode)
        arrays = []
        for k, form in self.arrays:
            cell = cells[k]
            if form is not None and cell.owner is None and k < len(given):
                cell.owner = intrinsics.weak(operands[k])
            arrays.append(operands[k] if form is None else new_array(form.kind, cell, form.view, form, mode))
        for k, owner in enumerate(self.owners, len(given)):
            cell = cells[k]
            cell.owner = intrinsics.weak(arrays[owner]) if type(owner) is int else owner
        for node in kept.inputs:
            advance(node, mode)
        return _rebuilt(self.tree, arrays)

    def _values(self, given: list[Node], mode: Mode) -> list[Node]:
        if mode.recorders and self.function is not None:
            function, sources = self.function
            return list(function(*[given[x] if type(x) is int else number_node(x[0], x[1]) for x in sources]))
        variables = given[:]
        self.script.run(variables, (), bool(mode.recorders))
        return [variables[k] for k in self.script.results]


def _write(x: Any, node: Node, mode: Mode) -> None:
    for recorder in mode.recorders:
        recorder.wrote(x._cell)
        node = recorder.replacing(x._cell, node)
    x._value, x._stamp = None, STALE
    x._cell.hold(node)


def _position(x: Any, arrays: list[Any]) -> int:
    """An array's `==` compares its elements."""
    for k in range(len(arrays)):
        if arrays[k] is x:
            return k
    return -1


def _owner(cell: Cell, arrays: list[Any]) -> Any:
    """The position of the array that a cell's views were taken from, or else None or a dead reference."""
    owner = None if cell.owner is None else cell.owner()
    if owner is not None and _position(owner, arrays) < 0:
        raise LookupError("a result is a view of an array that something else holds")
    return cell.owner if owner is None else _position(owner, arrays)


def _numbered(result: Any, arrays: list[Any]) -> Any:
    if type(result) in OUR_CLASSES:
        if _position(result, arrays) < 0:
            arrays.append(result)
        return _position(result, arrays)
    if type(result) is str:
        return result
    if type(result) is not list and type(result) is not tuple and not hasattr(result, "_make"):
        raise LookupError("a result is no array")
    return getattr(result, "_make", type(result)), [_numbered(item, arrays) for item in result]


def _rebuilt(tree: Any, arrays: list[Any]) -> Any:
    if type(tree) is str:
        return tree
    return arrays[tree] if type(tree) is int else tree[0]([_rebuilt(item, arrays) for item in tree[1]])


def first_array(result: Any) -> Any:
    """The array that a function's result starts with, after any name, or None."""
    while isinstance(result, (tuple, list)) and result:
        result = result[-1] if type(result[0]) is str else result[0]
    return result if type(result) in OUR_CLASSES else None
