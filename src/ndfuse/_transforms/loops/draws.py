"""Random draws in native code. Each gives the numbers that its generator would, from the words of `streams.py`."""

from __future__ import annotations

import ast
import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ndfuse._backends.cpu.llvm import Module, Variable, typed
from ndfuse._core.dtypes import CANONICAL, FLOAT64, INT64, UINT64, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.random import BOUNDED, NORMAL, PHILOX, UNIFORM
from ndfuse._transforms.loops import arithmetic
from ndfuse._transforms.loops.code import Code, Int
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.elementwise import formula
from ndfuse._transforms.loops.numbers import element, index, is_number_of
from ndfuse._transforms.loops.services import ANSWER, EXCHANGE, REFILL, REQUEST, ROUTINES, ask_python, cell
from ndfuse._transforms.loops.storing import MAX_BYTES, checked_size, dense_strides, empty, positions
from ndfuse._transforms.loops.streams import (
    BASE,
    CONTEXT,
    END,
    FAILURES,
    HALF,
    HAS_HALF,
    HAS_SPARE,
    KEY,
    NEXT,
    SPARE,
    Family,
)
from ndfuse._transforms.loops.values import NONE, Items, Mapped, Number, Origin, is_object
from ndfuse._transforms.loops.writer import Writer

# Each method's variate, and its parameters before `size`, with their defaults.
_METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("rand", "random", "random_sample"), ("uniform", {})),
    **dict.fromkeys(("randn", "standard_normal"), ("normal", {})),
    **dict.fromkeys(("integers", "randint"), ("integer", {"low": ..., "high": None})),
    "standard_exponential": ("exponential", {}),
    "exponential": ("exponential", {"scale": 1.0}),
    "normal": ("normal", {"loc": 0.0, "scale": 1.0}),
    "uniform": ("uniform", {"low": 0.0, "high": 1.0}),
}
_PYTHON_ARITIES = {"random": 0, "randint": 2, "uniform": 2}
_LONG = CANONICAL[np.dtype("l")]  # the dtype of the legacy integers, which has 32 bits on Windows
_WORK = 32  # of one variate
_ODD = 0x9E3779B97F4A7C15


class _Routine(Code):
    """A function of a stream that gives a value."""

    def __init__(self, module: Module, result: str, name: str, code: Code) -> None:
        super().__init__(module, f"internal {result} @{name}(ptr %stream)", code.target)
        self.stream = _Stream(self, "%stream")

    def give(self, x: Value) -> None:
        self.line(f"ret {typed(x)}\n{self.label()}:")

    def __str__(self) -> str:
        return super().__str__().replace("ret void", "unreachable")


class _Stream:
    def __init__(self, code: Code, pointer: str) -> None:
        self.code, self.pointer = code, pointer

    def get(self, k: int, dtype: DType = UINT64) -> Value:
        return self.code.read(self.code.offset(self.pointer, 8, k), dtype)

    def set(self, k: int, x: Value) -> None:
        self.code.write(self.code.offset(self.pointer, 8, k), x)

    def call(self, name: str, dtype: DType = UINT64) -> Value:
        kind = {FLOAT64: "double", UINT64: "i64"}.get(dtype, "i32")
        return self.code.value(dtype, 1, f"call {kind} @{name}(ptr {self.pointer})")


def _write_next_word(code: _Routine) -> None:
    """After an interrupt it makes words up, so that a sampler which rejects some still ends."""
    stream = code.stream
    with code.when(stream.get(NEXT) == stream.get(END), rare=True):
        code.line(f"%context = load ptr, ptr {code.offset('%stream', 8, CONTEXT)}")
        with code.when(stream.get(FAILURES) == 0):
            for k, x in ((REQUEST, code.integer(REFILL)), (EXCHANGE, code.address("%stream"))):
                code.write(cell(code, k), x)
            code.line("call void @ask(ptr %context)")
        with code.when((stream.get(FAILURES) != 0) | (code.read(cell(code, ANSWER), INT64) == 0)):
            stream.set(FAILURES, failures := stream.get(FAILURES) + 1)
            code.give(failures * _ODD)
    number = stream.get(NEXT)
    stream.set(NEXT, number + 1)
    code.give(code.read(code.assign(f"inttoptr {typed(stream.get(BASE) + number * 8)} to ptr"), UINT64))


