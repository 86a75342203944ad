"""`nf.compile`: which trace serves a call, when to make another, and when to give up."""

from __future__ import annotations

import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any, Protocol, TypeVar, overload

from ndfuse._array.array import Array
from ndfuse._array.bridge import meet
from ndfuse._array.placement import call_on
from ndfuse._core.devices import ACCELERATORS, CPU
from ndfuse._core.errors import DTypeError, TraceError
from ndfuse._core.mode import current_mode
from ndfuse._ir.threads import JOINABLE
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.compile.arguments import Call, Key, difference
from ndfuse._transforms.compile.fast_path import Counter, fast_path
from ndfuse._transforms.compile.guards import are_same, broken, holds_data, value_key
from ndfuse._transforms.compile.on_device import DeviceCall, device_of
from ndfuse._transforms.compile.outcome import to_numpy, unreached_in_modules
from ndfuse._transforms.compile.reach import Reach, Wrapper
from ndfuse._transforms.compile.recording import user_frame
from ndfuse._transforms.compile.refusal import Refusal
from ndfuse._transforms.compile.replay import Inputs, Miss, replay
from ndfuse._transforms.compile.tracing import Trace
from ndfuse._transforms.compile.tree import Stage, grown

__all__ = ["compile"]

Result = TypeVar("Result", covariant=True)

MAX_TREES = 256
MAX_REACHES = 32
MAX_STATES = 4  # reaches from the same objects. Each keeps alive the arrays that it found
MAX_NUMBERS = 4096
MAX_DEBT = 20  # traces for one set of shapes that replays have not paid for
REPLAYS_PER_TRACE = 4  # which pay for it
REMEMBERED_REASONS = 100

# Tracing puts markers in arrays that other functions may share. A call that finds the lock taken runs dynamically.
_TRACING = threading.Lock()


@dataclass
class Tree:
    root: Stage
    is_warm: bool = False
    fast: Callable[..., Any] | None = None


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


