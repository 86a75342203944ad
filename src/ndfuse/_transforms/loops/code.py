"""The LLVM function that a loop is written into: integer arithmetic that folds, branches, and exits to Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol, TypeAlias

from ndfuse._backends.cpu.llvm import Function, Module, type_of, typed
from ndfuse._backends.cpu.target import Target
from ndfuse._core.dtypes import BOOL, INT64, UINT64, DType
from ndfuse._ir.builder import Operand, Value

if TYPE_CHECKING:
    from ndfuse._transforms.loops.bounds import Nest

Int: TypeAlias = int | Value
Truth: TypeAlias = bool | Value

_NAME = re.compile(r"%[sv]\d+")
_NUMBER = re.compile(r"(?<=%[bsv])\d+|(?<=\nb)\d+")
_EFFECTS = ("load", "phi", "call")
_CELL_BYTES = 16  # of the memory through which an outlined function gets each value


def name_of(x: Int | str) -> Hashable:
    """Values with one name are equal. Their own `==` would write a comparison."""
    return x.code if isinstance(x, Value) else x


def is_number(x: Int | None, number: int) -> bool:
    return isinstance(x, int) and x == number


class Differentiable(Protocol):
    def slope(self, code: Code, operands: Sequence[Value], k: int) -> Value | None:
        """The derivative by one operand, or None if that is always 0."""


class Code(Function):
    """It writes each computation once, so equal expressions have one name and can be told to be equal."""

    is_taping = False

    def __init__(self, module: Module, header: str, target: Target, parent: Code | None = None) -> None:
        super().__init__(module, header)
        self.target, self.depth = target, 0  # the number of the user's loops around the code that is being written
        self.types: dict[str, str] = {}
        self.depths: dict[str, int] = {}
        self.formulas: dict[str, tuple[str, Int, Int]] = {}  # how each integer follows from two others
        self.exit: Callable[[], str] = str  # gives the label at which Python takes over
        self.checks, self.is_outlined = 0, parent is not None
        self.failure = ""  # what stands for that label in the turns that threads share
        self.nest: Nest | None = None
        self._known: list[dict[str, str]] = [{}]
        self._is_counting = False
        if parent is not None:
            self._numbers, self.depth, self.exit = parent._numbers, parent.depth, parent.exit
            self.types, self.depths, self.formulas = parent.types, parent.depths, parent.formulas
            self.nest = parent.nest

    # Instructions

    def named(self, kind: str, instruction: str) -> str:
        is_pure = not instruction.startswith(_EFFECTS) or "@llvm." in instruction
        for known in self._known if is_pure else ():
            if instruction in known:
                return known[instruction]
        if is_pure and self.nest and self.depth > self.nest.mark.depth and self.nest.can_precede(instruction):
            with self.nest.mark.revisited() as outer:
                return outer.named(kind, instruction)
        name = self.assign(instruction)
        self.types[name], self.depths[name] = kind, self.depth
        if is_pure:
            self._known[-1][instruction] = name
        return name

    def once(self, key: str, compute: Callable[[], Value]) -> Value:
        """An integer that takes several instructions, unless the code before has computed it."""
        if (name := next((known[key] for known in self._known if key in known), None)) is None:
            name = self._known[-1][key] = compute().code
        return Value(self, INT64, name)

    def _carried(self, x: Value) -> Value:
        carried = super()._carried(x)
        self.types[carried.code] = type_of(x.dtype, x.lanes)
        return carried

    def value(self, dtype: DType, lanes: int, instruction: str) -> Value:
        return Value(self, dtype, self.named(type_of(dtype, lanes), instruction), lanes)

    def own(self, x: Value) -> Value:
        """A value whose operators write into this function, though it may come from the one around it."""
        return x if x.builder is self else Value(self, x.dtype, x.code, x.lanes)

    def word(self, x: Int) -> Value:
        return self.integer(x) if isinstance(x, int) else self.own(x)

    def offset(self, pointer: str, itemsize: int, index: Int) -> str:
        if is_number(index, 0):
            return pointer
        return self.named("ptr", f"getelementptr [{itemsize} x i8], ptr {pointer}, {typed(self.word(index))}")

    def read_pointer(self, address: str) -> str:
        return self.named("ptr", f"load ptr, ptr {address}")

    def address(self, pointer: str) -> Value:
        return self.value(INT64, 1, f"ptrtoint ptr {pointer} to i64")

    def metadata(self, key: Hashable, text: Callable[[str], str]) -> str:
        """The name of a node of metadata, whose text may contain that name."""
        if key not in self.module.outlined:
            name = self.module.outlined[key] = f"!{len(self.module.outlined)}"
            self.module.globals[name] = f"{name} = {text(name)}"
        return self.module.outlined[key]

    # What a `TapingCode` must be told

    def applied(
        self, compute: Callable[..., Value], operands: Sequence[Value], rule: Callable[[], Differentiable]
    ) -> Value:
        """`compute(*operands)`, which has the slopes of `rule()`."""
        return compute(*operands)

    def without_derivative(self, x: Value) -> Value:
        return x

    def with_derivative_of(self, value: Value, other: Value) -> Value:
        return value

    def clear_for_tape(self, data: str, nbytes: Int) -> None:
        """New memory must not seem to hold values with derivatives."""

    def count_turn(self, operations: int) -> None:
        """A turn starts, in which Python would make so many operations."""

    # Integers that cannot overflow, such as extents and offsets

    def _exact(self, operation: str, x: Int, y: Int) -> Value:
        result = self.value(INT64, 1, f"{operation} nsw {typed(self.word(x))}, {self.word(y).code}")
        self.formulas[result.code] = operation, x, y
        return result

    def add(self, x: Int, y: Int) -> Int:
        if isinstance(x, int):
            return x + y if isinstance(y, int) else self.add(y, x)
        if isinstance(y, int) and (formula := self.formulas.get(x.code)) and formula[0] == "add":
            x, y = (formula[1], formula[2] + y) if isinstance(formula[2], int) and abs(y) < 1 << 31 else (x, y)
        return x if is_number(y, 0) else self._exact("add", x, y)

    def subtract(self, x: Int, y: Int) -> Int:
        if isinstance(y, int):
            return self.add(x, -y)
        return self._exact("sub", x, y) if (known := self.distance(x, y)) is None else known

    def distance(self, x: Int, y: Int) -> int | None:
        """`x - y`, if that is the same in every run."""
        (first, more), (second, less) = self._split(x), self._split(y)
        return more - less if name_of(first) == name_of(second) else None

    def _split(self, x: Int) -> tuple[Int, int]:
        """A value, and the number that was added to it."""
        operation, first, second = ("add", 0, x) if isinstance(x, int) else self.formulas.get(x.code, ("", 0, 0))
        return (first, second) if operation == "add" and isinstance(second, int) else (x, 0)

    def multiply(self, x: Int, y: Int) -> Int:
        if isinstance(x, int):
            return x * y if isinstance(y, int) else self.multiply(y, x)
        return 0 if is_number(y, 0) else x if is_number(y, 1) else self._exact("mul", x, y)

    def total(self, terms: Iterable[Int]) -> Int:
        result: Int = 0
        for term in terms:
            result = self.add(result, term)
        return result

    def size(self, shape: Iterable[Int]) -> Int:
        result: Int = 1
        for extent in shape:
            result = self.multiply(result, extent)
        return result

    def turns(self, distance: Int, step: Int) -> Int:
        """The length of `range(0, distance, step)`, where the step is positive."""
        distance = self.greater(distance, 0)
        if isinstance(distance, int) and isinstance(step, int):
            return -(-distance // step)
        if is_number(step, 1):
            return distance
        count = self.word(self.add(distance, self.add(step, -1))) / self.word(step)
        self.formulas[count.code] = "between", 0, distance
        return count

    def lesser(self, x: Int, y: Int) -> Int:
        return self._extreme("min", self.is_less(x, y), x, y)

    def greater(self, x: Int, y: Int) -> Int:
        return self._extreme("max", self.is_less(y, x), x, y)

    def _extreme(self, operation: str, is_first: Truth, x: Int, y: Int) -> Int:
        result = self.pick(is_first, x, y)
        if isinstance(is_first, Value):
            self.formulas[str(name_of(result))] = operation, x, y
        return result

    def pick(self, condition: Truth, x: Int, y: Int) -> Int:
        if self.distance(x, y) == 0:
            return x
        if isinstance(condition, bool):
            return x if condition else y
        return self.choose(condition, self.word(x), self.word(y))

    def checked(self, operation: str, x: Int, y: Int) -> Value:
        """A sum, difference or product. If it does not fit, Python takes over."""
        if operation == "sub" and isinstance(y, int) and y > -(1 << 63):
            operation, y = "add", -y
        if (
            (nest := self.nest)
            and nest.reach(x)
            and nest.reach(y)
            and nest.reach(unchecked := self._exact(operation, x, y))
        ):
            return unchecked
        operands = (("i64", self.word(n).code) for n in (x, y))
        pair = self.named("{i64, i1}", self.call("{i64, i1}", f"llvm.s{operation}.with.overflow.i64", *operands))
        self.check(~self.value(BOOL, 1, f"extractvalue {{i64, i1}} {pair}, 1"))
        result = self.value(INT64, 1, f"extractvalue {{i64, i1}} {pair}, 0")
        self.formulas[result.code] = operation, x, y
        return result

    # Conditions

    def truth(self, condition: Truth) -> Value:
        return self.constant(condition, BOOL) if isinstance(condition, bool) else self.own(condition)

    def is_less(self, x: Int, y: Int) -> Truth:
        return self.word(x) < self.word(y) if (known := self.distance(x, y)) is None else known < 0

    def is_equal(self, x: Int, y: Int) -> Truth:
        return self.word(x) == self.word(y) if (known := self.distance(x, y)) is None else known == 0

    def is_within(self, x: Int, low: int, high: int) -> Truth:
        if isinstance(x, int):
            return low <= x <= high
        return self.bitcast(self.word(x) - low, UINT64) <= high - low

    def both(self, *conditions: Truth) -> Truth:
        """A condition after one that is false may be undefined, as after an overflow."""
        result: Truth = True
        for x in conditions:
            if x is False or result is True:
                result = x
            elif x is not True and result is not False:
                result = self.choose(self.truth(result), self.truth(x), self.truth(False))
        return result

    def negation(self, condition: Truth) -> Truth:
        return not condition if isinstance(condition, bool) else ~self.own(condition)

    def either(self, *conditions: Truth) -> Truth:
        return self.negation(self.both(*map(self.negation, conditions)))

    # Control flow

    def serial(self) -> int:
        return next(self._numbers)

    def label(self) -> str:
        return self._label()

    def begin(self, label: str) -> None:
        self._enter(f"label %{label}", label)

    def jump(self, label: str) -> None:
        """What is written next is never run, until a label begins."""
        self._enter(f"label %{label}", self._label())

    def unless(self, condition: Truth, label: str, hint: str = "") -> None:
        following = self._label()
        self._enter(f"{typed(self.truth(condition))}, label %{following}, label %{label}{hint}", following)

    def way_out(self) -> str:
        self.checks += 1
        return self.failure or self.exit()

    def check(self, condition: Truth) -> None:
        """Leave the statement to Python unless a condition holds."""
        key = f"check {name_of(condition)}"
        if self.nest and self.nest.is_certain and isinstance(condition, Value) and self.nest.is_invariant(condition):
            self.nest.conditions.append(condition)
        elif condition is not True and not any(key in known for known in self._known):
            self._known[-1][key] = ""
            self.unless(condition, self.way_out(), ', !prof !{!"branch_weights", i32 100000, i32 1}')

    def check_within(self, x: Int, low: int, high: int) -> None:
        if not (self.nest and self.nest.proves(x, low, high + 1)):
            self.check(self.is_within(x, low, high))

    @contextmanager
    def branch(self) -> Iterator[None]:
        """What is computed in here may not have been when the code after it runs."""
        self._known.append({})
        yield
        self._known.pop()

    @contextmanager
    def when(self, condition: Truth, *, rare: bool = False) -> Iterator[None]:
        if condition is True:
            yield
        else:
            with super().when(self.truth(condition), rare=rare), self.branch():
                yield

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        with self.branch(), super().repeat(condition):
            yield

    @contextmanager
    def count(self, start: Int, stop: Int, step: Operand = 1) -> Iterator[Value]:
        """These loops are as wide as they should be, so LLVM is told to leave them so."""
        with super().count(self.word(start), self.word(stop), step) as counter:
            yield counter
            self._is_counting = True

    def _enter(self, branch: str, block: str) -> str:
        if self._is_counting:
            hint = self.metadata("loop", lambda name: f'distinct !{{{name}, !{{!"llvm.loop.isvectorized", i32 1}}}}')
            branch, self._is_counting = f"{branch}, !llvm.loop {hint}", False
        return super()._enter(branch, block)

    def variable(self, kind: str, first: str) -> str:
        """Memory for a value, which LLVM keeps in a register."""
        name = self.stack(kind)
        self._slots.append(f"store {kind} {first}, ptr {name}")
        return name

    def mark(self) -> Mark:
        """A place to which lines can be added later. They must not branch."""
        self._lines.append("")
        return Mark(self, self._lines, len(self._lines) - 1, [*self._known, {}], self.depth)

    def outlined(self, parameters: str, body: Callable[[Code], None]) -> tuple[str, str]:
        """A function of its own, and the memory to pass as its `%arguments`, which has the values that it reads."""
        inner = Code(self.module, "", self.target, self)
        body(inner)
        text = "\n".join([*inner._slots, *inner._lines])
        defined = set(re.findall(r"^(%\w+) = ", text, re.MULTILINE))
        captured = [x for x in dict.fromkeys(_NAME.findall(text)) if x not in defined]
        memory = self.stack(f"[{_CELL_BYTES * len(captured)} x i8], align 16")
        for k, x in enumerate(captured):
            kind = self.types.get(x, "ptr")
            self.line(f"store {kind} {x}, ptr {self.offset(memory, _CELL_BYTES, k)}")
            inner._slots.append(f"%a{k} = getelementptr i8, ptr %arguments, i64 {_CELL_BYTES * k}")
            inner._slots.append(f"{x} = load {kind}, ptr %a{k}")
        self.checks += inner.checks
        # A helper is read at each of its calls, and gives the same function but for the numbers in its names.
        numbering: dict[str, int] = {}
        key = parameters, _NUMBER.sub(lambda x: str(numbering.setdefault(x[0], len(numbering))), str(inner))
        if key in self.module.outlined:
            self.module.functions.remove(inner)
        name = self.module.outlined.setdefault(key, f"@part{len(self.module.outlined)}")
        inner.header = f"internal void {name}({parameters}) noinline"
        return name, memory


class Mark:
    def __init__(self, code: Code, lines: list[str], number: int, known: list[dict[str, str]], depth: int) -> None:
        self.code, self.depth = code, depth
        self._lines, self._number, self._known = lines, number, known

    @contextmanager
    def revisited(self) -> Iterator[Code]:
        code = self.code
        if code._known is self._known:
            yield code
            return
        now = code._lines, code._known, code.depth
        code._lines, code._known, code.depth = [], self._known, self.depth
        try:
            yield code
        finally:
            self._lines[self._number] += "".join(f"{line}\n" for line in code._lines)
            code._lines, code._known, code.depth = now

    def promise(self, dtype: DType) -> Value:
        """A value that can be used now, and that `keep` will compute here."""
        x = Value(self.code, dtype, self.code._name())
        self.code.types[x.code], self.code.depths[x.code] = type_of(dtype), self.depth + 1
        return x

    def keep(self, promise: Value, x: Value) -> None:
        with self.revisited() as code:
            code.line(f"{promise.code} = freeze {typed(x)}")
