"""Integers that differ from one program of a family to the next, and the record of what a computation does with them.

The compiler takes a `Varying` wherever it takes a length, a stride or an offset. The record then becomes one function,
which repeats the compiler's arithmetic for other numbers, and refuses them if they would have changed a decision.

A `Varying` has a value in each of a few samples. Code that may meet one must keep to these rules:

- `<`, `>`, `bool` and use as an index follow the first sample, and are recorded as guards. So they are always safe.
- Numbers that agree in all samples are one object, under a guard, and a constant is a plain int. So `==` and hashing
  go by identity, and a coincidence between sizes decides nothing. Equal numbers are sure to be equal, but nothing may
  rely on `!=` to be right. Use `<`, `>` or `bool` for that.
- `typical` and all floats leave no guard. They are for choices of speed, which are legal at any size.

Other code keeps no such rules, and so is given the numbers of an `ExactTrace`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from itertools import compress
from math import gcd
from numbers import Number
from typing import Any, NoReturn, TypeAlias, cast

from ndfuse._core.collector import leave_to_counting

# For a type of object: what gives a function and the arguments from which that makes such an object again.
Makers: TypeAlias = Mapping[type, Callable[[Any], tuple[Callable[..., Any], Sequence[Any]]]]

_OPERATIONS: dict[str, Callable[[int, int], Any]] = {
    "{} + {}": operator.add,
    "{} - {}": operator.sub,
    "{} * {}": operator.mul,
    # Only a sample that a guard has refused can divide by zero, and its values no longer matter.
    "{} // {}": lambda x, y: y and x // y,
    "{} % {}": lambda x, y: y and x % y,
    "{} | {}": operator.or_,
    "gcd({}, {})": gcd,
}


class Varying:
    __slots__ = ("name", "trace", "values")

    def __init__(self, trace: Trace, name: str, values: tuple[int, ...]) -> None:
        self.trace, self.name, self.values = trace, name, values

    def __repr__(self) -> str:
        return self.name

    def __add__(self, other: Any) -> Any:
        return self if other == 0 else self.trace.apply("{} + {}", self, other)

    def __mul__(self, other: Any) -> Any:
        return other if other == 0 else self if other == 1 else self.trace.apply("{} * {}", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Any:
        return self if other == 0 else 0 if other is self else self.trace.apply("{} - {}", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.trace.apply("{} - {}", other, self)

    def __floordiv__(self, other: Any) -> Any:
        return self if other == 1 else self.trace.apply("{} // {}", self, _divisor(other))

    def __rfloordiv__(self, other: Any) -> Any:
        return other and self.trace.apply("{} // {}", other, _divisor(self))

    def __mod__(self, other: Any) -> Any:
        return 0 if other == 1 else self.trace.apply("{} % {}", self, _divisor(other))

    def __rmod__(self, other: Any) -> Any:
        return other and self.trace.apply("{} % {}", other, _divisor(self))

    def __or__(self, other: Any) -> Any:
        return self.trace.apply("{} | {}", self, other)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __truediv__(self, other: Any) -> Any:
        return self.values[0] / typical(other)

    def __rtruediv__(self, other: Any) -> Any:
        return other / self.values[0]

    def __lt__(self, other: Any) -> bool:
        return self.trace.is_less(self, other)

    def __gt__(self, other: Any) -> bool:
        return self.trace.is_less(other, self)

    def __le__(self, other: Any) -> bool:
        return not self.trace.is_less(other, self)

    def __ge__(self, other: Any) -> bool:
        return not self.trace.is_less(self, other)

    def __bool__(self) -> bool:
        return self.trace.decide(self.name, bool(self.values[0]))

    def __index__(self) -> int:
        self.trace.decide(f"{self} == {self.values[0]}", True)
        self.trace.is_pinned = True
        return self.values[0]


class _Exact(Varying):
    __slots__ = ()
    __hash__ = Varying.__hash__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a check which is only made of integers is made of this one too."""
        return int

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        if not isinstance(other, int | Varying):
            return isinstance(other, Number) and bool(operator.eq(int(self), other))
        return self.trace.decide(f"{self} == {other}", self.values[0] == typical(other))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LookupError("a length that varies cannot be data")

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)


