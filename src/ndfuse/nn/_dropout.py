"""Dropout as layers, which pass their input on unchanged after `eval`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ndfuse.nn import functional
from ndfuse.nn._arguments import check_probability
from ndfuse.nn._module import Module, settings


@settings
class _Dropout(Module):
    _function: ClassVar[Callable[..., Any]]
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        check_probability(type(self).__name__, "p", self.p)

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """`functional.dropout`."""

    _function = staticmethod(functional.dropout)


class Dropout1d(_Dropout):
    """`functional.dropout1d`."""

    _function = staticmethod(functional.dropout1d)


class Dropout2d(_Dropout):
    """`functional.dropout2d`."""

    _function = staticmethod(functional.dropout2d)


class Dropout3d(_Dropout):
    """`functional.dropout3d`."""

    _function = staticmethod(functional.dropout3d)
