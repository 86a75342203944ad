"""A tree as one generated function, which runs in place of the user's. Nothing changes until the last check has passed.

The general form takes a `Call` that has been keyed. The direct form is the same code behind its own guards, for
contiguous arguments on the CPU: it takes the user's arguments, and reads and writes their memory with no calls between.
"""

from __future__ import annotations

from _thread import _count as count_other_threads
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import STALE, is_unreached, meet, peek, view_of
from ndfuse._array.cell import ALONE
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import alone_with, host_if_like
from ndfuse._backends.cpu.memory import POOLED_FROM, HostBuffer
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import BFLOAT16
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import is_lazy_on_cpu_by_default
from ndfuse._ir.threads import JOINABLE
from ndfuse._runtime import profile
from ndfuse._transforms.compile import outcome
from ndfuse._transforms.compile.arguments import Inputs, Structure, is_array
from ndfuse._transforms.compile.callback import callback
from ndfuse._transforms.compile.decisions import Observation, Test
from ndfuse._transforms.compile.guards import are_same, is_same, value_key
from ndfuse._transforms.compile.memory import Memory, Snapshot, host_array
from ndfuse._transforms.compile.pacing import Pacing
from ndfuse._transforms.compile.recording import give_back
from ndfuse._transforms.compile.source import Source, listed
from ndfuse._transforms.compile.tree import Stage, stages_of

MAX_LEAVES = 1024
MAX_PAIRED = 6  # arrays, of which each pair may get a guard


class Miss(NamedTuple):
    """Why a replay stopped, having changed nothing. With no reason, it met an error that the function should raise."""

    reason: str | None


def general_replay(root: Stage, inputs: Inputs) -> Callable[[Inputs], Any]:
    """The function that gives a call's result, or a `Miss`."""
    return _Writer(inputs).general(root)


def direct_replay(
    root: Stage, inputs: Inputs, pacing: Pacing, otherwise: Callable[..., Any]
) -> Callable[..., Any] | None:
    """The function for calls like this one, if it is covered. `otherwise` gets the arguments and any `Miss`."""
    try:
        return _DirectWriter(inputs).direct(root, pacing, otherwise)
    except _Uncovered:
        return None


def _write_all(writes: list[tuple[Memory, Any]]) -> None:
    """They are not in the function's order, so after an interrupt either all are done or none is."""
    for memory, _ in writes:
        memory.before_write()
    try:
        _take_each(writes)
    finally:
        _take_each(writes)


def _take_each(left: list[tuple[Memory, Any]]) -> None:
    while left:
        memory, value = left[-1]
        memory.write(value)
        left.pop()


def _call_back_midway(effect: outcome.Effect, arguments: Any, inputs: Inputs) -> None:
    """The rest of the function has been computed already, so it is an error if the callback changes what that used."""
    assert effect.callback is not None
    snapshots = [Snapshot(x.array) for k in effect.later_inputs for x in inputs[k].members]
    snapshots += map(Snapshot, effect.later_operands)
    callback(effect.callback, *arguments[0], **arguments[1])
    if not inputs.state.holds():
        what = f"`{inputs.state.changed_place()}`"
    elif changed := [x.array for x in snapshots if x.has_changed()]:
        what = f"an array of shape {changed[0].shape}"
    else:
        return
    raise TraceError(
        f"compile(strict=True): a callback changed {what}, which the function goes on to use; "
        "leave out `strict`, or change it outside"
    )


