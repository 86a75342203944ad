"""The dtypes that a lowering rule works in, which may be wider than its operands' and its result's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, DType, HostArray
from ndfuse._ir.builder import Arithmetic, Builder, Comparison, Intrinsic, Value, Values
from ndfuse._ir.primitive import Elementwise


@lru_cache(maxsize=1024)
def working_dtypes(primitive: Elementwise, operands: tuple[DType, ...], params: tuple[Any, ...]) -> frozenset[DType]:
    census = _Census()
    primitive.rule(operands[0])(census, *[census.value(dtypes.compute_dtype(dtype)) for dtype in operands], *params)
    return frozenset(census.seen)


class _Census(Builder):
    """Writes no code, and notes each value's dtype."""

    def __init__(self) -> None:
        self.seen: set[DType] = set()

    def value(self, dtype: DType) -> Value:
        self.seen.add(dtype)
        return Value(self, dtype, "")

    def constant(self, number: float, dtype: DType) -> Value:
        return self.value(dtype)

    def arithmetic(self, operator: Arithmetic, x: Value, y: Value) -> Value:
        return x

    def compare(self, operator: Comparison, x: Value, y: Value) -> Value:
        return self.value(BOOL)

    def negate(self, x: Value) -> Value:
        return x

    def intrinsic(self, name: Intrinsic, *operands: Value) -> Value:
        return operands[0]

    def choose(self, condition: Value, x: Value, y: Value) -> Value:
        return x

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.value(dtype)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        return self.value(dtype)

    def complex(self, real: Value, imag: Value) -> Value:
        return self.value(dtypes.complex_dtype(real.dtype))

    def parts(self, z: Value) -> tuple[Value, Value]:
        part = self.value(dtypes.real_dtype(z.dtype))
        return part, part

    def lookup(self, table: HostArray, index: Value) -> Value:
        return self.value(table.dtype)

    def loop(self, state: Sequence[Value], unfinished: Callable[..., Value], step: Callable[..., Values]) -> Values:
        unfinished(*state)
        return step(*state)

    def rarely(
        self, condition: Value, rule: Callable[..., Values], operands: Sequence[Value], usual: Sequence[Value]
    ) -> Values:
        return rule(self, *operands)
