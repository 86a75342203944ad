"""Index arithmetic: sums of multiples of loop counters, and of a few things that are not linear in them.

Movement is expressed here, and simplified with the bounds of the counters. The atoms are named tuples of
different forms, so that no two kinds compare equal.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from ndfuse._core.layout import contiguous
from ndfuse._core.shapes import Shape
from ndfuse._core.varying import common_divisor, is_multiple, typical


class Axis(NamedTuple):
    """A loop counter, from 0 up to its extent."""

    number: int
    extent: int


class Step(NamedTuple):
    """1 where the operand is at least 0, and 0 elsewhere."""

    operand: Index


class Quotient(NamedTuple):
    """The operand divided by a positive divisor that is fixed for the launch, rounded down."""

    operand: Index
    divisor: Index


class Lookup(NamedTuple):
    """An int64 that the kernel computes, named by the position of its operation. It is from 0 to a constant."""

    position: int
    largest: Index


class Scaled(NamedTuple):
    """An atom times a launch argument, or the argument alone. Only generic kernels have these."""

    atom: Atom | None
    argument: int


Atom: TypeAlias = Axis | Step | Quotient | Lookup | Scaled
Terms: TypeAlias = tuple[tuple[Atom, int], ...]
_NESTING = Step, Quotient


class Index(NamedTuple):
    """constant + sum(coefficient * atom)"""

    constant: int = 0
    terms: Terms = ()

    def plus(self, amount: int) -> Index:
        return Index(self.constant + amount, self.terms)

    def coefficient(self, atom: Atom) -> int:
        for term, factor in self.terms:
            if term == atom:
                return factor
        return 0

    def bounds(self) -> tuple[int, int]:
        """Values that the index never goes below or above."""
        low = high = self.constant
        for atom, factor in self.terms:
            least, most = _bounds(atom) if factor > 0 else _bounds(atom)[::-1]
            low, high = low + factor * least, high + factor * most
        return low, high

    def parts(self) -> Iterator[Index]:
        """This index, and those inside its atoms."""
        yield self
        for term, _ in self.terms:
            atom = unscaled(term)
            if isinstance(atom, _NESTING):
                yield from atom.operand.parts()

    def atoms(self) -> list[Atom]:
        """The atoms at any depth, without their launch arguments."""
        own: list[Atom] = []
        inner: list[Atom] = []
        for term, _ in self.terms:
            atom = term.atom if type(term) is Scaled else term
            if atom is not None:
                own.append(atom)
                if isinstance(atom, _NESTING):
                    inner += atom.operand.atoms()
        return own + inner

    def substitute(self, mapping: Mapping[Atom, Index]) -> Index:
        if not (self.terms and mapping):
            return self
        return combine([(_substitute(atom, mapping), factor) for atom, factor in self.terms], self.constant)


Coordinates: TypeAlias = tuple[Index, ...]
ZERO, ONE = Index(0), Index(1)
_new = tuple.__new__  # a third of the time of a named tuple's own constructor
_factor = itemgetter(1)


def of(atom: Atom) -> Index:
    return _new(Index, (0, ((atom, 1),)))


def unscaled(atom: Atom) -> Atom | None:
    return atom.atom if isinstance(atom, Scaled) else atom


def combine(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """constant + sum(factor * index)"""
    factors: dict[Atom, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for atom, inner in index.terms:
            factors[atom] = factors.get(atom, 0) + inner * factor
    terms = list(filter(_factor, factors.items()))
    if len(terms) > 1:
        terms.sort(key=_place)
    return _new(Index, (constant, tuple(terms)))


def _place(term: tuple[Atom, int]) -> int:
    return term[0].number if type(term[0]) is Axis else -1


def at_least(index: Index, limit: int) -> Index:
    """1 where index >= limit, and 0 elsewhere."""
    low, high = index.bounds()
    return ONE if low >= limit else ZERO if high < limit else of(Step(index.plus(-limit)))


def below(index: Index, limit: int) -> Index:
    """1 where index < limit, and 0 elsewhere."""
    return combine([(at_least(index, limit), -1)], 1)


def are_apart(first: Index, second: Index) -> bool:
    """Whether two indexes are sure never to be equal, whatever the counters of each."""
    (low, high), (other_low, other_high) = first.bounds(), second.bounds()
    period = common_divisor(*(factor for _, factor in first.terms + second.terms))
    return high < other_low or other_high < low or bool(period and (first.constant - second.constant) % period)


def divide(index: Index, divisor: int) -> Index:
    """index // divisor, with whole multiples of the divisor taken out of the division."""
    if divisor == 1:
        return index
    multiples, others = _multiples_of(divisor, index)
    whole, rest = Index(0, multiples), Index(index.constant, others)
    low, high = rest.bounds()
    if low // divisor == high // divisor:
        return whole.plus(low // divisor)
    units = dict.fromkeys(common_divisor(factor, divisor) for _, factor in others)
    for unit in sorted((unit for unit in units if unit != 1), key=typical, reverse=True):
        # Terms that add up to less than a unit cannot carry into the multiples of it.
        multiples, others = _multiples_of(unit, rest)
        low, high = Index(rest.constant % unit, others).bounds()
        if low >= 0 and high < unit:
            return combine([(whole, 1), (divide(Index(rest.constant // unit, multiples), divisor // unit), 1)])
    return combine([(whole, 1), (of(Quotient(rest, Index(divisor))), 1)])


def _multiples_of(unit: int, index: Index) -> tuple[Terms, Terms]:
    """The terms that a unit divides, divided by it, and the other terms."""
    multiples, others = [], []
    for atom, factor in index.terms:
        if is_multiple(factor, unit):
            multiples.append((atom, factor // unit))
        else:
            others.append((atom, factor))
    return tuple(multiples), tuple(others)


def ravel(coordinates: Coordinates, strides: Sequence[int], offset: int = 0) -> Index:
    return combine(zip(coordinates, strides, strict=True), offset)


def unravel(position: Index, shape: Shape) -> Coordinates:
    """The coordinates of a position in C order. Remainders are differences, so `ravel` cancels the divisions."""
    coordinates, outer = [], ZERO
    for n, stride in zip(shape, contiguous(shape).strides, strict=True):
        rows = outer if n == 1 else divide(position, stride)
        coordinates.append(combine([(rows, 1), (outer, -n)]))
        outer = rows
    return tuple(coordinates)


def _bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Axis):
        return 0, atom.extent - 1
    if isinstance(atom, Step):
        return 0, 1
    if isinstance(atom, Quotient):
        low, high = atom.operand.bounds()
        return low // atom.divisor.constant, high // atom.divisor.constant
    assert isinstance(atom, Lookup), "a generic index has no bounds"
    return 0, atom.largest.constant


def _substitute(atom: Atom, mapping: Mapping[Atom, Index]) -> Index:
    if isinstance(atom, Step):
        return at_least(atom.operand.substitute(mapping), 0)
    if isinstance(atom, Quotient):
        return divide(atom.operand.substitute(mapping), atom.divisor.constant)
    return mapping[atom] if atom in mapping else of(atom)