def _write_routines(outer: Code, width: int) -> None:
    """The three functions of one of NumPy's bit generators, as those of this width make them of their words."""
    module = outer.module
    if "next_word" not in module.outlined:
        module.outlined["next_word"] = ""
        _write_next_word(_Routine(module, "i64", "next_word", outer))
    if ("next", width) in module.outlined:
        return
    module.outlined["next", width] = ""
    kinds = ("i64", "uint64"), ("i32", "uint32"), ("double", "double")
    wide, narrow, real = (_Routine(module, result, f"next_{name}_{width}", outer) for result, name in kinds)
    if width == 32:
        first, second = (wide.stream.call("next_word") & 0xFFFFFFFF for _ in range(2))
        wide.give(first << 32 | second)
        narrow.give(narrow.cast(narrow.stream.call("next_word"), np.dtype(np.uint32)))
        first, second = (real.stream.call("next_word") & 0xFFFFFFFF for _ in range(2))
        bits = (first >> 5) << 26 | second >> 6
    else:
        wide.give(wide.stream.call("next_word"))
        with narrow.when((half := narrow.stream.get(HALF)) >= HAS_HALF):
            narrow.stream.set(HALF, half - HAS_HALF)
            narrow.give(narrow.cast(half, np.dtype(np.uint32)))
        narrow.stream.set(HALF, ((word := narrow.stream.call("next_word")) >> 32) + HAS_HALF)
        narrow.give(narrow.cast(word, np.dtype(np.uint32)))
        bits = real.stream.call("next_word") >> 11
    real.give(real.cast(real.bitcast(bits, INT64), FLOAT64) * 2.0**-53)


@cache
def _numpy_sampler(name: str) -> int:
    """NumPy exports its samplers for other compilers to call."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, f"random_{name}"), ctypes.c_void_p).value or 0


class _Serial:
    """The variates of NumPy's generators and of Python's, each of which may take any number of words."""

    def __init__(self, w: Writer, stream: _Stream, family: Family) -> None:
        self.w, self.code, self.stream, self.family = w, w.code, stream, family
        _write_routines(w.code, family.width)

    def _sampled(self, name: str, result: str, *arguments: str) -> str:
        """The call of one of NumPy's samplers, with a `bitgen_t` that leads to this stream."""
        code, routines = self.code, self.w.routines
        bits = code.stack("[5 x ptr]")
        functions = (f"@next_{kind}_{self.family.width}" for kind in ("uint64", "uint32", "double"))
        for k, pointer in enumerate((self.stream.pointer, *functions, "@next_word")):
            code.line(f"store ptr {pointer}, ptr {code.offset(bits, 8, k)}")
        routines.append(_numpy_sampler(name))
        sampler = code.read_pointer(code.offset(code.read_pointer(cell(code, ROUTINES)), 8, len(routines) - 1))
        return f"call {result} {sampler}({', '.join((f'ptr {bits}', *arguments))})"

    def uniform(self) -> Value:
        return self.stream.call(f"next_double_{self.family.width}", FLOAT64)

    def exponential(self) -> Value:
        if self.family.algorithms == "legacy":
            return -arithmetic.call_c(self.code, "log", [1.0 - self.uniform()])
        return self.code.value(FLOAT64, 1, self._sampled("standard_exponential", "double"))

    def normal(self) -> Value:
        code, stream = self.code, self.stream
        if self.family.algorithms != "legacy":
            return code.value(FLOAT64, 1, self._sampled("standard_normal", "double"))
        # Marsaglia's polar method makes two at a time.
        result, has_spare = Variable(code, stream.get(SPARE, FLOAT64)), stream.get(HAS_SPARE)
        stream.set(SPARE, code.integer(0))
        with code.when(has_spare == 0):
            x, y, square = (Variable(code, code.constant(1.0, FLOAT64)) for _ in range(3))
            with code.repeat(lambda: (square.get() >= 1.0) | (square.get() == 0.0)):
                x.set(2.0 * self.uniform() - 1.0)
                y.set(2.0 * self.uniform() - 1.0)
                square.set(x.get() * x.get() + y.get() * y.get())
            factor = code.sqrt(-2.0 * arithmetic.call_c(code, "log", [square.get()]) / square.get())
            stream.set(SPARE, factor * x.get())
            result.set(factor * y.get())
        stream.set(HAS_SPARE, has_spare ^ 1)
        return code.variables.pop(result)

    def integer(self, largest: Value) -> Value:
        code = self.code
        if self.family.algorithms == "python":
            shift, result = code.intrinsic("ctlz", largest + 1) - 32, Variable(code, largest + 1)
            with code.repeat(lambda: result.get() > largest):
                result.set((self.stream.call("next_word") & 0xFFFFFFFF) >> shift)
            return code.variables.pop(result)
        out, is_masked = code.stack("i64"), "true" if self.family.algorithms == "legacy" else "false"
        arguments = "i64 0", typed(largest), "i64 1", f"i1 zeroext {is_masked}", f"ptr {out}"
        code.line(self._sampled("bounded_uint64_fill", "void", *arguments))
        return code.read(out, UINT64)


