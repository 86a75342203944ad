"""The proof: each instruction of the user's Python is checked just before it runs, and its reads are guarded.

Python shows a tracer the variables of a frame, but not its stack. So the watcher keeps the top of each stack itself.
A value that it cannot follow is `UNKNOWN`. Such a value is new, or comes from objects that were opened (see `reads`),
so all that can be done with it is guarded already, apart from reading its attributes and changing it.
"""

from __future__ import annotations

import dis
import gc
import inspect
import operator
import re
import sys
from collections.abc import Callable
from enum import Enum
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, get_args

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.scalar import Scalar
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.mode import current_mode
from ndfuse._numpy.creation.conversion import asarray
from ndfuse._numpy.creation.creation import full
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.bytecode import is_library
from ndfuse._transforms.compile import purity
from ndfuse._transforms.compile.callback import callback
from ndfuse._transforms.compile.frames import PASSING, instructions, lets_refusals_pass, local
from ndfuse._transforms.compile.guards import MISSING, is_same, value_key
from ndfuse._transforms.compile.numbers import Number
from ndfuse._transforms.compile.purity import CONTAINERS, is_ours, is_pure
from ndfuse._transforms.compile.reads import Computed, Reads
from ndfuse._transforms.compile.recording import Recording
from ndfuse._transforms.compile.refusal import FirstAssignment, LongLoop, NeedsPlainNumbers, Raised, Refusal
from ndfuse._transforms.loops.foresight import expected_turns, is_in_loop, is_in_while

MAX_INSTRUCTIONS = 1_000_000  # a few seconds of watching
MAX_UNROLLED = 64  # turns, if the function around them cannot be native code
TURNS_PER_DECISION = 4


class Mark(Enum):
    """What is on the stack in place of a value."""

    NULL = "Python's own filler beside a function"
    UNKNOWN = "anything"
    INERT = "a value made from arrays and numbers, which leads to no outside object"
    SCRATCH = "an inert NumPy array, just made to be filled, that nothing else holds"


NULL, UNKNOWN, INERT, SCRATCH = Mark

# The instructions that need no case of their own. Any that is not named in this file ends the proof.
_IDLE = re.compile(
    "COPY_FREE_VARS|DELETE_FAST|JUMP_(BACK|FOR)WARD.*|MAKE_CELL|NOP|NOT_TAKEN|PRECALL|RE(SUME|TURN_CONST)"
)
_DROPPING = re.compile("POP_TOP|POP_EXCEPT|RERAISE|RETURN_VALUE|POP_JUMP.*NONE")
_TESTING = re.compile("POP_JUMP.*(TRUE|FALSE)")
_COMPUTING = re.compile(
    "UNARY_.*|COMPARE_OP|CONTAINS_OP|TO_BOOL|BUILD_(LIST|SET|MAP|CONST_KEY_MAP|SLICE|STRING)|BINARY_SLICE|FORMAT_.*"
    "|CONVERT_VALUE|LIST_TO_TUPLE|GET_ITER|MAKE_FUNCTION|SET_FUNCTION_ATTRIBUTE"
)
_GROWING = re.compile("LIST_APPEND|LIST_EXTEND|SET_ADD|SET_UPDATE|MAP_ADD|DICT_MERGE|DICT_UPDATE")
_UNFOLLOWED = re.compile(
    "CALL_FUNCTION_EX|CALL_INTRINSIC_1|CHECK_EXC_MATCH|END_FOR|END_SEND|FOR_ITER|GET_YIELD_FROM_ITER|JUMP_IF_.*_OR_POP"
    "|LOAD_ASSERTION_ERROR|LOAD_COMMON_CONSTANT|POP_ITER|RAISE_VARARGS|RETURN_GENERATOR|SEND|UNPACK_(EX|SEQUENCE)"
    "|WITH_EXCEPT_START|YIELD_VALUE"
)
_ENDING = re.compile("POP_TOP|RETURN_(VALUE|CONST)|LOAD_(FAST.*|CONST|SMALL_INT)|BUILD_TUPLE|NOP")
_HARMLESS_SPECIALS = (
    "__array_namespace__",
    "__call__",
    "__getitem__",
    "__init__",
    "__len__",
    "__name__",
    "__post_init__",
)
_LAYOUT = ("dtype", "ndim", "shape", "size")
_REBIND = "keep an array there, and write to it in place"


