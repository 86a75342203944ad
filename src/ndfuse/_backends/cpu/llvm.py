"""A `Builder` that writes LLVM IR as text. A value is a scalar or a vector, and scalars widen on demand.

The text is in SSA form already, so LLVM runs no pass before it generates code.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count

from ndfuse._backends.cpu.memory import ALIGNMENT, KERNEL_SCRATCH_BYTES
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT32, UINT64, DType, HostArray
from ndfuse._core.mode import silently
from ndfuse._ir.builder import Arithmetic, Builder, Comparison, Intrinsic, Operand, Value, Values

_INSTRUCTIONS = {  # for floats, signed integers and unsigned integers
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": (None, "srem", "urem"),
    "&": (None, "and", "and"),
    "|": (None, "or", "or"),
    "^": (None, "xor", "xor"),
    "<<": (None, "shl", "shl"),
    ">>": (None, "ashr", "lshr"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}
_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}
_FLOAT_NAMES = {2: "half", 4: "float", 8: "double"}


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    """The type of a value in registers. A complex value is a pair of real vectors."""
    if dtype.kind == "c":
        part = type_of(dtypes.real_dtype(dtype), lanes)
        return f"{{{part}, {part}}}"
    name = (
        "i1" if dtype.kind == "b" else _FLOAT_NAMES[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"
    )
    return name if lanes == 1 else f"<{lanes} x {name}>"


def suffix_of(dtype: DType, lanes: int) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    name = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
    return name if lanes == 1 else f"v{lanes}{name}"


def in_bytes(dtype: DType) -> DType:
    """The dtype that stands for this one in memory."""
    return UINT8 if dtype == BOOL else dtype


def typed(x: Value) -> str:
    return f"{type_of(x.dtype, x.lanes)} {x.code}"


def _literal(number: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", silently(dtype.type, number)).hex()
    if number != int(number):
        raise TypeError(f"a lowering rule used {number} as {dtype}")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


class Module:
    """The functions, declarations and constants of one compilation."""

    def __init__(self) -> None:
        self.functions: list[Function] = []
        self.globals: dict[str, str] = {}
        self.outlined: dict[object, str] = {}

    def table(self, entries: HostArray) -> str:
        """The name of a constant that holds these bytes."""
        data = entries.tobytes()
        if data not in self.outlined:
            name = self.outlined[data] = f"@table{len(self.outlined)}"
            text = "\\" + data.hex("\\")
            self.globals[name] = f'{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        return self.outlined[data]

    def __str__(self) -> str:
        # Without the width attribute LLVM splits 512-bit vectors in two.
        attributes = 'attributes #0 = { nounwind "min-legal-vector-width"="512" }'
        return "\n".join([*self.globals.values(), *map(str, self.functions), attributes, ""])


class Variable:
    """A value that can be assigned again, until the end of the branch or loop in which it was made."""

    def __init__(self, function: Function, initial: Value) -> None:
        self.function, self.dtype, self.lanes = function, initial.dtype, initial.lanes
        self.uses = 0
        self.set(initial)

    def get(self) -> Value:
        self.uses += 1
        return self.function.variables[self]

    def set(self, x: Value) -> None:
        self.uses += 1
        self.function.variables[self] = self.function.widen(x, self.lanes)


def _phi(*sources: tuple[Value, str]) -> str:
    first = sources[0][0]
    return f"phi {type_of(first.dtype, first.lanes)} " + ", ".join(f"[{x.code}, %{block}]" for x, block in sources)


class Function(Builder):
    """One function that returns nothing. `lanes` is the width at which lowering rules now run."""

    def __init__(self, module: Module, header: str) -> None:
        self.module, self.header, self.lanes = module, header, 1
        self.variables: dict[Variable, Value] = {}
        self._block = "entry"
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self._scratch_bytes = 0
        module.functions.append(self)

    def __str__(self) -> str:
        return "\n".join([f"define {self.header} #0 {{", "entry:", *self._slots, *self._lines, "ret void", "}"])

    # Instructions

    def line(self, text: str) -> None:
        self._lines.append(text)

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: DType, lanes: int, instruction: str) -> Value:
        return Value(self, dtype, self.assign(instruction), lanes)

    def stack(self, type_name: str) -> str:
        name = f"%s{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {type_name}")
        return name

    def scratch(self, nbytes: int) -> str:
        """Aligned memory from the function's parameter `%scratch`, for what is too large for a small stack."""
        name = f"%s{next(self._numbers)}"
        self._slots.append(f"{name} = getelementptr i8, ptr %scratch, i64 {self._scratch_bytes}")
        self._scratch_bytes += -(-nbytes // ALIGNMENT) * ALIGNMENT
        assert self._scratch_bytes <= KERNEL_SCRATCH_BYTES
        return name

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        """Declare an external function and return the instruction that calls it with (type, code) arguments."""
        self.module.globals[name] = f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        return f"call {result} @{name}({', '.join(map(' '.join, arguments))})"

    def element(self, pointer: str, dtype: DType, index: Value) -> str:
        """The address of an element, or a vector of addresses."""
        return self.assign(f"getelementptr [{dtype.itemsize} x i8], ptr {pointer}, {typed(index)}")

    def read(self, pointer: str, dtype: DType, lanes: int = 1) -> Value:
        return self.value(dtype, lanes, f"load {type_of(dtype, lanes)}, ptr {pointer}, align 1")

    def write(self, pointer: str, x: Value) -> None:
        self.line(f"store {typed(x)}, ptr {pointer}, align 1")

    def copy(self, target: str, source: str, nbytes: Value) -> None:
        operands = ("ptr", target), ("ptr", source), ("i64", nbytes.code), ("i1", "false")
        self.line(self.call("void", "llvm.memcpy.p0.p0.i64", *operands))

    def prefetch(self, pointer: str) -> None:
        """Ask for a line in the second cache. It never faults."""
        self.line(self.call("void", "llvm.prefetch.p0", ("ptr", pointer), ("i32", "0"), ("i32", "2"), ("i32", "1")))

    def integer(self, number: int) -> Value:
        return self.constant(number, INT64)

    # Lanes

    def widen(self, x: Value, lanes: int) -> Value:
        """Repeat a scalar in every lane."""
        if x.lanes == lanes:
            return x
        if x.lanes != 1:
            raise TypeError(f"cannot widen {x.lanes} lanes to {lanes}")
        if not x.code.startswith("%"):
            return Value(self, x.dtype, f"splat ({typed(x)})", lanes)
        return self.shuffle(x, [0] * lanes)

    def pinned(self, x: Value) -> Value:
        """The same value. LLVM would move a scalar comparison into the loops that use it, and make a mask there."""
        if x.dtype != BOOL or x.lanes > 1 or not x.code.startswith("%"):
            return x
        return self._convert("trunc", self.cast(x, UINT8), BOOL)

    def opaque(self, counter: Value) -> Value:
        """The same value, hidden from LLVM's strength reduction, which takes most of the time to compile a stencil."""
        return self.bitcast(self.bitcast(counter, FLOAT64), INT64)

    def shuffle(self, x: Value, picks: Sequence[int], y: Value | None = None) -> Value:
        """Pick lanes from `x` followed by `y`."""
        if x.dtype.kind == "c":
            others = (None, None) if y is None else self.parts(y)
            return self.complex(*(self.shuffle(p, picks, q) for p, q in zip(self.parts(x), others, strict=True)))
        if x.lanes == 1:
            return self._splat(x, len(picks)) if y is None else self.pack([(x, y)[pick] for pick in picks])
        if len(picks) == 1 and y is None:
            return self.value(x.dtype, 1, f"extractelement {typed(x)}, i32 {picks[0]}")
        second = f"{type_of(x.dtype, x.lanes)} poison" if y is None else typed(y)
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.value(x.dtype, len(picks), f"shufflevector {typed(x)}, {second}, <{len(picks)} x i32> <{mask}>")

    def _splat(self, x: Value, lanes: int) -> Value:
        if lanes == 1:
            return x
        vector = type_of(x.dtype, lanes)
        first = self.assign(f"insertelement {vector} poison, {typed(x)}, i32 0")
        return self.value(
            x.dtype, lanes, f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )

    def pack(self, scalars: Sequence[Value]) -> Value:
        """A vector of these real scalars."""
        dtype, lanes = scalars[0].dtype, len(scalars)
        vector = Value(self, dtype, "poison", lanes)
        for lane, x in enumerate(scalars):
            vector = self.value(dtype, lanes, f"insertelement {typed(vector)}, {typed(x)}, i32 {lane}")
        return vector

    def lane_numbers(self, lanes: int, dtype: DType = INT64) -> Value:
        name = type_of(dtype)
        return Value(self, dtype, f"<{', '.join(f'{name} {lane}' for lane in range(lanes))}>", lanes)

    def any_lane(self, condition: Value) -> Value:
        if condition.lanes == 1:
            return condition
        argument = (type_of(BOOL, condition.lanes), condition.code)
        return self.value(BOOL, 1, self.call("i1", f"llvm.vector.reduce.or.v{condition.lanes}i1", argument))

    def _matched(self, *operands: Value) -> list[Value]:
        lanes = max(x.lanes for x in operands)
        return [self.widen(x, lanes) for x in operands]

    # Control flow

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _enter(self, branch: str, block: str) -> str:
        """End the current block and begin another. Gives the label of the one that ended."""
        self.line(f"br {branch}\n{block}:")
        ended, self._block = self._block, block
        return ended

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        """Run the block if a scalar condition holds."""
        body, after, before = self._label(), self._label(), dict(self.variables)
        weights = ', !prof !{!"branch_weights", i32 1, i32 100000}' if rare else ""
        skipping = self._enter(f"{typed(condition)}, label %{body}, label %{after}{weights}", body)
        yield
        passing = self._enter(f"label %{after}", after)
        for variable, old in before.items():
            if (new := self.variables[variable]) is not old:
                before[variable] = self.value(old.dtype, old.lanes, _phi((old, skipping), (new, passing)))
        self.variables = before

    def _carried(self, x: Value) -> Value:
        """What a variable holds at the head of a loop."""
        return Value(self, x.dtype, self._name(), x.lanes)

    @contextmanager
    def _cycle(self) -> Iterator[str]:
        """Begin a loop, and give its label. The block that is current at the end must branch back to it."""
        head, before = self._label(), dict(self.variables)
        entering, place = self._enter(f"label %{head}", head), len(self._lines)
        uses = {variable: variable.uses for variable in before}
        carried = {variable: self._carried(x) for variable, x in before.items()}
        self.variables = dict(carried)
        yield head
        used = [variable for variable in before if variable.uses > uses[variable]]
        self._lines[place:place] = [
            f"{carried[x].code} = {_phi((before[x], entering), (self.variables[x], self._block))}" for x in used
        ]
        self.variables = before | {variable: self.variables[variable] for variable in used}

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Run the block while a scalar condition holds."""
        body, after, before = self._label(), self._label(), dict(self.variables)
        with self._cycle() as test:
            self._enter(f"{typed(condition())}, label %{body}, label %{after}", body)
            leaving = dict(self.variables)
            yield
        self._enter(f"label %{test}", after)
        self.variables = {x: old if self.variables[x] is old else leaving[x] for x, old in before.items()}

    @contextmanager
    def count(self, start: Value, stop: Value, step: Operand = 1) -> Iterator[Value]:
        """Run the block for each number of `range(start, stop, step)`, where the step is positive."""
        with self.when(start < stop):
            counter, after = Variable(self, start), self._label()
            with self._cycle() as body:
                current = counter.get()
                yield current
                counter.set(current + step)
            self._enter(f"{typed(counter.get() < stop)}, label %{body}, label %{after}", after)

    # The Builder protocol

    def constant(self, number: float, dtype: DType) -> Value:
        return Value(self, dtype, _literal(number, dtype))

    def arithmetic(self, operator: Arithmetic, x: Value, y: Value) -> Value:
        return self._binary(operator, x, y, x.dtype)

    def compare(self, operator: Comparison, x: Value, y: Value) -> Value:
        return self._binary(operator, x, y, BOOL)

    def _binary(self, operator: str, x: Value, y: Value, result: DType) -> Value:
        instruction = _INSTRUCTIONS[operator][_COLUMN[x.dtype.kind]]
        if instruction is None:
            raise TypeError(f"a lowering rule applied {operator} to {x.dtype}")
        if x.lanes != y.lanes:
            x, y = self._matched(x, y)
        return self.value(result, x.lanes, f"{instruction} {typed(x)}, {y.code}")

    def negate(self, x: Value) -> Value:
        return self.value(x.dtype, x.lanes, f"fneg {typed(x)}") if x.dtype.kind == "f" else 0 - x

    def intrinsic(self, name: Intrinsic, *operands: Value) -> Value:
        matched = self._matched(*operands)
        dtype, lanes = matched[0].dtype, matched[0].lanes
        if name == "copysign" and dtype == FLOAT32 and lanes == 1:
            # If the result is rounded to float16 and the sign comes from a double, LLVM rounds that double directly.
            # That takes a call of `__truncdfhf2`, which the process may lack.
            magnitude, sign = (self.bitcast(x, UINT32) for x in matched)
            return self.bitcast((magnitude & 0x7FFFFFFF) | (sign & 0x80000000), dtype)
        kind = type_of(dtype, lanes)
        arguments = [(kind, x.code) for x in matched] + [("i1", "false")] * (name == "ctlz")
        return self.value(dtype, lanes, self.call(kind, f"llvm.{name}.{suffix_of(dtype, lanes)}", *arguments))

    def choose(self, condition: Value, x: Value, y: Value) -> Value:
        if x.dtype.kind == "c":
            return self.complex(
                *(self.choose(condition, *pair) for pair in zip(self.parts(x), self.parts(y), strict=True))
            )
        condition, x, y = self._matched(condition, x, y)
        return self.value(x.dtype, x.lanes, f"select {typed(condition)}, {typed(x)}, {typed(y)}")

    def cast(self, x: Value, dtype: DType) -> Value:
        source, target = x.dtype.kind, dtype.kind
        if x.dtype == dtype:
            return x
        if target == "b":
            return x != 0
        if source == "f":
            if target != "f":
                return self._float_to_integer(x, dtype)
            return self._convert("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", x, dtype)
        if target == "f":
            return self._convert("sitofp" if source == "i" else "uitofp", x, dtype)
        if source == "b" or dtype.itemsize > x.dtype.itemsize:
            return self._convert("sext" if source == "i" else "zext", x, dtype)
        return self._convert("trunc", x, dtype) if dtype.itemsize < x.dtype.itemsize else self.bitcast(x, dtype)

    def _float_to_integer(self, x: Value, dtype: DType) -> Value:
        """Go through a signed integer that is wide enough, so that negatives wrap as they do in NumPy."""

        def frozen(instruction: str, wide: DType) -> Value:
            return self.value(wide, x.lanes, f"freeze {typed(self._convert(instruction, x, wide))}")

        signed = self.cast(frozen("fptosi", INT64 if dtype in (UINT32, INT64, UINT64) else INT32), dtype)
        if dtype != UINT64:
            return signed
        # Beyond its range, the unsigned conversion gives other bits with AVX-512 than without.
        return self.choose((x >= 2.0**63) & (x < 2.0**64), frozen("fptoui", UINT64), signed)

    def _convert(self, instruction: str, x: Value, dtype: DType) -> Value:
        return self.value(dtype, x.lanes, f"{instruction} {typed(x)} to {type_of(dtype, x.lanes)}")

    def bitcast(self, x: Value, dtype: DType) -> Value:
        if type_of(x.dtype) == type_of(dtype):
            return Value(self, dtype, x.code, x.lanes)
        return self._convert("bitcast", x, dtype)

    def complex(self, real: Value, imag: Value) -> Value:
        real, imag = self._matched(real, imag)
        dtype = dtypes.complex_dtype(real.dtype)
        pair = type_of(dtype, real.lanes)
        half = self.assign(f"insertvalue {pair} poison, {typed(real)}, 0")
        return self.value(dtype, real.lanes, f"insertvalue {pair} {half}, {typed(imag)}, 1")

    def parts(self, z: Value) -> tuple[Value, Value]:
        real, imag = (self.value(dtypes.real_dtype(z.dtype), z.lanes, f"extractvalue {typed(z)}, {k}") for k in (0, 1))
        return real, imag

    def lookup(self, table: HostArray, index: Value) -> Value:
        name = self.module.table(table)
        entries = [
            self.read(self.element(name, table.dtype, self.cast(self.shuffle(index, [lane]), INT64)), table.dtype)
            for lane in range(index.lanes)
        ]
        return entries[0] if index.lanes == 1 else self.pack(entries)

    def loop(self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Values]) -> Values:
        variables = [Variable(self, self.widen(x, self.lanes)) for x in state]
        active = Variable(self, self.widen(unfinished(*state), self.lanes))
        with self.repeat(lambda: self.any_lane(active.get())):
            before, mask = [v.get() for v in variables], active.get()
            after = [self.choose(mask, new, old) for new, old in zip(step(*before), before, strict=True)]
            for variable, x in zip(variables, after, strict=True):
                variable.set(x)
            active.set(unfinished(*after))
        return tuple(v.get() for v in variables)

    def rarely(
        self, condition: Value, rule: Callable[..., Values], operands: Sequence[Value], usual: Sequence[Value]
    ) -> Values:
        results = [Variable(self, self.widen(x, self.lanes)) for x in usual]
        with self.when(self.any_lane(condition), rare=True):
            spilled = [in_bytes(x.dtype) for x in (*operands, *usual)]
            slots = [self.stack(type_of(dtype, self.lanes)) for dtype in spilled]
            for slot, x, dtype in zip(slots, operands, spilled, strict=False):
                self.write(slot, self.cast(self.widen(x, self.lanes), dtype))
            name = self._outline(rule, tuple(x.dtype for x in operands))
            self.line(f"call void {name}(i64 {self.lanes}, {', '.join(f'ptr {slot}' for slot in slots)})")
            for result, slot in zip(results, slots[len(operands) :], strict=True):
                found = self.cast(self.read(slot, in_bytes(result.dtype), self.lanes), result.dtype)
                result.set(self.choose(condition, found, result.get()))
        return tuple(result.get() for result in results)

    def _outline(self, rule: Callable[..., Values], operand_dtypes: tuple[DType, ...]) -> str:
        """A function that runs a rule from arrays of real operands to arrays of real results.

        It takes a few lanes at a time, or one if the rule reads a table: that would be as slow, and much larger.
        """
        trial = Module()
        _apply_to_arrays(trial, "", rule, operand_dtypes, 1)
        width = 1 if trial.outlined else min(self.lanes, 32 // max(dtype.itemsize for dtype in operand_dtypes))
        key = (rule, operand_dtypes, width)
        if key not in self.module.outlined:
            name = self.module.outlined[key] = f"@rare{len(self.module.outlined)}"
            _apply_to_arrays(self.module, name, rule, operand_dtypes, width)
        return self.module.outlined[key]


def _apply_to_arrays(
    module: Module, name: str, rule: Callable[..., Values], operand_dtypes: tuple[DType, ...], width: int
) -> None:
    f = Function(module, "")
    f.lanes = width
    with f.count(f.integer(0), Value(f, INT64, "%lanes"), width) as lane:
        operands = [
            f.cast(f.read(f.element(f"%p{k}", dtype, lane), in_bytes(dtype), width), dtype)
            for k, dtype in enumerate(operand_dtypes)
        ]
        results = rule(f, *operands)
        for k, x in enumerate(results, len(operands)):
            f.write(f.element(f"%p{k}", x.dtype, lane), f.cast(f.widen(x, width), in_bytes(x.dtype)))
    pointers = ", ".join(f"ptr %p{k}" for k in range(len(operands) + len(results)))
    f.header = f"internal void {name}(i64 %lanes, {pointers}) noinline cold"
