"""A replay behind its own guards, which takes the user's arguments and needs no key. It covers contiguous ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ndfuse._array.array import Array
from ndfuse._array.bridge import is_unreached
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Structure, is_array
from ndfuse._transforms.compile.guards import are_same, is_same
from ndfuse._transforms.compile.pacing import Pacing
from ndfuse._transforms.compile.recording import give_back
from ndfuse._transforms.compile.replay import Writer
from ndfuse._transforms.compile.source import listed
from ndfuse._transforms.compile.tree import Stage, stages_of

MAX_LEAVES = 1024
MAX_PAIRED = 6  # arrays, of which each pair may get a guard


class Uncovered(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Uncovered


class DirectWriter(Writer, ABC):
    """Leaf `k` of the arguments is `x{k}`. To `break` with no `miss` is to leave for the general form."""

    def direct(self, root: Stage, pacing: Pacing, otherwise: Callable[..., Any]) -> Callable[..., Any] | None:
        """The function for calls like this one, if it is covered. `otherwise` gets the arguments and any `Miss`."""
        self._pacing = pacing
        try:
            return self._direct(root, otherwise)
        except Uncovered:
            return None

    def _direct(self, root: Stage, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        call, state, name, stages = self._call, self._state, self.name, stages_of(root)
        require(call.structure and len(call.leaves) <= MAX_LEAVES and all(len(x.effects) <= 1 for x in stages))
        assert call.structure is not None
        self._written = {old for stage in stages for effect in stage.effects for old, _ in effect.writes if old >= 0}
        draws = any(stage.leg.draws for stage in stages)
        self.add("miss = None", *["taken = []"] * draws)
        with self._among_threads(root), self.block("while True"):
            self._guard_mode(root)
            positions = iter(range(len(call.leaves)))
            self._unpack("args", call.structure.children[0], positions)
            self._unpack("kwargs", call.structure.children[1], positions)
            for position, leaf in enumerate(call.leaves):
                self._guard_leaf(position, leaf)
            if len(call.arrays) > MAX_PAIRED:
                self._leave_if(f"len({{{listed(f'id(x{k})' for k in call.arrays.values())}}}) < {len(call.arrays)}")
            if self._written:
                self._guard_writes()
            self._leave_if(f"not {name(state)}.holds()")
            self._read_captured(sorted(k for k in root.live if k < 0))
            self._stages(root)
        self.add(*[f"{name(give_back)}(taken)"] * draws, f"return {name(otherwise)}(args, kwargs, miss)")
        return self.function("*args, **kwargs")

    def _leaf(self, variable: int) -> str:
        return f"x{self._call.arrays[id(self._call.memories[variable].members[0].array)]}"

    def _cell(self, variable: int) -> str:
        return self.name(self._state.captured[variable]._cell)

    def _leave_if(self, condition: str) -> None:
        self.add(f"if {condition}: break")

    def _unpack(self, container: str, structure: Structure | None, positions: Iterator[int]) -> None:
        assert structure is not None
        kind, keys, children, exact_keys = structure
        if container not in ("args", "kwargs"):
            self._leave_if(f"type({container}) is not {self.name(kind)}")
        if issubclass(kind, tuple) and kind.__dictoffset__:
            self._leave_if(f"{container}.__dict__")
        if not children:
            self._leave_if(container)
            return
        self._leave_if(
            f"len({container}) != {len(children)}" if keys is None else f"(*{container},) != {self.name(keys)}"
        )
        if exact_keys:
            self._leave_if(f"not {self.name(are_same)}({container}, {self.name(keys)})")
        names = [f"{container}_{k}" for k in range(len(children))]
        start = len(self.lines)
        self.add("")
        for k, child in enumerate(children):
            if child is None:
                names[k] = f"x{next(positions)}"
            else:
                self._unpack(names[k], child, positions)
        self.lines[start] += f"{listed(names)}= {container}{'' if keys is None else '.values()'}"

    def _guard_leaf(self, position: int, leaf: Any) -> None:
        x, name = f"x{position}", self.name
        changing = {position: variable for variable, position in self._inputs.numbers.items()}
        if position in changing:
            self._leave_if(f"type({x}) is not {name(type(leaf))}")
            self.add(f"v{changing[position]} = {x}")
        elif not is_array(leaf):
            self._leave_if(f"{x} is not {name(leaf)} and not {name(is_same)}({x}, {name(leaf)})")
        else:
            self._guard_array(position, leaf)

    def _guard_array(self, position: int, leaf: Any) -> None:
        """Arguments may overlap while none is written, but not be one object, or lie in captured memory."""
        x, call, state = f"x{position}", self._call, self._state
        variable = next((k for k, memory in enumerate(call.memories) if memory.members[0].array is leaf), None)
        require(variable is not None and call.arrays[id(leaf)] == position)
        assert variable is not None
        memory = call.memories[variable]
        require(len(memory.members) == 1 and memory.shape == leaf.shape)
        require(not is_unreached(leaf) and memory.cell not in state.cells and id(leaf) not in state.arrays)
        self._read_argument(x, variable, leaf)
        tests = [f"{x}._cell in {self.name(state.cells)}"] if isinstance(leaf, Array) and state.cells else []
        if len(call.arrays) <= MAX_PAIRED:
            tests += [f"{x} is x{earlier}" for earlier in call.arrays.values() if earlier < position]
        if tests:
            self._leave_if(" or ".join(tests))

    def _before_writes(self, effect: outcome.Effect) -> Iterator[str]:
        cells = (self._cell(old) for old, _ in effect.writes if old < 0)
        return (f"if {cell}.exports: {cell}.before_write()" for cell in cells)

    def _deliver(self, stage: Stage, effect: outcome.Effect) -> None:
        structure, recipes, _ = template = effect.template
        count = len(self._call.leaves)
        require(
            not any(type(x) is outcome.Within or (type(x) is outcome.Given and x.position >= count) for x in recipes)
        )
        self.add(f"{self.name(self._pacing)}.replays += 1")
        results = listed(f"r{k}" for k in range(len(recipes)))
        if not all(self._result(f"r{k}", recipe, template) for k, recipe in enumerate(recipes)):
            values, given = self._table(stage, template.variables), listed(f"x{k}" for k in range(count))
            self.add(f"return {self._builder(template)}({values}, {self._call.wants_numpy}, ({given}), {{}})")
        elif structure.is_leaf():
            self.add("return r0")
        elif structure.type is tuple and structure.num_nodes == len(recipes) + 1:
            self.add(f"return ({results})")
        else:
            self.add(f"return {self.name(structure.unflatten)}(({results}))")

    def _result(self, r: str, recipe: outcome.Recipe, template: outcome.Template) -> bool:
        """Write the code for a result, if it is of a usual kind."""
        name, numpy = self.name, self._call.wants_numpy
        match recipe:
            case outcome.Same(value) if not (numpy and isinstance(value, Array)):
                self.add(f"{r} = {name(value)}")
            case outcome.Given(position):
                self.add(f"{r} = x{position}")
            case outcome.Computed(variable):
                self.add(f"{r} = v{variable}")
            case outcome.Fresh(is_owner=True, is_plain=True):
                return self._fresh(r, recipe, template)
            case _:
                return False
        return True

    # What differs between devices

    @abstractmethod
    def _guard_mode(self, root: Stage) -> None: ...

    def _among_threads(self, root: Stage) -> AbstractContextManager[None]:
        """What the replay runs inside, if it keeps out the threads that write other parts of an array."""
        return nullcontext()

    @abstractmethod
    def _read_argument(self, x: str, variable: int, leaf: Any) -> None:
        """Leave unless `x` is like the leaf, and give the variable its value."""

    @abstractmethod
    def _guard_writes(self) -> None:
        """Some arguments are written, so nothing else may see their memory."""

    @abstractmethod
    def _read_captured(self, variables: Sequence[int]) -> None: ...

    @abstractmethod
    def _fresh(self, r: str, recipe: outcome.Fresh, template: outcome.Template) -> bool:
        """`_result`, for a new array that is all of its variable."""

    def _builder(self, template: outcome.Template) -> str:
        return self.name(template.build)
