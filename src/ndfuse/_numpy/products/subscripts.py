"""The subscripts of `einsum`, read into a number for each axis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import Shape, as_integer

_LETTERS = ascii_uppercase + ascii_lowercase


class Equation(NamedTuple):
    """A letter's label is its code point. The axes of an ellipsis have negative labels, counted from the last."""

    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    extents: dict[int, int]

    @property
    def terms(self) -> int:
        """How many products the sum has if it is written out."""
        return prod(self.extents.values())


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the operands, from a string and operands, or from operands that alternate with lists."""
    if len(arguments) < 2:
        raise ArgumentError("einsum: it needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    inputs = ",".join(map(_spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{_spelled(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


def _spelled(sublist: Any) -> str:
    def letter(item: Any) -> str:
        number = as_integer(item, "einsum", "a subscript")
        if not 0 <= number < len(_LETTERS):
            raise ArgumentError(f"einsum: a subscript must be from 0 to {len(_LETTERS) - 1}, not {number}")
        return _LETTERS[number]

    return "".join("..." if item is Ellipsis else letter(item) for item in sublist)


@lru_cache(maxsize=1024)
def parse(subscripts: str, operands: tuple[Shape, ...]) -> Equation:
    """The equation for operands of these shapes."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise ArgumentError(f"einsum: {subscripts!r} names {len(terms)} operands, but {len(operands)} were given")
    inputs = tuple(_labels(term, len(shape) - len(term) + 3) for term, shape in zip(terms, operands, strict=True))
    extents: dict[int, int] = {}
    for term, labels, shape in zip(terms, inputs, operands, strict=True):
        if len(labels) != len(shape):
            raise ShapeError(f"einsum: the subscripts {term!r} do not fit an operand of shape {shape}")
        for label, n in zip(labels, shape, strict=True):
            if n != shape[labels.index(label)]:
                raise ShapeError(f"einsum: {term!r} repeats {chr(label)!r} over unequal axes of the shape {shape}")
            known = extents.get(label, 1)
            if known != n and 1 not in (known, n):
                name = "an axis of ..." if label < 0 else repr(chr(label))
                raise ShapeError(f"einsum: {name} has lengths {known} and {n} in {subscripts!r} of shapes {operands}")
            extents[label] = n if known == 1 else known
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        return Equation(inputs, tuple(sorted(label for label in counts if label < 0 or counts[label] == 1)), extents)
    unnamed = sum(label < 0 for label in counts)
    output = _labels(right, unnamed)
    if unnamed and "..." not in right:
        raise ArgumentError(f"einsum: the output of {subscripts!r} needs ... for the axes that have no letter")
    for label in output:
        if label not in counts or output.count(label) > 1:
            fault = "is repeated" if label in counts else "is in no operand"
            raise ArgumentError(f"einsum: the output subscript {chr(label)!r} of {subscripts!r} {fault}")
    return Equation(inputs, output, extents)


def _labels(term: str, unnamed: int) -> tuple[int, ...]:
    before, ellipsis, after = term.partition("...")
    if not set(before + after).issubset(_LETTERS):
        raise ArgumentError(f"einsum: subscripts are letters and at most one ..., not {term!r}")
    return (*map(ord, before), *range(-unnamed if ellipsis else 0, 0), *map(ord, after))
