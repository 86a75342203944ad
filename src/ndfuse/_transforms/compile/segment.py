"""A `Function` planned once, to be run many times from host memory, without nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from ndfuse._backends.cpu.launch import CpuLaunch
from ndfuse._backends.cpu.memory import POOLED_FROM, HostBuffer
from ndfuse._compiler.memory import Task
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import changed_mode, silently
from ndfuse._ir import nodes
from ndfuse._ir.bind import evaluated, keeper
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT
from ndfuse._ir.program import linearize
from ndfuse._runtime import profile
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.evaluate import EVALUATING
from ndfuse._runtime.executable import MAX_PLANS, executable_for
from ndfuse._runtime.reference import owned
from ndfuse._runtime.sequenced import SequencedPlan, sequenced
from ndfuse._transforms.compile.source import Source, listed

_NO_DATA = HostBuffer(np.empty(0))


class Segment:
    """Call it with a NumPy array or scalar for each argument, to get a list of new C-contiguous arrays.

    `numbers` are the positions of real 0-d arguments that become launch arguments. `overwrites` pairs arguments with
    the outputs that may take over their memory. No other argument is written, and no two results share memory.
    """

    def __init__(
        self, function: Function, numbers: frozenset[int] = frozenset(), overwrites: tuple[tuple[int, int], ...] = ()
    ) -> None:
        self.function, self.numbers = function, numbers
        self.overwrites = dict(overwrites)
        self._plan()
        while unsafe := [k for k in self.overwrites if not self._overwrites_safely(k)]:
            self.overwrites = {k: output for k, output in self.overwrites.items() if k not in unsafe}
            self._plan()

    def _plan(self) -> None:
        function = self.function
        # Numbers enter as inputs, and become constants only in the program, so that no rewrite relies on a value.
        arguments = [evaluated(_NO_DATA, *spec) for spec in function.specs[: function.arity]]
        kept = keeper([x for k, x in enumerate(arguments) if k not in self.overwrites])
        with changed_mode(recorders=()):
            results = _results(function, arguments)
        program, members = linearize(results)
        del kept
        position = {node: k for k, node in enumerate(members)}
        self._arguments = {k: position[x] for k, x in enumerate(arguments) if x in position}
        self._arrays = {k: place for k, place in self._arguments.items() if k not in self.numbers}
        self._results = [position[x] for x in results]
        self._constants = {k: x.params[0] for k, x in enumerate(members) if x.primitive is CONSTANT}
        launched = {place for k, place in self._arguments.items() if k in self.numbers}
        program = tuple(x._replace(primitive=CONSTANT, demand=0) if k in launched else x for k, x in enumerate(program))
        self.executable = executable_for(HOST, program)
        tasks = list(enumerate(self.executable.plan.tasks))
        self._heirs = {source: (turn, k) for turn, task in tasks for k, source in task.reuses.items()}
        self._last_call = max((turn for turn, task in tasks if task.call is not None), default=-1)

    def _overwrites_safely(self, argument: int) -> bool:
        """Whether the memory only ever holds states of its own output, and no library call can fail once it does."""
        tasks, buffer, written = self.executable.plan.tasks, self._arguments.get(argument, -1), False
        while buffer in self._heirs:
            turn, buffer = self._heirs[buffer]
            if turn < self._last_call or (written and tasks[turn].base is None):
                return False
            written = True
        return buffer == self._results[self.overwrites[argument]]

    def __call__(self, *arguments: Any) -> list[HostArray]:
        specs, numbers = self.function.specs, self.numbers
        return self.run(*[x if k in numbers else np.asarray(x, specs[k].dtype, "C") for k, x in enumerate(arguments)])

    def run(self, *arguments: Any) -> list[HostArray]:
        """The call, for arrays that are known to be C-contiguous and of the right dtype and size."""
        if self.can_be_written and not profile.ACTIVE:
            results: list[HostArray] = self._straight_line(*arguments)
            return results
        with EVALUATING:
            results = self._one_by_one(arguments)
        count = len(self.function.outputs)
        for holds, (_, error, message) in zip(results[count:], self.function.conditions, strict=True):
            if not holds:
                raise error(message)
        return results[:count]

    def _one_by_one(self, arguments: Sequence[Any]) -> list[HostArray]:
        buffers = {place: HOST.adopt(arguments[k]) for k, place in self._arrays.items()}
        numbers = {self._arguments[k]: arguments[k] for k in self.numbers if k in self._arguments}
        self.executable.execute(buffers, self._constants | numbers, [])
        return [buffers[k].host for k in self._results]

    @cached_property
    def _sequenced(self) -> SequencedPlan | None:
        return sequenced(self.executable, list(self._arrays.values()), self._results)

    @property
    def can_fail(self) -> bool:
        """Whether some data could make it raise."""
        return bool(self.function.conditions) or any(task.call is not None for task in self.executable.plan.tasks)

    def prepare(self) -> None:
        """Compile the kernels now, and not in the first run."""
        _ = self.executable.steps

    @cached_property
    def can_be_written(self) -> bool:
        return self._is_small or self._sequenced is not None

    @cached_property
    def _is_small(self) -> bool:
        """Whether no launch is worth a second thread, and no buffer is worth the pool."""
        specs = self.executable.plan.specs
        return all(
            (launch is None or (isinstance(launch, CpuLaunch) and launch.is_serial))
            and all(
                k in task.reuses or prod(specs[k].shape) * specs[k].dtype.itemsize < POOLED_FROM for k in task.writes
            )
            for task, launch, _ in self.executable.steps
        )

    @cached_property
    def _straight_line(self) -> Callable[..., Any]:
        source, parameters = Source(), [f"a{k}" for k in range(self.function.arity)]
        source.add(f"return [{listed(self.write(source, parameters, {}))}]")
        return source.function(listed(parameters))

    def write(self, source: Source, arguments: Sequence[str], known: Mapping[int, Any]) -> list[str]:
        """Add the Python that runs the segment, and give the results' names. `known` has the numbers that stay."""
        fixed = self._constants | {place: known[k] for k, place in self._arguments.items() if k in known}
        given, prefix = {place: arguments[k] for k, place in self._arguments.items()}, f"b{len(source.lines)}_"

        def packed(pack: Callable[..., bytes], scalars: Sequence[int]) -> str:
            if all(k in fixed for k in scalars):
                return source.name(pack(*[fixed[k] for k in scalars]))
            return f"{source.name(pack)}({listed(source.name(fixed[k]) if k in fixed else given[k] for k in scalars)})"

        if not self._is_small and (plan := self._sequenced):
            results, arrays = [f"{prefix}{k}" for k in self._results], listed(arguments[k] for k in self._arrays)
            source.add(f"({listed(results)}) = {source.name(plan.run)}({packed(plan.pack, plan.scalars)}, {arrays})")
        else:
            results = self._write_tasks(source, dict(given), prefix, packed)
        count = len(self.function.outputs)
        for holds, (_, error, message) in zip(results[count:], self.function.conditions, strict=True):
            source.add(f"if not {holds}: raise {source.name(error)}({message!r})")
        return results[:count]

    def _write_tasks(self, source: Source, names: dict[int, str], prefix: str, packed: Callable[..., str]) -> list[str]:
        """`names` are those of the buffers: a number that a library call reads has one too."""
        for task, launch, code in self.executable.steps:
            names.update((k, names[task.reuses[k]] if k in task.reuses else f"{prefix}{k}") for k in task.writes)
            if task.call is not None:
                self._write_call(source, task, names)
                continue
            for k in task.writes:
                if k not in task.reuses:
                    shape, dtype = self.executable.plan.specs[k]
                    extents = shape[0] if len(shape) == 1 else shape
                    source.add(f"{names[k]} = {source.name(np.empty)}({extents}, {source.name(dtype)})")
            if isinstance(launch, CpuLaunch):
                scalars = packed(launch.pack_scalars, launch.scalars)
                source.add(f"{source.name(launch.builtin(code))}({listed(names[k] for k in launch.buffers)}{scalars})")
        return [names[k] for k in self._results]

    def _write_call(self, source: Source, task: Task, names: Mapping[int, str]) -> None:
        assert task.call is not None
        name, call = source.name, self.executable.program[task.call]
        bases = [names[k] for k, _ in task.operands]
        if task.writes != [task.call]:
            results = listed(names[k] for k in task.writes)
            source.add(f"{results}= {name(self.executable.call_library)}({name(task)}, {listed(bases)})")
            return
        operands = [
            x if view is None else f"{name(view)}.over({x})" for x, (_, view) in zip(bases, task.operands, strict=True)
        ]
        x, dtype = names[task.call], name(call.dtype)
        source.add(
            f"{x} = {name(silently)}({name(call.primitive.reference)}, {listed([*operands, *map(name, call.params)])})"
        )
        flaws = [f"type({x}) is not {name(np.ndarray)}", f"{x}.base is not None", f"{x}.dtype is not {dtype}"]
        flaws += [f"{x}.shape != {call.shape}", f"not {x}.flags.carray", *(f"{x} is {base}" for base in bases)]
        with source.block(f"if {' or '.join(flaws)}"):
            source.add(f"{x} = {name(owned)}({x}, {dtype}, ({listed(bases)})).reshape({call.shape})")


def _results(function: Function, arguments: Sequence[Node]) -> list[Node]:
    """A distinct pending node for each output, and then for each condition."""
    values = function.values(arguments)
    results: dict[Node, None] = {}
    for k in (*function.outputs, *(condition.variable for condition in function.conditions)):
        node = values[k]
        while node.primitive is ALIAS:
            node = node.inputs[0]
        results[nodes.alias(node) if node.data is not None or node in results else node] = None
    return list(results)


@lru_cache(maxsize=MAX_PLANS)
def segment_for(
    function: Function, numbers: frozenset[int] = frozenset(), overwrites: tuple[tuple[int, int], ...] = ()
) -> Segment:
    return Segment(function, numbers, overwrites)
