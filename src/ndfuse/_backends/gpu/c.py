"""A `Builder` that writes C for one thread. What differs between dialects is left to the macros of the preludes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count

import numpy as np

from ndfuse._backends.gpu import soft_float64
from ndfuse._backends.gpu.target import PACK_BYTES, Target
from ndfuse._backends.gpu.work import SLOT, Signature
from ndfuse._backends.storage import stored_as
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64, DType, HostArray
from ndfuse._ir.builder import Arithmetic, Builder, Comparison, Intrinsic, Operand, Value, Values


class Unit:
    """The declarations and functions of one compilation."""

    def __init__(self, target: Target, signature: Signature) -> None:
        self.target, self.signature = target, signature
        self.names: dict[object, str] = {}
        scalars = f"u64 scalars[{len(signature.scalars)}]; " if signature.scalars else ""
        numbers = (signature.structure_bytes - SLOT * len(signature.scalars)) // signature.index_dtype.itemsize
        self.parts = [
            f"typedef struct {{ {scalars}{self.type(signature.index_dtype)} numbers[{numbers}]; }} Arguments;"
        ]

    def __str__(self) -> str:
        return "\n".join([*self.parts, ""])

    def is_soft(self, dtype: DType) -> bool:
        """Whether this dtype is computed in software. If so, the routines for that are now declared."""
        if self.target.has_float64 or dtypes.real_dtype(dtype) != FLOAT64:
            return False
        self.declared(soft_float64, "soft", lambda name: soft_float64.SOURCE)
        return True

    def type(self, dtype: DType) -> str:
        """A float16 is its bits, and so is a float64 that is computed in software."""
        self.is_soft(dtype)
        return "bool" if dtype == BOOL else "u16" if dtype == FLOAT16 else f"{dtype.kind}{8 * dtype.itemsize}"

    def declared(self, key: object, prefix: str, text: Callable[[str], str]) -> str:
        """The name of something that is written once, by a function of that name."""
        if key not in self.names:
            self.names[key] = f"{prefix}{len(self.names)}"
            self.parts.append(text(self.names[key]))
        return self.names[key]

    @contextmanager
    def entry(self, name: str) -> Iterator[Function]:
        signature, f = self.signature, Function(self)
        yield f
        unique = "" if signature.may_alias else " RESTRICT"
        parameters = [
            f"GLOBAL {'' if k in signature.written else 'const '}{self.type(stored_as(dtype))}*{unique} buffer{k}"
            for k, dtype in enumerate(signature.buffers)
        ]
        parameters += [f"GLOBAL {self.type(stored_as(dtype))}* scratch{k}" for k, dtype in enumerate(signature.scratch)]
        parameters.append("GLOBAL const Arguments* given" if signature.is_spilled(self.target) else "Arguments given")
        self.parts.append(f.text(f"KERNEL({self.target.threads}) {name}({', '.join(parameters)})"))


class Variable:
    """A value that can be assigned again."""

    def __init__(self, f: Function, initial: Value) -> None:
        self.f, self.dtype, self.name = f, initial.dtype, f.value(initial.dtype, initial.code).code

    def get(self) -> Value:
        return self.f.value(self.dtype, self.name)

    def set(self, x: Value) -> None:
        self.f.line(f"{self.name} = {x.code};")


class Elements:
    """An array in any memory, as it is stored."""

    def __init__(self, f: Function, name: str, dtype: DType) -> None:
        self.f, self.name, self.dtype = f, name, dtype

    def __getitem__(self, index: Value) -> Value:
        return self.f.value(self.dtype, f"{self.name}[{index.code}]")

    def __setitem__(self, index: Value, x: Value) -> None:
        self.f.line(f"{self.name}[{index.code}] = {x.code};")

    def address(self, index: Value) -> str:
        return f"({self.name} + {index.code})"


class GlobalElements(Elements):
    """A pack is neighbouring elements in registers. It moves at once if it is aligned and `left` elements fill it.

    Where `left` is None, both are known to hold.
    """

    def pack(self, lanes: int) -> Elements:
        name = self.f.name("pack")
        self.f.line(f"{self._pack_type(lanes)} {name};")
        return Elements(self.f, f"{name}.lanes", self.dtype)

    def read_pack(self, first: Value, lanes: int, left: Value | None) -> Elements:
        pack = self.pack(lanes)
        move = f"{pack.name.removesuffix('.lanes')} = {self._place(first, lanes)};"
        self._move_pack(move, first, lanes, left, lambda lane, index: pack.__setitem__(lane, self[index]))
        return pack

    def write_pack(self, first: Value, lanes: int, left: Value | None, pack: Elements) -> None:
        move = f"{self._place(first, lanes)} = {pack.name.removesuffix('.lanes')};"
        self._move_pack(move, first, lanes, left, lambda lane, index: self.__setitem__(index, pack[lane]))

    def _alignment(self, lanes: int) -> int:
        return min(lanes * self.dtype.itemsize, PACK_BYTES)

    def _pack_type(self, lanes: int) -> str:
        fields = f"ALIGNED({self._alignment(lanes)}) {{ {self.f.type(self.dtype)} lanes[{lanes}]; }}"
        return self.f.unit.declared(fields, "Pack", lambda name: f"typedef struct {fields} {name};")

    def _place(self, first: Value, lanes: int) -> str:
        return f"*(GLOBAL {self._pack_type(lanes)}*){self.address(first)}"

    def _move_pack(
        self, move: str, first: Value, lanes: int, left: Value | None, move_lane: Callable[[Value, Value], None]
    ) -> None:
        f = self.f
        if left is None:
            f.line(move)
            return
        f.line(f"if ({left.code} >= {lanes} && (size_t){self.address(first)} % {self._alignment(lanes)} == 0) {move}")
        with f.block("else"), f.unrolled(lanes) as lane, f.when(lane < left):
            move_lane(lane, first + f.cast(lane, first.dtype))


class Function(Builder):
    def __init__(self, unit: Unit) -> None:
        self.unit, self.type = unit, unit.type
        self._shared: list[str] = []  # OpenCL wants these in the outermost block
        self._lines: list[str] = []
        self._depth = 1
        self._numbers = count()

    def text(self, header: str) -> str:
        return "\n".join([f"{header} {{", *self._shared, *self._lines, "}"])

    # Statements

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def value(self, dtype: DType, expression: str) -> Value:
        name = self.name("v")
        self.line(f"{self.type(dtype)} {name} = {expression};")
        return Value(self, dtype, name)

    def shared(self, dtype: DType, length: int) -> Elements:
        """An array that the threads of a block have in common."""
        name = self.name("shared")
        self._shared.append(f"  SHARED ALIGNED({PACK_BYTES}) {self.type(dtype)} {name}[{length}];")
        return Elements(self, name, dtype)

    def private(self, dtype: DType, length: int, initial: Value | None = None) -> Elements:
        """An array that stays in registers if only unrolled loops index it."""
        name = self.name("private")
        contents = "" if initial is None else f" = {{{', '.join([initial.code] * length)}}}"
        self.line(f"{self.type(dtype)} {name}[{length}]{contents};")
        return Elements(self, name, dtype)

    def barrier(self) -> None:
        """Every thread of the block must come here, equally often."""
        self.line("BARRIER;")

    def shuffled(self, x: Value, thread: Value) -> Value:
        """What another thread of the warp has, counting around its end. All of the warp must come here together."""
        if x.dtype.kind == "c":
            return self.complex(*(self.shuffled(part, thread) for part in self.parts(x)))
        return self.value(x.dtype, f"({self.type(x.dtype)})SHUFFLE({x.code}, (i32){thread.code})")

    # Arguments and indexes

    def buffer(self, k: int) -> GlobalElements:
        return GlobalElements(self, f"buffer{k}", stored_as(self.unit.signature.buffers[k]))

    def scratch(self, k: int) -> Elements:
        return Elements(self, f"scratch{k}", stored_as(self.unit.signature.scratch[k]))

    def _given(self, dtype: DType, field: str) -> Value:
        return Value(self, dtype, f"given{'->' if self.unit.signature.is_spilled(self.unit.target) else '.'}{field}")

    def number(self, k: int) -> Value:
        return self._given(self.unit.signature.index_dtype, f"numbers[{k}]")

    def scalar(self, k: int) -> Value:
        """As it would be stored."""
        dtype = stored_as(self.unit.signature.scalars[k])
        return self.bitcast(self.cast(self._given(UINT64, f"scalars[{k}]"), dtypes.unsigned_dtype(dtype)), dtype)

    def integer(self, number: int) -> Value:
        return self.constant(number, self.unit.signature.index_dtype)

    def builtin(self, name: str) -> Value:
        """THREAD, BLOCK or BLOCKS."""
        index = self.unit.signature.index_dtype
        return self.value(index, f"({self.type(index)}){name}")

    def place_in_grid(self) -> tuple[Value, Value]:
        """This thread's number among those of all blocks, and how many they are."""
        width = self.unit.target.threads
        return self.builtin("BLOCK") * width + self.builtin("THREAD"), self.builtin("BLOCKS") * width

    def divmod(self, x: Value, divisor: Operand) -> tuple[Value, Value]:
        """For numbers that are not negative, which divide faster."""
        unsigned = dtypes.unsigned_dtype(x.dtype)
        divisor = self.cast(divisor, unsigned) if isinstance(divisor, Value) else divisor
        return self.cast(self.cast(x, unsigned) / divisor, x.dtype), self.cast(
            self.cast(x, unsigned) % divisor, x.dtype
        )

    # Control flow

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self.block(f"if ({condition.code})")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.block("for (;;)"):
            self.line(f"if (!{condition().code}) break;")
            yield

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Run the block for each number of `range(start, stop, step)`, where the step is positive."""
        first, end, stride = (x.code if isinstance(x, Value) else x for x in (start, stop, step))
        index, name = self.unit.signature.index_dtype, self.name("turn")
        with self.block(f"for ({self.type(index)} {name} = {first}; {name} < {end}; {name} += {stride})"):
            yield Value(self, index, name)

    @contextmanager
    def count_in_step(self, stop: Value, step: Value) -> Iterator[Value]:
        """A count from 0 that holds barriers. It runs at least once, so that a compiler sees no way around them."""
        counter = Variable(self, self.integer(0))
        with self.block("for (;;)"):
            yield counter.get()
            self.line(f"if (({counter.name} += {step.code}) >= {stop.code}) break;")

    def unrolled(self, length: int) -> AbstractContextManager[Value]:
        self.line("#pragma unroll")
        return self.count(0, length)

    # The Builder protocol

    def constant(self, number: float, dtype: DType) -> Value:
        kind = self.type(dtype)
        if dtype.kind == "b":
            return Value(self, dtype, "true" if number else "false")
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                exact = dtype.type(number)
            if math.isfinite(exact) and not self.unit.is_soft(dtype):
                return Value(self, dtype, f"({float(exact).hex()}{'f' if dtype == FLOAT32 else ''})")
            bits = self.constant(int(exact.view(dtypes.unsigned_dtype(dtype))), dtypes.unsigned_dtype(dtype))
            return Value(self, dtype, f"FROM_BITS_{kind}({bits.code})")
        if number != int(number):
            raise TypeError(f"a lowering rule used {number} as {dtype}")
        if dtype == INT32 and 0 <= number < 2**31:
            return Value(self, dtype, str(int(number)))
        return Value(self, dtype, f"(({kind}){int(number) % (1 << 8 * dtype.itemsize)}u)")

    def arithmetic(self, operator: Arithmetic, x: Value, y: Value) -> Value:
        dtype, kind = x.dtype, self.type(x.dtype)
        if dtype.kind == "f":
            if operator == "/" and self._needs_widening(x):
                return self.cast(self.cast(x, FLOAT64) / self.cast(y, FLOAT64), dtype)
            if self.unit.is_soft(dtype):
                return self.value(dtype, f"{soft_float64.OPERATORS[operator]}({x.code}, {y.code})")
            return self.value(dtype, f"{x.code} {operator} {y.code}")
        # Signed overflow is undefined, and narrow integers are promoted to signed ones.
        wide = "" if operator not in ("+", "-", "*", "<<") else "(u64)" if dtype.itemsize == 8 else "(u32)"
        result = f"{wide}{x.code} {operator} {wide}{y.code}"
        return self.value(dtype, f"({result}) & 1" if dtype == BOOL else f"({kind})({result})")

    def _needs_widening(self, x: Value) -> bool:
        """A float64 quotient or root is always correctly rounded, and stays so when it is rounded to float32."""
        return x.dtype == FLOAT32 and not self.unit.target.rounds_division

    def compare(self, operator: Comparison, x: Value, y: Value) -> Value:
        if self.unit.is_soft(x.dtype):
            holds = f"soft_rank({x.code}) {operator} soft_rank({y.code})"
            return self.value(BOOL, f"soft_are_ordered({x.code}, {y.code}) ? {holds} : {int(operator == '!=')}")
        return self.value(BOOL, f"{x.code} {operator} {y.code}")

    def negate(self, x: Value) -> Value:
        if self.unit.is_soft(x.dtype):
            return self.value(x.dtype, f"{x.code} ^ SOFT_SIGN")
        return self.value(x.dtype, f"-{x.code}") if x.dtype.kind == "f" else 0 - x

    def intrinsic(self, name: Intrinsic, *operands: Value) -> Value:
        x = operands[0]
        if name == "sqrt" and self._needs_widening(x):
            return self.cast(self.sqrt(self.cast(x, FLOAT64)), x.dtype)
        if x.dtype.kind == "f":
            return self.value(x.dtype, f"MATH_{self.type(x.dtype)}({name})({', '.join(y.code for y in operands)})")
        wide = self.cast(self.cast(x, dtypes.unsigned_dtype(x.dtype)), UINT64 if x.dtype.itemsize == 8 else UINT32)
        padding = 8 * (wide.dtype.itemsize - x.dtype.itemsize) if name == "ctlz" else 0
        return self.value(x.dtype, f"{name.upper()}_{self.type(wide.dtype)}({wide.code}) - {padding}")

    def choose(self, condition: Value, x: Value, y: Value) -> Value:
        return self.value(x.dtype, f"{condition.code} ? {x.code} : {y.code}")

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return x != 0
        if dtype == FLOAT16:
            return self.value(dtype, f"to_half({self.cast(x, FLOAT32).code})")
        if x.dtype == FLOAT16:
            return self.cast(self.value(FLOAT32, f"from_half({x.code})"), dtype)
        if x.dtype.kind == "f" and dtype.kind != "f":
            return self._float_to_integer(x, dtype)
        return self.value(dtype, self._c_cast(x, dtype))

    def _c_cast(self, x: Value, dtype: DType) -> str:
        if self.unit.is_soft(dtype):
            return f"soft_from_{'u' if x.dtype == BOOL else x.dtype.kind}({x.code})"
        if self.unit.is_soft(x.dtype):
            return f"({self.type(dtype)})soft_to_{'float' if dtype == FLOAT32 else 'integer'}({x.code})"
        return f"({self.type(dtype)}){x.code}"

    def _float_to_integer(self, x: Value, dtype: DType) -> Value:
        """Go through a signed integer that is wide enough, so that negatives wrap as they do in NumPy."""

        def converted(fits: Value, wide: DType) -> Value:  # C leaves the others undefined
            other = self.constant(1 << (8 * wide.itemsize - 1), wide)
            return self.value(wide, f"{fits.code} ? {self._c_cast(x, wide)} : {other.code}")

        wide = INT64 if dtype in (UINT32, INT64, UINT64) else INT32
        signed = self.cast(converted(self.abs(x) < 2.0 ** (8 * wide.itemsize - 1), wide), dtype)
        if dtype != UINT64:
            return signed
        is_large = (x >= 2.0**63) & (x < 2.0**64)
        return self.choose(is_large, converted(is_large, UINT64), signed)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype or FLOAT16 in (x.dtype, dtype):
            return Value(self, dtype, x.code)
        if dtype.kind == "f":
            return self.value(dtype, f"FROM_BITS_{self.type(dtype)}({self.cast(x, dtypes.unsigned_dtype(dtype)).code})")
        bits = f"BITS_{self.type(x.dtype)}({x.code})" if x.dtype.kind == "f" else x.code
        return self.value(dtype, f"({self.type(dtype)}){bits}")

    def complex(self, real: Value, imag: Value) -> Value:
        dtype = dtypes.complex_dtype(real.dtype)
        return self.value(dtype, f"MAKE_{self.type(dtype)}({real.code}, {imag.code})")

    def parts(self, z: Value) -> tuple[Value, Value]:
        part = dtypes.real_dtype(z.dtype)
        return Value(self, part, f"{z.code}.x"), Value(self, part, f"{z.code}.y")

    def lookup(self, table: HostArray, index: Value) -> Value:
        bits = table.view(dtypes.unsigned_dtype(table.dtype))
        entries = ", ".join(f"{entry}u" for entry in bits.tolist())
        name = self.unit.declared(
            (bits.dtype, entries), "table", lambda name: f"TABLE {self.type(bits.dtype)} {name}[] = {{{entries}}};"
        )
        return self.bitcast(Elements(self, name, bits.dtype)[index], table.dtype)

    def loop(self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Values]) -> Values:
        variables = [Variable(self, x) for x in state]
        with self.repeat(lambda: unfinished(*(v.get() for v in variables))):
            for variable, x in zip(variables, step(*(v.get() for v in variables)), strict=True):
                variable.set(x)
        return tuple(v.get() for v in variables)

    def rarely(
        self, condition: Value, rule: Callable[..., Values], operands: Sequence[Value], usual: Sequence[Value]
    ) -> Values:
        results = [Variable(self, x) for x in usual]
        with self.when(condition):
            found = [Variable(self, x) for x in usual]  # only these leave the registers, by having addresses
            name = self._outline(rule, tuple(x.dtype for x in operands))
            self.line(f"{name}({', '.join([*(x.code for x in operands), *(f'&{x.name}' for x in found)])});")
            for result, x in zip(results, found, strict=True):
                result.set(x.get())
        return tuple(result.get() for result in results)

    def _outline(self, rule: Callable[..., Values], operand_dtypes: tuple[DType, ...]) -> str:
        def text(name: str) -> str:
            f = Function(self.unit)
            operands = [Value(f, dtype, f"operand{k}") for k, dtype in enumerate(operand_dtypes)]
            parameters = [f"{f.type(x.dtype)} {x.code}" for x in operands]
            for k, x in enumerate(rule(f, *operands)):
                parameters.append(f"{f.type(x.dtype)}* result{k}")
                f.line(f"*result{k} = {x.code};")
            return f.text(f"OUTLINED void {name}({', '.join(parameters)})")

        return self.unit.declared((rule, operand_dtypes), "rare", text)
