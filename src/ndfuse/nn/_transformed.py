"""What `compile` and `checkpoint` make of a module: the same module in all but its calls."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from ndfuse._transforms.compile.reads import Wrapper
from ndfuse.nn._tree import register

if TYPE_CHECKING:
    from ndfuse.nn._module import Module

Transform = Callable[[Any], Callable[..., Any]]


class Transformed(Wrapper):
    """Mixed into a subclass of the module's class. An instance has the module's own `__dict__`."""

    _transform: Transform
    _function: Callable[..., Any]
    __wrapped__: Any

    def __init_subclass__(cls) -> None:
        """The model's own hook must not run, since it may want arguments, or enter the class in a registry."""
        register(cls)  # type: ignore[arg-type]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(model)(...)` makes a plain module."""
        return cls.__bases__[-1](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(self.__wrapped__, name)
        except AttributeError:
            if name not in ("traces", "reasons", "refusal"):
                raise
        return getattr(self._function, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def _blank(self) -> Any:
        return transformed(self.__wrapped__._blank(), self._transform)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return transformed, (self.__wrapped__, self._transform)

    def __copy__(self) -> Any:
        return transformed(copy.copy(self.__wrapped__), self._transform)


@cache
def _class_for(cls: Any) -> Any:
    # What differs from the module must lie outside the dict that they share.
    names = {"__slots__": ("__wrapped__", "_function", "_transform"), "__module__": cls.__module__}
    return type(cls)(cls.__name__, (Transformed, cls), names)


def transformed(module: Module, transform: Transform) -> Any:
    cls: Any = type(module)
    twin = object.__new__(cls if isinstance(module, Transformed) else _class_for(cls))
    own = {"__dict__": vars(module), "__wrapped__": module, "_transform": transform, "_function": transform(module)}
    for name, value in own.items():
        object.__setattr__(twin, name, value)
    return twin
