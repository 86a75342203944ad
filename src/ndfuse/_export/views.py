"""A layout as the familiar operations that it amounts to, for people and formats that know no strides."""

from __future__ import annotations

from typing import NamedTuple

from ndfuse._core.layout import Layout, axis_map, contiguous, inverse_order
from ndfuse._core.shapes import Shape


class Recipe(NamedTuple):
    """Reshape to `source`, take `picks`, reshape to `picked`, permute by `order`, reshape to `compact`, broadcast."""

    source: Shape
    picks: tuple[range, ...]
    picked: Shape
    order: tuple[int, ...]
    compact: Shape

    @property
    def slices(self) -> bool:
        return any(picks != range(n) for picks, n in zip(self.picks, self.source, strict=True))

    @property
    def permutes(self) -> bool:
        return list(self.order) != sorted(self.order)


def find_recipe(layout: Layout, base: Shape) -> Recipe | None:
    """The recipe for a view that is not empty, or None for those that have none, such as sliding windows."""
    compact = tuple(n if stride else 1 for n, stride in zip(layout.shape, layout.strides, strict=True))
    moving = layout.permuted([axis for axis, n in enumerate(compact) if n > 1])
    outer_first = sorted(range(len(moving.shape)), key=lambda axis: -abs(moving.strides[axis]))
    ordered, order = moving.permuted(outer_first), inverse_order(outer_first)
    size = contiguous(base).size
    if ordered.is_contiguous and ordered.size == size:
        return Recipe(base, tuple(map(range, base)), ordered.shape, order, compact)
    runs = ordered.reshaped((ordered.size,)) or ordered
    for candidate, source in ((ordered, base), (runs, (size,))):
        rows = axis_map(candidate, source)
        if rows is None or any(len(steps) > 1 for _, steps in rows):
            continue
        if [axis for _, steps in rows for axis, _ in steps] == [a for a, n in enumerate(candidate.shape) if n > 1]:
            runs_along = [(start, *((candidate.shape[s[0][0]], s[0][1]) if s else (1, 1))) for start, s in rows]
            picks = tuple(range(start, start + n * step, step) for start, n, step in runs_along)
            return Recipe(source, picks, ordered.shape, order, compact)
    return None


def _slice_text(picks: range, length: int) -> str:
    whole = range(length)[:: 1 if picks.step > 0 else -1]
    if len(picks) == 1 < length:
        return str(picks.start)
    start = "" if picks.start == whole.start else picks.start
    stop = picks.stop if picks.stop in whole else ""
    return f"{start}:{stop}" + ("" if picks.step == 1 else f":{picks.step}")


def strides_text(layout: Layout) -> str:
    return f"strides {layout.strides} from {layout.offset}"


def describe(layout: Layout, base: Shape) -> str:
    """A few words, such as "[1:, ::2], transposed"."""
    recipe = find_recipe(layout, base) if layout.size else None
    if recipe is None:
        return strides_text(layout)
    words = []
    if recipe.slices:
        key = ", ".join(map(_slice_text, recipe.picks, recipe.source))
        words.append(f"[{key}]" if recipe.source == base else f"flat[{key}]")
    if recipe.permutes:
        words.append("transposed" if len(recipe.order) == 2 else f"permuted {recipe.order}")
    if recipe.compact != layout.shape:
        words.append("broadcast")
    return ", ".join(words) or "reshaped"
