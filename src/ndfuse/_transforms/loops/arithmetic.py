"""Python's operators and `math`. Where Python would raise, or needs more than 64 bits, it takes over."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ndfuse._backends.cpu.llvm import Variable
from ndfuse._core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, UINT64
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops import elementwise
from ndfuse._transforms.loops.choices import first_of, for_each_type
from ndfuse._transforms.loops.code import Code, Int
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.elementwise import formula
from ndfuse._transforms.loops.numbers import as_dtype, constant, integer, is_number_of, truth, whole
from ndfuse._transforms.loops.values import Number, Origin
from ndfuse._transforms.loops.writer import NotNative, Writer

# The name of each operator's ufunc, and its function in Python.
OPERATORS: dict[type, tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
}
IN_PYTHON = dict(OPERATORS.values()) | {"absolute": abs}
_ORDERS = ("less", "less_equal", "greater", "greater_equal")
_COMPARISONS = ("equal", "not_equal", *_ORDERS)
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_CHECKED = {"add": "add", "subtract": "sub", "multiply": "mul"}
_EXACT_IN_FLOATS = 1 << 53
_MAX_FOLDED_EXPONENT = 64

# `math` takes these from the C library, and so do we, which gives the same bits.
_FROM_C = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 fmod log log10 log1p log2 pow sin"
)
_FROM_C += " sinh tan tanh"
_FROM_NUMPY = "copysign degrees fabs hypot isfinite isinf isnan radians sqrt"
_NEVER_RAISING = "asinh atan atan2 cbrt copysign degrees erf erfc fabs isfinite isinf isnan radians tanh"
_BINARY = ("atan2", "copysign", "fmod", "hypot", "pow")
MATH = {getattr(math, name): name for name in f"{_FROM_C} {_FROM_NUMPY}".split()}


def call_c(code: Code, name: str, operands: Sequence[Value]) -> Value:
    def compute(*values: Value) -> Value:
        call = code.call("double", name, *(("double", x.code) for x in values))
        return code.value(FLOAT64, 1, f"{call} nobuiltin nounwind willreturn memory(none)")

    ours = f"special.{name}" if name in ("erf", "erfc") else name
    return code.applied(compute, operands, lambda: formula(ours, [FLOAT64] * len(operands)))


def _call(code: Code, name: str, operands: Sequence[Value]) -> Value:
    return formula(name, [x.dtype for x in operands])(code, operands)


def _check_is_ordinary(code: Code, result: Value, operands: Sequence[Value]) -> None:
    """Python raises for a result that is not finite, unless an operand was NaN or infinite already."""
    is_finite = _call(code, "isfinite", [result])
    with code.when(~is_finite, rare=True):
        has_nan = code.either(*(_call(code, "isnan", [x]) for x in operands))
        code.check(code.both(result.dtype.kind == "f", has_nan))


def _integer_power(code: Code, base: Int, exponent: Int) -> Int:
    if isinstance(exponent, int) and exponent in (1, 2, 3):
        return base if exponent == 1 else code.checked("mul", base, _integer_power(code, base, exponent - 1))
    code.check(code.is_less(-1, exponent))
    result, factor, rest = (Variable(code, code.word(x)) for x in (1, base, exponent))
    with code.repeat(lambda: rest.get() > 0):
        with code.when((rest.get() & 1) != 0):
            result.set(code.checked("mul", result.get(), factor.get()))
        rest.set(rest.get() >> 1)
        with code.when(rest.get() > 0):
            factor.set(code.checked("mul", factor.get(), factor.get()))
    return [code.variables.pop(x) for x in (result, factor, rest)][0]  # noqa: RUF015 (each must be taken out)


def _floor_divided(code: Code, x: Value, y: Value) -> dict[str, Value]:
    """The quotient and the remainder of two int64. The ufuncs' rules go through floats, which only suits vectors."""
    is_odd = (y == 0) | (y == -1)  # the processor would trap, where NumPy gives 0 or wraps
    divisor = code.select(is_odd, 1, y)
    quotient, rest = x / divisor, x % divisor
    is_rounded_up = (rest != 0) & ((rest ^ y) < 0)
    quotient = code.select(is_odd, x * y, code.select(is_rounded_up, quotient - 1, quotient))
    return {"floor_divide": quotient, "remainder": code.select(is_rounded_up, rest + y, rest)}


