"""The start of each run: finding a loop's inputs again, checking their kinds, and packing them for native code.

A short run takes less time than general code would for that, so it is written out for each version.
"""

from __future__ import annotations

import struct
from _thread import _count as count_other_threads
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from ndfuse._array.bridge import peek
from ndfuse._array.writing import share
from ndfuse._core.dtypes import HostArray
from ndfuse._transforms.compile.source import Source, listed
from ndfuse._transforms.loops.forms import ArrayForm, NumberForm, packing
from ndfuse._transforms.loops.outside import UNGUARDED, Inputs, geometry
from ndfuse._transforms.loops.values import Origin

Found: TypeAlias = tuple[Any, ...]  # the object at each place
Finder: TypeAlias = Callable[[Mapping[str, Any], FunctionType], Found | None]
# Each array with its memory, and the words. They are None if an array that may be written cannot be.
Packed: TypeAlias = tuple[tuple[tuple[Any, HostArray], ...], bytes | None]


def finder(inputs: Inputs) -> Finder:
    """The function that finds the objects, if they are of the kinds that a version is for."""
    source = Source()
    with source.block("try"):
        for place, (parent, read, key, test, objects) in enumerate(inputs.places, 2):
            source.add(f"p{place} = {source.name(read)}(p{parent}, {source.name(key)})")
            source.add(f"if not ({test.format(*map(source.name, objects), x=f'p{place}')}): return None")
        source.add(*(f"if p{place} != {value!r}: return None" for place, value in inputs.pins.items()))
        source.add(f"return {listed(f'p{place}' for place in range(len(inputs.places) + 2))}")
    source.add(f"except {source.name(UNGUARDED)}: return None")
    return source.function("p0, p1")


def packer(inputs: Inputs) -> Callable[[Found], Packed | None]:
    """The function that packs them, if the arrays have the layouts and the overlaps that a version is for.

    Our arrays are shared while their hosts last, so that they do not move, and no pending work reads them.
    """
    source, words = Source(), list[str]()
    name, arrays = source.name, list(enumerate(inputs.arrays))
    # Sharing may move a base, so those that must be shared come first.
    for k, (place, facts, _) in sorted(arrays, key=lambda x: x[0] not in inputs.written):
        source.add(f"h{k} = x{k} = found[{place}]")
        if getattr(inputs.forms[place][0], "origin", None) is Origin.OURS:
            is_shared = "True" if k in inputs.written else f"{name(count_other_threads)}()"
            source.add(f"h{k} = {name(share)}(x{k}) if {is_shared} else {name(peek)}(x{k})")
        source.add(f"facts, numbers{k}, overlaps{k} = {name(geometry)}(h{k}.dtype, h{k}.shape, h{k}.strides)")
        source.add(f"if facts != {name(facts)}: return None")
    for k, (_, _, roots) in arrays:
        others = (j for j in range(k) if j not in roots and not inputs.written.isdisjoint((j, k)))
        source.add(*(f"if {name(np.may_share_memory)}(h{j}, h{k}): return None" for j in others))
    source.add(*(f"if overlaps{k} or not h{k}.flags.writeable: return (), None" for k in sorted(inputs.written)))
    numbers = {place: k for k, (place, _, _) in arrays}
    for place, (form, _) in inputs.forms.items():
        if isinstance(form, ArrayForm):
            words += "0", f"id(h{numbers[place]})", str(-1 - numbers[place]), f"*numbers{numbers[place]}"
        elif isinstance(form, NumberForm) and (form.origin is Origin.OURS or form.dtype.kind == "c"):
            words.append(f"*{name(form)}.words_of(found[{place}])")
        else:
            words.append(f"found[{place}]")
    layout = struct.Struct(packing([kind for form, _ in inputs.forms.values() for kind in form.kinds]))
    source.add(f"return ({listed(f'(x{k}, h{k})' for k, _ in arrays)}), {name(layout.pack)}({listed(words)})")
    return source.function("found")
