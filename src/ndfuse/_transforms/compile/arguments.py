"""A call's arguments, sorted into arrays, numbers and the rest, and the key that says which trace fits them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_shared, is_unreached, view_of
from ndfuse._array.cell import Cell
from ndfuse._array.demands import evaluate_arrays
from ndfuse._array.scalar import Scalar
from ndfuse._array.state import View
from ndfuse._core.devices import CPU, Device
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.layout import Layout, contiguous
from ndfuse._transforms.compile.guards import State, value_key
from ndfuse._transforms.compile.memory import (
    Foreign,
    Member,
    Memory,
    PartOfCell,
    WholeCell,
    base_spec,
    host_array,
    shifted,
)
from ndfuse._transforms.compile.refusal import Refusal

NUMBER_TYPES = (int, float)
_MAX_NESTING = 64


class Structure(NamedTuple):
    """A container among the arguments. A child is another, or None for a leaf."""

    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Structure | None, ...]
    exact_keys: tuple[Hashable, ...] = ()  # of the keys that are not strings, since 1 == 1.0 == True


def flatten(value: Any, leaves: list[Any], containers: list[Any], depth: int = 0) -> Structure | None:
    """Only plain containers are opened. Any other object, a module of a network too, is live state."""
    kind, keys = type(value), None
    if kind is dict or kind is OrderedDict:
        keys = tuple(value)
    elif not (kind is tuple or kind is list or _is_named_tuple(value)):
        leaves.append(value)
        return None
    if depth > _MAX_NESTING:
        raise Refusal("has arguments that are nested too deeply", "pass them flat")
    containers.append(value)
    items = value if keys is None else value.values()
    children = tuple([flatten(item, leaves, containers, depth + 1) for item in items])
    return Structure(kind, keys, children, tuple([value_key(x) for x in keys if type(x) is not str]) if keys else ())


def _is_named_tuple(value: Any) -> bool:
    """One that has been given attributes is more than its items."""
    return isinstance(value, tuple) and hasattr(type(value), "_make") and not getattr(value, "__dict__", None)


def built(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    """New containers around some leaves."""
    if structure is None:
        return next(leaves)
    kind, keys, children, _ = structure
    items = [built(child, leaves) for child in children]
    return getattr(kind, "_make", kind)(items if keys is None else zip(keys, items, strict=True))


def wants_numpy(values: Iterable[Any]) -> bool:
    """Whether the results for these arguments are to be NumPy's arrays: there is one of those, and none of ours."""
    found = False
    for _ in range(_MAX_NESTING):
        inner: list[Any] = []
        for x in values:
            kind = type(x)
            if issubclass(kind, Array):
                return False
            if issubclass(kind, (tuple, list, dict)):
                inner += x.values() if issubclass(kind, dict) else x
            found = found or issubclass(kind, np.ndarray)
        if not (values := inner):
            break
    return found


def is_array(x: Any) -> bool:
    if isinstance(x, Array):
        return not x.closed
    return isinstance(x, np.ndarray) or (isinstance(x, np.generic) and x.dtype in CANONICAL)


class _Place(NamedTuple):
    """The bytes that an array spans, within its cell or the address space."""

    start: int
    stop: int
    array: Any
    view: View  # counted from `start`


def _place(x: Any, view: View, origin: int) -> _Place:
    layout, width = view.layout, view.dtype.itemsize
    low, high = (layout.offset, layout.offset + layout.size - 1) if layout.is_contiguous else layout.span
    return _Place(origin + low * width, origin + (high + 1) * width, x, shifted(view, -low) if low else view)


