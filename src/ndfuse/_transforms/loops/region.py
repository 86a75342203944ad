"""A loop, or a whole function with loops, as native code: compiled for each set of types that it meets, and run."""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass, field
from functools import cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from ndfuse._backends.cpu.memory import WORKSPACE
from ndfuse._backends.cpu.target import NativeSource, link, machine_code
from ndfuse._core.settings import config
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.kernel_cache import loaded
from ndfuse._transforms.loops import services
from ndfuse._transforms.loops.definition import Definition, Root, Unreadable
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.outside import MISSING, Inputs
from ndfuse._transforms.loops.scope import Findings, Frame, Restart
from ndfuse._transforms.loops.services import ALLOCATE, ANSWER, EXCHANGE, FREE, HANDLER, REQUEST, SITE
from ndfuse._transforms.loops.statements import read_region
from ndfuse._transforms.loops.turns import after
from ndfuse._transforms.loops.writer import Writer

MAX_VERSIONS = 16
MAX_PASSES = 64
# From this size, the tape gains more by fusing statements of whole arrays than it loses by recording them.
LARGE = 1 << 17

_RUN = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class LoopSource(NativeSource):
    code: str = field(repr=False)

    def text(self) -> str:
        return self.code

    def binary(self, text: str) -> bytes:
        return machine_code(text, self.target, optimized=True)

    def load(self, binary: bytes) -> Any:
        return link(binary, "run")


@cache
def _interpreter() -> list[int]:
    return [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in services.INTERPRETER]


def _written(definition: Definition, root: Root, inputs: Inputs, findings: Findings) -> tuple[Writer, list[Any]]:
    """Read a region again and again, until a pass finds nothing that the one before did not know."""
    for _ in range(MAX_PASSES):
        w = Writer(HOST.target, inputs)
        findings.has_new_forms = findings.has_new_plans = False
        try:
            sites = read_region(w, definition, root, findings)
        except Restart:
            continue
        if findings.has_new_forms:
            findings.skipped.clear()  # a statement may only have lacked a variable's later type
        elif not findings.has_new_plans:
            return w, sites
    raise Unreadable("has too many statements that it cannot read")


class Stop(NamedTuple):
    """One frame of a run that has ended. `remaining` has what is left of each `for` that it was in."""

    frame: Frame
    function: FunctionType
    variables: dict[str, Any]
    remaining: dict[ast.stmt, Any]


class Version:
    """The code for one set of types. Without code, `reason` says why Python must run it, if that is news."""

    def __init__(
        self, definition: Definition, root: Root, variables: Mapping[str, Any], function: FunctionType
    ) -> None:
        self.inputs, findings = Inputs(variables, function), Findings()
        self.reason: str | None = None
        self.notes: dict[ast.stmt, str] = {}
        self.is_native = self.is_for_whole_arrays = False
        self._source: LoopSource | None = None
        try:
            definition.check_can_resume(root)
            w, self._sites = _written(definition, root, self.inputs, findings)
        except Unreadable as finding:
            finding.line = finding.line or definition.line(root)
            self.reason = str(finding)
        else:
            self.is_native, self.is_for_whole_arrays = True, not w.elements or isinstance(root, ast.FunctionDef)
            self.notes, self.lines = {key[-1]: why for key, why in findings.skipped.items()}, w.lines
            self._slots, self._calls, self._source = w.slots, w.calls, LoopSource(HOST.target, str(w.module))
            self._context = ctypes.c_int64 * (EXCHANGE + max([2, *(call.words for call in w.calls)]))
            self._frame = ctypes.c_int64 * (len(w.slots.cells) + 1)
            self._uses_threads = "@part" in self._source.code
            self._run: Any = None
            w.slots.finish()
        self.inputs.finish()

    def run(self, found: list[Any], hosts: list[Any]) -> tuple[list[Stop], BaseException | None] | None:
        """The frames at which it ended, and what interrupted it. None if it may not write to one of these arrays."""
        memory = Memory()
        memory.found = found
        if (words := self.inputs.words(found, hosts, memory)) is None:
            return None
        if self._run is None:
            assert self._source is not None
            (self._library,) = loaded(HOST.identity, [self._source], counted=True)
            self._run = _RUN(self._library["run"])
        context, frame, error = self._context(), self._frame(), None
        handler = partial(self._serve, context, memory)
        context[: HANDLER + 1] = *_interpreter(), id(handler)
        if self._uses_threads:
            pool = HOST.threads
            context[HANDLER + 1 : HANDLER + 5] = (
                pool.launch,
                pool.state,
                pool.reserve(config.num_threads),
                WORKSPACE.scratch,
            )
        context[SITE] = -1
        try:
            self._run(context, self.inputs.layout.pack(*words), frame)
        except BaseException as interruption:
            if context[SITE] < 0:
                raise
            error = interruption
        memory.has_ended = True
        return [self._stop(x, frame, memory) for x in self._sites[context[SITE]]], error

    def _serve(self, context: Any, memory: Memory) -> None:
        if context[FREE]:
            memory.drop(context[FREE])
            context[FREE] = 0
        if (request := context[REQUEST]) == ALLOCATE:
            try:
                context[ANSWER] = memory.allocate(context[EXCHANGE], context[EXCHANGE + 1])
            except MemoryError:  # Python will meet it again, at the user's line
                context[ANSWER] = 0
            return
        if self._uses_threads:
            HOST.threads.rest()  # the library may have threads of its own
        context[ANSWER] = self._calls[request](context, memory)

    def _stop(self, frame: Frame, words: Any, memory: Memory) -> Stop:
        slots, definition = self._slots, frame.definition
        variables, remaining, node = {}, {}, frame.statement
        for name in frame.live:
            if (value := slots.unpack(words, (frame.path, name), memory, MISSING)) is not MISSING:
                variables[name] = value
        while node is not None and node is not frame.root:
            parent, block, _ = definition.positions[node]
            if isinstance(parent, ast.For) and block is parent.body:
                key = (*frame.path, parent)
                remaining[parent] = after(slots.unpack(words, key, memory, None), slots.counter(words, key) + 1)
            node = parent
        return Stop(frame, memory.found[frame.function], variables, remaining)


class Region:
    def __init__(self, definition: Definition, root: Root) -> None:
        self.definition, self.root = definition, root
        self.versions: list[Version] = []

    def prepared(
        self, variables: Mapping[str, Any], function: FunctionType
    ) -> tuple[Version, list[Any], list[Any]] | None:
        """The version for these variables, the object at each of its places, and the memory of its arrays."""
        for is_new in (False, True):
            if is_new and len(self.versions) < MAX_VERSIONS:
                self.versions.insert(0, Context().run(Version, self.definition, self.root, variables, function))
            for version in self.versions:
                if (found := version.inputs.find(variables, function)) is None:
                    continue
                if not version.is_native or (
                    version.is_for_whole_arrays and version.inputs.has_our_array_of(LARGE, found)
                ):
                    return version, [], []
                if (hosts := version.inputs.hosts(found)) is not None:
                    return version, found, hosts
        return None