class _Counted:
    """The variates of one word of our own stream."""

    def __init__(self, code: Code, counter: Value, key: Value) -> None:
        self.code = code
        self.word = self._apply(PHILOX, counter, key)

    def _apply(self, primitive: Elementwise, *arguments: Any) -> Value:
        self.code.lanes = max(x.lanes for x in arguments if isinstance(x, Value))
        return primitive.lower(self.code, *arguments)

    def uniform(self) -> Value:
        return self._apply(UNIFORM, self.word, FLOAT64)

    def normal(self) -> Value:
        return self._apply(NORMAL, self.word, FLOAT64)

    def exponential(self) -> Value:
        positive = self.code.max(self.uniform(), 2.0**-54)
        return -formula("log1p", [FLOAT64])(self.code, [-positive])

    def integer(self, largest: Value) -> Value:
        return self._apply(BOUNDED, self.word, largest)


def _variate(source: _Serial | _Counted, kind: str, parameters: Sequence[Value]) -> Value:
    """The parameters are a scale and then an offset, as far as there are any. Of integers, the scale is the largest."""
    code = source.code
    if kind == "integer":
        return code.bitcast(source.integer(parameters[0]), INT64) + parameters[1]
    x: Value = getattr(source, kind)()
    x = x * parameters[0] if parameters else x
    return x + parameters[1] if parameters[1:] else x


def _parameters(w: Writer, family: Family, kind: str, given: Mapping[str, Any]) -> list[Value]:
    """Python is left with the values that a generator would refuse, or treat in another way."""
    code = w.code
    if kind == "integer":
        has_high = not is_object(given["high"], None)
        low, high = (index(w, given["low"]), index(w, given["high"])) if has_high else (0, index(w, given["low"]))
        largest = code.checked("sub", high if family.algorithms == "python" else code.checked("sub", high, 1), low)
        code.check(code.is_within(largest, 0, 2**32 - 2 if family.algorithms in ("ndfuse", "python") else 2**63 - 1))
        return [code.bitcast(largest, UINT64), code.word(low)]
    numbers = [code.constant(x, FLOAT64) if type(x) is float else element(w, x, FLOAT64) for x in given.values()]
    numbers = [numbers[1] - numbers[0], numbers[0]] if kind == "uniform" and numbers else numbers[::-1]
    if numbers:
        code.check((code.bitcast(numbers[0], INT64) >= 0) & (numbers[0] < np.inf))
    return numbers


def _bound(name: str, family: Family, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any] | None:
    """The parameters and the size, if it is a call that has a native form."""
    defaults = _METHODS[name][1]
    if family.algorithms == "python" and (keywords or _PYTHON_ARITIES.get(name) != len(arguments)):
        return None
    if name in ("rand", "randn"):
        return None if keywords else {"size": Items(tuple, tuple(arguments)) if arguments else NONE}
    names = [*defaults, "size"]
    if len(arguments) > len(names) or not set(keywords) <= set(names[len(arguments) :]):
        return None
    given = {key: NONE if x is None else x for key, x in {**defaults, "size": None}.items()}
    given |= {**dict(zip(names, arguments, strict=False)), **keywords}
    kinds = "iu" if _METHODS[name][0] == "integer" else "iuf"
    is_plain = (type(x) is float or is_number_of(x, kinds) or (x is NONE and key == "high") for key, x in given.items())
    return given if all(list(is_plain)[:-1]) else None