def _foreign_place(x: Any) -> _Place:
    host = host_array(x)
    width = host.itemsize
    if isinstance(x, np.ndarray) and type(x) is not np.ndarray:
        raise Refusal(f"was given a {type(x).__name__}, which has rules of its own", "pass nf.asarray of it")
    if host.dtype not in CANONICAL or not host.flags.aligned or any(stride % width for stride in host.strides):
        raise Refusal(f"was given a NumPy array of dtype {host.dtype} and strides {host.strides}", "convert it first")
    strides = tuple([stride // width for stride in host.strides])
    layout = contiguous(host.shape) if host.flags.c_contiguous else Layout(host.shape, strides)
    writeable = host.flags.writeable and not isinstance(x, Scalar | np.generic)
    return _place(x, View(layout, CANONICAL[host.dtype], writeable), host.ctypes.data)


def _overlapping(places: list[_Place]) -> list[list[_Place]]:
    groups: list[list[_Place]] = []
    for place in sorted(places, key=attrgetter("start")):
        if groups and place.start < max(other.stop for other in groups[-1]):
            groups[-1].append(place)
        else:
            groups.append([place])
    return groups


def _stretch(group: list[_Place]) -> tuple[list[Member], tuple[int, ...], slice]:
    """The members and shape of the stretch that some arrays cover, and its elements."""
    start, _, _, first = group[0]
    width = first.dtype.itemsize
    if any(x.view.dtype != first.dtype or (x.start - start) % width for x in group):
        raise Refusal("was given overlapping arrays whose elements do not line up", "pass a copy")
    size = (max(x.stop for x in group) - start) // width
    members = [Member(x.array, shifted(x.view, (x.start - start) // width)) for x in group]
    shape = first.layout.shape if len(group) == 1 and first.layout.is_contiguous else (size,)
    return members, shape, slice(start // width, start // width + size)


def _foreign_memory(group: list[_Place]) -> Memory:
    members, shape, _ = _stretch(group)
    host = host_array(group[0].array)
    if len(group) > 1 or not host.flags.c_contiguous:
        first = from_shared(host)._cell.host
        host = np.asarray(_Span(first, shape, writeable=any(x.view.writeable for x in group))).view(first.dtype)
    return Foreign(members, host)


class _Span:
    """Memory that starts where an array does, and may run on through the arrays that overlap it."""

    def __init__(self, first: Any, shape: tuple[int, ...], *, writeable: bool) -> None:
        self.first = first
        data, kind = (first.ctypes.data, not writeable), f"|V{first.itemsize}"
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": kind, "data": data}


class Call:
    """`objects` are the leaves that are neither arrays nor immutable values."""

    whole_cell, part_of_cell = WholeCell, PartOfCell

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.leaves: list[Any] = []
        self._containers: list[Any] = []
        self.structure = flatten((args, kwargs), self.leaves, self._containers)
        self.originals = self.leaves  # as the user gave them
        self.arrays: dict[int, int] = {}  # the first position of each array, by identity
        self.numbers: dict[int, Any] = {}
        self.objects: list[Any] = []
        self._leaf_keys: list[Any] = []
        for position, leaf in enumerate(self.leaves):
            if is_array(leaf):
                self._leaf_keys.append(self.arrays.setdefault(id(leaf), position))
            elif type(leaf) in NUMBER_TYPES:
                self.numbers[position] = leaf
                self._leaf_keys.append(type(leaf))
            else:
                self._leaf_keys.append(value_key(leaf))
                if self._leaf_keys[-1] is None:
                    self.objects.append(leaf)
        self.memories: list[Memory] = []

    @property
    def wants_numpy(self) -> bool:
        return wants_numpy(self.leaves)

    @property
    def has_numpy(self) -> bool:
        return any(isinstance(x, np.ndarray | np.generic) for x in self.originals)

    @property
    def given(self) -> list[Any]:
        """All that the function could return as it came."""
        return self.originals + self._containers[1:]

    def locate(self, state: State) -> None:
        """Evaluate the arrays, and set `memories`. Arrays that may overlap are put in one."""
        cells: dict[Cell, list[Array]] = {}
        foreign, apart = [], []
        arrays = [self.leaves[k] for k in self.arrays.values()]
        ours = [x for x in arrays if isinstance(x, Array)]
        evaluate_arrays(ours)
        for x in arrays:
            if isinstance(x, Scalar | np.generic) or not x.size:
                apart.append([_foreign_place(x)])
            elif not isinstance(x, Array) or x._cell.shared:
                foreign.append(_foreign_place(x))
            else:
                view_of(x)
                cells.setdefault(x._cell, []).append(x)
        memories = [_foreign_memory(group) for group in (*apart, *_overlapping(foreign))]
        if state.ndarrays and any(state.overlaps(x.read()) for x in memories):
            raise Refusal("was given a NumPy array that it also captures", "use only the argument")
        memories += [x for cell, inside in cells.items() for x in self.memories_of(cell, inside, cell in state.cells)]
        self.memories = sorted(memories, key=lambda memory: self.arrays[id(memory.members[0].array)])

    def memories_of(self, cell: Cell, arrays: list[Array], is_captured: bool) -> list[Memory]:
        whole, members = base_spec(cell), [Member(x, view_of(x)) for x in arrays]
        covers = len(members) == 1 and members[0].view.layout == contiguous(whole.shape)
        if covers or is_captured or any(view.dtype != whole.dtype for _, view in members):
            return [self.whole_cell(members)]
        stretches = map(_stretch, _overlapping([_place(x, view, 0) for x, view in members]))
        return [self.part_of_cell(inside, shape, whole.dtype, part) for inside, shape, part in stretches]

    def key(self, changing: Collection[int], state: State) -> Key:
        """Calls with equal keys differ only in their elements, their offsets and their changing numbers."""
        leaves = list(self._leaf_keys)
        for k, number in self.numbers.items():
            if k not in changing:
                leaves[k] = value_key(number)
        for number, memory in enumerate(self.memories):
            captured = memory.cell and state.cells.get(memory.cell)
            for x, view in memory.members:
                place = number, memory.shape, memory.dtype, captured, id(x) in state.arrays and id(x), is_unreached(x)
                leaves[self.arrays[id(x)]] = ArrayKey(type(x), view, place)
        return Key(self.structure, tuple(leaves))


class Inputs(dict[int, Memory]):
    """The memory of each input variable. The arguments' come first, and then the changing numbers."""

    def __init__(self, call: Call, changing: Sequence[int], state: State) -> None:
        super().__init__(enumerate(call.memories))
        self.call, self.state = call, state
        self.numbers = dict(enumerate(changing, len(self)))  # the position of each among the leaves

    def __missing__(self, variable: int) -> Memory:
        x = self.state.captured[variable]
        memory = self[variable] = self.call.whole_cell([Member(x, view_of(x))])
        return memory


class ArrayKey(NamedTuple):
    kind: type
    view: View
    place: Hashable  # what else uses its memory


class Key(NamedTuple):
    structure: Structure | None
    leaves: tuple[Hashable, ...]
    device: Device = CPU


def difference(old: Key, new: Key) -> str:
    """How one call differs from another."""
    if old.device is not new.device:
        return f"the device changed from {old.device} to {new.device}"
    if old.structure != new.structure:
        return "the arguments have another structure"
    k, before, now = next((k, a, b) for k, (a, b) in enumerate(zip(old.leaves, new.leaves, strict=True), 1) if a != b)
    if not isinstance(before, ArrayKey) or not isinstance(now, ArrayKey):
        return f"argument {k} changed" + (", and is now a launch argument" if now in NUMBER_TYPES else "")
    aspects = (
        ("shape", before.view.layout.shape, now.view.layout.shape),
        ("dtype", before.view.dtype, now.view.dtype),
        ("type", before.kind.__name__, now.kind.__name__),
        ("strides", before.view.layout.strides, now.view.layout.strides),
    )
    changes = (f"the {what} of argument {k} changed from {a} to {b}" for what, a, b in aspects if a != b)
    return next(changes, f"argument {k} shares its memory in another way, or its right to be written changed")
