"""The points at which a function's course depends on values. Each has the variables that it needs, and an answer."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndfuse._core.mode import silently
from ndfuse._runtime.reference import owned
from ndfuse._transforms.compile.guards import value_key

Values: TypeAlias = dict[int, Any]  # of a trace's variables


class Observation(NamedTuple):
    """Python read an array's elements."""

    needs: tuple[int]
    line: str

    def answer(self, values: Values) -> Hashable:
        answer: bytes = values[self.needs[0]].tobytes()
        return answer


class Test(NamedTuple):
    """Python read a changing number, or compared it."""

    needs: tuple[int]
    line: str

    def answer(self, values: Values) -> Hashable:
        return value_key(values[self.needs[0]])


class Search(NamedTuple):
    """Positions were found on the host. They become variables, and only their shapes are the answer."""

    needs: tuple[int, ...]
    line: str
    search: Callable[..., Any]
    results: tuple[int, ...]

    def answer(self, values: Values) -> Hashable:
        operands = [values[k] for k in self.needs]
        found = [owned(x, np.asarray(x).dtype, operands) for x in silently(self.search, *operands)]
        values.update(zip(self.results, found, strict=False))
        return tuple((x.shape, x.dtype) for x in found)


Decision: TypeAlias = Observation | Test | Search
