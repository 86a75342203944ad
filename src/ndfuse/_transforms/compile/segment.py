"""A `Function` planned once, to be run many times from host memory, without nodes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import changed_mode
from ndfuse._ir import nodes
from ndfuse._ir.bind import evaluated, keeper
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.pending import linearize
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.executable import MAX_PLANS, Executable, own_executable

_NO_DATA = HostBuffer(np.empty(0))


class Segment:
    """Call it with a NumPy array or scalar for each argument, to get a list of new C-contiguous arrays.

    `numbers` are the positions of real 0-d arguments that become launch arguments. `overwrites` pairs arguments with
    the outputs that may take over their memory. No other argument is written, and no two results share memory.
    Once it has begun to write an argument, it finishes.
    """

    executable: Executable
    _heirs: dict[int, tuple[int, int]]  # for each buffer that is written over, the task that does it and its result

    def __init__(
        self, function: Function, numbers: frozenset[int] = frozenset(), overwrites: tuple[tuple[int, int], ...] = ()
    ) -> None:
        self.function, self.numbers = function, numbers
        self.overwrites = dict(overwrites)
        self._plan()
        while unsafe := [k for k in self.overwrites if not self._overwrites_safely(k)]:
            self.overwrites = {k: output for k, output in self.overwrites.items() if k not in unsafe}
            self.executable.reject()
            self._plan()
        if turns := [self._heirs[self.arrays[k]][0] for k in self.overwrites if self.arrays.get(k) in self._heirs]:
            self.executable = self.executable.with_tail(min(turns))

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
        self.arrays = {k: position[x] for k, x in enumerate(arguments) if x in position and k not in self.numbers}
        self.launched = {k: position[x] for k, x in enumerate(arguments) if x in position and k in self.numbers}
        self.results = [position[x] for x in results[: len(function.outputs)]]
        flags = results[len(function.outputs) :]
        self.conditions = [y._replace(variable=position[x]) for x, y in zip(flags, function.conditions, strict=True)]
        self.constants = {k: x.params[0] for k, x in enumerate(members) if x.primitive is CONSTANT}
        launched = set(self.launched.values())
        program = tuple(x._replace(primitive=CONSTANT, demand=0) if k in launched else x for k, x in enumerate(program))
        self.executable = own_executable(HOST, program)
        tasks = list(enumerate(self.executable.plan.tasks))
        self.all_finished = [None] * len(tasks)
        self._heirs = {source: (turn, k) for turn, task in tasks for k, source in task.reuses.items()}
        self._last_call = max((turn for turn, task in tasks if task.call is not None), default=-1)

    def _overwrites_safely(self, argument: int) -> bool:
        """Whether the memory only ever holds states of its own output, and no library call can fail once it does."""
        tasks, buffer, written = self.executable.plan.tasks, self.arrays.get(argument, -1), False
        while buffer in self._heirs:
            turn, buffer = self._heirs[buffer]
            if turn < self._last_call or (written and tasks[turn].base is None):
                return False
            written = True
        return buffer == self.results[self.overwrites[argument]]

    def __call__(self, *arguments: Any) -> list[HostArray]:
        specs, numbers = self.function.specs, self.numbers
        return self.run(*[x if k in numbers else np.asarray(x, specs[k].dtype, "C") for k, x in enumerate(arguments)])

    def run(self, *arguments: Any) -> list[Any]:
        """The call, for arrays that are known to be C-contiguous and of the right dtype and size."""
        buffers: dict[int, Any] = {}
        self.start(arguments, buffers, [])
        return self.outputs(buffers)

    def start(self, arguments: Sequence[Any], buffers: dict[int, Any], finished: list[None]) -> None:
        """`Executable.execute`, which fills the two empty containers."""
        for k, place in self.arrays.items():
            buffers[place] = HostBuffer(arguments[k])
        self.executable.execute(buffers, self._numbers(arguments) if self.launched else self.constants, finished)

    def _numbers(self, arguments: Sequence[Any]) -> dict[int, Any]:
        return self.constants | {place: arguments[k] for k, place in self.launched.items()}

    def outputs(self, buffers: dict[int, Any]) -> list[HostArray]:
        self.check(buffers)
        return [buffers[k].host for k in self.results]

    def check(self, buffers: dict[int, Any]) -> None:
        for k, error, message in self.conditions:
            if not buffers[k].host:
                raise error(message)

    @property
    def can_fail(self) -> bool:
        """Whether some data could make it raise."""
        return bool(self.function.conditions) or any(task.call is not None for task in self.executable.plan.tasks)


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
