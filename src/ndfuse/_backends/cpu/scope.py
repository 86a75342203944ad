"""What is known at one point of a kernel's code, and index arithmetic there."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import TypeAlias

from ndfuse._backends.cpu.access import Place
from ndfuse._backends.cpu.llvm import Function, Variable
from ndfuse._compiler.ir import axes_of
from ndfuse._core.dtypes import INT64
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Atom, Axis, Index, Lookup, Quotient, Scaled, Step, unscaled

_FAR = 2**62
_Term: TypeAlias = tuple[Atom, int]


@dataclass
class Scope:
    """`atoms` has the counters of the enclosing loops. That of the vector axis is its first lane's."""

    f: Function
    numbers: list[Value]
    atoms: dict[Atom, Value] = field(default_factory=dict)
    sums: dict[Index, tuple[Value, Sequence[_Term]]] = field(default_factory=dict)  # and the terms still to add
    values: dict[int, Value] = field(default_factory=dict)
    tests: dict[tuple[Index, ...], Value] = field(default_factory=dict)
    vector: Axis | None = None
    lanes: int = 1
    mask: Value | None = None

    def inner(self) -> Scope:
        return replace(
            self, atoms=dict(self.atoms), sums=dict(self.sums), values=dict(self.values), tests=dict(self.tests)
        )

    def settle(self, indexes: Iterable[Index]) -> None:
        """Add up the terms that the enclosing loops determine. LLVM would leave that work in the inner loops."""
        for index in dict.fromkeys(indexes):
            total, terms = self._sum_so_far(index)
            known = [term for term in terms if self._determines(unscaled(term[0]))]
            self.sums[index] = self._sum(total, known), [term for term in terms if term not in known]

    def _determines(self, atom: Atom | None) -> bool:
        if isinstance(atom, Step | Quotient) and atom not in self.atoms:
            return axes_of([atom.operand]).issubset(self.atoms)
        return atom is None or atom in self.atoms

    def _sum_so_far(self, index: Index) -> tuple[Value, Sequence[_Term]]:
        return self.sums.get(index) or (self.f.integer(index.constant), index.terms)

    def _scale(self, term: Atom, factor: int) -> Value | int:
        return self.numbers[term.argument] if isinstance(term, Scaled) else factor

    def _sum(self, total: Value, terms: Iterable[_Term]) -> Value:
        for term, factor in terms:
            atom, scale = unscaled(term), self._scale(term, factor)
            value = scale if atom is None else self._atom(atom)
            total += value if atom is None or (isinstance(scale, int) and scale == 1) else value * scale
        return total

    def place(self, index: Index) -> Place:
        strides = [self._scale(*term) for term in index.terms if self.lanes > 1 and unscaled(term[0]) == self.vector]
        settled, terms = self._sum_so_far(index)
        moving = self._sum(self.f.integer(0), terms)
        place = Place(settled + moving, strides[0] if strides else 0, (settled, moving))
        return place if place.first.lanes == 1 else Place(place.spread(self.f, self.lanes))

    def index(self, index: Index) -> Value:
        """The index in each lane, or as a scalar if they all agree."""
        return self.place(index).spread(self.f, self.lanes)

    def test(self, guards: tuple[Index, ...]) -> Value | None:
        if guards and guards not in self.tests:
            self.tests[guards] = reduce(and_, [self.index(guard) != 0 for guard in guards])
        return self.tests.get(guards)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Lookup):
            return self.values[atom.position]
        if atom not in self.atoms:
            if isinstance(atom, Step):
                self.atoms[atom] = self.f.cast(self.index(atom.operand) >= 0, INT64)
            elif isinstance(atom, Quotient):
                operand, divisor = self.index(atom.operand), self.index(atom.divisor)
                self.atoms[atom] = operand / divisor - self.f.cast(operand % divisor < 0, INT64)
        return self.atoms[atom]

    @contextmanager
    def segments(
        self, steps: Sequence[Step | Quotient], axis: Axis, start: Value, stop: Value
    ) -> Iterator[tuple[Scope, Value, Value]]:
        """Run the block for each stretch of an axis over which some step functions are constant."""
        if not steps:
            yield self, start, stop
            return
        position = Variable(self.f, start)
        with self.f.repeat(lambda: position.get() < stop):
            segment, first = self.inner(), position.get()
            end = first + self.f.min(segment._freeze(steps, axis, first), stop - first)
            yield segment, first, end
            position.set(end)

    def _freeze(self, atoms: Iterable[Step | Quotient], axis: Axis, start: Value) -> Value:
        """Fix step functions at their values for `axis = start`, and give the number of turns for which they all hold.

        Inside such a segment a wrapped or guarded access is an ordinary one. Inner atoms must come first.
        """
        f = self.f
        probe = replace(self.inner(), vector=axis, lanes=2, mask=None)
        probe.atoms[axis] = start
        length = f.integer(_FAR)
        for atom in atoms:
            operand, slope, _ = probe.place(atom.operand)
            if isinstance(atom, Step):
                value = f.cast(operand >= 0, INT64)
                above, beneath = f.select(operand < 0, ~operand, _FAR), f.select(operand < 0, _FAR, operand)
            else:
                divisor = probe.index(atom.divisor)
                value = operand / divisor - f.cast(operand % divisor < 0, INT64)
                beneath = operand - value * divisor
                above = divisor - 1 - beneath
            self.atoms[atom] = probe.atoms[atom] = value
            if not isinstance(slope, int):
                length = f.min(length, f.select(slope > 0, above, beneath) / f.max(slope, -slope) + 1)
            elif slope:
                length = f.min(length, (above if slope > 0 else beneath) / abs(slope) + 1)
        return length


def steps_along(indexes: Iterable[Index], axis: Axis, scope: Scope) -> list[Step | Quotient]:
    """The step functions that need only this axis beyond a scope's own, inner ones first."""
    atoms = dict.fromkeys(atom for index in indexes for atom in reversed(list(index.atoms())))
    steps = (atom for atom in atoms if isinstance(atom, Step | Quotient))
    return [atom for atom in steps if axes_of([atom.operand]).difference(scope.atoms) == {axis}]
