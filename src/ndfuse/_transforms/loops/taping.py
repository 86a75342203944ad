"""Code that writes each operation on floats to a tape as it runs, with its slopes, so that it has a derivative.

A value that depends on an argument of `grad` is a *box*: a NaN whose low bits are the number of its entry on the tape.
So views, copies, choices and variables move it like any other float64, and only arithmetic must know of the tape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ndfuse._backends.cpu.llvm import Module
from ndfuse._backends.cpu.target import Target
from ndfuse._core.dtypes import FLOAT64, INT64, DType
from ndfuse._ir.builder import Intrinsic, Operand, Value
from ndfuse._transforms.loops.code import Code, Differentiable, Int
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.elementwise import formula
from ndfuse._transforms.loops.services import TAPE, cell, take_lock

BOX = 0x7FFB5A3C << 32  # the high bits of a box: a quiet NaN that no arithmetic gives
# The words of an entry. `OPERANDS` has the numbers of two earlier entries, or 0 for a constant, in its halves.
VALUE, FIRST_SLOPE, SECOND_SLOPE, OPERANDS = range(4)
# The words of entry 0: the entries in use, their limit, the operations on floats, and those that Python would make.
COUNT, CAPACITY, OPERATIONS, PYTHON_OPERATIONS = range(4)
# An entry takes about 12 ns in all, and an operation of the graph about 15 us beside its passes over memory.
ENTRIES_PER_OPERATION = 1024
HEAD_START = 1 << 20  # operations beyond that, for passes that come before the loops

_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_KEEPING_BITS = ("load", "getelementptr", "select", "phi", "freeze", "sitofp", "uitofp", "fpext", "bitcast i64")

# Once the tape is full, values go on without derivatives until the next loop or turn, where the run is given up.
_ROUTINES = f"""
define internal i64 @entry_of(ptr %tape, double %x) alwaysinline {{
  %bits = bitcast double %x to i64
  %number = xor i64 %bits, {BOX}
  %count = load i64, ptr %tape
  %is_box = icmp ult i64 %number, %count
  %entry = select i1 %is_box, i64 %number, i64 0
  ret i64 %entry
}}
define internal double @unboxed(ptr %tape, double %x) alwaysinline {{
  %entry = call i64 @entry_of(ptr %tape, double %x)
  %place = getelementptr [4 x i64], ptr %tape, i64 %entry, i64 {VALUE}
  %value = load double, ptr %place
  %is_plain = icmp eq i64 %entry, 0
  %result = select i1 %is_plain, double %x, double %value
  ret double %result
}}
define internal double @boxed(ptr %tape, double %value, double %x, double %dx, double %y, double %dy) noinline {{
  %first = call i64 @entry_of(ptr %tape, double %x)
  %second = call i64 @entry_of(ptr %tape, double %y)
  %high = shl i64 %second, 32
  %operands = or i64 %first, %high
  %counter = getelementptr i64, ptr %tape, i64 {OPERATIONS}
  %before = load i64, ptr %counter
  %after = add i64 %before, 1
  store i64 %after, ptr %counter
  %count = load i64, ptr %tape
  %limit = getelementptr i64, ptr %tape, i64 {CAPACITY}
  %capacity = load i64, ptr %limit
  %has_room = icmp ult i64 %count, %capacity
  %is_followed = icmp ne i64 %operands, 0
  %is_kept = and i1 %has_room, %is_followed
  br i1 %is_kept, label %keep, label %plain
plain:
  ret double %value
keep:
  %p0 = getelementptr [4 x i64], ptr %tape, i64 %count, i64 {VALUE}
  %p1 = getelementptr [4 x i64], ptr %tape, i64 %count, i64 {FIRST_SLOPE}
  %p2 = getelementptr [4 x i64], ptr %tape, i64 %count, i64 {SECOND_SLOPE}
  %p3 = getelementptr [4 x i64], ptr %tape, i64 %count, i64 {OPERANDS}
  store double %value, ptr %p0
  store double %dx, ptr %p1
  store double %dy, ptr %p2
  store i64 %operands, ptr %p3
  %next = add i64 %count, 1
  store i64 %next, ptr %tape
  %bits = or i64 %count, {BOX}
  %box = bitcast i64 %bits to double
  ret double %box
}}
"""


def _may_be_box(x: Value) -> bool:
    return x.dtype == FLOAT64 and x.code.startswith("%")


class TapingCode(Code):
    """It has no vectors and no threads, since the tape's entries come one by one."""

    is_taping = True

    def __init__(self, module: Module, header: str, target: Target) -> None:
        super().__init__(module, header, target)
        module.globals["@boxed"] = _ROUTINES
        self._is_unboxed = False  # whether the operands of what is being written are plain numbers
        self._tape = self.read_pointer(cell(self, TAPE))

    def assign(self, instruction: str) -> str:
        """Whatever would compute with a box is refused here, so an oversight cannot give a wrong derivative."""
        if "double" in instruction and not self._is_unboxed and not instruction.startswith(_KEEPING_BITS):
            raise Unreadable("has an operation whose derivative native code does not take")
        return super().assign(instruction)

    def _routine(self, name: str, *arguments: Value) -> Value:
        was_unboxed, self._is_unboxed = self._is_unboxed, True
        listed = "".join(f", double {x.code}" for x in arguments)
        result = self.value(FLOAT64, 1, f"call double @{name}(ptr {self._tape}{listed})")
        self._is_unboxed = was_unboxed
        return result

    def without_derivative(self, x: Value) -> Value:
        if x.lanes > 1:
            raise Unreadable("has an operation whose derivative native code does not take")
        return self._routine("unboxed", x) if _may_be_box(x) else x

    def with_derivative_of(self, value: Value, other: Value) -> Value:
        return self._boxed(self.without_derivative(value), [(other, self.constant(1, FLOAT64))])

    def _boxed(self, value: Value, terms: Sequence[tuple[Value, Value]]) -> Value:
        """`terms` are operands with their slopes. An entry has room for two, so further ones are chained."""
        zero, one = self.constant(0, FLOAT64), self.constant(1, FLOAT64)
        result = self._routine("boxed", value, *terms[0], *(terms[1] if len(terms) > 1 else (zero, zero)))
        return self._boxed(value, [(result, one), *terms[2:]]) if len(terms) > 2 else result

    def applied(
        self, compute: Callable[..., Value], operands: Sequence[Value], rule: Callable[[], Differentiable]
    ) -> Value:
        if self._is_unboxed or not any(x.dtype == FLOAT64 for x in operands):
            return compute(*operands)
        values, self._is_unboxed = list(map(self.without_derivative, operands)), True
        result = compute(*values)
        followed = [k for k, x in enumerate(operands) if _may_be_box(x)] if result.dtype.kind in "fc" else []
        if followed and result.dtype != FLOAT64:
            raise Unreadable(f"would need a derivative of dtype {result.dtype}")
        terms = [(operands[k], slope) for k in followed if (slope := rule().slope(self, values, k)) is not None]
        self._is_unboxed = False
        return self._boxed(result, terms) if terms else result

    def clear_for_tape(self, data: str, nbytes: Int) -> None:
        operands = ("ptr", data), ("i8", "0"), ("i64", self.word(nbytes).code), ("i1", "false")
        self.line(self.call("void", "llvm.memset.p0.i64", *operands))

    def _counter(self, word: int) -> Value:
        return self.read(self.offset(self._tape, 8, word), INT64)

    def _end_if_hopeless(self) -> None:
        """Such a run needs no exit, since nothing of it is kept."""
        allowed = self._counter(PYTHON_OPERATIONS) * ENTRIES_PER_OPERATION + HEAD_START
        with self.when(
            (self._counter(COUNT) == self._counter(CAPACITY)) | (self._counter(OPERATIONS) > allowed), rare=True
        ):
            take_lock(self)
            self._block = self.label()
            self.line(f"ret void\n{self._block}:")

    def count_turn(self, operations: int) -> None:
        self.write(self.offset(self._tape, 8, PYTHON_OPERATIONS), self._counter(PYTHON_OPERATIONS) + operations)
        self._end_if_hopeless()

    @contextmanager
    def count(self, start: Int, stop: Int, step: Operand = 1) -> Iterator[Value]:
        self._end_if_hopeless()
        with super().count(start, stop, step) as counter:
            yield counter

    def _like(self, name: str, compute: Callable[..., Value], *operands: Value) -> Value:
        """An instruction, with the slopes of the function of this name."""
        return self.applied(compute, operands, lambda: formula(name, [x.dtype for x in operands]))

    def _binary(self, operator: str, x: Value, y: Value, result: DType) -> Value:
        return self._like(_OPERATORS.get(operator, ""), partial(super()._binary, operator, result=result), x, y)

    def negate(self, x: Value) -> Value:
        return self._like("negative", super().negate, x)

    def intrinsic(self, name: Intrinsic, *operands: Value) -> Value:
        compute = partial(super().intrinsic, name)
        return self.applied(compute, operands, _MultiplyAdd) if name == "fma" else self._like(name, compute, *operands)

    def _convert(self, instruction: str, x: Value, dtype: DType) -> Value:
        convert = partial(super()._convert, instruction, dtype=dtype)
        return convert(x) if instruction == "bitcast" else self._like("", convert, x)


class _MultiplyAdd:
    def slope(self, code: Code, operands: Sequence[Value], k: int) -> Value:
        return code.constant(1, FLOAT64) if k == 2 else operands[1 - k]