class Watcher:
    """Runs a function under `sys.settrace`, and raises a `Refusal` in it before anything happens that has no proof."""

    def __init__(self, trace: Recording, reads: Reads, *, has_numbers: bool, has_numpy: bool, turns: float) -> None:
        self.turns = turns  # that the loops of one frame may take
        self.trace, self.reads, self.instructions = trace, reads, 0
        self.has_numbers, self.has_numpy = has_numbers, has_numpy  # stand-ins for them, that is
        self._frames: dict[FrameType, _Frame] = {}
        self._entered: set[CodeType] = set()  # the code of the functions that have run, and of those defined in them
        self._is_importing = False
        reads.refused = (type, isinstance) if has_numpy else (type,) if has_numbers else ()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _is_watched(function):
            for value in (function, args, kwargs):
                self.reads.open(value)
        previous, was_collecting = sys.gettrace(), gc.isenabled()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked before
        try:
            if was_collecting:  # if not, another thread may be about to enable it, and that must last
                gc.disable()  # or the finalizers of other code would seem to be called by the function
            sys.settrace(self._called)
            result = function(*args, **kwargs)
            if sys.gettrace() != self._called:  # an error in the watcher turns it off, and something has hidden that
                raise Refusal
            return result
        finally:
            sys.settrace(previous)
            while self._frames:
                self.left(next(iter(self._frames)))
            if was_collecting:
                gc.enable()

    def _called(self, frame: FrameType, event: str, _: Any) -> Any:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if self._is_importing:
            return None
        if code.co_name == "_find_and_load" and str(module).endswith("_bootstrap") and frame.f_back not in self._frames:
            self._is_importing, frame.f_trace_lines = True, False
            return self._imported
        caller = self._frames.get(frame.f_back)  # type: ignore[arg-type]
        if code.co_name == "__init__" and code.co_argcount and not str(module).startswith("ndfuse._"):
            self.changed_new(local(frame, code.co_varnames[0], None))
        if type(module) is str and module.startswith("ndfuse."):
            if module.startswith(purity.OUTWARD) and code.co_flags & inspect.CO_OPTIMIZED:
                raise Refusal("reads or writes a file, or reads a clock")
            self.reads.undo.our_code[id(code)] = code
            if caller is None or caller.awaited is not code:
                return None
            frame.f_trace_lines = False
            return caller.returned_to
        if code not in self._entered and code not in self.reads.functions:
            if not is_library(module) and (caller is not None or _is_called_back(frame)):
                # It is left to run, since it may be a signal's handler, which would not be called again.
                self.reads.undo.is_alone = False
                refusal = Refusal(f"calls `{code.co_name}` in a way that cannot be guarded", "call it by its name")
                self.trace.refusal = self.trace.refusal or refusal
            return None
        is_perhaps_ours = caller is None and is_library(module) and code.co_argcount  # we too use `Path` and the like
        if is_perhaps_ours and not self.reads.is_outside(local(frame, code.co_varnames[0], None)):
            return None
        if not lets_refusals_pass(code):
            raise Refusal(f"runs `{code.co_name}`, which has a `finally` or catches every exception")
        self.reads.enter(code)
        self._entered.add(code)
        self._entered.update(x for x in code.co_consts if type(x) is CodeType)
        watched = self._frames[frame] = _Frame(self, frame, caller)
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = watched.event, False, True
        return watched.event

    def _imported(self, frame: FrameType, event: str, _: Any) -> Any:
        """We load modules on first use, which is no part of the function. Its own first imports are refused."""
        self._is_importing = event != "return"
        return self._imported

    def changed_new(self, value: Any) -> None:
        if issubclass(type(value), Model):
            self.reads.new_models[id(value)] = value

    def left(self, frame: FrameType) -> None:
        del self._frames[frame]
        frame.f_trace = None  # or a cycle would hold the frame's arrays