def _divisor(number: Any) -> Any:
    if not number:
        raise ZeroDivisionError("integer division or modulo by zero")
    return number


def varies(number: object) -> bool:
    return isinstance(number, Varying)


def typical(number: Any) -> int:
    """The number in the program that is being planned. Others that use the plan may have any other."""
    return number.values[0] if isinstance(number, Varying) else number


def is_multiple(number: Any, unit: Any) -> bool:
    """True is certain. False leaves no guard, so that a plan also serves the sizes that happen to divide."""
    if trace := _trace_of(number, unit):
        return not any(trace.values("{} % {}", number, unit)) and number % unit == 0
    return not number % unit


def common_divisor(*numbers: int) -> int:
    """The greatest, unless the numbers vary: sizes that happen to have a greater one may then get this one too."""
    return reduce(_common_divisor, numbers, 0)


def _common_divisor(first: Any, second: Any) -> Any:
    if not (trace := _trace_of(first, second)):
        return gcd(first, second)
    unit = trace.known(trace.values("gcd({}, {})", first, second))
    if unit and is_multiple(first, unit) and is_multiple(second, unit):
        return unit
    return trace.apply("gcd({}, {})", first, second)


def _trace_of(first: Any, second: Any) -> Trace | None:
    return first.trace if isinstance(first, Varying) else second.trace if isinstance(second, Varying) else None


class Trace:
    """`numbers` stand for the samples, which are lists of one length. The first is the one that decides.

    It `is_pinned` if a number has been used as a plain int, so that the record holds for no other value of that.
    """

    kind, is_pinned = Varying, False

    def __init__(self, samples: Sequence[Sequence[int]]) -> None:
        self._count = len(samples)
        self._lines: dict[str, None] = {}
        self._results: dict[tuple[str, Any, Any], Any] = {}
        self._by_values: dict[tuple[int, ...], Varying] = {}
        self.numbers: list[Any] = []
        for position, values in enumerate(zip(*(map(int, sample) for sample in samples), strict=True)):
            known = self.known(values)
            self.numbers.append(self._named(f"numbers[{position}]", values) if known is None else known)
        self.decide(f"numbers == {tuple(self.numbers)}", True)

    def values(self, operation: str, first: Any, second: Any) -> tuple[int, ...]:
        operands = (x.values if isinstance(x, Varying) else (x,) * self._count for x in (first, second))
        return tuple(map(_OPERATIONS[operation], *operands))

    def known(self, values: tuple[int, ...]) -> Any:
        """The constant or the earlier number that has these values, if there is one."""
        return values[0] if values.count(values[0]) == self._count else self._by_values.get(values)

    def apply(self, operation: str, first: Any, second: Any) -> Any:
        if isinstance(first, float) or isinstance(second, float):
            return _OPERATIONS[operation](typical(first), typical(second))
        result = self._results.get((operation, first, second))
        if result is None:
            expression, values = operation.format(first, second), self.values(operation, first, second)
            if (result := self.known(values)) is None:
                result = self._named(expression, values)
            else:
                self.decide(f"{expression} == {result}", True)
            self._results[operation, first, second] = result
        return result

    def is_less(self, first: Any, second: Any) -> bool:
        outcome = typical(first) < typical(second)
        if first is second or isinstance(first, float) or isinstance(second, float):
            return outcome
        return self.decide(f"{first} < {second}", outcome)

    def decide(self, condition: str, outcome: bool) -> bool:
        self._lines[f"if {'not ' * outcome}{condition}: return None"] = None
        return outcome

    def _named(self, expression: str, values: tuple[int, ...]) -> Varying:
        number = self._by_values[values] = self.kind(self, f"n{len(self._by_values)}", values)
        self._lines[f"{number} = {expression}"] = None
        return number

    def finish(self, results: Sequence[Any], makers: Makers) -> Callable[[tuple[int, ...], int], Any]:
        """A function from other numbers and a position to the result that they would give, or None if a guard refuses.

        Varying numbers may be in tuples, in lists, and in objects whose types have `makers`. All else is shared.
        """
        builder, lines, done = _Builder(makers), ["def replay(numbers, position):", *self._lines], 0
        for position, name in enumerate(map(builder.name, results)):
            made = list(builder.expressions.items())[done:]
            lines += [f"{x} = {expression}" for expression, x in made]
            # Each is made from earlier objects, so none is in a cycle.
            lines.append(f"leave_to_counting(({''.join(f'{x},' for _, x in made)}))")
            lines.append(f"if position == {position}: return {name}")
            done = len(builder.expressions)
        exec("\n ".join(lines), builder.constants)
        vars(self).clear()  # caches may keep its numbers for a while, and any other use of those must fail
        return builder.constants.pop("replay")  # type: ignore[no-any-return]


