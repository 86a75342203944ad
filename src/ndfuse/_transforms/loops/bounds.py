"""Proving, before a nest of loops starts, that its indexes stay in bounds and that its turns are independent.

Such a nest is written twice. One version has no check that was proved, and runs if the proofs hold.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Int, Mark, Truth, is_number, name_of
from ndfuse._transforms.loops.values import Box, Root, View, identity

LIMIT = 1 << 31  # of each bound, so that no sum or product of two overflows
_OPERAND = re.compile(r"%\w+")
_TRAPPING = ("sdiv", "udiv", "srem", "urem")


class Access(NamedTuple):
    roots: frozenset[Root]
    box: Box
    is_write: bool


class Nest:
    """`conditions` are computed at the mark. A check that the body may not reach is not `certain`, and stays."""

    def __init__(self, mark: Mark) -> None:
        self.mark, self.is_certain = mark, True
        self.conditions: list[Truth] = []
        self.accesses: list[Access] = []
        self._counters: dict[str, tuple[Int, Int]] = {}
        self._reaches: dict[str, tuple[Int, Int] | None] = {}

    def is_invariant(self, x: Int | str, depth: int | None = None) -> bool:
        """Whether a value is the same throughout the nest, or throughout a loop with `depth` others around it."""
        name, depth = name_of(x), self.mark.depth if depth is None else depth
        return not str(name).startswith("%") or self.mark.code.depths.get(str(name), depth + 1) <= depth

    def can_precede(self, instruction: str) -> bool:
        operands = _OPERAND.findall(instruction)
        return bool(operands) and not instruction.startswith(_TRAPPING) and all(map(self.is_invariant, operands))

    def count(self, counter: Int, low: Int, high: Int) -> None:
        """Note that a loop's counter lies between two values."""
        self._counters[str(name_of(counter))] = low, high

    def reach(self, x: Int) -> tuple[Int, Int] | None:
        """The least and the greatest that an integer can be, if that is known at the mark."""
        if isinstance(x, int):
            return (x, x) if abs(x) <= LIMIT else None
        if x.code not in self._reaches:
            found = self._reaches[x.code] = self._reach(x)
            with self.mark.revisited() as code:
                self.conditions += (code.is_within(bound, -LIMIT, LIMIT) for bound in found or ())
        return self._reaches[x.code]

    def _reach(self, x: Value) -> tuple[Int, Int] | None:
        if self.is_invariant(x):
            return x, x
        if x.code in self._counters:
            operation, operands = "between", self._counters[x.code]
        elif formula := self.mark.code.formulas.get(x.code):
            operation, operands = formula[0], formula[1:]
        else:
            return None
        if (first := self.reach(operands[0])) is None or (second := self.reach(operands[1])) is None:
            return None
        with self.mark.revisited() as code:
            if operation == "between":
                return first[0], second[1]
            if operation == "add":
                return code.add(first[0], second[0]), code.add(first[1], second[1])
            if operation == "sub":
                return code.subtract(first[0], second[1]), code.subtract(first[1], second[0])
            if operation != "mul":
                extreme = code.lesser if operation == "min" else code.greater
                return extreme(first[0], second[0]), extreme(first[1], second[1])
            products = [code.multiply(a, b) for a in first for b in second]
            return reduce(code.lesser, products), reduce(code.greater, products)

    def proves(self, x: Int, start: int, stop: Int) -> bool:
        """Try to make it a condition of the nest that an integer which varies is in a range."""
        if not self.is_certain or self.is_invariant(x) or not self.is_invariant(stop) or not (reach := self.reach(x)):
            return False
        with self.mark.revisited() as code:
            if isinstance(stop, int):
                stop = min(stop, LIMIT + 1)
            conditions = code.is_less(max(start, -LIMIT) - 1, reach[0]), code.is_less(reach[1], stop)
        if any(condition is False for condition in conditions):  # as for `x[i - 1]` from 0, which wraps
            return False
        self.conditions += conditions
        return True

    def rivals(self, accesses: Sequence[Access], counters: Sequence[Int], depth: int) -> list[tuple[View, View]] | None:
        """The arrays that must be apart for no turn of a loop to touch an element that another writes.

        None if it may even so. The loop's counters differ in each turn.
        """
        names, pairs = set(map(name_of, counters)), dict[Hashable, tuple[View, View]]()

        def own_indexes(box: Box) -> set[Hashable]:
            code = self.mark.code
            points = [(k, low) for k, (low, high) in enumerate(box.ranges) if is_number(code.distance(high, low), 1)]
            return {(k, name_of(x)) for k, x in points if self._differs(x, names, depth)}

        for written in (x.box.parent for x in accesses if x.is_write):
            shared: set[Hashable] | None = None
            for box in (x.box for x in accesses if x.roots & written.roots):
                other = box.parent
                if not all(self.is_invariant(x, depth) for x in (other.pointer, *other.shape, *other.strides)):
                    return None
                if identity(other) != identity(written):
                    pairs[identity(written), identity(other)] = written, other
                elif not (shared := own_indexes(box) if shared is None else shared & own_indexes(box)):
                    return None
        return list(pairs.values())

    def _differs(self, x: Int, counters: set[Hashable], depth: int) -> bool:
        if name_of(x) in counters:
            return True
        operation, first, second = self.mark.code.formulas.get(str(name_of(x)), ("", 0, 0))
        for varying, other in ((first, second), (second, first)) if operation in ("add", "sub", "mul") else ():
            if self.is_invariant(other, depth) and self._differs(varying, counters, depth):
                if operation == "mul":
                    if not self.is_invariant(other) or is_number(other, 0):
                        return False
                    with self.mark.revisited() as code:
                        self.conditions.append(code.negation(code.is_equal(other, 0)))
                return True
        return False