def _is_called_back(frame: FrameType) -> bool:
    """Whether a frame may be the user's, as for a registered tree, and not that of a library that we run on."""
    caller = str(frame.f_back and frame.f_back.f_globals.get("__name__"))
    is_generated = str(frame.f_globals.get("__name__")).startswith("namedtuple_")
    return not is_generated and caller.startswith(("optree", "ndfuse._transforms", "ndfuse.nn", "ndfuse.optim"))


def _is_watched(function: Any) -> bool:
    """Whether this is Python whose every instruction will be checked, so that its arguments need not be opened."""
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and not is_ours(function) and not is_pure(function)


def _has_protocol(classes: Any) -> bool:
    """Whether `isinstance` with these looks at an object's attributes, and not only at its class."""
    members = classes if type(classes) is tuple else get_args(classes)
    return any(map(_has_protocol, members)) or bool(getattr(classes, "_is_protocol", False))


class _Frame:
    """One frame of the user's. A method in capitals stands for the instruction of that name."""

    def __init__(self, watcher: Watcher, frame: FrameType, caller: _Frame | None) -> None:
        self.watcher, self.reads, self.frame, self.caller = watcher, watcher.reads, frame, caller
        self.steps, self.last = instructions(frame.f_code), None  # type: dict[int, dis.Instruction], Any
        self.stack: list[Any] = []
        self.awaited: CodeType | None = None  # the code whose result will be the top of the stack
        self.keywords: tuple[str, ...] = ()
        self.turns, self.legs = 0, len(watcher.trace.legs)
        self.operand: Any = None  # a captured NumPy array that the last instruction did arithmetic with
        self.reloaded = ""  # the variable on top of the stack, if the last instruction may also have stored it
        self.scratch: list[str] = []  # variables that have just been given scratch arrays

    def event(self, frame: FrameType, event: str, argument: Any) -> Any:
        watcher = self.watcher
        if event == "opcode":
            step = self.steps[frame.f_lasti]
            if step is not self.last or frame.f_lasti != step.offset or "JUMP" in step.opname:
                self.last, self.awaited = step, None
                self._step(step)
        elif event == "exception":
            if not issubclass(argument[0], StopIteration | GeneratorExit | Refusal):
                if watcher.has_numbers and issubclass(argument[0], TypeError):
                    raise NeedsPlainNumbers
                if watcher.has_numpy:  # perhaps only the stand-in caused it
                    raise Raised(f"raised {argument[1]!r}", "a call that raises runs as Python")
            self.stack.clear()
        elif event == "return":
            if self.last is None and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                raise Refusal("runs on a Python that does not report its instructions", "use another Python")
            watcher.left(frame)
            if self.caller is not None and self.caller.awaited is frame.f_code:
                self.caller.returned_to(frame, event, argument)
            elif frame.f_back is not None and frame.f_back.f_code is not Watcher.run.__code__:
                self.reads.open(argument)
            return None
        return self.event

    def returned_to(self, frame: FrameType, event: str, value: Any) -> None:
        if event == "return" and self.awaited is frame.f_code:
            self.stack[-1 - (self.stack[-1] is NULL)], self.awaited = value, None

    def _step(self, step: dis.Instruction) -> None:
        name, trace = step.opname, self.watcher.trace
        self.watcher.instructions += 1
        if not PASSING.fullmatch(name):  # raising in the middle of a handler's own steps would corrupt its state
            if self.watcher.instructions > MAX_INSTRUCTIONS:
                raise Refusal(f"runs over {MAX_INSTRUCTIONS:,} instructions", "nf.scan keeps a long loop short")
            if trace.refusal is not None:
                raise trace.refusal
            if "JUMP_BACKWARD" in name:
                self._count_turn()
            elif name == "GET_ITER":
                self._check_turns(self.turns + expected_turns(self.frame, self._variable))
        if trace.has_called_back and not _ENDING.fullmatch(name):
            trace.went_on()
        if self.operand is not None:
            self._settle_operand()
        if self.reloaded and self.stack:
            self.stack[-1] = local(self.frame, self.reloaded, UNKNOWN)
        self.reloaded = ""
        while self.scratch:
            self._adopt(self.scratch.pop())
        handler = getattr(self, name.replace("_BORROW", ""), None)
        if handler is not None:
            handler(step)
        elif _IDLE.fullmatch(name):
            pass
        elif _DROPPING.fullmatch(name):
            self.pop()
        elif _TESTING.fullmatch(name):
            self.opened(self.pop())
        elif _COMPUTING.fullmatch(name):
            self.stack.append(self.opened(*self.popped(1 - dis.stack_effect(step.opcode, step.arg))))
        elif _GROWING.fullmatch(name):
            if self.opened(*self.popped(-dis.stack_effect(step.opcode, step.arg))) is UNKNOWN:
                self.stack[-step.argval :] = self._padded(step.argval, UNKNOWN)
        elif _UNFOLLOWED.fullmatch(name):
            self.forget()
        else:
            raise Refusal(f"uses a statement that has no proof ({name})")

    def _count_turn(self) -> None:
        """A loop that decides by its data in each turn is no use unrolled, and so soon counts as long."""
        legs = len(self.watcher.trace.legs)
        if legs != self.legs and self.watcher.turns < MAX_UNROLLED and is_in_while(self.frame):
            self._check_turns(int(self.watcher.turns))  # each further turn would be compiled, for nothing
        self.turns, self.legs = self.turns + (1 if legs == self.legs else TURNS_PER_DECISION), legs
        self._check_turns(self.turns)

    def _check_turns(self, turns: int) -> None:
        limit = self.watcher.turns
        if len(current_mode().recorders) > 1:  # under another transform it could only run as Python
            limit = max(limit, MAX_UNROLLED)
        if turns >= limit and is_in_loop(self.frame):
            raise LongLoop("has a long loop", "nf.scan keeps one in the graph")

    def _variable(self, name: str) -> Any:
        value = local(self.frame, name, self.frame.f_globals.get(name))
        return value.value if type(value) is Number else value

    # The stack

    def pop(self) -> Any:
        return self.stack.pop() if self.stack else UNKNOWN

    def popped(self, count: int) -> list[Any]:
        return [self.pop() for _ in range(count)][::-1]

    def _padded(self, count: int, first: Any) -> list[Any]:
        return [first, *self.stack[len(self.stack) - count + 1 :]] if len(self.stack) >= count else self.stack

    def opened(self, *values: Any) -> Mark:
        """Hand values to code that is not watched. This gives the mark for what that code returns."""
        are_inert = [x is not UNKNOWN if type(x) is Mark else self.reads.open(x) for x in values]
        return INERT if all(are_inert) else UNKNOWN

    def forget(self) -> None:
        self.opened(*self.stack)
        self.stack.clear()

    def result_of(self, function: Any) -> Mark:
        """The mark for what some Python is about to return, which then takes its place."""
        code = getattr(function.__func__ if type(function) is MethodType else function, "__code__", None)
        is_plain = type(code) is CodeType and not code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
        self.awaited = code if is_plain else None
        return UNKNOWN

    def PUSH_NULL(self, step: dis.Instruction) -> None:
        self.stack.append(NULL)

    def PUSH_EXC_INFO(self, step: dis.Instruction) -> None:
        self.stack.clear()

    def LOAD_CONST(self, step: dis.Instruction) -> None:
        self.stack.append(step.argval)

    LOAD_SMALL_INT = LOAD_CONST

    def LOAD_CLOSURE(self, step: dis.Instruction) -> None:
        self.stack.append(UNKNOWN)

    LOAD_FAST_AND_CLEAR = LOAD_CLOSURE  # the value goes back to its variable, and nowhere else

    def COPY(self, step: dis.Instruction) -> None:
        values = [INERT if x is SCRATCH else x for x in self.popped(step.argval)]
        self.stack += [*values, values[0]]

    def SWAP(self, step: dis.Instruction) -> None:
        first, *between, last = self.popped(step.argval)
        self.stack += [last, *between, first]

    def IS_OP(self, step: dis.Instruction) -> None:
        """A call's key does not say which of its containers or changing numbers are one object."""
        operands = self.popped(2)
        for x, other in (operands, operands[::-1]):
            may_be_alike = other is UNKNOWN or type(other) is type(x)
            if type(x) is Number and (may_be_alike or type(other) is type(x.value)):
                raise NeedsPlainNumbers
            if id(x) in self.reads.given and may_be_alike:
                raise Refusal(f"asks whether a {type(x).__name__} argument is another object", "ask outside")
        self.stack.append(INERT)

    def BUILD_TUPLE(self, step: dis.Instruction) -> None:
        items = self.popped(step.argval)
        self.stack.append(self.opened(*items) if Mark in map(type, items) else tuple(items))

    # Variables

    def LOAD_FAST(self, step: dis.Instruction) -> None:
        code = self.frame.f_code
        for name in (step.argval,) if type(step.argval) is str else step.argval:
            is_cell = name in code.co_cellvars or name in code.co_freevars  # as loaded to make a closure
            self.stack.append(UNKNOWN if is_cell else local(self.frame, name, UNKNOWN))

    LOAD_FAST_CHECK = LOAD_FAST_LOAD_FAST = LOAD_FAST

    def STORE_FAST(self, step: dis.Instruction) -> None:
        names = (step.argval,) if type(step.argval) is str else step.argval
        self.scratch += [name for name in names if self.pop() is SCRATCH]

    STORE_FAST_STORE_FAST = STORE_FAST

    def STORE_FAST_LOAD_FAST(self, step: dis.Instruction) -> None:
        (stored, loaded), value = step.argval, self.pop()
        self.scratch += [stored] * (value is SCRATCH and stored != loaded)
        self.stack.append(UNKNOWN)
        self.reloaded = loaded

    def _adopt(self, name: str) -> None:
        """Put one of our arrays in place of a scratch array, so that what is written to it stays in the graph."""
        array = local(self.frame, name, None)
        if type(array) is np.ndarray and array.dtype in CANONICAL and array.size and array.flags.c_contiguous:
            first = array.flat[0]
            is_uniform = array.tobytes() == first.tobytes() * array.size
            local(self.frame, name, None, full(array.shape, first) if is_uniform else asarray(array))

    def LOAD_DEREF(self, step: dis.Instruction) -> None:
        value = local(self.frame, step.argval, MISSING)
        if step.argval in self.frame.f_code.co_freevars:
            for cell in self.reads.cells[step.argval].values():
                self.reads.cell(cell, step.argval)
        self.stack.append(UNKNOWN if value is MISSING else value)

    def STORE_DEREF(self, step: dis.Instruction) -> None:
        value = self.pop()
        if step.argval not in self.frame.f_code.co_freevars:
            self.scratch += [step.argval] * (value is SCRATCH)
            return
        for cell in self.reads.cells[step.argval].values():
            self._keep(self.reads.cell(cell, step.argval), value, step.argval)

    def LOAD_GLOBAL(self, step: dis.Instruction) -> None:
        name = step.argval
        value = self.reads.entry(self.frame.f_globals, name, name)
        if value is MISSING:
            value = self.reads.entry(self.frame.f_builtins, name, name)
        self.stack += [value, NULL][:: 1 if sys.version_info >= (3, 13) else -1] if (step.arg or 0) & 1 else [value]

    def STORE_GLOBAL(self, step: dis.Instruction) -> None:
        self._keep(self.reads.entry(self.frame.f_globals, step.argval, step.argval), self.pop(), step.argval)

    def _keep(self, old: Any, new: Any, place: str) -> None:
        """An outside place may only be given what it holds, as `self.w -= step` does."""
        if not is_same(new, old):
            raise (FirstAssignment if old is None or old is MISSING else Refusal)(f"assigns to `{place}`", _REBIND)

    def IMPORT_NAME(self, step: dis.Instruction) -> None:
        level, names = self.popped(2)
        module = self.reads.entry(sys.modules, step.argval, step.argval) if level == 0 else MISSING
        if module is MISSING or not all(name in vars(module) for name in names or ()):
            raise FirstAssignment(f"imports `{step.argval}`")
        top = step.argval.partition(".")[0]
        self.stack.append(module if names else self.reads.entry(sys.modules, top, top))

    def IMPORT_FROM(self, step: dis.Instruction) -> None:
        module = self.pop()
        self.stack += [module, self.attribute(module, step.argval)]

    # Attributes and items

    def attribute(self, owner: Any, name: str) -> Any:
        reads, kind = self.reads, type(owner)
        is_array = issubclass(kind, Array | Number)
        if name == "__class__" and (is_array or kind is Mark) and reads.refused:
            self._check_class_is_hidden(owner)
        if name == "owndata" or (is_array and name == "base"):  # a stand-in owns its memory
            raise Refusal(f"uses an array's `{name}`")
        if is_array:
            return INERT
        if kind is np.ndarray and name in _LAYOUT and id(owner) in reads.outside:
            return reads.found(getattr(owner, name), reads.place(owner), "getattr({0}, {1})", owner, name)
        if kind in CONTAINERS or kind is np.ndarray:
            if reads.is_outside(owner) and (name in purity.MUTATORS or name == "get"):
                return getattr(owner, name, MISSING)  # which is judged when it is called, unless by `nf.callback`
        elif kind not in (Mark, tuple, frozenset, super) and not is_pure(owner):
            if isinstance(owner, Model) and not reads.is_outside(owner):  # a transform has copied it
                reads.attribute_of_any(name)
            value = reads.attribute(owner, name)
            if type(value) is not Computed:
                return value
            if not _is_watched(value.function):
                self.opened(owner, value.function)
            return self.result_of(value.function)
        is_unknown = owner is UNKNOWN or kind is super
        if name in purity.ESCAPES[1:] or (name == "base" and kind is np.ndarray):
            raise Refusal(f"uses an array's `{name}`")
        if name.startswith("__") and name not in _HARMLESS_SPECIALS:
            raise Refusal(f"reads `{name}` of a value that cannot be guarded", "give that value a name first")
        if name.startswith("format") and (kind is not str or re.search(r"{[^}:]*\.", owner)):
            raise Refusal("formats a text, which may read attributes", "use an f-string")
        if (name in purity.MUTATORS or name == "at") and (is_unknown or isinstance(owner, type | np.ufunc)):
            self._check_is_new(UNKNOWN)
        if is_unknown:
            reads.attribute_of_any(name)
        elif name in purity.WRITER_NAMES and kind is not Mark and is_pure(owner):
            return getattr(owner, name, MISSING)  # so that its call is known to write
        return self.opened(owner)

    def LOAD_ATTR(self, step: dis.Instruction) -> None:
        is_method = step.opname == "LOAD_METHOD" or (sys.version_info >= (3, 12) and (step.arg or 0) & 1)
        self.stack += [self.attribute(self.pop(), step.argval), *[NULL] * bool(is_method)]

    LOAD_METHOD = LOAD_ATTR

    def LOAD_SUPER_ATTR(self, step: dis.Instruction) -> None:
        self.opened(*self.popped(3))
        self.stack += [self.attribute(UNKNOWN, step.argval), *[NULL] * ((step.arg or 0) & 1)]

    def _check_is_new(self, value: Any) -> None:
        """Refuse to let an object be changed by C code, unless the call made it."""
        if value is UNKNOWN and self.reads.has_opened_mutable:
            raise Refusal("changes an object that may come from outside", "give that object a name first")
        if type(value) is not Mark and not isinstance(value, Array) and self.reads.is_outside(value):
            remedy = "pass it, or keep nf.asarray of it" if type(value) is np.ndarray else "return the new values"
            raise Refusal(f"changes `{self.reads.place(value)}`", remedy)

    def STORE_ATTR(self, step: dis.Instruction) -> None:
        (value, owner), name, reads = self.popped(2), step.argval, self.reads
        if type(owner) is Mark or is_pure(owner):
            raise Refusal(f"sets `{name}` of an array, or of a value that cannot be guarded")
        member = inspect.getattr_static(type(owner), name, None)
        if not reads.is_outside(owner) and not isinstance(owner, type):
            self.opened(value, type(owner))
            self.watcher.changed_new(owner)
        elif type(member) is property:
            self.opened(value, owner)
        else:
            if not isinstance(owner, ModuleType | FunctionType):
                self.opened(owner)  # for its `__setattr__`
            old = reads.attribute(owner, name)
            old = getattr(owner, name, MISSING) if isinstance(owner, Model) and type(old) is Computed else old
            is_own = isinstance(owner, Model) or member is None or name in getattr(owner, "__dict__", (name,))
            self._keep(old if is_own or old is None else MISSING, value, f"{reads.place(owner)}.{name}")

    def item(self, owner: Any, key: Any) -> Any:
        kind, reads = type(owner), self.reads
        if kind is dict and value_key(key) is not None:
            return (
                reads.entry(owner, key, f"{reads.place(owner)}[{key!r}]")
                if id(owner) in reads.outside
                else owner.get(key, MISSING)
            )
        if kind in (list, tuple) and type(key) is int and -len(owner) <= key < len(owner):
            if kind is tuple or id(owner) not in reads.outside:
                return owner[key]
            return reads.found(owner[key], f"{reads.place(owner)}[{key!r}]", "{0}[{1}]", owner, key)
        mark = self.opened(owner, key)
        if issubclass(kind, Array):
            return INERT
        return mark if kind is Mark or mark is INERT else self.result_of(getattr(kind, "__getitem__", None))

    def BINARY_SUBSCR(self, step: dis.Instruction) -> None:
        self.stack.append(self.item(*self.popped(2)))

    def STORE_SUBSCR(self, step: dis.Instruction) -> None:
        value, owner, *key = self.popped(4 if step.opname == "STORE_SLICE" else 3)
        if type(owner) in (list, dict) and self.reads.is_outside(owner) and len(key) == 1:
            old = self.item(owner, key[0])
            self._keep(MISSING if type(old) is Mark else old, value, f"{self.reads.place(owner)}[...]")
            return
        if type(getattr(type(owner), "__setitem__", None)) is not FunctionType:
            self._check_is_new(owner)
        self.opened(value, owner, *key)

    STORE_SLICE = STORE_SUBSCR

    def DELETE_SUBSCR(self, step: dis.Instruction) -> None:
        owner, key = self.popped(2)
        self._check_is_new(owner)
        self.opened(owner, key)

    def BINARY_OP(self, step: dis.Instruction) -> None:
        (left, right), sign = self.popped(2), step.argrepr
        if sign == "[]":
            result = self.item(left, right)
        elif type(left) is int and type(right) is int and sign in ("+", "-"):  # for `layers[k + 1]`
            result = (operator.add if sign == "+" else operator.sub)(left, right)
        else:
            is_in_place = sign.endswith("=")
            if is_in_place and (left is UNKNOWN or isinstance(left, (*CONTAINERS, np.ndarray))):
                self._check_is_new(left)
            is_arithmetic = sign.removesuffix("=") in ("+", "-", "*", "/", "@")
            result = self._arithmetic(left, right) if is_arithmetic else self.opened(left, right)
            if is_in_place and isinstance(left, Array) and not isinstance(left, Scalar):
                result = left
        self.stack.append(result)

    def _arithmetic(self, *operands: Any) -> Mark:
        """If one of our operations takes a captured NumPy array as it is, replays can read that, and need no guard."""
        trace = self.watcher.trace
        for x, other in (operands, operands[::-1]):
            is_captured = type(x) is np.ndarray and id(x) in self.reads.outside and trace.device is CPU
            if (
                is_captured
                and x.ndim
                and x.flags.c_contiguous
                and x.flags.aligned
                and (other is INERT or isinstance(other, Array))
            ):
                self.operand = trace.live_operand = x
                return INERT
        return self.opened(*operands)

    def _settle_operand(self) -> None:
        trace, x, self.operand = self.watcher.trace, self.operand, None
        if trace.live_operand is None:
            test = "({0}.shape == {2} and {0}.dtype == {3} and {0}.flags.c_contiguous)"
            self.reads.guard(test, (x, None, x.shape, x.dtype), self.reads.place(x))
        else:
            trace.live_operand = None
            self.reads.open(x)

    def BEFORE_WITH(self, step: dis.Instruction) -> None:
        """Only a manager that a pure function has made, such as `errstate`, can be left with no effect."""
        if self.pop() is not INERT:
            raise Refusal("enters a `with` block")
        self.stack += [INERT, INERT]

    LOAD_SPECIAL = BEFORE_WITH

    # Calls

    def KW_NAMES(self, step: dis.Instruction) -> None:
        self.keywords = self.frame.f_code.co_consts[step.arg or 0]

    def CALL_KW(self, step: dis.Instruction) -> None:
        self.keywords = self.pop()
        self.CALL(step)

    def CALL(self, step: dis.Instruction) -> None:
        function, *arguments = (x for x in self.popped(step.argval + 2) if x is not NULL)
        keywords, self.keywords = self.keywords, ()
        self.stack.append(self._call(function, arguments, keywords))

    def _call(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> Any:
        if _is_watched(function):
            return self.result_of(function)
        if function is callback and arguments:  # it runs outside the proof
            for value in arguments[1:]:
                self.reads.open(value if type(value) is not Mark else None, is_held=True)
            return None
        if (function is getattr or function is hasattr) and len(arguments) > 1 and type(arguments[1]) is str:
            value = self.attribute(*arguments[:2])
            if function is hasattr or type(value) is Mark:
                self.awaited = None if function is hasattr or len(arguments) > 2 else self.awaited
                self.opened(*arguments[2:])
                return UNKNOWN
            return arguments[-1] if value is MISSING else value
        is_get = type(function) is BuiltinMethodType and type(function.__self__) is dict and function.__name__ == "get"
        if is_get and arguments and value_key(arguments[0]) is not None:
            value = self.item(function.__self__, arguments[0])
            return [*arguments, None][1] if value is MISSING else value
        if function is getattr and len(arguments) > 1 and type(arguments[0]) is not Mark:
            self.reads.all_attributes(arguments[0])
            self.opened(*arguments)
            return UNKNOWN
        if type(function) is FunctionType and getattr(function, "__wrapped__", None) is isinstance:
            function = isinstance  # `ndfuse run` gives a program its own
        if (function is isinstance or function is type) and len(arguments) == 1 + (function is isinstance):
            return self._class_test(*arguments)
        if isinstance(function, type) and hasattr(function, "__del__"):
            raise Refusal(f"makes a {function.__name__}, which has a finalizer")
        if function is super and not arguments:
            arguments = [local(self.frame, name, UNKNOWN) for name in self.frame.f_code.co_varnames[:1]]
        positional = len(arguments) - len(keywords)
        for target in purity.written_arguments(function, arguments, keywords):
            self._check_is_new(target)
        if (function is np.dot or function is np.matmul) and len(arguments) == positional == 2:
            return self._arithmetic(*arguments)
        mark = self.opened(function, *arguments)
        if any(function is x for x in purity.SCRATCH_MAKERS) and self.watcher.trace.wants_numpy:
            return SCRATCH
        return mark if type(function) is Mark or mark is INERT else self.result_of(function)

    def _class_test(self, value: Any, classes: Any = None) -> Any:
        """`isinstance` or `type`, which must not tell a stand-in from what it stands for."""
        is_known = type(classes) is not Mark and classes is not None
        if is_known and not isinstance(value, Array | Number) and _has_protocol(classes):
            raise Refusal("tests an object against a protocol", "use hasattr")
        if isinstance(value, Array) and is_known and self.watcher.has_numpy:
            theirs = value.dtype.type(0) if isinstance(value, Scalar) else np.empty(0)
            if isinstance(value, classes) != isinstance(theirs, classes):
                self._check_class_is_hidden(value)
        elif type(value) is Mark or isinstance(value, Array) or (type(value) is Number and classes is None):
            if classes is None or self.watcher.has_numpy:
                self._check_class_is_hidden(value)
        elif id(value) in self.reads.outside:
            self.reads.found(type(value), self.reads.place(value), "type({0})", value)
        if classes is not None:
            return INERT
        return UNKNOWN if type(value) is Mark else type(value)

    def _check_class_is_hidden(self, value: Any) -> None:
        if self.watcher.has_numbers and not isinstance(value, Array):
            raise NeedsPlainNumbers
        if self.watcher.has_numpy:
            raise Refusal("asks for the class of a NumPy argument", "pass ndfuse's arrays, or ask outside")
