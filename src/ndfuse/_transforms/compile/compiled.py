"""`nf.compile`: whether a call is replayed, traced, or run as Python."""

from __future__ import annotations

import sys
import threading
from _thread import _count as count_other_threads
from collections import deque
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass
from functools import cached_property, partial, reduce, update_wrapper
from math import inf
from types import FunctionType, MethodType, NoneType
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING, from_host, is_abstract, meet
from ndfuse._array.placement import call_on
from ndfuse._core.devices import ACCELERATORS, CPU
from ndfuse._core.errors import DTypeError, LoopTraceError, TraceError
from ndfuse._core.mode import current_mode
from ndfuse._core.shapes import Shape
from ndfuse._ir.threads import JOINABLE
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.compile.arguments import Call, Inputs, Key, difference, wants_numpy
from ndfuse._transforms.compile.direct_on_device import DeviceWriter
from ndfuse._transforms.compile.direct_on_host import HostWriter
from ndfuse._transforms.compile.guards import State, are_same, checker, value_key
from ndfuse._transforms.compile.memory import PartOfCell
from ndfuse._transforms.compile.on_device import DeviceCall, device_of, translated
from ndfuse._transforms.compile.outcome import to_numpy, unreached_in_modules
from ndfuse._transforms.compile.pacing import Pacing
from ndfuse._transforms.compile.reads import Wrapper
from ndfuse._transforms.compile.refusal import FirstAssignment, LongLoop, NeedsPlainNumbers, Raised, Refusal, Relocation
from ndfuse._transforms.compile.replay import Miss, general_replay
from ndfuse._transforms.compile.tracing import Trace
from ndfuse._transforms.compile.tree import Stage, grown, stages_of
from ndfuse._transforms.compile.watcher import MAX_UNROLLED
from ndfuse._transforms.loops.running import LONG, NOT_RUN, Loops, changes_only

__all__ = ["compile"]

Result = TypeVar("Result", covariant=True)

MAX_TREES = 256
MAX_STATES = 32
MAX_STATES_ALIKE = 4  # for the same arguments. Each keeps alive the arrays that it found
MAX_NUMBERS = 4096
REMEMBERED_REASONS = 100
# With a long loop that is not native, and arguments of the same shapes. A trace of all its turns costs about as much.
CALLS_BEFORE_UNROLLING = 128

# Tracing puts markers in arrays that other functions may share. A call that finds the lock taken runs as Python.
_TRACING = threading.Lock()
_AGAIN = Miss("the call must be keyed again")
_LONG_LOOP = Miss("the trace met a long loop")
_NEVER_OURS = frozenset({NoneType, int, float, np.float64, np.ndarray})


@dataclass
class Tree:
    root: Stage
    placed: Stage  # the same, as it runs on its device
    general: Callable[[Inputs], Any]
    is_warm: bool = False
    direct: Callable[..., Any] | None = None

    @cached_property
    def written(self) -> set[int]:
        return {old for stage in stages_of(self.root) for effect in stage.effects for old, _ in effect.writes}

    def replay(self, inputs: Inputs) -> Any:
        """A replay gives an array a whole new value, so it must keep out the threads that write other parts of it."""
        if not count_other_threads():
            return self.general(inputs)
        # To replace all of a row is still to write only part of its base.
        if not self.root.partly_written and not any(type(inputs[k]) is PartOfCell for k in self.written):
            return self.general(inputs)
        if any(len(stage.effects) > 1 for stage in stages_of(self.root)):  # a callback may wait for such a thread
            return Miss(None)
        with WRITING:
            for variable in self.root.partly_written:
                inputs[variable].keep_out_writers()
            return self.general(inputs)


class _NumberHistory:
    """What each number argument has been, by the call's structure, its position and its type."""

    def __init__(self) -> None:
        self._first: dict[Any, tuple[Hashable, bool]] = {}  # its first value, and whether it has changed since
        self.must_be_constants = False

    def sort(self, call: Call) -> tuple[list[int], list[int]]:
        """The positions of the numbers that differ from their first values, and of those that ever did."""
        changed, changing = [], []
        for position, number in () if self.must_be_constants else call.numbers.items():
            name, value = (call.structure, position, type(number)), value_key(number)
            first, has_changed = self._first.get(name, (value, False))
            self._first[name] = first, has_changed or value != first
            changed += [position] * (value != first)
            changing += [position] * (has_changed or value != first)
        if len(self._first) > MAX_NUMBERS:
            self._first = {}
        return changed, changing