class _Writer(Source):
    """Variable `k` is `v{k}`, or `c{-k}` if it is captured. To `break` is to miss."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._inputs, self._call, self._state = inputs, inputs.call, inputs.state

    def general(self, root: Stage) -> Callable[..., Any]:
        captured = {k: self._state.captured[k] for k in sorted(root.live) if k < 0}
        self.add(f"taken, miss = [], {self.name(Miss(None))}")
        with self.block("while True"):
            self._may_fail(
                [
                    f"{self.name(evaluate_arrays)}({self.name(list(captured.values()))})",
                    *(f"{_v(k)} = inputs[{k}].read()" for k in (*captured, *range(len(self._call.memories)))),
                    *(f"{_v(k)} = inputs.call.leaves[{position}]" for k, position in self._inputs.numbers.items()),
                ]
            )
            self._stages(root)
        self.add(f"{self.name(give_back)}(taken)", "return miss")
        return self.function("inputs")

    def _stages(self, root: Stage) -> None:
        """They come one after another, and not nested, since Python limits the depth of its blocks."""
        numbers = {stage: k for k, stage in enumerate(stages_of(root))}
        self._stage(root, numbers)
        for parent in numbers:
            for child in parent.children.values():
                with self.block(f"if at == {numbers[child]}"):
                    dead = {*parent.stores, *parent.live}.difference(child.live, range(len(self._call.memories)))
                    self.add(*(f"{_v(k)} = None" for k in sorted(dead)))
                    self._stage(child, numbers)

    def _stage(self, stage: Stage, numbers: dict[Stage, int]) -> None:
        leg, name = stage.leg, self.name
        for stream_in_use, words, key, counter in leg.draws:
            self._miss_if(f"(stream := {name(stream_in_use)}()) is None", "a generator now draws NumPy's numbers")
            self.add(f"v{key}, v{counter} = stream.take({words})", f"taken.append((stream, v{counter}, {words}))")
        self._may_fail([f"v{k} = {name(f)}({listed(self._values(stage, x))})" for f, x, k in leg.arithmetic])
        if stage.segment and stage.segment.overwrites:
            self._write_in_place(stage)
        elif stage.segment:
            lines = [*self._execution(stage, "[]"), *self._outputs(stage)]
            self._may_fail(lines) if stage.segment.can_fail else self.add(*lines)
        for effect in stage.effects:
            if not (stage.segment and stage.segment.overwrites):
                self.add(*self._before_writes(effect), *self._writes(effect))
            self._deliver(stage, effect)
        if stage.children:
            children = {answer: numbers[child] for answer, child in stage.children.items()}
            self._answer(stage)
            self.add(f"at = {name(children)}.get(answer)")
            self._miss_if("at is None", f"{leg.decision and leg.decision.line} got a new answer")

    def _miss_if(self, condition: str, reason: str) -> None:
        self.add(f"if {condition}: miss = {self.name(Miss(reason))}; break")

    def _answer(self, stage: Stage) -> None:
        match decision := stage.leg.decision:
            case None:  # the stage only makes the checks that must come before writes in place
                self.add("answer = None")
            case Observation((variable,)):
                self.add(f"answer = {_v(variable)}.tobytes()")
            case Test((variable,)):
                self.add(f"answer = {self.name(value_key)}({_v(variable)})")
            case _:
                results = (f"v{k} = found[{k}]" for k in getattr(decision, "results", ()))
                self.add(f"found = {self._table(stage, decision.needs)}")
                self._may_fail([f"answer = {self.name(decision.answer)}(found)", *results])

    def _values(self, stage: Stage, variables: Sequence[int]) -> list[str]:
        return [self.name(stage.constants[k]) if k in stage.constants else _v(k) for k in variables]

    def _table(self, stage: Stage, variables: Sequence[int]) -> str:
        return f"{{{listed(f'{k}: {x}' for k, x in zip(variables, self._values(stage, variables), strict=True))}}}"

    def _may_fail(self, lines: Sequence[str]) -> None:
        """An error is left to the function itself, which raises it at the user's line."""
        if lines:
            with self.block("try"):
                self.add(*lines)
            self.add("except MemoryError: raise", f"except Exception: miss = {self.name(Miss(None))}; break")

    def _write_in_place(self, stage: Stage) -> None:
        """Once the segment has ended some writes are done, and so the others must follow, whatever is raised."""
        (effect,), segment = stage.effects, stage.segment
        assert segment is not None
        self.add(*self._before_writes(effect), *self._writable([stage.reads[k] for k in segment.overwrites]))
        writes = [*self._outputs(stage), *self._writes(effect)]
        self.add("finished = []")
        with self.block("try"):
            self.add(*self._execution(stage, "finished"), *writes)
        with self.block("except BaseException as error"):
            with self.block(f"if finished == {self.name(segment.all_finished)}"):
                self.add(*writes, "raise")
            self.add("if isinstance(error, MemoryError) or not isinstance(error, Exception): raise")
            self.add(f"miss = {self.name(Miss(None))}; break")

    # How memory is reached

    def _execution(self, stage: Stage, finished: str) -> list[str]:
        arguments = listed(self._values(stage, stage.reads))
        return ["buffers = {}", f"{self.name(stage.segment)}.start([{arguments}], buffers, {finished})"]

    def _outputs(self, stage: Stage) -> list[str]:
        return [f"[{listed(map(_v, stage.stores))}] = {self.name(stage.segment)}.outputs(buffers)"]

    def _writable(self, variables: Sequence[int]) -> Iterator[str]:
        return (f"{_v(k)} = inputs[{k}].writable()" for k in variables)

    def _before_writes(self, effect: outcome.Effect) -> Iterator[str]:
        return (f"inputs[{old}].before_write()" for old, _ in effect.writes)

    def _writes(self, effect: outcome.Effect) -> Iterator[str]:
        if effect.writes:
            yield f"{self.name(_write_all)}([{listed(f'(inputs[{old}], v{new})' for old, new in effect.writes)}])"

    def _deliver(self, stage: Stage, effect: outcome.Effect) -> None:
        values, name = self._table(stage, effect.template.variables), self.name
        self.add(
            f"result = {name(effect.template.build)}({values}, {self._call.wants_numpy}, inputs.call.given, inputs)"
        )
        if effect.callback is None:
            self.add("return result")
        elif effect.is_followed:
            self.add(f"{name(_call_back_midway)}({name(effect)}, result, inputs)")
        else:
            self.add(f"{name(callback)}({name(effect.callback)}, *result[0], **result[1])")


