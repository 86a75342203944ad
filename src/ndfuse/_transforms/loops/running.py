"""Running a function so that its loops are native where they can be, and Python does whatever they leave."""

from __future__ import annotations

import ast
import dis
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ndfuse._array.placement import call_on, other_device
from ndfuse._core.devices import ACCELERATORS, CPU
from ndfuse._core.loading import LazyModule
from ndfuse._core.memo import Memo
from ndfuse._core.mode import current_mode
from ndfuse._transforms.autodiff.caller import CALLER
from ndfuse._transforms.bytecode import closure_of, is_library, mentions
from ndfuse._transforms.loops import turns
from ndfuse._transforms.loops.definition import (
    MAX_DEFINITIONS,
    RESULT,
    SOURCE,
    Definition,
    Loop,
    Root,
    Unreadable,
    definition_of,
    loops_in,
)
from ndfuse._transforms.loops.lifting import GIVEN, binding_code, continuation, lifted_code, remaining_key

if TYPE_CHECKING:
    from ndfuse._transforms.loops import copies, region, taped_runs
    from ndfuse._transforms.loops.region import Region, Stop
else:
    region = LazyModule("ndfuse._transforms.loops.region")  # a function whose loops are all short never needs it
    copies = LazyModule("ndfuse._transforms.loops.copies")
    taped_runs = LazyModule("ndfuse._transforms.loops.taped_runs")

LONG = 12  # turns from which a loop is worth compiling
# A loop whose runs are too short to pay for their starts goes back to Python. These count the price of a start.
FIRST_CREDIT, MAX_CREDIT, CREDIT_AFTER_REST = 16.0, 1024.0, 2.0
REST = 256  # turns in Python, before a loop that could not be read is offered again
REMEMBERED_NOTES = 100


def _may_run_natively() -> bool:
    """A native tape has only first derivatives, so it serves one `grad` or `jvp` with no transform around it."""
    mode = current_mode()
    if mode.recorders and (len(mode.joined) > 1 or len(mode.recorders) > 1 or not mode.recorders[0].is_dynamic):
        return False
    return mode.lazy and (mode.device is CPU or not mode.recorders) and not mode.reported


class Run:
    """One execution of a loop. `source` has the turns that are left for Python."""

    has_returned = has_ended = False
    result: Any = None

    def __init__(self, hook: Hook, root: Loop, source: Any) -> None:
        self._hook, self._root, self.source = hook, root, source
        self.variables: dict[str, Any] = {}

    def take(self, function: FunctionType) -> None:
        """Run the turns, with the variables of the caller."""
        hook, variables = self._hook, self.variables
        variables.update(sys._getframe(1).f_locals)
        while (stops := hook.run_loop(self._root, variables, function, self.source)) is not None:
            is_resting = hook.rests(self._root)
            if not stops:
                self.has_ended, self.has_returned, self.result = True, RESULT in variables, variables.get(RESULT)
                return
            if isinstance(self._root, ast.For):
                if stops[0].frame.statement is self._root:
                    return
                self.source = stops[0].remaining[self._root]
            outcome = resumed(stops)
            variables.pop(RESULT, None)  # a helper's, which must not pass for the function's own
            if outcome is not Hook.GO_ON:
                self.has_ended, self.has_returned, self.result = True, outcome is not Hook.BREAK, outcome
                return
            if is_resting or not _may_run_natively():
                return


def resumed(stops: Sequence[Stop]) -> Any:
    """Finish each frame in Python, innermost first."""
    result = None
    for stop in reversed(stops):
        frame, given = stop.frame, stop.variables
        given.update({remaining_key(frame.definition, loop): rest for loop, rest in stop.remaining.items()})
        if stop is not stops[-1]:
            given[RESULT] = result
        assert frame.statement is not None
        code = hook_of(frame.definition).continuation(frame.root, frame.statement, frame.is_calling)
        result = _like(stop.function, code)(given)
    return result


def _like(function: FunctionType, code: CodeType) -> FunctionType:
    return FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)