def _delivered(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A result that no replay has made. NumPy arguments give NumPy results."""
    kinds = map(type, result if type(result) is tuple else (result,))
    if _NEVER_OURS.issuperset(kinds) or not wants_numpy((*args, *kwargs.values())):
        return result
    given = set(map(id, (*args, *kwargs.values())))
    leaves, structure = trees.flatten_until(result, lambda x: id(x) in given)
    if not any(isinstance(x, Array) for x in leaves):
        return result
    kept = unreached_in_modules(result)
    return structure.unflatten(x if id(x) in kept else to_numpy(x) for x in leaves)


class Compiled(Wrapper):
    """A function that replays its traces. `traces` counts them, and `refusal` says why the last had no proof."""

    __slots__ = ("__call__",)  # so that a call goes straight to the generated code of the last tree used

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        update_wrapper(self, function, updated=())
        self.traces = 0
        self.reasons: deque[str] = deque(maxlen=REMEMBERED_REASONS)  # for the last traces
        self.refusal: str | None = None
        self.refusals: dict[str, None] = {}  # of all its traces
        self.trees: dict[tuple[State, Key], Tree] = {}
        self._strict = strict
        self._states: list[State] = []  # the newest first
        self._numbers, self._pacing = _NumberHistory(), Pacing()
        self._last_key: Key | None = None
        self.loops = Loops()
        self._turns: float = LONG  # that a trace may unroll
        self._unread_calls, self._last_shapes = 0, list[Shape]()
        self.__call__: Callable[..., Any] = self._call

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self.__wrapped__, FunctionType | Compiled)
        return MethodType(self, instance) if binds else self

    def __repr__(self) -> str:
        return f"<compiled {self.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function is found by its name, as functions are. Any other is compiled anew."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        return name if found is self else (Compiled, (self.__wrapped__, self._strict))

    @property
    def name(self) -> str:
        return str(getattr(getattr(self.__wrapped__, "func", self.__wrapped__), "__name__", "the function"))

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._serve(args, kwargs, None)

    def _serve(self, args: tuple[Any, ...], kwargs: dict[str, Any], miss: Miss | None) -> Any:
        """`miss` is that of the direct replay, if it has tried."""
        mode = current_mode()
        if mode.recorders:
            return self._under_transform(args, kwargs)
        if mode.lazy and not mode.reported and (not self._pacing.is_resting() or self._strict):
            result = _AGAIN
            while result is _AGAIN:
                try:
                    result, miss = self._without_python(Call(args, kwargs), miss), None
                except Refusal as refusal:
                    result = _LONG_LOOP if type(refusal) is LongLoop else self._refused(refusal)
                if result is _LONG_LOOP:
                    result = self._with_long_loop(args, kwargs)
                elif type(result) is Miss and not self._strict and self.loops.may_be_whole(self.__wrapped__):
                    result = self._as_native_code(args, kwargs)
            if type(result) is not Miss:
                return result
            if result.reason and self._strict:
                raise TraceError(f"compile(strict=True): {self.name} cannot be one static graph, since {result.reason}")
            self.__call__ = self._call
        return _delivered(self.loops.call(self.__wrapped__, args, kwargs), args, kwargs)

    def _under_transform(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for recorder in current_mode().recorders:
            recorder.looping(self, lambda: Context().run(self._can_be_called_again, args, kwargs, False))
        try:
            return self.loops.call_under_transform(self.__wrapped__, *args, **kwargs)
        except TraceError as error:
            if not Context().run(self._can_be_called_again, args, kwargs, True):
                raise
            in_loop = LoopTraceError(*error.args)
            in_loop.function = self
            raise in_loop.with_traceback(error.__traceback__) from None
        finally:
            for recorder in current_mode().recorders:
                recorder.looping(self, None)

    def _can_be_called_again(self, args: tuple[Any, ...], kwargs: dict[str, Any], may_call: bool) -> bool:
        """Whether a call that has failed on placeholders has left no trace."""
        leaves, structure = trees.flatten_leaves((args, kwargs))
        samples = {id(x): from_host(np.zeros(x.shape, x.dtype)[()]) for x in leaves if is_abstract(x)}
        given: Any = structure.unflatten(samples.get(id(x), x) for x in leaves)
        try:
            return changes_only(self.__wrapped__, given[0], given[1], list(samples.values()), may_call)
        except TraceError:  # it reaches other placeholders
            return False

    def _as_native_code(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, may_unroll: bool = False) -> Any:
        if (result := self.loops.call_whole(self.__wrapped__, args, kwargs, may_unroll=may_unroll)) is NOT_RUN:
            return Miss(None)
        self.__call__, self.refusal = self._call_whole, None
        self.refusals.clear()
        return _delivered(result, args, kwargs)

    def _with_long_loop(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """All of the function becomes native code if it can. Otherwise its loops do, unless a trace can unroll them."""
        # Calls that need one trace after another are better off with native loops, if there are any.
        may_unroll = self._turns < MAX_UNROLLED and (not self.trees or self._unread_calls > 0)
        if type(result := self._as_native_code(args, kwargs, may_unroll=may_unroll and not self._strict)) is not Miss:
            return result
        if may_unroll or self._strict:
            self._turns = inf if self._strict else MAX_UNROLLED
            return _AGAIN
        self.__call__ = self._call_loops
        return self._call_loops(*args, **kwargs)

    def _call_whole(self, /, *args: Any, **kwargs: Any) -> Any:
        result = NOT_RUN if current_mode().recorders else self.loops.call_whole(self.__wrapped__, args, kwargs)
        return self._serve(args, kwargs, None) if result is NOT_RUN else _delivered(result, args, kwargs)

    def _call_loops(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_mode().recorders:
            return self._under_transform(args, kwargs)
        runs = self.loops.runs
        result = self.loops.call(self.__wrapped__, args, kwargs)
        self._unread_calls = self._unread_calls + 1 if self.loops.runs == runs else 0
        shapes = [x.shape for x in args if isinstance(x, Array | np.ndarray)]
        if shapes != self._last_shapes and self._unread_calls > 1:
            self._unread_calls = 2
        self._last_shapes = shapes
        if self._unread_calls == 1 and self._turns < MAX_UNROLLED:
            self.__call__ = self._call
        elif self._unread_calls >= CALLS_BEFORE_UNROLLING:
            self.__call__, self._turns = self._call, inf
        return _delivered(result, args, kwargs)

    def _refused(self, refusal: Refusal) -> Miss:
        """The `Miss` has a reason if `strict` should raise. It forgives a call that sets things up, but not two."""
        if refusal.reason is not None and len(self.refusals) < REMEMBERED_REASONS:
            self.refusals[refusal.reason] = None
        if refusal.reason is None or type(refusal) is Raised:
            return Miss(None)
        is_setup = type(refusal) is FirstAssignment and self.refusal is None
        self.refusal, self._pacing.misses = refusal.reason, self._pacing.misses + 1
        return Miss(None if is_setup else refusal.reason)

    def _without_python(self, call: Call, miss: Miss | None) -> Any:
        """The result from a replay, after a new trace if that is needed and worth it, or else a `Miss`."""
        state = next((x for x in self._states if are_same(call.objects, x.objects) and x.holds()), None)
        state, mode = state or State(call.objects), current_mode()
        if JOINABLE and meet(*call.leaves, *state.captured.values()):
            return Miss(None)
        if ACCELERATORS and (device := device_of(call, list(state.captured.values()))) is not mode.device:
            return call_on(device, self._without_python, call, None)
        call = call if mode.device is CPU else DeviceCall(call)
        call.locate(state)
        key, inputs = self._key_for(call, state)
        tree = self.trees.get((state, key))
        miss = miss if tree is not None and tree.direct is self.__call__ else None
        if miss is None and tree is not None:
            result = tree.replay(inputs)
            if type(result) is not Miss:
                self._pacing.replays += 1
                if not tree.is_warm:
                    writer = HostWriter(inputs) if mode.device is CPU else DeviceWriter(inputs)
                    tree.is_warm, tree.direct = True, writer.direct(tree.placed, self._pacing, self._serve)
                self.__call__ = tree.direct or self._call
                return result
            miss = result
        if miss is not None and miss.reason is None:
            return miss
        if not self._pacing.allows_trace(key):
            if not self._strict or (key != self._last_key and self.refusal is None):
                return Miss(None)
            if self._pacing.is_in_debt:
                return Miss(self.refusal or f"it keeps needing new traces, the last because {self.reasons[-1]}")
        if not _TRACING.acquire(blocking=False):
            return Miss(None)
        try:
            trace = self._trace(inputs, key, self._why_new(state, key) if miss is None else str(miss.reason))
            if trace is None:
                return _AGAIN
            if isinstance(call, DeviceCall):
                call.check_results(trace.effects[-1].template)
            is_mixed = call.has_numpy and not call.wants_numpy
            is_typed = not is_mixed or not trace.effects[-1].template.variables
            tree = self._grow(trace, inputs, key) if is_typed else None
        finally:
            _TRACING.release()
        if tree is None:
            return self._learn_types(trace, inputs, key)
        result = tree.replay(inputs)
        return Miss(None) if type(result) is Miss else result

    def _learn_types(self, trace: Trace, inputs: Inputs, key: Key) -> Any:
        """Make the call in Python. A trace has only our arrays, and so cannot say which results are NumPy's."""
        result, last = self.__wrapped__(*inputs.call.args, **inputs.call.kwargs), trace.effects[-1]
        try:
            trace.effects[-1] = last._replace(template=last.template.typed_as(result))
        except ValueError:  # another thread has changed the function's course
            return result
        if _TRACING.acquire(blocking=False):
            try:
                self._grow(trace, inputs, key)
            finally:
                _TRACING.release()
        return result

    def _key_for(self, call: Call, state: State) -> tuple[Key, Inputs]:
        """A number that is back at its first value can still use the trace that has it as a constant."""
        changed, changing = self._numbers.sort(call)
        key = call.key(changed, state)
        if changed == changing or (state, key) in self.trees:
            return key, Inputs(call, changed, state)
        return call.key(changing, state), Inputs(call, changing, state)

    def _why_new(self, state: State, key: Key) -> str:
        if self._last_key is None:
            return "the first call"
        others = () if state in self._states else (x for x in self._states if are_same(state.objects, x.objects))
        if place := next(filter(None, (x.changed_place() for x in others)), None):
            return f"`{place}` changed"
        if key != self._last_key:
            return difference(self._last_key, key)
        return "the last trace had no proof" if self.refusal or not self._states else "another object is an argument"

    def _trace(self, inputs: Inputs, key: Key, reason: str) -> Trace | None:
        """A trace of this call, or None if the call must be keyed again."""
        state, read = inputs.state, inputs.state.copy()
        trace = Trace(inputs.call, list(inputs.numbers.values()), read, strict=self._strict)
        is_counted = True
        try:
            trace.run(self.__wrapped__, self._turns)
        except LongLoop:
            is_counted, self._pacing.misses = False, self._pacing.misses - 1
            raise
        except (NeedsPlainNumbers, Relocation) as refusal:
            is_counted, self._pacing.misses = False, self._pacing.misses - 1
            if type(refusal) is NeedsPlainNumbers:
                self._numbers.must_be_constants = True
                return None
            read.holds = checker(read.guards.values())
            if not read.holds():
                raise Refusal from None
            self._keep(state, read)
            return None
        finally:
            if is_counted:
                self.traces, self._last_key = self.traces + 1, key
                self.reasons.append(reason)
                self._pacing.traced(key, len(trace.producers) if trace.is_proof else 0)
        self._keep(state, read)
        return trace

    def _grow(self, trace: Trace, inputs: Inputs, key: Key) -> Tree:
        state = inputs.state
        old = self.trees.pop((state, key), None)
        root = grown(None if old is None else old.root, trace, trace.effects)
        placed = root if key.device is CPU else translated(root)
        tree = Tree(root, placed, general_replay(placed, inputs))
        self.trees[state, key], self.refusal = tree, None
        if self._turns == MAX_UNROLLED and not self._unread_calls:
            self._turns = LONG
        if len(self.trees) > MAX_TREES:
            del self.trees[next(iter(self.trees))]
        return tree

    def _keep(self, state: State, read: State) -> None:
        """Add what a trace has read to a state. The direct replays know only what it had before."""
        vars(state).update(vars(read))
        self.__call__ = self._call
        if state not in self._states:
            oldest = [x for x in self._states if are_same(state.objects, x.objects)][MAX_STATES_ALIKE - 1 :]
            self._states = [state, *(x for x in self._states if x not in oldest)][:MAX_STATES]
        trees = [(key, tree) for key, tree in list(self.trees.items()) if key[0] in self._states]
        self.trees = {
            key: Tree(tree.root, tree.placed, tree.general) if key[0] is state else tree for key, tree in trees
        }


class CompiledFunction(Protocol[Result]):
    """What a type checker sees of a `Compiled`."""

    __wrapped__: Callable[..., Any]
    traces: int
    reasons: deque[str]
    refusal: str | None

    def __call__(self, *args: Any, **kwargs: Any) -> Result: ...


@overload
def compile(f: Callable[..., Result], strict: bool = False) -> CompiledFunction[Result]: ...
@overload
def compile(f: None = None, strict: bool = False) -> Callable[[Callable[..., Result]], CompiledFunction[Result]]: ...
def compile(f: Callable[..., Any] | None = None, strict: bool = False) -> Any:
    """`f`, only sooner: it does all that `f` does, side effects included.

    If a trace proves that `f` only computes, later calls replay a static graph and skip its Python. Where `f` reads
    a value, as in `if loss < best`, the answer becomes a guard. Without proof, `f` simply runs, and `explain` says why.
    With `strict`, both a read and a lack of proof are errors. NumPy arguments give NumPy results.
    The result's `traces` counts the traces. Of a module, the result is a module with the same state.
    """
    if f is None:
        return partial(compile, strict=strict)
    if not callable(f):
        raise DTypeError(f"compile: expected a function, not {type(f).__name__}")
    return f._called_through(partial(Compiled, strict=strict)) if isinstance(f, Model) else Compiled(f, strict)