def _v(variable: int) -> str:
    return f"v{variable}" if variable >= 0 else f"c{-variable}"


class _Uncovered(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Uncovered


def _is_plain_value(x: Array) -> bool:
    """Whether an array is on the host, and its elements are all that there is to know of it."""
    return x.device is CPU and not is_unreached(x) and not (JOINABLE and meet(x))


class _DirectWriter(_Writer):
    """Leaf `k` of the arguments is `x{k}`. To `break` with no `miss` is to leave for the general form."""

    def direct(self, root: Stage, pacing: Pacing, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        call, state, name, stages = self._call, self._state, self.name, stages_of(root)
        _require(call.structure and len(call.leaves) <= MAX_LEAVES and all(len(x.effects) <= 1 for x in stages))
        assert call.structure is not None
        self._pacing = pacing
        self._written = {old for stage in stages for effect in stage.effects for old, _ in effect.writes if old >= 0}
        # A large array of ours takes its new value's memory, to spare a copy.
        arrays = {k: call.memories[k].members[0].array for k in self._written}
        self._moving = {k: self._leaf(k) for k, x in arrays.items() if isinstance(x, Array) and x.nbytes >= POOLED_FROM}
        _require(all(call.memories[k].cell for k in self._moving))
        draws = any(stage.leg.draws for stage in stages)
        self.add("miss = None", *["taken = []"] * draws)
        with self.block("while True"):
            self._leave_if(f"not {name(is_lazy_on_cpu_by_default)}() or {name(profile.ACTIVE)}")
            if self._written or root.partly_written:
                self._leave_if(f"{name(count_other_threads)}()")
            positions = iter(range(len(call.leaves)))
            self._unpack("args", call.structure.children[0], positions)
            self._unpack("kwargs", call.structure.children[1], positions)
            for position, leaf in enumerate(call.leaves):
                self._guard_leaf(position, leaf)
            if len(call.arrays) > MAX_PAIRED:
                self._leave_if(f"len({{{listed(f'id(x{k})' for k in call.arrays.values())}}}) < {len(call.arrays)}")
            self._guard_writes()
            self._leave_if(f"not {name(state)}.holds()")
            for k in sorted(k for k in root.live if k < 0):
                self.add(f"{_v(k)} = {self._cell(k)}.host", f"if {_v(k)} is None: break")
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
        x, name, call, state = f"x{position}", self.name, self._call, self._state
        variable = next((k for k, memory in enumerate(call.memories) if memory.members[0].array is leaf), None)
        _require(variable is not None and call.arrays[id(leaf)] == position and leaf.dtype != BFLOAT16)
        assert variable is not None
        memory, host, v = call.memories[variable], host_array(leaf), f"v{variable}"
        _require(len(memory.members) == 1 and memory.shape == host.shape and host.flags.c_contiguous)
        _require(not is_unreached(leaf) and memory.cell not in state.cells and id(leaf) not in state.arrays)
        if type(leaf) is Array and variable not in self._moving:
            self.add(f"{v} = {name(host_if_like)}({x}, {name(host.dtype)}, {host.shape}, {host.strides})")
            with self.block(f"if {v} is None"):
                self._read_array(x, variable, leaf, host)
        else:
            self._read_array(x, variable, leaf, host)
        tests = [f"{x}._cell in {name(state.cells)}"] if isinstance(leaf, Array) and state.cells else []
        if len(call.arrays) <= MAX_PAIRED:
            tests += [f"{x} is x{earlier}" for earlier in call.arrays.values() if earlier < position]
        if state.ndarrays:
            tests.append(
                f"{name(state.overlaps)}({v})" if variable in self._written else f"id({x}) in {name(state.ndarrays)}"
            )
        if tests:
            self._leave_if(" or ".join(tests))

    def _read_array(self, x: str, variable: int, leaf: Any, host: Any) -> None:
        v, name = f"v{variable}", self.name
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
        if isinstance(leaf, Scalar | np.generic):
            self.add(f"{v} = {name(np.asarray)}({v})")
        order = f"{v}.strides != {host.strides}" if isinstance(leaf, Array) else f"not {v}.flags.carray"
        self._leave_if(f"{v}.shape != {host.shape} or {v}.dtype is not {name(host.dtype)} or {order}")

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
            tests.append(f"not v{variable}.flags.writeable")
            if isinstance(self._call.memories[variable].members[0].array, Array):
                tests.append(f"{self._leaf(variable)}._cell.node is not None")
        self._leave_if(" or ".join(tests))

    def _execution(self, stage: Stage, finished: str) -> list[str]:
        """`Segment.start` and `Segment.check`, without their loops."""
        arguments, name, segment = self._values(stage, stage.reads), self.name, stage.segment
        assert segment is not None
        launched = {place: stage.reads[k] for k, place in segment.launched.items()}
        known = {place: stage.constants[k] for place, k in launched.items() if k in stage.constants}
        numbers = name(segment.constants | known)
        if changing := listed(f"{place}: v{k}" for place, k in launched.items() if place not in known):
            numbers += f" | {{{changing}}}"
        given = listed(f"{place}: {name(HostBuffer)}({arguments[k]})" for k, place in segment.arrays.items())
        lines = [f"buffers, numbers = {{{given}}}, {numbers}"]
        lines += [f"{name(command.run)}(buffers, numbers, {finished})" for command in segment.executable.prepare()]
        return lines + [f"{name(segment.check)}(buffers)"] * bool(segment.conditions)

    def _outputs(self, stage: Stage) -> list[str]:
        assert stage.segment is not None
        return [f"v{k} = buffers[{place}].host" for k, place in zip(stage.stores, stage.segment.results, strict=True)]

    def _writable(self, variables: Sequence[int]) -> Iterator[str]:
        return (f"{_v(k)} = {self._cell(k)}.writable()" for k in variables if k < 0)

    def _before_writes(self, effect: outcome.Effect) -> Iterator[str]:
        return (
            f"if {self._cell(old)}.exports: {self._cell(old)}.before_write()" for old, _ in effect.writes if old < 0
        )

    def _writes(self, effect: outcome.Effect) -> Iterator[str]:
        """These lines have no call and no loop, which are the only places where Python takes an interrupt."""
        for old, new in effect.writes:
            if x := self._moving.get(old):
                yield f"{x}._cell.host, {x}._host, {x}._stamp = v{new}, None, {self.name(STALE)}"
            elif old >= 0:
                yield f"v{old}[...] = v{new}"
            else:
                yield f"{self._cell(old)}.node, {self._cell(old)}.host = None, v{new}"

    def _deliver(self, stage: Stage, effect: outcome.Effect) -> None:
        structure, recipes, _ = template = effect.template
        count = len(self._call.leaves)
        _require(
            not any(type(x) is outcome.Within or (type(x) is outcome.Given and x.position >= count) for x in recipes)
        )
        self.add(f"{self.name(self._pacing)}.replays += 1")
        results = listed(f"r{k}" for k in range(len(recipes)))
        if not all(self._result(f"r{k}", recipe, template) for k, recipe in enumerate(recipes)):
            values, given = self._table(stage, template.variables), listed(f"x{k}" for k in range(count))
            self.add(f"return {self.name(template.build)}({values}, {self._call.wants_numpy}, ({given}), {{}})")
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
            case outcome.Fresh(variable, view, is_scalar, True, is_plain) if is_plain and view.dtype != BFLOAT16:
                value = f"v{variable}[()]" if is_scalar else f"v{variable}"
                numpy = numpy or variable in template.numpy_variables
                self.add(f"{r} = {value}" if numpy else f"{r} = {name(alone_with)}({value})")
            case _:
                return False
        return True