def _divided(code: Code, name: str, x: Int, y: Int) -> Value:
    """An index that wraps, as `(i + 1) % n` does, is within a period of its result, and then needs no division."""
    first, second = code.word(x), code.word(y)
    if isinstance(y, int) and y > 0 and not y & (y - 1):
        return first & (y - 1) if name == "remainder" else first >> (y.bit_length() - 1)
    if name != "remainder" or isinstance(y, int):
        return _floor_divided(code, first, second)[name]
    result = Variable(code, code.select(first < 0, first + second, code.select(first < second, first, first - second)))
    with code.when((code.bitcast(result.get(), UINT64) >= code.bitcast(second, UINT64)) | (second < 0)):
        result.set(_floor_divided(code, first, second)[name])
    return code.variables.pop(result)


def _of_integers(code: Code, name: str, x: Int, y: Int = 0) -> Int:
    first, second = code.word(x), code.word(y)
    if name in _CHECKED:
        return code.checked(_CHECKED[name], *((y, x) if isinstance(x, int) and name != "subtract" else (x, y)))
    match name:
        case "negative":
            return code.checked("sub", 0, x)
        case "absolute":
            return code.greater(x, code.checked("sub", 0, x))
        case "positive":
            return x
        case "invert":
            return ~first
        case "power":
            return _integer_power(code, x, y)
        case "floor_divide" | "remainder":
            code.check(code.negation(code.is_equal(y, 0)))
            code.check(code.negation(code.both(code.is_equal(y, -1), first == -(1 << 63))))
            return _divided(code, name, x, y)
        case "right_shift":
            code.check(code.is_less(-1, y))
        case "left_shift":
            code.check(code.is_within(y, 0, 63))
            code.check((first << second) >> second == first)
    return _call(code, name, [first, second])


def common_divisor(code: Code, x: Int, y: Int) -> Value:
    """`math.gcd`, by Euclid's algorithm."""
    first, second = (Variable(code, code.word(_of_integers(code, "absolute", n))) for n in (x, y))
    with code.repeat(lambda: second.get() != 0):
        rest = first.get() % second.get()
        first.set(second.get())
        second.set(rest)
    del code.variables[second]
    return code.variables.pop(first)


def _plain_product(code: Code, z: Value, w: Value) -> Value:
    """Python rounds each of the four products, where NumPy's arrays use fused multiply-adds."""
    (x, y), (u, v) = code.parts(z), code.parts(w)
    return code.complex(x * u - y * v, x * v + y * u)


def _of_floats(code: Code, name: str, operands: Sequence[Number]) -> Value:
    dtype = COMPLEX128 if any(x.dtype.kind == "c" for x in operands) else FLOAT64
    if name in (*_BITWISE, "invert", "left_shift", "right_shift") or (
        dtype == COMPLEX128 and name in (*_ORDERS, "floor_divide", "remainder")
    ):
        raise Unreadable(f"applies {name} to a number that has none")
    are_integers = all(x.dtype.kind in "bi" for x in operands)
    for x in operands if name in _COMPARISONS or are_integers else ():
        if x.dtype == INT64:  # Python compares and divides these exactly
            code.check_within(whole(code, x), -_EXACT_IN_FLOATS, _EXACT_IN_FLOATS)
    values = [as_dtype(code, x, dtype) for x in operands]
    last = operands[-1].constant
    if name in ("divide", "floor_divide", "remainder") and not last:
        code.check(code.either(*(part != 0 for part in (code.parts(values[1]) if dtype.kind == "c" else values[1:]))))
    if dtype.kind == "c" and (name == "multiply" or (name == "power" and last == 2)):
        result = _plain_product(code, values[0], values[name == "multiply"])
    elif name == "power" and dtype.kind == "f":
        result = values[0] * values[0] if last == 2 else call_c(code, "pow", values)
    else:
        result = _call(code, name, values)
    if name == "power" or (name == "absolute" and dtype.kind == "c"):
        _check_is_ordinary(code, result, values)
    return result