class ExactTrace(Trace):
    """`==` is a guard too, and a number that meets anything but an integer is pinned."""

    kind = _Exact

    def apply(self, operation: str, first: Any, second: Any) -> Any:
        if _are_integers(first, second):
            return super().apply(operation, first, second)
        return _OPERATIONS[operation](_pinned(first), _pinned(second))

    def is_less(self, first: Any, second: Any) -> bool:
        return super().is_less(first, second) if _are_integers(first, second) else _pinned(first) < _pinned(second)


def _are_integers(first: Any, second: Any) -> bool:
    return type(first) in (int, _Exact) and type(second) in (int, _Exact)


def _pinned(number: Any) -> Any:
    return int(number) if varies(number) else number


class _Builder:
    """Writes the expressions that make an object again, each once."""

    def __init__(self, makers: Makers) -> None:
        self._makers = makers
        self._seen: dict[int, str | None] = {}
        self.expressions: dict[str, str] = {}
        self.constants: dict[str, Any] = {"gcd": gcd, "new": tuple.__new__, "leave_to_counting": leave_to_counting}

    def name(self, x: Any) -> str:
        return self._variable(x) or self._constant(x)

    def _constant(self, x: Any) -> str:
        if type(x) is int or x is None or (type(x) is tuple and not x):
            return repr(x)
        self.constants[f"c{id(x)}"] = x
        return f"c{id(x)}"

    def _variable(self, x: Any) -> str | None:
        """None for an object in which nothing varies."""
        if isinstance(x, Varying):
            return x.name
        if not isinstance(x, tuple | list) and type(x) not in self._makers:
            return None
        if id(x) not in self._seen:
            expression = self._expression(x)
            self._seen[id(x)] = expression and self.expressions.setdefault(expression, f"x{len(self.expressions)}")
        return self._seen[id(x)]

    def _expression(self, x: Any) -> str | None:
        maker, parts = self._makers[type(x)](x) if type(x) in self._makers else (None, x)
        names = list(map(self._variable, parts))
        if not any(names):
            return None
        if self._makers.get(type(x)) is by_attributes:
            changer = _changer(cast(Any, type(x)), _attributes(x), tuple(compress(_attributes(x), names)))
            return f"{self._constant(changer)}({self._constant(x)}, {', '.join(filter(None, names))})"
        items = "".join([f"{name or self._constant(item)}," for name, item in zip(names, parts, strict=True)])
        if maker is not None:
            return f"{self._constant(maker)}({items})"
        if isinstance(x, list):
            return f"[{items}]"
        return f"({items})" if type(x) is tuple else f"new({self._constant(type(x))}, ({items}))"


def by_attributes(record: Any) -> tuple[Callable[..., Any], Sequence[Any]]:
    """Among `Makers`, it is for an object that can be copied by its attributes."""
    return _changer, [getattr(record, name) for name in _attributes(record)]


def _attributes(record: Any) -> tuple[str, ...]:
    return getattr(record, "__slots__", None) or tuple(vars(record))


@cache
def _changer(kind: Any, names: tuple[str, ...], changed: tuple[str, ...]) -> Callable[..., Any]:
    """A function that copies an object with other values for some attributes. It is written out to be quick."""
    scope = {"kind": kind}
    lines = [f"new.{x} = {x}" if x in changed else f"new.{x} = old.{x}" for x in names]
    exec("\n ".join([f"def copy(old, {', '.join(changed)}):", "new = kind.__new__(kind)", *lines, "return new"]), scope)
    return scope["copy"]  # type: ignore[no-any-return]
