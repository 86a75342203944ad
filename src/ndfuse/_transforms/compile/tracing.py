"""One traced call. The function runs for real, so whatever the trace comes to, the call has its right effect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, is_unreached, peek, view_of, with_layout
from ndfuse._array.cell import Cell, keep_for_good
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.scalar import Scalar
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import recording_all
from ndfuse._ir import nodes
from ndfuse._ir.bind import constant
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.unreached import UNREACHED
from ndfuse._transforms import trees
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Call, flatten, replaced
from ndfuse._transforms.compile.guards import are_same, value_key
from ndfuse._transforms.compile.memory import Memory, base_spec
from ndfuse._transforms.compile.numbers import Number
from ndfuse._transforms.compile.outcome import Effect, Recipe, Template
from ndfuse._transforms.compile.reach import Reach
from ndfuse._transforms.compile.recording import Recording, give_back
from ndfuse._transforms.compile.replay import Inputs


class _Input(NamedTuple):
    """A cell that holds an input while the function runs. `marker` is a node that nothing else has."""

    variable: int
    cell: Cell
    marker: Node
    before: Cell  # holds the value from before the call
    stands_for: Memory | None  # set if the cell is a copy, so that the trace holds no offset

    def restore(self) -> None:
        self.cell.hold(self.before.current(), self.before.host)


class Trace(Recording):
    def __init__(self, call: Call, inputs: Inputs, reach: Reach, *, strict: bool) -> None:
        super().__init__(reach.nodes, strict=strict)
        self.effects: list[Effect] = []
        self._call, self._reach, self.wants_numpy = call, reach, call.wants_numpy
        self._leaves = list(call.leaves)  # as the function gets them
        self._inputs: dict[Cell, _Input] = {}
        self._delivered: set[int] = set()
        evaluate_arrays(reach.captured)
        with recording_all():  # or a scalar would become a plain number
            for memory in call.memories:
                cell = memory.cell or self._stand_in(memory)
                self._enter(cell, None if memory.cell else memory, is_unreached(memory.members[0].array))
        for position in inputs.numbers.values():
            self._leaves[position] = Number(self, self.new_variable(), call.leaves[position])
        for x in reach.captured:
            self._enter(x._cell, None, is_unreached(x))
        self.cells.update(self._inputs)
        self._last_written = {x.variable: x.variable for x in self._inputs.values()}

    def _stand_in(self, memory: Memory) -> Cell:
        is_scalar = isinstance(memory.members[0].array, Scalar | np.generic)
        base = from_node(memory.copied(), scalar=is_scalar)
        for x, view in memory.members:
            is_base = is_scalar or (len(memory.members) == 1 and outcome.is_plain(view, memory.shape, memory.dtype))
            stand_in = base if is_base else with_layout(base, view.layout, writeable=view.writeable)
            self._leaves = [stand_in if y is x else y for y in self._leaves]
        return base._cell

    def _enter(self, cell: Cell, stands_for: Memory | None, unreached: bool) -> None:
        if cell in self._inputs:  # an argument that is captured too
            self.new_variable()
            return
        before, marker = Cell(), nodes.alias(cell.current())
        before.hold(cell.current(), cell.host)
        self._inputs[cell] = _Input(self.new_variable(marker), cell, marker, before, stands_for)
        keep_for_good(marker)
        if unreached:
            UNREACHED.add(marker)
        cell.hold(marker)

    def run(self, function: Callable[..., Any]) -> Any:
        """Call the function. `keep_writes` or `undo` must follow, even if it raises."""
        call, copies = self._call, list[tuple[Any, Any]]()
        args, kwargs = replaced((call.args, call.kwargs), call.structure, iter(self._leaves), copies)
        views = [(x, x._view, x._cell) for x in self._leaves if isinstance(x, Array)]
        try:
            with self.recording():
                result = function(*args, **kwargs)
                self.effects.append(Effect(self._writes(), None, self._template(result)))
        finally:
            self.is_running = False
            leaves: list[Any] = []
            is_intact = flatten((args, kwargs), leaves) == call.structure and are_same(leaves, self._leaves)
            if not is_intact:
                self._copy_back(copies)
        if not is_intact:
            self.refuse("it changes a list or dict among its arguments")
        if any(x._view is not view or x._cell is not cell for x, view, cell in views):
            self.refuse("it closes an argument, or sets its shape or flags")
        return result

    def _copy_back(self, copies: Sequence[tuple[Any, Any]]) -> None:
        originals = {id(new): old for old, new in (*copies, *zip(self._call.leaves, self._leaves, strict=True))}
        for old, new in copies:
            if isinstance(new, list):
                old[:] = [originals.get(id(x), x) for x in new]
            elif isinstance(new, dict):
                old.clear()
                old.update((key, originals.get(id(x), x)) for key, x in new.items())

    def may_have_caused(self, error: BaseException) -> bool:
        """Whether the call should start again, since it may have failed only on what stood for its arguments."""
        if self.effects or isinstance(error, TraceError) or not isinstance(error, Exception):
            return False
        if self.wants_numpy and (self.refusal or isinstance(error, AttributeError)):
            return True
        has_stand_ins = self.wants_numpy or any(type(x) is Number for x in self._leaves)
        return has_stand_ins and isinstance(error, TypeError)

    def undo(self) -> None:
        """Put arrays and generators back as they were."""
        give_back(self.taken)
        for x in self._inputs.values():
            x.cell.before_write()
            x.restore()

    def keep_writes(self) -> None:
        """Take the markers out, and pass on what was written to copies."""
        for cell in self._inputs:
            if cell.exports:  # what was written through them reaches the node only when that is asked for
                cell.current()
        written = [x for x in self._inputs.values() if x.cell.node is not x.marker]
        for x in self._inputs.values():
            if x.cell.node is x.marker:
                x.restore()
        for x in written:
            if x.stands_for is not None:
                x.stands_for.write(x.cell.readable())

    def released(self, result: Any) -> Any:
        """The result for the caller: evaluated, with no stand-ins, and in NumPy's arrays if those came in."""
        old, structure = trees.flatten_until(result, self._reach.has)
        written = [node for x in self._inputs if (node := x.node) is not None and node.data is None]
        evaluate_arrays([*(x for x in old if isinstance(x, Array)), *(from_node(x, scalar=False) for x in written)])
        given = {id(new): leaf for leaf, new in zip(self._call.leaves, self._leaves, strict=True)}
        bases: dict[Cell, Any] = {}
        given |= {key: x for key, x in outcome.unreached_in_modules(result).items() if key not in given}
        new = [given[id(x)] if id(x) in given else given.setdefault(id(x), self._released(x, bases)) for x in old]
        self._inputs.clear()
        self._leaves.clear()  # changing numbers refer back to this trace, and the cycle would hold the arguments
        return result if all(a is b for a, b in zip(old, new, strict=True)) else structure.unflatten(new)

    def _released(self, value: Any, bases: dict[Cell, Any]) -> Any:
        if not isinstance(value, Array) or value.closed:
            return value.value if type(value) is Number else value
        entered = self._inputs.get(value._cell)
        if entered is not None and entered.stands_for is not None:
            return entered.stands_for.view(view_of(value))
        if not self.wants_numpy:
            return value
        if isinstance(value, Scalar):
            return peek(value)
        view = view_of(value)
        if value._cell not in bases:
            bases[value._cell] = value._cell.readable().copy()
        return outcome.numpy_result(bases[value._cell], view)

    def called_back(self, callback: Callable[..., Any], arguments: Any) -> None:
        """Note a callback, whose arguments are `(args, kwargs)` with copies of the arrays."""
        if not self._is_the_same_each_call(callback, set()):
            self.refuse("a callback closes over a value from inside the call, which should be an argument of it")
        self.effects.append(Effect(self._writes(), callback, self._template(arguments)))

    def _is_the_same_each_call(self, value: Any, seen: set[int]) -> bool:
        if value_key(value) is not None or self._reach.has(value) or id(value) in seen:
            return True
        seen.add(id(value))
        parts: Sequence[Any]
        if isinstance(value, FunctionType):
            parts = [*(cell.cell_contents for cell in value.__closure__ or ()), *(value.__defaults__ or ())]
            parts = [*parts, *(value.__kwdefaults__ or {}).values()]
        elif isinstance(value, MethodType | BuiltinMethodType):
            parts = [value.__self__]
        elif isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        else:
            return isinstance(value, ModuleType | type)
        return all(self._is_the_same_each_call(part, seen) for part in parts)

    def _own(self, node: Node) -> int:
        """A variable for a node's value, whose memory nothing else is given."""
        variable = self.variable(node)
        if variable not in self.producers or variable in self.settled or variable in self._delivered:
            variable = self.copy(variable)
        self._delivered.add(variable)
        return variable

    def _writes(self) -> list[tuple[int, int]]:
        writes = []
        for x in () if self.refusal else self._inputs.values():
            if x.cell.node is None or x.cell.shared:
                self.refuse("an array that it can reach was changed outside the graph")
            elif (variable := self.variable(x.cell.node)) != self._last_written[x.variable]:
                self._last_written[x.variable] = variable
                writes.append((x.variable, self._own(x.cell.node)))
        return writes

    def _template(self, tree: Any) -> Template:
        leaves, structure = trees.flatten_until(tree, self._reach.has)
        given = {id(x): position for position, x in enumerate(self._leaves)}
        first: dict[int, int] = {}
        kept = outcome.unreached_in_modules(tree)
        fresh: dict[Cell, int] = {}
        recipes: list[Recipe] = []
        for k, x in enumerate(leaves):
            if value_key(x) is not None or self.refusal:
                recipes.append(outcome.Same(x))
            elif id(x) in given:
                recipes.append(outcome.Given(given[id(x)]))
            elif first.setdefault(id(x), k) != k:
                recipes.append(outcome.Repeated(first[id(x)]))
            else:
                recipes.append(outcome.Same(x) if self._reach.has(x) else self._recipe(x, fresh, id(x) in kept))
        if self.has_printed and any(isinstance(x, str) for x in leaves):
            self.refuse("it hands on a string that may have been made from an array")
        return Template(structure, tuple(recipes))

    def _recipe(self, x: Any, fresh: dict[Cell, int], stays_ours: bool) -> Recipe:
        if type(x) is Number:
            return outcome.Computed(x.variable)
        if type(x) is np.ndarray and x.dtype in CANONICAL and not self._reach.has(x.base):
            return outcome.Copied(x.copy("K"))
        if not isinstance(x, Array) or x.closed or x._cell.shared:
            self.refuse(f"it hands on a new {type(x).__name__}, which a replay could not make again")
            return outcome.Same(x)
        if is_unreached(x) and x._cell not in self._inputs and x._cell.born >= self.start:
            return outcome.Unreached(Spec(x.shape, x.dtype), isinstance(x, Scalar), stays_ours)
        if isinstance(x, Scalar):
            node = constant(x._host) if x._view is None else x._cell.current()
            return outcome.Fresh(self._own(node), view_of(x), is_scalar=True, is_owner=True, is_plain=True)
        view, cell = view_of(x), x._cell
        whole = base_spec(cell)
        if (entered := self._inputs.get(cell)) is not None:
            if entered.stands_for is not None and view.dtype != whole.dtype:
                self.refuse("it returns a view of an argument as another dtype")
            return outcome.Within(entered.variable, view)
        if cell.born < self.start:
            self.refuse("it returns an array that could not be found among its arguments and state")
        if cell not in fresh:
            fresh[cell] = self._own(cell.current())
        layout, is_first = view.layout, cell.owner is None or cell.owner() is x
        is_dense = layout.size == cell.current().size and min(layout.strides, default=0) >= 0 and not layout.may_overlap
        is_owner = is_first and is_dense and view.dtype == whole.dtype and view.writeable
        is_plain = outcome.is_plain(view, *whole)
        return outcome.Fresh(fresh[cell], view, is_scalar=False, is_owner=is_owner, is_plain=is_plain)
