"""A tree as one generated function, guards included. It hands every other call to the general path.

It covers arguments whose arrays are contiguous, and results that are not views of those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import STALE, is_unreached, meet, peek, view_of
from ndfuse._array.cell import ALONE
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import alone_with
from ndfuse._backends.cpu.memory import POOLED_FROM, HostBuffer
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import BFLOAT16
from ndfuse._core.mode import DEFAULT_MODE, current_mode
from ndfuse._ir.threads import JOINABLE
from ndfuse._runtime import profile
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Call, Structure, is_array
from ndfuse._transforms.compile.decisions import Observation, Search, Test
from ndfuse._transforms.compile.guards import is_same, value_key
from ndfuse._transforms.compile.memory import host_array
from ndfuse._transforms.compile.reach import Reach
from ndfuse._transforms.compile.recording import give_back
from ndfuse._transforms.compile.replay import Inputs
from ndfuse._transforms.compile.segment import Segment
from ndfuse._transforms.compile.source import Source, listed
from ndfuse._transforms.compile.tree import Stage

MAX_STAGES = 48
MAX_LEAVES = 1024
MAX_PAIRED = 6  # arrays, of which each pair may get a guard


class Counter:
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


class _Uncovered(Exception):
    pass


def fast_path(
    root: Stage, call: Call, inputs: Inputs, reach: Reach, replays: Counter, general: Callable[..., Any]
) -> Callable[..., Any] | None:
    """The function for calls like this one, which has just been replayed, or None if it is not covered."""
    try:
        return _Writer(call, inputs, reach, replays).written(root, general)
    except _Uncovered:
        return None


def _require(condition: object) -> None:
    if not condition:
        raise _Uncovered


def _is_plain_value(x: Array) -> bool:
    """Whether an array is on the host, and its elements are all that there is to know of it."""
    return x.device is CPU and not is_unreached(x) and not (JOINABLE and meet(x))


class _Writer(Source):
    """Leaf `k` of the arguments is `x{k}`, and variable `k` is `v{k}`. To `break` is to leave for the general path."""

    def __init__(self, call: Call, inputs: Inputs, reach: Reach, replays: Counter) -> None:
        super().__init__()
        self._call, self._inputs, self._reach, self._replays = call, inputs, reach, replays
        self._variables = {id(memory.members[0].array): k for k, memory in enumerate(call.memories)}
        self._written: set[int] = set()  # the variables of arguments
        self._moving: dict[int, str] = {}  # those that take their new values' memory, to spare a copy

    def written(self, root: Stage, general: Callable[..., Any]) -> Callable[..., Any]:
        call, name = self._call, self.name
        _require(call.structure and len(call.leaves) <= MAX_LEAVES)
        assert call.structure is not None
        stages = [root]
        for stage in stages:
            stages += stage.children.values()
            _require(len(stages) <= MAX_STAGES)
        self._find_writes(stages)
        draws = any(stage.leg.draws for stage in stages)
        self.add(*["taken = []"] * draws)
        with self.block("while True"):
            mode = name(DEFAULT_MODE)
            self._leave_if(f"{name(current_mode)}() is not {mode} or {name(profile.ACTIVE)}")
            self._leave_if(f"not {mode}.lazy or {mode}.device is not {name(CPU)}")
            positions = iter(range(len(call.leaves)))
            self._unpack("args", call.structure.children[0], positions)
            self._unpack("kwargs", call.structure.children[1], positions)
            for position, leaf in enumerate(call.leaves):
                self._guard_leaf(position, leaf)
            if len(call.arrays) > MAX_PAIRED:
                self._leave_if(f"len({{{listed(f'id(x{k})' for k in call.arrays.values())}}}) < {len(call.arrays)}")
            self._guard_writes()
            if self._reach.guards:
                self._leave_if(f"not {name(self._reach)}.holds()")
            for k in sorted(root.live):
                if k >= self._inputs.first_captured:
                    cell = name(self._inputs.captured(k)._cell)
                    self.add(f"v{k} = {cell}.host", f"if v{k} is None: break")
            self._stage(root)
        self.add(*[f"{name(give_back)}(taken)"] * draws, f"return {name(general)}(*args, **kwargs)")
        return self.function("*args, **kwargs")

    def _find_writes(self, stages: list[Stage]) -> None:
        call, effects = self._call, (effect for stage in stages for effect in stage.effects)
        self._written.update(old for effect in effects for old, _ in effect.writes if old < len(call.memories))
        for variable in self._written:
            memory = call.memories[variable]
            if (x := memory.members[0].array).nbytes >= POOLED_FROM:
                _require(memory.cell is not None)
                self._moving[variable] = f"x{call.arrays[id(x)]}"

    def _leave_if(self, condition: str) -> None:
        self.add(f"if {condition}: break")

    def _unpack(self, container: str, structure: Structure | None, positions: Iterator[int]) -> None:
        assert structure is not None
        kind, keys, children = structure
        if container not in ("args", "kwargs"):
            self._leave_if(f"type({container}) is not {self.name(kind)}")
        if not children:
            self._leave_if(container)
            return
        self._leave_if(
            f"len({container}) != {len(children)}" if keys is None else f"(*{container},) != {self.name(keys)}"
        )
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
        x, name, call = f"x{position}", self.name, self._call
        variable = self._variables.get(id(leaf))
        _require(variable is not None and call.arrays[id(leaf)] == position and leaf.dtype != BFLOAT16)
        assert variable is not None
        memory, host, v = call.memories[variable], host_array(leaf), f"v{variable}"
        _require(len(memory.members) == 1 and memory.shape == host.shape and host.flags.c_contiguous)
        _require(not is_unreached(leaf) and memory.cell not in self._reach.cells and not self._reach.has(leaf))
        self._leave_if(f"type({x}) is not {name(type(leaf))}")
        if variable in self._moving:
            self._leave_if(f"{name(view_of)}({x}) != {name(view_of(leaf))} or {x}._cell.node is not None")
            self.add(f"{v} = {x}._cell.host")
            self._leave_if(f"{v} is None")
        elif isinstance(leaf, Array):
            self.add(f"if {x}._stamp is {x}._cell.host: {v} = {x}._host")
            self.add(f"elif {name(_is_plain_value)}({x}): {v} = {name(peek)}({x})", "else: break")
        else:
            self.add(f"{v} = {x}")
        if isinstance(leaf, Array) and self._reach.cells:
            self._leave_if(f"{x}._cell in {name(self._reach.cells)}")
        if isinstance(leaf, Scalar | np.generic):
            self.add(f"{v} = {name(np.asarray)}({v})")
        tests = [f"{v}.shape != {host.shape}", f"{v}.dtype is not {name(host.dtype)}"]
        tests += [f"{v}.strides != {host.strides}" if isinstance(leaf, Array) else f"not {v}.flags.carray"]
        if len(call.arrays) <= MAX_PAIRED:
            tests += [f"{x} is x{earlier}" for earlier in call.arrays.values() if earlier < position]
        self._leave_if(" or ".join(tests))

    def _guard_writes(self) -> None:
        """An argument may be written where it lies, so nothing else may see that memory."""
        if not self._written:
            return
        leaves, positions = self._call.leaves, self._call.arrays.values()
        _require(len(positions) <= MAX_PAIRED)
        ours = [f"x{k}._cell" for k in positions if isinstance(leaves[k], Array)]
        tests = [f"{cell}.shared" for cell in ours]
        tests += [f"{a} is {b} is not {self.name(ALONE)}" for a, b in combinations(ours, 2)]
        if len(foreign := [k for k in positions if isinstance(leaves[k], np.ndarray)]) > 1:
            tests += [f"x{k}.base is not None" for k in foreign]
        for variable in self._written:
            x = self._call.memories[variable].members[0].array
            tests.append(f"not v{variable}.flags.writeable")
            if isinstance(x, Array):
                tests.append(f"x{self._call.arrays[id(x)]}._cell.node is not None")
        self._leave_if(" or ".join(tests))

    def _stage(self, stage: Stage) -> None:
        leg, name = stage.leg, self.name
        for stream_in_use, words, key, counter in leg.draws:
            self._leave_if(f"(stream := {name(stream_in_use)}()) is None")
            self.add(f"v{key}, v{counter} = stream.take({words})", f"taken.append((stream, v{counter}, {words}))")
        self._may_fail(
            [f"v{k} = {name(f)}({listed(self._values(stage, operands))})" for f, operands, k in leg.arithmetic]
        )
        if stage.segment and stage.segment.overwrites:
            self._write_in_place(stage, stage.segment)
        else:
            if stage.segment:
                lines = [*self._execution(stage, stage.segment, "[]"), *self._outputs(stage, stage.segment)]
                self._may_fail(lines) if stage.segment.can_fail else self.add(*lines)
            self._before_writes(stage)
            self.add(*self._writes(stage))
        if stage.effects:
            self._finish(stage)
            return
        self._answer(stage)
        for answer, child in stage.children.items():
            with self.block(f"if answer == {name(answer)}"):
                self._stage(child)
        self.add("break")

    def _answer(self, stage: Stage) -> None:
        match decision := stage.leg.decision:
            case Observation((variable,)):
                self.add(f"answer = v{variable}.tobytes()")
            case Test((variable,)):
                self.add(f"answer = {self.name(value_key)}(v{variable})")
            case Search(needs, results=results):
                operands = zip(needs, self._values(stage, needs), strict=True)
                self.add(f"found = {{{listed(f'{k}: {value}' for k, value in operands)}}}")
                with self.block("try"):
                    self.add(f"answer = {self.name(decision.answer)}(found)", *(f"v{k} = found[{k}]" for k in results))
                self.add("except MemoryError: raise", "except Exception: break")
            case None:  # the stage only makes the checks that must come before writes in place
                self.add("answer = None")

    def _values(self, stage: Stage, variables: Sequence[int]) -> list[str]:
        return [self.name(stage.constants[k]) if k in stage.constants else f"v{k}" for k in variables]

    def _may_fail(self, lines: Sequence[str], unless: str = "") -> None:
        """An error is left to the general path, where the function itself raises it."""
        if lines:
            with self.block("try"):
                self.add(*lines)
            self.add("except MemoryError: raise")
            with self.block("except Exception"):
                self.add(*[f"if {unless}: raise"] * bool(unless), "break")

    def _execution(self, stage: Stage, segment: Segment, finished: str) -> list[str]:
        """`Segment.start` and `Segment.check`, without their loops."""
        arguments, name = self._values(stage, stage.reads), self.name
        launched = {place: stage.reads[k] for k, place in segment.launched.items()}
        known = {place: stage.constants[k] for place, k in launched.items() if k in stage.constants}
        numbers = name(segment.constants | known)
        if changing := listed(f"{place}: v{k}" for place, k in launched.items() if place not in known):
            numbers += f" | {{{changing}}}"
        given = listed(f"{place}: {name(HostBuffer)}({arguments[k]})" for k, place in segment.arrays.items())
        lines = [f"buffers, numbers = {{{given}}}, {numbers}"]
        lines += [f"{name(command.run)}(buffers, numbers, {finished})" for command in segment.executable.prepare()]
        return lines + [f"{name(segment.check)}(buffers)"] * bool(segment.conditions)

    def _outputs(self, stage: Stage, segment: Segment) -> list[str]:
        return [f"v{k} = buffers[{place}].host" for k, place in zip(stage.stores, segment.results, strict=True)]

    def _write_in_place(self, stage: Stage, segment: Segment) -> None:
        """Once the segment has ended some writes are done, and so the others must follow, whatever is raised."""
        self._before_writes(stage)
        for k in {stage.reads[position] for position in segment.overwrites}.difference(self._moving):
            self.add(f"v{k} = {self.name(self._inputs.captured(k)._cell)}.writable()")
        self.add("finished = []")
        has_ended = f"finished == {self.name(segment.all_finished)}"
        self._may_fail(self._execution(stage, segment, "finished"), unless=has_ended)
        with self.block("finally"), self.block(f"if {has_ended}"):
            self.add(*self._outputs(stage, segment), *self._writes(stage))

    def _before_writes(self, stage: Stage) -> None:
        for old, _ in stage.effects[0].writes if stage.effects else ():
            if old >= self._inputs.first_captured:
                cell = self.name(self._inputs.captured(old)._cell)
                self.add(f"if {cell}.exports: {cell}.before_write()")

    def _writes(self, stage: Stage) -> Iterator[str]:
        """These lines have no call and no loop, which are the only places where Python takes an interrupt."""
        for old, new in stage.effects[0].writes if stage.effects else ():
            if x := self._moving.get(old):
                yield f"{x}._cell.host, {x}._host, {x}._stamp = v{new}, None, {self.name(STALE)}"
            elif old < self._inputs.first_captured:
                yield f"v{old}[...] = v{new}"
            else:
                cell = self.name(self._inputs.captured(old)._cell)
                yield f"{cell}.node, {cell}.host = None, v{new}"

    def _finish(self, stage: Stage) -> None:
        _require(len(stage.effects) == 1)
        ((_, _, template),) = stage.effects
        structure, recipes = template
        _require(not any(isinstance(recipe, outcome.Within) for recipe in recipes))
        self.add(f"{self.name(self._replays)}.count += 1")
        if not all(self._result(f"r{k}", recipe) for k, recipe in enumerate(recipes)):
            values = listed(f"{k}: v{k}" for k in template.variables)
            given = listed(f"x{k}" for k in range(len(self._call.leaves)))
            self.add(f"return {self.name(template.build)}({{{values}}}, {self._call.wants_numpy}, ({given}), {{}})")
            return
        results = listed(f"r{k}" for k in range(len(recipes)))
        if structure.is_leaf():
            self.add("return r0")
        elif structure.type is tuple and structure.num_nodes == len(recipes) + 1:
            self.add(f"return ({results})")
        else:
            self.add(f"return {self.name(structure.unflatten)}(({results}))")

    def _result(self, r: str, recipe: outcome.Recipe) -> bool:
        """Write the code for a result, if it is of a usual kind."""
        name, numpy = self.name, self._call.wants_numpy
        match recipe:
            case outcome.Same(value) if not (numpy and isinstance(value, Array)):
                self.add(f"{r} = {name(value)}")
            case outcome.Given(position):
                self.add(f"{r} = x{position}")
            case outcome.Computed(variable):
                self.add(f"{r} = v{variable}")
            case outcome.Repeated(earlier):
                self.add(f"{r} = r{earlier}")
            case outcome.Fresh(variable, view, is_scalar, True, is_plain) if is_plain and view.dtype != BFLOAT16:
                value = f"v{variable}[()]" if is_scalar else f"v{variable}"
                if numpy:
                    self.add(f"{r} = {value}")
                    return True
                self.add(f"{r} = {name(alone_with)}({value})")
            case _:
                return False
        return True
