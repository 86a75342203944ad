"""The start of each run: finding a loop's inputs again, checking their kinds, and packing them for native code.

A short run takes less time than general code would for that, so it is written out for each version.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from ndfuse._core.layout import Layout
from ndfuse._transforms.compile.source import Source, listed
from ndfuse._transforms.loops.forms import ArrayForm, NumberForm, packing
from ndfuse._transforms.loops.memory import Memory
from ndfuse._transforms.loops.outside import UNGUARDED, Inputs, layout_facts
from ndfuse._transforms.loops.values import Origin

Found: TypeAlias = tuple[Any, ...]  # the object at each place
Finder: TypeAlias = Callable[[Mapping[str, Any], FunctionType], Found | None]

OTHER_TYPES = object()  # the answer of a version that is not for these inputs
REMEMBERED_GEOMETRIES = 256
_OWNS_DATA, _ALIGNED, _WRITEABLE = 0x4, 0x100, 0x400  # NumPy's flags, which are part of its C API


def _finding(inputs: Inputs, otherwise: object) -> Source:
    """Code that sets `found`, if the objects are of the kinds that a version is for."""
    source = Source()
    name, leave = source.name, f"return {source.name(otherwise)}"
    with source.block("try"):
        for place, (read, parent, key, other, test, objects) in enumerate(inputs.places, 2):
            source.add(f"p{place} = {read.format(parent=f'p{parent}', key=name(key), other=name(other))}")
            source.add(f"if not ({test.format(*map(name, objects), x=f'p{place}')}): {leave}")
        source.add(*(f"if p{place} != {value!r}: {leave}" for place, value in inputs.pins.items()))
        source.add(f"found = {listed(f'p{place}' for place in range(len(inputs.places) + 2))}")
    source.add(f"except {name(UNGUARDED)}: {leave}")
    return source


def finder(inputs: Inputs) -> Finder:
    """The function that only finds them. It evaluates no array, and so takes any layout."""
    source = _finding(inputs, None)
    for place, _, _ in inputs.arrays:
        x = inputs.objects[place]
        source.add(f"if (p{place}.dtype, p{place}.ndim) != {source.name((x.dtype, x.ndim))}: return None")
    source.add("return found")
    return source.function("p0, p1")


def _geometries(inputs: Inputs) -> Callable[..., tuple[Any, ...] | None]:
    """A function of the dtype, shape, strides and flags of each array in turn. None if any is of another kind.

    It says whether the written arrays can be, and whether all own their memory. Then come the words of each.
    """
    wanted, written = [facts for _, facts, _ in inputs.arrays], inputs.written

    @lru_cache(maxsize=REMEMBERED_GEOMETRIES)
    def geometries(*fields: Any) -> tuple[Any, ...] | None:
        can_write, are_owners, words = True, True, []
        for k, facts in enumerate(wanted):
            dtype, shape, strides, flags = fields[4 * k : 4 * k + 4]
            if not flags & _ALIGNED or layout_facts(dtype, shape, strides) != facts:
                return None
            steps = tuple(stride // dtype.itemsize for stride in strides)
            can_write &= k not in written or (bool(flags & _WRITEABLE) and not Layout(shape, steps).may_overlap)
            are_owners &= bool(flags & _OWNS_DATA)
            words.append(struct.pack(f"<{1 + 2 * len(shape)}q", -1 - k, *shape, *steps))
        return can_write, are_owners, *words

    return geometries


def starter(
    inputs: Inputs, objection: Callable[..., Any] | None, memory_type: type[Memory], run: Callable[..., Any]
) -> Callable[..., Any]:
    """The function of the variables, the function, a report and `may_unroll` that gives `run(memory, words, report)`.

    Instead it may give `OTHER_TYPES`, None if an array that may be written cannot be, or what
    `objection(found, may_unroll)` gives if that is not False.
    """
    source = _finding(inputs, OTHER_TYPES)
    name, leave = source.name, f"return {source.name(OTHER_TYPES)}"
    if objection is not None:
        source.add(f"if (objection := {name(objection)}(found, may_unroll)) is not False: return objection")
    source.add(f"memory = {name(memory_type)}(found)")
    places = [place for place, _, _ in inputs.arrays]
    hosts = [f"p{place}" for place in places]
    # Borrowing for a write may move a base, so the arrays that are written come first.
    for k in sorted(range(len(places)), key=lambda k: k not in inputs.written):
        if getattr(inputs.forms[places[k]][0], "origin", None) is Origin.OURS:
            source.add(f"h{k} = memory.borrowed({hosts[k]}, {k in inputs.written})")
            hosts[k] = f"h{k}"
    fields = listed(f"{x}.dtype, {x}.shape, {x}.strides, {x}.flags.num" for x in hosts)
    source.add(f"if (geometries := {name(_geometries(inputs))}({fields})) is None: {leave}")
    source.add(f"can_write, are_owners, {listed(f'words{place}' for place in places)} = geometries")
    for k, (_, _, roots) in enumerate(inputs.arrays):
        for j in (j for j in range(k) if j not in roots and not inputs.written.isdisjoint((j, k))):
            a, b = hosts[j], hosts[k]
            source.add(f"if {a} is {b} if are_owners else {name(np.may_share_memory)}({a}, {b}): {leave}")
    source.add("if not can_write: return None")
    layout, words = "<", list[str]()
    for place, (form, _) in inputs.forms.items():
        if isinstance(form, ArrayForm):  # it has no owner, and native code finds its data in NumPy's object
            layout += f"8xQ{8 * len(form.kinds[2:])}s"
            words += f"id({hosts[places.index(place)]})", f"words{place}"
        else:
            layout += packing(form.kinds)[1:]
            is_plain = isinstance(form, NumberForm) and form.origin is not Origin.OURS and form.dtype.kind != "c"
            words.append(f"p{place}" if is_plain else f"*memory.words_of({name(form)}, p{place})")
    source.add(f"memory.given = ({listed(f'(p{place}, {x})' for place, x in zip(places, hosts, strict=True))})")
    source.add(f"return {name(run)}(memory, {name(struct.Struct(layout).pack)}({listed(words)}), report)")
    return source.function("p0, p1, report, may_unroll")
