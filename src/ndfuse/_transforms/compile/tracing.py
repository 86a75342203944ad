"""One traced call. It is a rehearsal: its effects are always undone, and then a replay or Python makes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from types import BuiltinMethodType, CoroutineType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, from_node, is_unreached, peek, view_of, with_layout
from ndfuse._array.cell import Cell, keep_for_good
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.exports import EXPORTING
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import View, take_view
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.mode import changed_mode, recording_all
from ndfuse._ir import nodes
from ndfuse._ir.bind import constant
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Spec
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.unreached import UNREACHED
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Call, built, flatten
from ndfuse._transforms.compile.callback import Deferred, with_copies
from ndfuse._transforms.compile.guards import State, are_same, checker, value_key
from ndfuse._transforms.compile.memory import Foreign, Memory, base_spec
from ndfuse._transforms.compile.numbers import Number
from ndfuse._transforms.compile.outcome import Effect, Recipe, Template
from ndfuse._transforms.compile.purity import is_ours, is_pure
from ndfuse._transforms.compile.reads import Reads
from ndfuse._transforms.compile.recording import Recording, give_back
from ndfuse._transforms.compile.refusal import FirstAssignment, NeedsPlainNumbers, Raised, Refusal, Relocation
from ndfuse._transforms.compile.watcher import Watcher

# Each replay compares the NumPy arrays that Python computed with, which may cost as much as a few passes of its own.
MIN_COMPARED_BYTES, COMPARED_PER_ARGUMENT_BYTE = 1 << 18, 4


class _Input(NamedTuple):
    """A cell that holds an input while the function runs. `marker` is a node that nothing else has."""

    variable: int
    marker: Node
    before: Cell  # holds the value from before the call
    is_copy: bool  # of part of an array or of foreign memory, so that the trace holds no offset


class Trace(Recording):
    """`state` grows by what the function reads. The numbers at the `changing` positions get stand-ins."""

    def __init__(self, call: Call, changing: Sequence[int], state: State, *, strict: bool) -> None:
        super().__init__(strict=strict, wants_numpy=call.wants_numpy)
        self.effects: list[Effect] = []
        self.is_proof = False
        self._call, self._changing, self._state = call, changing, state
        self._leaves = list(call.leaves)  # as the function gets them
        self._containers: list[Any] = []
        self._inputs: dict[Cell, _Input] = {}
        self._last_written: dict[Cell, int] = {}
        self._views: list[tuple[Array, View, Cell]] = []
        self._delivered: set[int] = set()
        self._handed_on: dict[int, Any] = {}  # the new containers and NumPy arrays, by identity
        self._deferred: dict[int, Deferred] = {}  # by the effect's position
        self._followed: dict[int, tuple[int, dict[int, int]]] = {}  # by effect: the next variable, and each input's
        self._locks = ExitStack()
        size = sum(call.leaves[k].nbytes for k in call.arrays.values())
        self._reads = Reads(state, self._capture, max(MIN_COMPARED_BYTES, COMPARED_PER_ARGUMENT_BYTE * size))
        self.captured_nodes = self._reads.nodes

    def run(self, function: Callable[..., Any], turns: float) -> None:
        """Rehearse the call, or raise a `Refusal`. If the function itself raises, Python must do that again."""
        state, is_intact = self._state, False
        with self._locks:
            try:
                copy_context().run(self._rehearse, function, turns)  # a `with` block may be left unfinished
                state.holds = checker(state.guards.values())
                is_intact = state.holds() and all(x._view == view and x._cell is cell for x, view, cell in self._views)
                if not is_intact:
                    raise FirstAssignment(f"changes `{state.changed_place() or 'an argument'}`")
                self.is_proof = True
            except Exception as error:
                raise self.refusal or Raised(f"raised {error!r}", "a call that raises runs as Python") from error
            except Refusal:
                if any(map(self._was_written_by_others, self._inputs)):
                    raise Refusal from None
                raise
            finally:
                self.is_running = False
                try:
                    self._undo(is_intact)
                except BaseException:  # an interrupt must not leave half of the rehearsal's writes
                    self._undo(is_intact)
                    raise
                del self._reads, self.refusal  # both refer back to this trace
        if any(state.overlaps(x.read()) for x in self._call.memories if isinstance(x, Foreign)):
            raise Refusal("was given a NumPy array that it also captures", "use only the argument")

    def _rehearse(self, function: Callable[..., Any], turns: float) -> None:
        call, reads = self._call, self._reads
        with recording_all():  # or a scalar would become a plain number
            for memory in call.memories:
                cell = memory.cell or self._stand_in(memory)
                self._enter(cell, None, memory.cell is None, is_unreached(memory.members[0].array))
        for position in self._changing:
            self._leaves[position] = Number(self, self.new_variable(), call.leaves[position])
        self._views += [(x, x._view, x._cell) for x in self._leaves if isinstance(x, Array) and x._view is not None]
        # The containers are new, since the next call's need not be the ones that the function also captures.
        args, kwargs = built(call.structure, iter(self._leaves))
        flatten((args, kwargs), [], self._containers)
        reads.given.update(map(id, self._containers[1:]))
        keys = [key for container in self._containers if isinstance(container, dict) for key in container]
        for x in (function, *call.objects, *keys):
            reads.notice(x, getattr(x, "__name__", "") if type(x) is FunctionType else type(x).__name__)
        watcher = Watcher(self, reads, has_numbers=bool(self._changing), has_numpy=call.has_numpy, turns=turns)
        with self.recording():
            result = watcher.run(function, args, kwargs)
            if self.refusal is not None:  # it could not be raised at the time, or something has caught it
                raise self.refusal
            leaves: list[Any] = []
            if flatten((args, kwargs), leaves, []) != call.structure or not are_same(leaves, self._leaves):
                raise Refusal("changes a list or dict argument", "return the new values")
            self.has_called_back = False
            self.effects.append(Effect(self._writes(), None, self._template(result)))
        self._note_later_uses()

    def _stand_in(self, memory: Memory) -> Cell:
        is_scalar = isinstance(memory.members[0].array, Scalar | np.generic)
        base = from_node(memory.as_node(), scalar=is_scalar)
        for x, view in memory.members:
            is_base = is_scalar or (len(memory.members) == 1 and outcome.is_plain(view, memory.shape, memory.dtype))
            stand_in = base if is_base else with_layout(base, view.layout, writeable=view.writeable)
            self._leaves = [stand_in if y is x else y for y in self._leaves]
        if type(memory.members[0].array) is np.ndarray:
            self.numpy_cells.add(base._cell)
        return base._cell

    def _enter(self, cell: Cell, variable: int | None, is_copy: bool, unreached: bool) -> None:
        with WRITING, EXPORTING:
            before, marker = Cell(), nodes.alias(cell.current())
            before.hold(cell.current(), cell.host)
            self._inputs[cell] = _Input(self.new_variable(marker, variable), marker, before, is_copy)
            keep_for_good(marker)
            if unreached:
                UNREACHED.add(marker)
            cell.hold(marker)

    def _capture(self, x: Array, place: str) -> None:
        """Make an outside array a live input."""
        state = self._state
        with changed_mode(recorders=()):
            if x.closed:
                return
            if x._cell not in self._inputs:
                evaluate_arrays([x])
            if isinstance(x, Scalar) and x._cell not in self._inputs:
                peek(x)  # which makes it a plain number, unless it is a bfloat16
            state.arrays[id(x)] = x
            if isinstance(x, Scalar) and x._view is None:
                return
            view, cell, unreached = view_of(x), x._cell, is_unreached(x)
            if cell.shared:
                raise Refusal(f"captures `{place}`, whose memory is shared with another library", "pass it")
            self._views.append((x, view, cell))
            self._reads.guard("({0}._view is {1} and {0}._cell is {2} and not {2}.shared)", (x, view, cell), place)
            if unreached and cell not in self._inputs:
                self._reads.guard("{1}({0})", (x, is_unreached), place)
            is_new = cell not in state.cells
            variable = state.cells.setdefault(cell, -1 - len(state.cells))
            state.captured.setdefault(variable, x)
            is_argument = any(y._cell is cell for y in self._call.leaves if isinstance(y, Array))
            if is_new and (is_argument or x.device is not self.device):
                raise Relocation
            if cell not in self._inputs:
                self._enter(cell, variable, False, unreached)

    def wrote(self, cell: Any) -> None:
        if cell in self._last_written or (cell.born >= self.start and cell not in self._inputs):
            return
        if cell not in self._inputs:
            self.refuse("writes an array that cannot be guarded", "pass it")
        if not self._inputs[cell].is_copy:  # undoing the write must not undo another thread's
            self._locks.enter_context(WRITING)
        if self._was_written_by_others(cell):
            self.failed()
        self._last_written[cell] = self._inputs[cell].variable

    def _was_written_by_others(self, cell: Cell) -> bool:
        node = cell.node
        return cell not in self._last_written and (node is None or node not in self._variables)

    def _undo(self, is_intact: bool) -> None:
        """Put arrays, generators and our own objects back as they were."""
        give_back(self.taken)
        with WRITING, EXPORTING:
            for x, view, cell in self._views:
                if x._view != view or x._cell is not cell:
                    x._cell = cell
                    take_view(x, view)
            for cell, entered in self._inputs.items():
                if cell.node is entered.marker or cell in self._last_written:
                    cell.hold(entered.before.current(), entered.before.host)
        if not is_intact:
            self._reads.undo.restore()
        self.numpy_cells.clear()
        for held in (self.taken, self._inputs, self._views, self._leaves, self._containers, self._handed_on):
            held.clear()  # stand-ins refer back to this trace, and the cycle would hold the arguments

    def changing(self, containers: Sequence[Any]) -> None:
        self._reads.undo.changed.update(map(id, containers))

    def called_back(self, function: Callable[..., Any], arguments: Any) -> None:
        self.went_on()
        if not self._is_the_same_each_call(function, set()):
            self.refuse("makes a callback that closes over a value from inside the call", "pass it as an argument")
        is_own = type(function) is FunctionType and is_ours(function) and not function.__closure__
        may_change_state = function is not print and not is_own
        is_followed = may_change_state and self.is_strict
        # A replay hands the caller's and the captured containers themselves to `callback`, which copies them then.
        copies = with_copies(arguments, self._reads.given | self._reads.outside.keys(), self.numpy_cells)
        if may_change_state:
            function = self._deferred[len(self.effects)] = Deferred(function, arguments, copies)
        self.effects.append(Effect(self._writes(), function, self._template(copies), is_followed))
        self.has_called_back = may_change_state and not self.is_strict
        if is_followed:
            held = {x.variable: self._last_written.get(cell, x.variable) for cell, x in self._inputs.items()}
            self._followed[len(self.effects) - 1] = self._count, held

    def _note_later_uses(self) -> None:
        """Tell each callback which arrays and containers it must leave alone, since the function goes on with them."""
        for k, deferred in self._deferred.items():
            went_on = k in self._followed and self._followed[k][0] < self._count
            deferred.finish(None if went_on else self._handed_on)
        for k, (start, held) in self._followed.items():
            later = self.effects[k + 1 :]
            used = [x for output, step in self.producers.items() if output >= start for x in step.inputs]
            for variable in used:  # a view that was taken before the callback would show its write
                if (step := self.producers.get(variable)) is not None and step.primitive is VIEW:
                    used += step.inputs
            read, written = set(used), {old for effect in later for old, _ in effect.writes}
            inputs = (x.variable for x in self._inputs.values())
            self.effects[k] = self.effects[k]._replace(
                later_inputs=tuple(x for x in inputs if x in written or held.get(x, x) in read),
                later_operands=tuple(
                    x for key, x in self.constants.items() if key >= start and key not in self.settled
                ),
            )

    def _is_the_same_each_call(self, value: Any, seen: set[int]) -> bool:
        if self._is_fixed(value) or id(value) in seen:
            return True
        seen.add(id(value))
        parts: Sequence[Any]
        if type(value) is FunctionType:
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            parts = [cell.cell_contents for name, cell in cells if id(cell) not in self._reads.cells[name]]
            parts = [*parts, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        elif isinstance(value, MethodType | BuiltinMethodType):
            parts = [value.__self__]
        elif isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        else:
            return False
        return all(self._is_the_same_each_call(part, seen) for part in parts)

    def _is_fixed(self, value: Any) -> bool:
        """Whether each call that passes the guards has this very object."""
        is_code = isinstance(value, type) or (type(value) in (FunctionType, np.ufunc) and is_pure(value))
        return is_code or id(value) in self._reads.outside or value_key(value) is not None

    def _own(self, node: Node) -> int:
        """A variable for a node's value, whose memory nothing else is given."""
        variable = self.variable(node)
        if variable not in self.producers or variable in self.settled or variable in self._delivered:
            variable = self.copy(variable)
        self._delivered.add(variable)
        return variable

    def _writes(self) -> list[tuple[int, int]]:
        writes = []
        for cell, last in self._last_written.items():
            if (variable := self.variable(cell.current())) != last:
                self._last_written[cell] = variable
                writes.append((self._inputs[cell].variable, self._own(cell.current())))
        return sorted(writes)

    def _template(self, tree: Any) -> Template:
        given = {id(x): position for position, x in enumerate((*self._leaves, *self._containers[1:]))}
        parts: list[Any] = []

        def is_leaf(x: Any) -> bool:
            parts.append(x)
            return id(x) in given or id(x) in self._reads.outside

        leaves, structure = trees.flatten_until(tree, is_leaf)
        leaf_ids = set(map(id, leaves))
        for container in (x for x in parts if x is not None and id(x) not in leaf_ids):
            self._check_can_be_rebuilt(container)
        first: dict[int, int] = {}
        kept = outcome.unreached_in_modules(tree)
        fresh: dict[Cell, int] = {}
        recipes: list[Recipe] = []
        for k, x in enumerate(leaves):
            if id(x) in given and value_key(x) is None:
                recipes.append(outcome.Given(given[id(x)]))
            elif self._is_fixed(x):
                recipes.append(outcome.Same(x))
            elif first.setdefault(id(x), k) != k:
                recipes.append(outcome.Repeated(first[id(x)]))
            else:
                recipes.append(self._recipe(x, fresh, id(x) in kept))
        return Template(structure, tuple(recipes))

    def _check_can_be_rebuilt(self, container: Any) -> None:
        """A replay makes each container anew around its leaves, and takes all the rest of it from the trace."""
        kind = type(container)
        if not isinstance(container, tuple) and id(container) in self._handed_on:
            self.refuse(f"hands on one {kind.__name__} twice", "hand on a copy")
        self._handed_on[id(container)] = container
        if isinstance(container, Model):
            if id(container) in self._reads.new_models:
                self.refuse(f"hands on a new {kind.__name__}", "make it outside")
        elif kind is not tuple and kind is not list:
            from optree import tree_flatten_one_level  # it is slow to load

            if not self._is_lasting(tree_flatten_one_level(container, namespace=trees.NAMESPACE)[1]):
                self.refuse(f"hands on a {kind.__name__} with a key or field from inside the call", "make that an item")

    def _is_lasting(self, value: Any) -> bool:
        if type(value) is Number:
            raise NeedsPlainNumbers
        return self._is_fixed(value) or (isinstance(value, tuple | list) and all(map(self._is_lasting, value)))

    def _recipe(self, x: Any, fresh: dict[Cell, int], stays_ours: bool) -> Recipe:
        if type(x) is Number:
            return outcome.Computed(x.variable)
        if type(x) is np.ndarray and x.dtype in CANONICAL and not self._reads.is_outside(x):
            others = (y for y in self._handed_on.values() if type(y) is np.ndarray)
            if not x.flags.writeable or any(np.may_share_memory(x, y) for y in others):
                self.refuse("hands on a NumPy array that is read-only, or overlaps another", "hand on a copy")
            self._handed_on[id(x)] = x
            return outcome.Copied(x.copy("K"))
        if type(x) is CoroutineType:
            x.close()  # or Python would warn that it was never awaited
        if not isinstance(x, Array) or x.closed or x._cell.shared:
            self.refuse(f"hands on a new {type(x).__name__}", "return arrays and numbers, alone or in containers")
        if is_unreached(x) and x._cell not in self._inputs and x._cell.born >= self.start:
            return outcome.Unreached(Spec(x.shape, x.dtype), isinstance(x, Scalar), stays_ours)
        if isinstance(x, Scalar):
            node = constant(x._host) if x._view is None else x._cell.current()
            return outcome.Fresh(self._own(node), view_of(x), is_scalar=True, is_owner=True, is_plain=True)
        view, cell = view_of(x), x._cell
        whole = base_spec(cell)
        if (entered := self._inputs.get(cell)) is not None:
            if entered.is_copy and view.dtype != whole.dtype:
                self.refuse("returns a view of an argument as another dtype", "return a copy")
            return outcome.Within(entered.variable, view)
        if cell.born < self.start:
            self.refuse("returns an array that cannot be guarded", "pass it")
        if cell not in fresh:
            fresh[cell] = self._own(cell.current())
        layout, is_first = view.layout, cell.owner is None or cell.owner() is x
        is_dense = layout.size == cell.current().size and min(layout.strides, default=0) >= 0 and not layout.may_overlap
        is_owner = is_first and is_dense and view.dtype == whole.dtype and view.writeable
        is_plain = outcome.is_plain(view, *whole)
        return outcome.Fresh(fresh[cell], view, is_scalar=False, is_owner=is_owner, is_plain=is_plain)