class Hook:
    """What the lifted code of one function calls."""

    GO_ON, BREAK = object(), object()
    turns_of, getattr = staticmethod(turns.turns_of), getattr

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._innermost = {loop for loop in definition.loops if not any(loops_in(loop))}
        self._regions: dict[tuple[Root, bool, int], Region] = {}
        self._turns = dict.fromkeys(definition.loops, 0)
        self._rests: dict[Root, int] = dict.fromkeys(definition.loops, 0)
        self._credits: dict[Root, float] = dict.fromkeys(definition.loops, FIRST_CREDIT)
        self._continuations: dict[tuple[Root, ast.stmt, bool], CodeType] = {}

    @cached_property
    def code(self) -> CodeType:
        return lifted_code(self.definition, self)

    def region(self, root: Root) -> Region:
        """The one for the present mode."""
        mode = current_mode()
        if (key := (root, bool(mode.recorders), id(mode.device))) not in self._regions:
            kind = taped_runs.TapedVersion if key[1] else region.Version if mode.device is CPU else copies.HostedVersion
            self._regions[key] = region.Region(self.definition, root, kind, mode.device)
        return self._regions[key]

    @cached_property
    def _binding(self) -> CodeType:
        return binding_code(self.definition)

    def bound(self, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """The variables at the start of a call. None if the arguments do not match, which the call itself will say."""
        bind = FunctionType(self._binding, function.__globals__, None, function.__defaults__)
        bind.__kwdefaults__ = function.__kwdefaults__
        try:
            return bind(*args, **kwargs)  # type: ignore[no-any-return]
        except TypeError:
            return None

    def continuation(self, root: Root, statement: ast.stmt, is_calling: bool) -> CodeType:
        if (key := (root, statement, is_calling)) not in self._continuations:
            self._continuations[key] = continuation(self.definition, root, statement, self, is_calling=is_calling)
        return self._continuations[key]

    @staticmethod
    def keep_variables(given: dict[str, Any]) -> None:
        given.update(sys._getframe(1).f_locals)
        del given[GIVEN]

    @staticmethod
    def lifted(function: Any) -> Any:
        kind = type(function)
        if kind is MethodType and type(function.__func__) is FunctionType:
            inner = _lifted(function.__func__, type(function.__self__))
            return function if inner is function.__func__ else MethodType(inner, function.__self__)
        return _lifted(function, None) if kind is FunctionType else function

    def start(self, number: int, source: Any) -> Run | None:
        """None if the loop is left to Python."""
        loop = self.definition.loops[number]
        is_for = type(loop) is ast.For
        if is_for and type(source) is not range and not turns.is_sequence(source):
            _LOOPS.get().note(f"at {self.definition.line(loop)} it goes through a {type(source).__name__}")
            return None
        length = turns.length(source) if is_for else 1
        if (rest := self._rests[loop]) > 0:
            self._rests[loop] = rest - length
            if rest > length:
                return None
        if loop.orelse or not length or not _may_run_natively():
            return None
        self._turns[loop] += min(length, LONG) if is_for and loop in self._innermost else LONG
        return Run(self, loop, source) if self._turns[loop] >= LONG else None

    def rests(self, loop: Root) -> bool:
        """Whether a loop's runs have not paid for themselves. If so, Python has it for a while."""
        if is_in_debt := self._credits[loop] < 0:
            self._rests[loop], self._credits[loop] = 16 * REST, CREDIT_AFTER_REST
            _LOOPS.get().note(f"at {self.definition.line(loop)} it does too little at a time to gain")
        return is_in_debt

    def run_loop(
        self, loop: Loop, variables: dict[str, Any], function: FunctionType, source: Any
    ) -> Sequence[Stop] | None:
        """`Region.run`, and the account of whether that pays. None if native code has not started."""
        variables[SOURCE], report = source, _LOOPS.get()
        if not isinstance(ending := self.region(loop).run(variables, function, report), tuple):
            if ending is not None:
                report.note(ending)
                self._rests[loop] = REST
            return None
        stops, work, price = ending
        price += turns.START_WORK * len(stops)  # for Python to take up each frame
        if stops and loop in self._innermost and (left := stops[0].remaining.get(loop)) is not None:
            done = turns.length(source) - turns.length(left)  # such a loop may count all its turns at its start
            work = max(work - turns.length(left) * turns.turn_work(loop), done * turns.turn_work(loop))
        self._credits[loop] = min(self._credits[loop] + (work - price) / turns.START_WORK, MAX_CREDIT)
        return stops


def hook_of(definition: Definition) -> Hook:
    if definition.hook is None:
        definition.hook = Hook(definition)
    hook: Hook = definition.hook
    return hook


def _has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in step.opname for step in dis.get_instructions(code))


