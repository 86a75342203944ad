"""A loop, or a whole function with loops, as native code: compiled for each set of types that it meets, and run."""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ndfuse._array.array import Array
from ndfuse._backends.cpu.memory import WORKSPACE
from ndfuse._backends.cpu.target import NativeSource, link, machine_code
from ndfuse._core.devices import CPU, Device
from ndfuse._core.settings import config
from ndfuse._runtime.backends import HOST
from ndfuse._runtime.kernel_cache import loaded
from ndfuse._transforms.compile.guards import is_same
from ndfuse._transforms.loops.attributes import Assigned
from ndfuse._transforms.loops.code import Code
from ndfuse._transforms.loops.definition import Definition, Root, Unreadable
from ndfuse._transforms.loops.entry import OTHER_TYPES, Found, finder, starter
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.outside import FUNCTION, VARIABLES, Inputs
from ndfuse._transforms.loops.scope import Findings, Frame, Restart
from ndfuse._transforms.loops.services import (
    ALLOCATE,
    ANSWER,
    EXCHANGE,
    FREE,
    HANDLER,
    HEAR_SIGNALS,
    INTERPRETER,
    LAUNCH,
    MAY_UNDO,
    POOL,
    REFILL,
    REQUEST,
    ROUTINES,
    SCRATCH,
    SITE,
    SPENT,
    STREAMS,
    TAPE,
    THREADS,
)
from ndfuse._transforms.loops.statements import read_region
from ndfuse._transforms.loops.streams import Streams, are_apart
from ndfuse._transforms.loops.turns import DRAWING_WORK, START_WORK, after
from ndfuse._transforms.loops.writer import Writer

if TYPE_CHECKING:
    from ndfuse._transforms.loops.running import Loops

MAX_VERSIONS = 16
MAX_PASSES = 64
# A run ends once its calls of Python have cost this much more than the rest of it has saved.
MAX_LOSS = 16 * START_WORK
# From this size, the tape gains more by fusing statements of whole arrays than it loses by recording them.
LARGE = 1 << 17
BEYOND_CACHE = 1 << 20  # and from this one, more than a trace of all the turns costs
# LLVM's passes take seconds over more. Where there are only passes over arrays, which are explicit, they gain a tenth.
MAX_OPTIMIZED_LINES = 12_000

_MOSTLY_CALLS = "does little but call functions that have no native form"
_RUN = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class LoopSource(NativeSource):
    code: str = field(repr=False)
    is_optimized: bool

    def text(self) -> str:
        return f"; {'optimized' if self.is_optimized else 'as written'}\n{self.code}"

    def binary(self, text: str) -> bytes:
        return machine_code(text, self.target, optimized=self.is_optimized)

    def load(self, binary: bytes) -> Any:
        return link(binary, "run")


def _source_of(w: Writer, findings: Findings) -> LoopSource:
    text, has_scalar_loop = w.text(), w.has_scalar_while or any(findings.scalar.values())
    return LoopSource(HOST.target, text, has_scalar_loop or text.count("\n") <= MAX_OPTIMIZED_LINES)


def _written(
    definition: Definition, root: Root, inputs: Inputs, findings: Findings, code_type: type[Code]
) -> tuple[Writer, list[Any]]:
    """Read a region again and again, until a pass finds nothing that the one before did not know."""
    for _ in range(MAX_PASSES):
        w = Writer(HOST.target, inputs, findings.attributes, findings.drawing, code_type)
        draws = len(findings.drawing), len(inputs.methods)
        findings.has_new_forms = findings.has_new_plans = False
        try:
            sites = read_region(w, definition, root, findings)
            findings.has_new_plans |= findings.attributes.have_grown
            findings.has_new_plans |= draws != (len(findings.drawing), len(inputs.methods))
            if not findings.has_new_forms and not findings.has_new_plans:
                return w, sites
        except Restart:
            pass
        except Unreadable:
            if not findings.has_new_forms and not findings.attributes.have_grown:
                raise
        if findings.has_new_forms or findings.attributes.have_grown:
            findings.skipped.clear()  # a statement may only have lacked a type that a variable gets later
    raise Unreadable("has too many statements that it cannot read")


@dataclass(slots=True)
class Stop:
    """One frame of a run that has ended. `remaining` has what is left of each `for` that it was in."""

    frame: Frame
    function: FunctionType
    variables: dict[str, Any]
    remaining: dict[ast.stmt, Any]


# The frames that Python must finish, outermost first; the work that was done; and what it cost to start and
# to call Python, as work.
Ending: TypeAlias = tuple[Sequence[Stop], int, int]


