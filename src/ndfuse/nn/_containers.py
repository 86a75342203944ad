"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, Self, TypeVar, overload

from ndfuse._array.array import Array
from ndfuse._core.errors import IndexingError
from ndfuse._ir.bind import report_change
from ndfuse.nn._module import Module

T = TypeVar("T")


class _Container(Module, Generic[T]):
    """Its items are its children, or with `_OfParameters` its parameters."""

    def _items(self) -> dict[str, Any]:
        return self._modules

    def _items_to_change(self) -> dict[str, Any]:
        report_change(self._items())
        return self._items()

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        return len(self._items())


class _OfParameters(_Container[Array]):
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, item)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in self.named_parameters())


class _List(_Container[T]):
    def __iter__(self) -> Iterator[T]:
        return iter(self._items().values())

    def _name(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexingError(f"{type(self).__name__}: index {index} is out of range for {len(self)} items")
        return list(self._items())[index]

    def _renumber(self, items: list[T]) -> None:
        self._items_to_change().clear()
        self.extend(items)

    def _sliced(self, part: slice) -> Self:
        return type(self)().extend(list(self)[part])

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._sliced(index) if isinstance(index, slice) else self._items()[self._name(index)]

    def __setitem__(self, index: int, item: T) -> None:
        self._put(self._name(index), item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __iadd__(self, items: Iterable[T]) -> Self:
        return self.extend(items) if self._origin is None else self + items

    def __add__(self, items: Iterable[T]) -> Self:
        """Both lists' items. Gradients add up instead."""
        return type(self)().extend([*self, *items]) if self._origin is None else super().__add__(items)

    def append(self, item: T) -> Self:
        """Add an item at the end."""
        number = len(self)
        while str(number) in self._items():  # a slice of a `Sequential` keeps the names that its layers had
            number += 1
        self._put(str(number), item)
        return self

    def extend(self, items: Iterable[T]) -> Self:
        """Add items at the end."""
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, item: T) -> Self:
        """Add an item before a position, and number all anew."""
        *items, _ = self.append(item)
        items.insert(index, item)
        self._renumber(items)
        return self

    def pop(self, index: int) -> T:
        """Remove and return an item, and number the rest anew."""
        item = self[index]
        del self[index]
        return item


class _Dict(_Container[T]):
    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __contains__(self, key: str) -> bool:
        return key in self._items()

    def __getitem__(self, key: str) -> T:
        item: T = self._items()[key]
        return item

    def __setitem__(self, key: str, item: T) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items_to_change()[key]

    def keys(self) -> KeysView[str]:
        """The keys, in the order that they were added in."""
        return self._items().keys()

    def values(self) -> ValuesView[T]:
        """The items."""
        return self._items().values()

    def items(self) -> ItemsView[str, T]:
        """Pairs of key and item."""
        return self._items().items()

    def update(self, items: Mapping[str, T] | Iterable[tuple[str, T]]) -> None:
        """Add or replace items."""
        for key, item in dict(items).items():
            self[key] = item

    def pop(self, key: str) -> T:
        """Remove and return an item."""
        item: T = self._items_to_change().pop(key)
        return item

    def clear(self) -> None:
        """Remove every item."""
        self._items_to_change().clear()


class Sequential(_List[Module]):
    """Layers that are applied one after another. They are named 0, 1 and so on, or by the keys of one dict."""

    def __init__(self, *layers: Any) -> None:
        named = layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else enumerate(layers)
        for name, layer in named:
            self.add_module(str(name), layer)

    def _sliced(self, part: slice) -> Any:
        return Sequential(dict(list(self._modules.items())[part]))

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleList(_List[Module]):
    """A list whose modules are children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class ModuleDict(_Dict[Module]):
    """A dict whose modules are children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        self.update(modules or ())


class ParameterList(_OfParameters, _List[Array]):
    """A list whose arrays are parameters."""

    def __init__(self, values: Iterable[Array] | None = None) -> None:
        self.extend(values or ())


class ParameterDict(_OfParameters, _Dict[Array]):
    """A dict whose arrays are parameters."""

    def __init__(self, parameters: Mapping[str, Array] | Iterable[tuple[str, Array]] | None = None) -> None:
        self.update(parameters or ())