def _of_python_numbers(code: Code, name: str, operands: Sequence[Number]) -> Number:
    constants = [x.constant for x in operands]
    if None not in constants and not (name in ("power", "left_shift") and abs(constants[1]) > _MAX_FOLDED_EXPONENT):
        try:
            return constant(code, IN_PYTHON[name](*constants))
        except (ArithmeticError, TypeError, ValueError) as error:
            raise Unreadable(f"raises {error!r}") from None
    is_negative_power = name == "power" and isinstance(constants[1], int) and constants[1] < 0
    if any(x.dtype.kind in "fc" for x in operands) or name == "divide" or is_negative_power:
        return Number(_of_floats(code, name, operands), Origin.PYTHON)
    if name in _BITWISE and all(x.dtype == BOOL for x in operands):
        return Number(_call(code, name, [x.value for x in operands]), Origin.PYTHON)
    return integer(code, _of_integers(code, name, *(whole(code, x) for x in operands)))


def operate(w: Writer, name: str, *operands: Any) -> Any:
    """An operator or `abs`, on numbers or arrays."""
    if not all(map(is_number_of, operands)):
        return elementwise.apply(w, name, operands)

    def on_numbers(*numbers: Number) -> Any:
        first, last = numbers[0], numbers[-1]
        # NumPy's float64 is a Python float too, which a Python complex takes as such.
        is_complex_first = (first.origin, first.dtype, last.origin, last.dtype) == (
            Origin.PYTHON,
            COMPLEX128,
            Origin.NUMPY,
            FLOAT64,
        )
        if is_complex_first or all(x.origin is Origin.PYTHON for x in numbers):
            return _of_python_numbers(w.code, name, numbers)
        if name in ("floor_divide", "remainder") and first.dtype == last.dtype == INT64:
            result = _divided(w.code, name, *(whole(w.code, x) for x in numbers))
            return Number(result, max(first.origin, last.origin))
        result = elementwise.apply(w, name, numbers)
        if name == "power" and result.origin is Origin.NUMPY and result.dtype == FLOAT64 and last.constant != 2:
            return Number(call_c(w.code, "pow", [as_dtype(w.code, x, FLOAT64) for x in numbers]), Origin.NUMPY)
        if name == "multiply" and result.dtype.kind == "c" and result.origin is Origin.NUMPY:
            return Number(_plain_product(w.code, *(as_dtype(w.code, x, result.dtype) for x in numbers)), Origin.NUMPY)
        return result

    return for_each_type(w, on_numbers, *operands)


def call_math(w: Writer, name: str, operands: Sequence[Any]) -> Number:
    if len(operands) != 1 + (name in _BINARY) or not all(
        isinstance(x, Number) and x.dtype.kind != "c" for x in operands
    ):
        raise NotNative
    code, w.leaves_ndfuse = w.code, True
    values = [as_dtype(code, x, FLOAT64) for x in operands]
    result = (call_c if name in _FROM_C.split() else _call)(code, name, values)
    if name == "sqrt":
        code.check(~(values[0] < 0))
    elif name not in _NEVER_RAISING.split():
        _check_is_ordinary(code, result, values)
    return Number(result, Origin.PYTHON)


def rounded(w: Writer, name: str, x: Any) -> Number:
    """`math.floor` and its like, by NumPy's name."""
    if not isinstance(x, Number) or x.dtype.kind not in "if":
        raise NotNative
    if x.dtype.kind == "f":
        x = Number(_call(w.code, name, [x.value]), x.origin)
    return integer(w.code, whole(w.code, x))


def extreme(w: Writer, name: str, operands: Sequence[Any]) -> Any:
    """`max` or `min`, which keep the first operand, and its type, unless a later one is `name` than it."""
    best = operands[0]
    for x in operands[1:]:
        if all(isinstance(y, Number) and (y.dtype, y.origin) == (INT64, Origin.PYTHON) for y in (x, best)):
            pick = w.code.greater if name == "greater" else w.code.lesser
            best = integer(w.code, pick(whole(w.code, x), whole(w.code, best)))
            continue
        replaces = truth(w, operate(w, name, x, best))
        if (
            isinstance(x, Number)
            and isinstance(best, Number)
            and (x.dtype, x.origin) == (best.dtype, best.origin)
            and not isinstance(replaces, bool)
        ):
            best = Number(w.code.choose(replaces, x.value, best.value), x.origin)
        else:
            best = first_of(w, [(replaces, lambda x=x: x), (True, lambda best=best: best)])
    return best
