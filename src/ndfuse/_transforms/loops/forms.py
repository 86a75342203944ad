"""The types of values, and how each lies in words of memory, for native code and for Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import peek
from ndfuse._array.scalar import Scalar
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, HostArray
from ndfuse._ir.builder import Value
from ndfuse._transforms.loops.code import Code, Int, is_number
from ndfuse._transforms.loops.memory import Memory, Words
from ndfuse._transforms.loops.turns import Turns, Unravelled
from ndfuse._transforms.loops.values import Fixed, Items, Number, Origin, Outside, Root, View

Word: TypeAlias = Value | str  # the second is a pointer
Kind: TypeAlias = DType | str  # a real dtype, or one of these two
DATA, OWNER = "data", "owner"

PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
SUPPORTED = {dtype: dtype for dtype in dtypes.ALL if dtype not in dtypes.HALF}
_FORMATS = {"b1": "?", "i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_FORMATS |= {"f4": "f", "f8": "d"}


def packing(kinds: Sequence[Kind]) -> str:
    """The `struct` format of words that take eight bytes each."""
    return "<" + "".join("Q" if isinstance(x, str) else f"{_FORMATS[x.str[1:]]}{8 - x.itemsize}x" for x in kinds)


def read_word(code: Code, address: str, kind: Kind) -> Word:
    return code.read_pointer(address) if isinstance(kind, str) else code.read(address, kind)


def write_word(code: Code, address: str, word: Word) -> None:
    code.line(f"store ptr {word}, ptr {address}") if isinstance(word, str) else code.write(address, word)


@dataclass(frozen=True)
class Form:
    """`split` and `join` go between a value and its words in native code; `pack` and `unpack` do so in Python."""

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ()

    @property
    def plain(self) -> Form:
        """Without what is only known for speed. Forms that are the same without it can be merged."""
        return self

    def merged(self, other: Any) -> Form:
        return self

    def split(self, code: Code, value: Any) -> list[Word]:
        return []

    def join(self, code: Code, words: Iterator[Any]) -> Any:
        raise NotImplementedError

    def pack(self, x: Any, memory: Memory) -> Sequence[Any] | None:
        """None if the object is of another form."""
        raise NotImplementedError

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class FixedForm(Form):
    identity: int
    object: Any = field(compare=False)

    def join(self, code: Code, words: Iterator[Any]) -> Any:
        return Fixed(self.object)

    def pack(self, x: Any, memory: Memory) -> Sequence[Any] | None:
        is_equal = type(x) is type(self.object) and isinstance(x, str | np.dtype) and x == self.object
        return () if x is self.object or is_equal else None

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        return self.object


@dataclass(frozen=True)
class OutsideForm(Form):
    place: int

    def join(self, code: Code, words: Iterator[Any]) -> Any:
        return Outside(self.place)

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        return memory.found[self.place]


@dataclass(frozen=True)
class NumberForm(Form):
    dtype: DType
    origin: Origin

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (dtypes.real_dtype(self.dtype),) * 2 if self.dtype.kind == "c" else (self.dtype,)

    def split(self, code: Code, value: Number) -> list[Word]:
        return list(code.parts(value.value)) if self.dtype.kind == "c" else [value.value]

    def join(self, code: Code, words: Iterator[Any]) -> Number:
        return Number(code.complex(next(words), next(words)) if self.dtype.kind == "c" else next(words), self.origin)

    def pack(self, x: Any, memory: Memory) -> Sequence[Any] | None:
        return self.words_of(x) if number_form(x) == self else None

    def words_of(self, x: Any) -> Sequence[Any]:
        x = peek(x) if self.origin is Origin.OURS else x
        return (x.real, x.imag) if self.dtype.kind == "c" else (x,)

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        x = complex(next(words), next(words)) if self.dtype.kind == "c" else next(words)
        return memory.number(x, self.dtype, self.origin)


_NUMBER_FORMS = {kind: NumberForm(dtype, Origin.PYTHON) for kind, dtype in PYTHON_DTYPES.items()}
_NUMBER_FORMS |= {dtype.type: NumberForm(dtype, Origin.NUMPY) for dtype in SUPPORTED}


def number_form(x: Any) -> NumberForm | None:
    kind = type(x)
    if kind is int and not -(1 << 63) <= x < 1 << 63:
        return None
    if issubclass(kind, Scalar) and x.dtype in SUPPORTED:
        return NumberForm(SUPPORTED[x.dtype], Origin.OURS)
    return _NUMBER_FORMS.get(kind)


@dataclass(frozen=True)
class ArrayForm(Form):
    """`ones` says which extents are known to be 1, and `units` which strides."""

    dtype: DType
    origin: Origin
    ones: tuple[bool, ...]
    units: tuple[bool, ...]
    order: tuple[int, ...]
    roots: frozenset[Root]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (OWNER, DATA, *[INT64] * (2 * len(self.ones) + 1))

    @property
    def plain(self) -> ArrayForm:
        unknown = (False,) * len(self.ones)
        return replace(self, ones=unknown, units=unknown, order=tuple(range(len(unknown))), roots=frozenset())

    def merged(self, other: ArrayForm) -> ArrayForm:
        ones, units = tuple(map(min, self.ones, other.ones)), tuple(map(min, self.units, other.units))
        return replace(self, ones=ones, units=units, order=min(self.order, other.order), roots=self.roots | other.roots)

    def split(self, code: Code, value: View) -> list[Word]:
        return [value.owner, value.pointer, *map(code.word, (value.serial, *value.shape, *value.strides))]

    def join(self, code: Code, words: Iterator[Any]) -> View:
        owner, pointer, serial = next(words), next(words), next(words)
        numbers: list[Int] = [1 if is_one else x for is_one, x in zip(self.ones + self.units, words, strict=False)]
        shape, strides = tuple(numbers[: len(self.ones)]), tuple(numbers[len(self.ones) :])
        owner = "null" if all(type(root) is int for root in self.roots) else owner
        return View(self.dtype, shape, self.order, self.origin, pointer, strides, owner, self.roots, None, serial)

    def pack(self, x: Any, memory: Memory) -> Sequence[Any] | None:
        if type(x) is not (Array if self.origin is Origin.OURS else np.ndarray):
            return None
        return memory.entered(x, self)

    def layout(self, host: HostArray) -> list[int] | None:
        """The extents and strides of an array, if it has this form."""
        if host.dtype != self.dtype or host.ndim != len(self.ones) or not host.flags.aligned:
            return None
        numbers, width = list(host.shape), host.itemsize
        for n, stride, is_one, is_unit in zip(host.shape, host.strides, self.ones, self.units, strict=True):
            if (is_one and n != 1) or stride % width or (is_unit and stride != width and n > 1):
                return None
            numbers.append(stride // width)
        return numbers

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        owner, pointer, serial = next(words), next(words), next(words)
        shape, strides = tuple(islice(words, len(self.ones))), tuple(islice(words, len(self.ones)))
        return memory.array(Words(self.dtype, pointer, shape, strides, self.origin, owner, serial))


def array_form(host: HostArray, origin: Origin, roots: frozenset[Root]) -> ArrayForm:
    ones = tuple(n == 1 for n in host.shape)
    units = tuple(n != 1 and stride == host.itemsize for n, stride in zip(host.shape, host.strides, strict=True))
    order = tuple(sorted(range(host.ndim), key=lambda axis: -abs(host.strides[axis])))
    return ArrayForm(SUPPORTED[host.dtype], origin, ones, units, order, roots)


@dataclass(frozen=True)
class ItemsForm(Form):
    kind: Any
    parts: tuple[Form, ...]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(kind for part in self.parts for kind in part.kinds)

    @property
    def plain(self) -> ItemsForm:
        return ItemsForm(self.kind, tuple(part.plain for part in self.parts))

    def merged(self, other: ItemsForm) -> ItemsForm:
        return ItemsForm(self.kind, tuple(x.merged(y) for x, y in zip(self.parts, other.parts, strict=True)))

    def split(self, code: Code, value: Items) -> list[Word]:
        return [word for form, x in zip(self.parts, value.parts, strict=True) for word in form.split(code, x)]

    def join(self, code: Code, words: Iterator[Any]) -> Items:
        return Items(self.kind, tuple(part.join(code, words) for part in self.parts))

    def pack(self, x: Any, memory: Memory) -> Sequence[Any] | None:
        if type(x) is not self.kind or len(x) != len(self.parts):
            return None
        packed = [form.pack(part, memory) for form, part in zip(self.parts, x, strict=True)]
        return None if None in packed else [word for words in packed for word in words or ()]

    def unpack(self, words: Iterator[Any], memory: Memory) -> Any:
        parts = tuple([part.unpack(words, memory) for part in self.parts])
        if self.kind in (enumerate, zip, reversed, Unravelled):
            return Turns(self.kind, parts)
        return self.kind(parts) if self.kind in (tuple, list) else self.kind(*parts)


def form_of(value: Any) -> Form:
    match value:
        case Number():
            return NumberForm(value.dtype, value.origin)
        case View():
            ones, units = (tuple(is_number(n, 1) for n in numbers) for numbers in (value.shape, value.strides))
            return ArrayForm(value.dtype, value.origin, ones, units, value.order, value.roots)
        case Items():
            return ItemsForm(value.kind, tuple(map(form_of, value.parts)))
        case Outside():
            return OutsideForm(value.place)
    return FixedForm(id(value.object), value.object)