class Compiled(Wrapper):
    """A function that replays its traces. `traces` counts them."""

    __slots__ = ("__call__",)  # so that a call goes straight to the generated code of the last tree used

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        update_wrapper(self, function, updated=())
        self.traces = 0
        self.reasons: deque[str] = deque(maxlen=REMEMBERED_REASONS)  # for the last traces
        self.refusal: str | None = None
        self.trees: dict[tuple[Reach, Key], Tree] = {}
        self._strict = strict
        self._reaches: list[Reach] = []  # the newest first
        self._logs: dict[int, Any] = {}
        self._numbers = _NumberHistory()
        self._debts: dict[Hashable, tuple[float, int]] = {}
        self._replays = Counter()
        self._last_key: Key | None = None
        self._has_changed_state = False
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
        mode = current_mode()
        if mode.recorders:
            return self.__wrapped__(*args, **kwargs)
        call = miss = None
        try:
            call = Call(args, kwargs)
            if mode.lazy and not mode.reported and not self.refusal:
                reach = self._reach_for(call)
                if JOINABLE and meet(*call.leaves, *reach.captured):
                    return self._call_dynamically(call, args, kwargs)
                if reach.mentions("isinstance", "ndarray") and call.wants_numpy:
                    raise Refusal("it may ask whether an argument is an ndarray, and a traced one is not")
                if ACCELERATORS and (device := device_of(call, reach.captured)) is not mode.device:
                    return call_on(device, self._call, *args, **kwargs)
                call = call if mode.device is CPU else DeviceCall(call)
                call.locate(reach.cells)
                key, inputs = self._key_for(call, reach)
                tree = self.trees.get((reach, key))
                miss = Miss(self._why_new(reach, key)) if tree is None else None
        except Refusal as refusal:
            self._give_up(str(refusal))
        if call is None or self.refusal or not mode.lazy or mode.reported:
            return self._call_dynamically(call, args, kwargs)
        if tree is not None:
            result = replay(call.runnable(tree.root), call, inputs)
            if type(result) is not Miss:
                self._replays.count += 1
                if not tree.is_warm and mode.device is CPU:
                    tree.is_warm, tree.fast = True, fast_path(tree.root, call, inputs, reach, self._replays, self._call)
                self.__call__ = tree.fast or self._call
                return result
            miss = result
        if miss is None or miss.reason is None or not _TRACING.acquire(blocking=False):
            return self._call_dynamically(call, args, kwargs)
        try:
            result = self._trace(call, reach, key, inputs, miss.reason)
        finally:
            _TRACING.release()
        return self._call(*args, **kwargs) if type(result) is Miss else result

    def _call_dynamically(self, call: Call | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        if call is None or not call.wants_numpy:
            return result
        leaves, structure = trees.flatten_leaves(result)
        if not any(isinstance(x, Array) for x in leaves):
            return result
        kept = unreached_in_modules(result)
        return structure.unflatten(x if id(x) in kept else to_numpy(x) for x in leaves)

    def _reach_for(self, call: Call) -> Reach:
        for reach in self._reaches:
            if are_same(call.objects, reach.objects) and reach.holds():
                return reach
        reach = Reach(self.__wrapped__, call.objects, self._logs)
        oldest = [x for x in self._reaches if are_same(call.objects, x.objects)][MAX_STATES - 1 :]
        self._reaches = [reach, *(x for x in self._reaches if x not in oldest)][:MAX_REACHES]
        self.trees = {key: tree for key, tree in list(self.trees.items()) if key[0] in self._reaches}
        return reach

    def _key_for(self, call: Call, reach: Reach) -> tuple[Key, Inputs]:
        """A number that is back at its first value can still use the trace that has it as a constant."""
        changed, changing = self._numbers.sort(call)
        key = call.key(changed, reach.cells, reach.has)
        if changed == changing or (reach, key) in self.trees:
            return key, Inputs(call, changed, reach)
        return call.key(changing, reach.cells, reach.has), Inputs(call, changing, reach)

    def _why_new(self, reach: Reach, key: Key) -> str:
        if self._last_key is None:
            return "the first call"
        if key != self._last_key and (len(self._reaches) == 1 or any(x is reach for x, _ in list(self.trees))):
            return difference(self._last_key, key)
        for other in self._reaches:
            if other is not reach and are_same(reach.objects, other.objects) and (guards := broken(other.guards)):
                return f"`{guards[0].place}` changed"
        return "another object is an argument" if len(self._reaches) > 1 else "the last trace could not be kept"

    def _trace(self, call: Call, reach: Reach, key: Key, inputs: Inputs, reason: str) -> Any:
        """The function's result, or a `Miss` if the call must start again."""
        self.traces, self._last_key = self.traces + 1, key
        self.reasons.append(reason)
        trace = Trace(call, inputs, reach, strict=self._strict)
        try:
            result = trace.run(self.__wrapped__)
            trace.keep_writes()  # if this is interrupted, the handler finishes it
        except BaseException as error:
            if not reach.changes() and trace.may_have_caused(error):
                trace.undo()
                if inputs.numbers and not trace.refusal:
                    self._numbers.must_be_constants = True
                else:
                    self._give_up(trace.refusal or f"it needs NumPy's own arrays ({error!r})")
                return Miss(None)
            trace.keep_writes()
            raise
        result = trace.released(result)
        changes = reach.changes()
        if trace.refusal:
            self._give_up(trace.refusal)
        elif changes and (self._has_changed_state or any(map(holds_data, changes))):
            self._give_up(f"it changes `{changes[0].place}` in Python, which a replay would not do")
        elif self._owes_too_much(call.shapes):
            self._give_up(f"it keeps needing new traces, the last because {reason}")
        elif not changes and not trace.has_failed:
            old = self.trees.pop((reach, key), None)
            self.trees[reach, key] = Tree(grown(None if old is None else old.root, trace, trace.effects))
            self.__call__ = self._call
            _trim(self.trees)
        self._has_changed_state = bool(changes)  # once is forgiven, since a first call often sets things up
        return result

    def _owes_too_much(self, shapes: Hashable) -> bool:
        debt, replays = self._debts.pop(shapes, (0.0, 0))
        debt = max(debt - (self._replays.count - replays) / REPLAYS_PER_TRACE, 0) + 1
        self._debts[shapes] = debt, self._replays.count
        _trim(self._debts)
        return debt > MAX_DEBT

    def _give_up(self, reason: str) -> None:
        if self._strict:
            raise TraceError(f"compile(strict=True): {self.name} cannot be one static graph, since {reason}") from None
        if self.refusal is None:
            self.refusal, self.trees, self._reaches, self.__call__ = reason, {}, [], self._call
            message = f"compile: {self.name} runs dynamically, since {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=user_frame()[1])


def _trim(cache: dict[Any, Any]) -> None:
    if len(cache) > MAX_TREES:
        del cache[next(iter(cache))]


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
    """`f` as a static graph: traced once, planned once, and then replayed without running its Python.

    Where `f` reads a value, as in `if loss < best`, the answer becomes a guard, and a new answer runs `f` again.
    Arrays and random generators that `f` captures are read and written on each call. If a replay could be stale,
    `f` runs dynamically, with one warning. With `strict`, both a read and that warning are errors.
    NumPy arguments give NumPy results. The result's `traces` counts the traces, and `explain` says why each was made.
    Of a module, the result is a module with the same state.
    """
    if f is None:
        return partial(compile, strict=strict)
    if not callable(f):
        raise DTypeError(f"compile: expected a function, not {type(f).__name__}")
    return f._called_through(partial(Compiled, strict=strict)) if isinstance(f, Model) else Compiled(f, strict)