class Version:
    """The code for one set of types. Without code, `reason` says why Python must run it."""

    code_type: type[Code] = Code
    memory_type: type[Memory] = Memory

    def __init__(
        self,
        definition: Definition,
        root: Root,
        variables: Mapping[str, Any],
        function: FunctionType,
        device: Device = CPU,
    ) -> None:
        inputs, findings = Inputs(variables, function, device), Findings()
        self.reason: str | None = None
        self._line = definition.line(root)
        try:
            definition.check_can_resume(root)
            w, sites = _written(definition, root, inputs, findings, self.code_type)
            self._check(w)
        except RecursionError:
            self.reason = f"at {self._line} it is nested too deeply"
        except Unreadable as finding:
            finding.line = finding.line or self._line
            self.reason = str(finding)
        self.find = finder(inputs)
        self.start: Callable[..., Any] = self._refuse  # as `Region.run`, or it gives `OTHER_TYPES`
        if self.reason is None:
            self.notes, self._lines = {key[-1]: why for key, why in findings.skipped.items()}, w.lines
            self._sites = [(), *sites]  # the first is for a run that has not started
            self._passed = list(inputs.forms)
            self._is_time_loop = not w.has_moving_views and not any(findings.scalar.values())
            self._has_passes = w.passes > 0
            # Of a whole function, the work on whole arrays around the loops is better off in the graph too.
            is_for_graph = self._is_time_loop or (isinstance(root, ast.FunctionDef) and self._has_passes)
            self._arrays = [place for place, _, _ in inputs.arrays]
            self._ours = [place for place in self._arrays if is_for_graph and type(inputs.objects[place]) is Array]
            self._slots, self._calls = w.slots, w.calls
            self._price = START_WORK + DRAWING_WORK * bool(inputs.methods)
            self.only_computes = not inputs.methods and not w.calls
            self.has_foreign_draws = not all(family.is_ours for family, _ in inputs.methods.values())
            self.written = [inputs.arrays[k][0] for k in inputs.written]  # places
            self._methods, self._drawing = list(inputs.methods), findings.drawing
            assigned = list(findings.attributes.forms)
            self.assigned = Assigned(assigned, dict(enumerate(inputs.places, 2))) if assigned else None
            self._source = _source_of(w, findings)
            self._context = ctypes.c_int64 * (EXCHANGE + max([2, *(call.words for call in w.calls)]))
            self._frame = ctypes.c_int64 * (len(w.slots.cells) + 1)
            self._uses_threads, self._may_undo = "@part" in self._source.code, True
            self._routines = (ctypes.c_size_t * len(w.routines))(*w.routines)
            may_object = self._is_time_loop or self._ours or self._methods or self.assigned or type(self) is not Version
            self.start = starter(inputs, self._objection if may_object else None, self.memory_type, self._run)
            w.slots.finish()
        inputs.objects.clear()  # the reader's cycles would hold them until the next collection

    def _check(self, w: Writer) -> None:
        """Raise `Unreadable` for code that this kind of version cannot run."""

    @cached_property
    def _loaded(self) -> tuple[Any, Any, bytes]:
        """The code, the function in it, and a context with what is the same in every run."""
        (library,) = loaded(HOST.identity, [self._source], counted=True)
        functions = (getattr(ctypes.pythonapi, name) for name in INTERPRETER)
        context = self._context()
        context[:HANDLER] = [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]
        if self._uses_threads:
            context[LAUNCH], context[POOL] = HOST.threads.launch, HOST.threads.state
        context[ROUTINES] = ctypes.addressof(self._routines)
        return library, _RUN(library["run"]), bytes(context)

    def _refuse(self, variables: Mapping[str, Any], function: FunctionType, *_: Any) -> Any:
        return OTHER_TYPES if self.find(variables, function) is None else self.reason

    def _objection(self, found: Found, may_unroll: bool) -> str | Literal[False] | None:
        """None if the graph is better: there statements fuse across turns. Only a trace takes NumPy's arrays there."""
        if may_unroll and self._is_time_loop and any(found[place].size >= BEYOND_CACHE for place in self._arrays):
            return None
        if self._ours and any(found[place].size >= LARGE for place in self._ours):
            return None
        if self._methods and not are_apart([found[k] for k in self._methods]):
            return f"at {self._line} two of its generators share a bit generator"
        if self.assigned and (objection := self.assigned.objection(found)):
            return f"at {self._line} it {objection}"
        return False

    def _run(self, memory: Memory, words: bytes, report: Loops) -> Ending:
        _, run, blank = self._loaded
        context, frame = self._context.from_buffer_copy(blank), self._frame()
        streams = self._methods and Streams([memory.found[k] for k in self._methods], ctypes.addressof(context))
        if streams:
            context[STREAMS] = ctypes.addressof(streams.table)
        handler = partial(self._serve, context, memory, streams)
        context[HANDLER], context[MAY_UNDO], context[TAPE] = id(handler), self._may_undo, memory.tape
        if self._uses_threads:
            context[THREADS], context[SCRATCH] = HOST.threads.reserve(config.num_threads), WORKSPACE.scratch
        try:
            run(context, words, frame)
        finally:  # Python gets the variables after an interrupt too, if native code had started
            site = self._sites[context[SITE]]
            if streams:
                streams.finish(is_repeated=site in self._drawing)
            stops = self._ended(site, frame, memory, report) if site else ()
        return stops, context[SPENT], self._price + memory.price_of_calls

    def _ended(self, site: Sequence[Frame], words: Any, memory: Memory, report: Loops) -> Sequence[Stop]:
        memory.has_ended, variables = True, memory.found[VARIABLES]
        report.runs += 1
        report.native |= self._lines
        if self.assigned:
            self.assigned.store(self._slots, words, memory)
        if (last := site[-1]).statement is None:
            self._slots.update(variables, last.path, last.live, words, memory)
            return ()
        if not memory.is_paused:
            self._may_undo = False  # turns that keep failing would be undone again and again
            why = _MOSTLY_CALLS if memory.is_losing else "met an error, a large integer or an unusual shape"
            report.note(self.notes.get(last.statement) or f"at {last.definition.line(last.statement)} it {why}")
        return [self._stop(frame, words, memory, {} if frame.path else variables) for frame in site]

    def _are_unchanged(self, found: Sequence[Any]) -> bool:
        """Whether each array and number is still in its place, as a flag is that no other thread has yet set."""
        now = self.find(found[VARIABLES], found[FUNCTION])
        return now is not None and all(is_same(now[place], found[place]) for place in self._passed)

    def _serve(self, context: Any, memory: Memory, streams: Any) -> None:
        if context[FREE]:
            memory.drop(context[FREE])
            context[FREE] = 0
        if (request := context[REQUEST]) == ALLOCATE:
            try:
                context[ANSWER] = memory.allocate(context[EXCHANGE], context[EXCHANGE + 1])
            except MemoryError:  # Python will meet it again, at the user's line
                context[ANSWER] = 0
        elif request == REFILL:
            streams.refill(context[EXCHANGE], context[EXCHANGE + 1])
            context[ANSWER] = True
        elif request < 0:
            memory.is_paused = request != HEAR_SIGNALS and not self._are_unchanged(memory.found)
            context[ANSWER] = not memory.is_paused
        else:
            memory.price_of_calls += self._calls[request].price
            memory.is_losing = memory.price_of_calls > context[SPENT] + MAX_LOSS
            context[ANSWER] = not memory.is_losing and self._calls[request](context, memory)

    def _stop(self, frame: Frame, words: Any, memory: Memory, variables: dict[str, Any]) -> Stop:
        slots, definition, node = self._slots, frame.definition, frame.statement
        slots.update(variables, frame.path, frame.live, words, memory)
        remaining: dict[ast.stmt, Any] = {}
        while node is not None and node is not frame.root:
            parent, block, _ = definition.positions[node]
            if isinstance(parent, ast.For) and block is parent.body:
                key = (*frame.path, parent)
                remaining[parent] = after(slots.unpack(words, key, memory, None), slots.counter(words, key) + 1)
            node = parent
        return Stop(frame, memory.found[frame.function], variables, remaining)


class Region:
    def __init__(self, definition: Definition, root: Root, version_type: type[Version], device: Device) -> None:
        self.definition, self.root, self._version_type, self._device = definition, root, version_type, device
        self.versions: list[Version] = []

    def run(
        self, variables: dict[str, Any], function: FunctionType, report: Loops, may_unroll: bool = False
    ) -> Ending | str | None:
        """Run native code as far as it goes, and update the variables. If it does not start, there may be a reason."""
        for version in self.versions:
            if (ending := version.start(variables, function, report, may_unroll)) is not OTHER_TYPES:
                return ending  # type: ignore[no-any-return]
        if len(self.versions) < MAX_VERSIONS:
            version = Context().run(self._version_type, self.definition, self.root, variables, function, self._device)
            self.versions = [version, *self.versions]
            if (ending := version.start(variables, function, report, may_unroll)) is not OTHER_TYPES:
                return ending  # type: ignore[no-any-return]
        return f"at {self.definition.line(self.root)} it has met more than {MAX_VERSIONS} sets of types"