def _shape(w: Writer, size: Any) -> list[Int]:
    size = w.inputs.opened(size)
    shape = [index(w, n) for n in (size.parts if isinstance(size, Items) and size.kind in (tuple, list) else [size])]
    for n in shape:
        w.code.check(w.code.is_within(n, 0, MAX_BYTES))
    if not shape:
        raise Unreadable("draws an array of no dimensions")
    return shape


def _counted(w: Writer, stream: _Stream, shape: Sequence[Int], kind: str, given: list[Value]) -> Any:
    """One variate, or an array that is computed where it is used."""
    code = w.code
    count = code.word(checked_size(code, shape))
    with code.when(code.bitcast(stream.get(END) - stream.get(NEXT), INT64) < count, rare=True):
        code.write(cell(code, EXCHANGE), code.address(stream.pointer))
        code.write(cell(code, EXCHANGE + 1), count)
        ask_python(code, REFILL)
    first, key = stream.get(BASE) + stream.get(NEXT), stream.get(KEY)
    stream.set(NEXT, stream.get(NEXT, INT64) + count)
    if not shape:
        return _variate(_Counted(code, first, key), kind, given)

    def rule(code: Code, xs: Sequence[Value]) -> Value:
        return _variate(_Counted(code, code.bitcast(xs[0], UINT64) + xs[1], xs[2]), kind, xs[3:])

    places = positions(shape, dense_strides(code, shape, range(len(shape))), Origin.OURS)
    dtype, name = INT64 if kind == "integer" else FLOAT64, ("draw", kind)
    return Mapped(dtype, tuple(shape), places.order, Origin.OURS, name, rule, (places, first, key, *given), 4 * _WORK)


def draw(w: Writer, place: int, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """A call of the generator's method that is at a place."""
    code, (family, name) = w.code, w.inputs.methods[place]
    if name not in _METHODS or (given := _bound(name, family, arguments, keywords)) is None:
        raise Unreadable(f"draws random numbers with `{name}`, in a way that has no native form")
    if isinstance(w.site[-1].statement, ast.For):
        raise Unreadable("draws random numbers in the header of a `for`")
    kind, size = _METHODS[name][0], given.pop("size")
    stream, dtype = _Stream(code, w.start_draw(place)), INT64 if kind == "integer" else FLOAT64
    is_python_uniform = family.algorithms == "python" and name == "uniform"  # whose arithmetic is its operands'
    parameters = [] if is_python_uniform else _parameters(w, family, kind, given)
    if (family.algorithms, name) == ("legacy", "randint") and _LONG != INT64:
        dtype, lowest = _LONG, parameters[1]
        code.check((lowest >= -(2**31)) & (lowest < 2**31) & (code.bitcast(parameters[0], INT64) < 2**31 - lowest))
    shape = [] if is_object(size, None) else _shape(w, size)
    origin = Origin.OURS if family.is_ours else Origin.NUMPY
    if family.algorithms == "ndfuse":
        result = _counted(w, stream, shape, kind, parameters)
    else:
        target = empty(w, dtype, shape, origin) if shape else None
        result = _serial(w, _Serial(w, stream, family), kind, parameters, target)
    if shape:
        return result
    number = Number(result, origin if name == "integers" else Origin.PYTHON)
    if is_python_uniform:
        span = arithmetic.operate(w, "subtract", given["high"], given["low"])
        return arithmetic.operate(w, "add", given["low"], arithmetic.operate(w, "multiply", span, number))
    return number


def _serial(w: Writer, source: _Serial, kind: str, parameters: Sequence[Value], target: Any) -> Any:
    """One variate, or else a new array, filled in C order."""
    code = w.code
    if target is None:
        result = _variate(source, kind, parameters)
    else:
        result, count = target, code.size(target.shape)
        w.fuel.spend(code, code.multiply(count, _WORK))
        with code.count(0, count) as k:
            x = code.cast(_variate(source, kind, parameters), target.dtype)
            code.write(code.offset(target.pointer, target.dtype.itemsize, k), x)
    code.check(source.stream.get(FAILURES) == 0)
    return result