def reaches_loop(function: Any, cls: type | None, seen: set[CodeType]) -> bool:
    """Whether a function of the user's, or one that it names, has a loop. A wrong answer only costs speed."""
    function = getattr(function, "__func__", function) if type(function) is MethodType else function
    if (
        type(function) is not FunctionType
        or function.__code__ in seen
        or is_library(function.__globals__.get("__name__"))
    ):
        return False
    seen.add(code := function.__code__)
    named = [*map(function.__globals__.get, mentions(code).variables), *closure_of(function).values()]
    namespaces = [vars(x) for x in named if type(x) is type(sys) and not is_library(x.__name__)]
    namespaces += map(vars, getattr(cls, "__mro__", ()))
    named += (namespace.get(name) for namespace in namespaces for name in code.co_names)
    return _has_loop(code) or any(reaches_loop(x, cls, seen) for x in named)


def has_loops(function: Any) -> bool:
    return reaches_loop(function, type(getattr(function, "__self__", None)), set())


_LIFTED = Memo(MAX_DEFINITIONS)  # code with its lifted form or None, by identity, as the definitions are


def _lifted(function: FunctionType, cls: type | None) -> FunctionType:
    if (entry := _LIFTED.get(id(function.__code__))) is None:
        entry = function.__code__, None
        if reaches_loop(function, cls, set()):
            try:
                entry = function.__code__, hook_of(definition_of(function.__code__, function.__globals__)).code
            except Unreadable as finding:
                _LOOPS.get().note(str(finding))
        _LIFTED.put(id(function.__code__), entry)
    if entry[1] is None:
        return function
    lifted = _like(function, entry[1])
    lifted.__kwdefaults__ = function.__kwdefaults__
    return lifted


class Loops:
    """The loops of one compiled function, and what they have done, by line. `runs` counts the calls of native code."""

    def __init__(self) -> None:
        self.native: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.refusal: str | None = None  # why the function is not native as a whole
        self.runs = 0
        self._was_asked = False

    def note(self, text: str) -> None:
        if len(self.notes) < REMEMBERED_NOTES:
            self.notes[text] = None

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Call a function as Python, but for its loops."""
        return self._noting(lambda: Hook.lifted(function)(*args, **kwargs))

    def _noting(self, function: Callable[..., Any], *args: Any) -> Any:
        """The loops that Python meets in a call report here."""
        token, other = _LOOPS.set(self), CALLER.set(self.call_under_transform)
        try:
            return function(*args)
        finally:
            _LOOPS.reset(token)
            CALLER.reset(other)

    def call_under_transform(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Under a derivative, a function's own NumPy arrays and `math` can only work if it is native as a whole."""
        if not _may_run_natively() or Hook.lifted(function) is function:
            return function(*args, **kwargs)
        result = self.call_whole(function, args, kwargs)
        return self.call(function, args, kwargs) if result is NOT_RUN else result

    def may_be_whole(self, function: Any) -> bool:
        """Whether a function that no trace can serve is worth reading. Each is tried once."""
        is_new, self._was_asked = not self._was_asked, True
        return is_new and has_loops(function)

    def call_whole(
        self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, may_unroll: bool = False
    ) -> Any:
        """Run all of a function as native code, or else give `NOT_RUN`."""
        if ACCELERATORS and (device := other_device((*args, *kwargs.values()), {})):
            return call_on(device, self.call_whole, function, args, kwargs, may_unroll=may_unroll)
        if type(function) is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        if type(function) is not FunctionType or not _may_run_natively():
            return NOT_RUN
        try:
            hook = hook_of(definition_of(function.__code__, function.__globals__))
        except Unreadable as finding:
            self.refusal = str(finding)
            return NOT_RUN
        if (variables := hook.bound(function, args, kwargs)) is None:
            return NOT_RUN
        if not isinstance(
            ending := hook.region(hook.definition.tree).run(variables, function, self, may_unroll), tuple
        ):
            self.refusal = ending
            return NOT_RUN
        return self._noting(resumed, ending[0]) if ending[0] else variables[RESULT]


def changes_only(
    function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], arrays: Sequence[Any], may_call: bool
) -> bool:
    """Whether reading a function with loops proves that such a call has no effect but to write to these arrays.

    Unless it `may_call`, it must also neither draw nor wait for Python to call a function.
    """
    if type(function) is not FunctionType or not has_loops(function):
        return False
    try:
        definition = definition_of(function.__code__, function.__globals__)
    except Unreadable:
        return False
    variables = hook_of(definition).bound(function, args, kwargs) or {}
    version = region.Version(definition, definition.tree, variables, function)
    if version.reason or version.notes or version.has_foreign_draws or version.assigned:
        return False
    found = version.find(variables, function) if may_call or version.only_computes else None
    return found is not None and all(any(found[place] is x for x in arrays) for place in version.written)


NOT_RUN = object()
_LOOPS = ContextVar("ndfuse.loops", default=Loops())  # noqa: B039 (it takes what no function is waiting for)
