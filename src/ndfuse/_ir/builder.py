"""The language that elementwise primitives are lowered in.

A lowering rule is ordinary Python over `Value`s that describes the work for one element. Each back end
supplies a `Builder` that turns the rule's calls into its own code, for as many lanes as it likes.

Rules never see half floats: those arrive as float32, and the back end rounds the result.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from ndfuse._core.dtypes import DType, HostArray

Operand: TypeAlias = "Value | float"
Values: TypeAlias = "tuple[Value, ...]"
Arithmetic: TypeAlias = Literal["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"]
Comparison: TypeAlias = Literal["==", "!=", "<", "<=", ">", ">="]
Intrinsic: TypeAlias = Literal["sqrt", "fabs", "floor", "ceil", "trunc", "rint", "copysign", "fma", "ctlz", "ctpop"]


class Value:
    """One element of some dtype, with C's operators. Both operands have one dtype, which Python numbers take.

    Floats round once per operator and are never contracted. Integers wrap. Integer `/` and `%` truncate,
    and the rule must keep them from a zero divisor and from MIN / -1, in every lane. A shift count must be below
    the width; `>>` follows the signedness. Complex values have no operators: take their parts.
    """

    __slots__ = ("builder", "code", "dtype", "lanes")

    def __init__(self, builder: Builder, dtype: DType, code: str, lanes: int = 1) -> None:
        self.builder = builder
        self.dtype = dtype
        self.code = code
        self.lanes = lanes

    def _like(self, other: Operand) -> Value:
        if not isinstance(other, Value):
            return self.builder.constant(other, self.dtype)
        if other.dtype != self.dtype:
            raise TypeError(f"a lowering rule mixed {self.dtype} and {other.dtype}; it must cast one")
        return other

    def __add__(self, other: Operand) -> Value:
        return self.builder.arithmetic("+", self, self._like(other))

    def __radd__(self, other: float) -> Value:
        return self._like(other) + self

    def __sub__(self, other: Operand) -> Value:
        return self.builder.arithmetic("-", self, self._like(other))

    def __rsub__(self, other: float) -> Value:
        return self._like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self.builder.arithmetic("*", self, self._like(other))

    def __rmul__(self, other: float) -> Value:
        return self._like(other) * self

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.arithmetic("/", self, self._like(other))

    def __rtruediv__(self, other: float) -> Value:
        return self._like(other) / self

    def __mod__(self, other: Operand) -> Value:
        return self.builder.arithmetic("%", self, self._like(other))

    def __and__(self, other: Operand) -> Value:
        return self.builder.arithmetic("&", self, self._like(other))

    def __or__(self, other: Operand) -> Value:
        return self.builder.arithmetic("|", self, self._like(other))

    def __xor__(self, other: Operand) -> Value:
        return self.builder.arithmetic("^", self, self._like(other))

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.arithmetic("<<", self, self._like(other))

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.arithmetic(">>", self, self._like(other))

    def __neg__(self) -> Value:
        return self.builder.negate(self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self.builder.compare("==", self, self._like(other))

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self.builder.compare("!=", self, self._like(other))

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("<", self, self._like(other))

    def __le__(self, other: Operand) -> Value:
        return self.builder.compare("<=", self, self._like(other))

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare(">", self, self._like(other))

    def __ge__(self, other: Operand) -> Value:
        return self.builder.compare(">=", self, self._like(other))

    def __bool__(self) -> bool:
        raise TypeError("a lowering rule cannot branch on a value; it must use select")


class Builder(ABC):
    """What a back end must be able to say about single elements."""

    @abstractmethod
    def constant(self, number: float, dtype: DType) -> Value:
        """A real number, rounded or wrapped to the dtype."""

    @abstractmethod
    def arithmetic(self, operator: Arithmetic, x: Value, y: Value) -> Value: ...

    @abstractmethod
    def compare(self, operator: Comparison, x: Value, y: Value) -> Value:
        """As in C: only `!=` holds for NaN."""

    @abstractmethod
    def negate(self, x: Value) -> Value: ...

    @abstractmethod
    def intrinsic(self, name: Intrinsic, *operands: Value) -> Value: ...

    @abstractmethod
    def choose(self, condition: Value, x: Value, y: Value) -> Value: ...

    @abstractmethod
    def cast(self, x: Value, dtype: DType) -> Value:
        """Convert between real dtypes as C does. A float that is out of an integer's range gives any integer."""

    @abstractmethod
    def bitcast(self, x: Value, dtype: DType) -> Value:
        """The same bits as another real dtype of the same width."""

    @abstractmethod
    def complex(self, real: Value, imag: Value) -> Value: ...

    @abstractmethod
    def parts(self, z: Value) -> tuple[Value, Value]:
        """The real and imaginary parts of a complex value."""

    @abstractmethod
    def lookup(self, table: HostArray, index: Value) -> Value:
        """An entry of a constant 1-d table. The rule must keep the index in range, in every lane."""

    @abstractmethod
    def loop(self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Values]) -> Values:
        """Replace `state` by `step(*state)` while `unfinished(*state)`. `step` may also see finished states."""

    @abstractmethod
    def rarely(
        self, condition: Value, rule: Callable[..., Values], operands: Sequence[Value], usual: Sequence[Value]
    ) -> Values:
        """`rule(builder, *operands)` where the condition holds, and `usual` elsewhere.

        The rule is compiled once per kernel, out of line, and costs nothing while the condition is false.
        It must be a module-level function, and it may be run on operands for which the condition is false.
        """

    def select(self, condition: Value, x: Operand, y: Operand) -> Value:
        """`x` where the condition holds and `y` elsewhere. Both are computed; one must be a `Value`."""
        return self.choose(condition, *self._alike(x, y))

    def fma(self, x: Operand, y: Operand, z: Operand) -> Value:
        """x * y + z, rounded once."""
        return self.intrinsic("fma", *self._alike(x, y, z))

    def copysign(self, magnitude: Operand, sign: Operand) -> Value:
        return self.intrinsic("copysign", *self._alike(magnitude, sign))

    def sqrt(self, x: Value) -> Value:
        return self.intrinsic("sqrt", x)

    def abs(self, x: Value) -> Value:
        """The magnitude of a float."""
        return self.intrinsic("fabs", x)

    def floor(self, x: Value) -> Value:
        return self.intrinsic("floor", x)

    def ceil(self, x: Value) -> Value:
        return self.intrinsic("ceil", x)

    def trunc(self, x: Value) -> Value:
        return self.intrinsic("trunc", x)

    def rint(self, x: Value) -> Value:
        """The nearest whole number, with ties to even."""
        return self.intrinsic("rint", x)

    def min(self, x: Operand, y: Operand) -> Value:
        """`x if x < y else y`, which is one instruction. So a NaN in either gives `y`."""
        x, y = self._alike(x, y)
        return self.choose(x < y, x, y)

    def max(self, x: Operand, y: Operand) -> Value:
        """`x if x > y else y`, which is one instruction. So a NaN in either gives `y`."""
        x, y = self._alike(x, y)
        return self.choose(x > y, x, y)

    def _alike(self, *operands: Operand) -> list[Value]:
        model = next(x for x in operands if isinstance(x, Value))
        return [model._like(x) for x in operands]
