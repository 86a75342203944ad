"""Maxima and sums of sliding windows as `MaxPool` and `Conv`, so that the windows are never written out."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any, NamedTuple

from ndfuse._core.dtypes import FLOAT32
from ndfuse._core.layout import Layout, axis_map
from ndfuse._export.onnx.tensors import Tensor

MAX_RANK = 3
_NEUTRAL = {"add": 0.0, "maximum": -inf}


class _Slide(NamedTuple):
    """How windows lie along an axis of the base. `kept` is the axis of the view that numbers them, or -1."""

    start: int
    kept: int
    windows: int
    stride: int
    taps: int
    dilation: int

    @property
    def reads(self) -> range:
        stop = self.start + (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return range(self.start, stop, self.stride if self.taps == 1 else 1)


def _slides(layout: Layout, base: Tensor, axes: Sequence[int]) -> list[_Slide] | None:
    """None unless each axis of the view runs forwards along one of the base, beside at most one of the other kind."""
    rows = axis_map(layout, base.shape) or ()
    if sorted(a for _, steps in rows for a, _ in steps) != [a for a, n in enumerate(layout.shape) if n > 1]:
        return None
    slides = []
    for start, steps in rows:
        kept = [(a, layout.shape[a], step) for a, step in steps if a not in axes] or [(-1, 1, 1)]
        folded = [(layout.shape[a], step) for a, step in steps if a in axes] or [(1, 1)]
        if len(kept) + len(folded) > 2 or any(step < 0 for _, step in steps):
            return None
        slides.append(_Slide(start, *kept[0], *folded[0]))
    return slides


def _filler(x: Tensor) -> Any:
    """The number in all of its elements, if that is known."""
    return x.before("Expand").before("Cast").scalar


def _without_margins(x: Tensor, fill: float, slides: Sequence[_Slide]) -> tuple[Tensor, list[int]]:
    """What was padded with `fill` to make `x`, and where it starts there. Runtimes pad by less than a window."""
    starts = [0] * len(slides)
    while parts := x.operands_of("Concat"):
        inner = [k for k, part in enumerate(parts) if _filler(part) != fill]
        if len(inner) != 1:
            break
        axis = next(axis for axis, n in enumerate(x.shape) if n != parts[0].shape[axis])
        before = sum(part.shape[axis] for part in parts[: inner[0]])
        start, slide = starts[axis] + before, slides[axis]
        margin = max(start - slide.start, slide.reads.stop - start - parts[inner[0]].shape[axis])
        if margin >= slide.taps or slide.dilation > 1:
            break
        x, starts[axis] = parts[inner[0]], start
    return x, starts


def _pooled(maps: Tensor, combiner: str, slides: Sequence[_Slide], pads: Sequence[int], is_rectified: bool) -> Tensor:
    channels, shape = maps.shape[1], (*maps.shape[:2], *(slide.windows for slide in slides))
    *_, strides, taps, dilations = zip(*slides, strict=True)
    geometry = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}

    def sums(x: Tensor, factor: int) -> Tensor:
        return x.moved("Conv", shape, x.like(factor).broadcast((channels, 1, *taps)), group=channels, **geometry)

    if combiner == "add":
        return sums(maps, 1)
    # `MaxPool` drops NaN, and gives the lowest finite number for -inf. Doubling that makes it -inf again.
    peaks = (maps if is_rectified else maps * 0.5).moved("MaxPool", shape, **geometry)
    nan_or_zero = sums(maps if is_rectified else maps.map("Relu"), -1).map("Relu")
    return (peaks if is_rectified else peaks * 2) + nan_or_zero


def pool(x: Tensor, combiner: str, axes: Sequence[int]) -> Tensor | None:
    """The reduction, or None if it is no pooling that runtimes have."""
    if x.name not in x.builder.views or x.dtype != FLOAT32 or combiner not in _NEUTRAL or not x.size:
        return None
    base, layout = x.builder.views[x.name]
    slides = _slides(layout, base, axes) or []
    spatial = [k for k, slide in enumerate(slides) if slide.taps > 1]
    if len(spatial) > MAX_RANK or all(slides[k].windows == 1 for k in spatial):
        return None
    others = [k for k in range(len(slides)) if k not in spatial]
    base, starts = _without_margins(base, _NEUTRAL[combiner], slides)
    reads = [range(s.start - at, s.reads.stop - at, s.reads.step) for s, at in zip(slides, starts, strict=True)]
    pads = [*(max(-reads[k].start, 0) for k in spatial), *(max(reads[k].stop - base.shape[k], 0) for k in spatial)]
    inside = {k: range(max(run.start, 0), min(run.stop, base.shape[k]), run.step) for k, run in enumerate(reads)}
    maps = base.pick(inside).permute(others + spatial)
    leading, size = maps.shape[: len(others)], maps.shape[len(others) :]
    maps = maps.reshape((prod(leading[:-1]), prod(leading[-1:]), *size))
    result = _pooled(maps, combiner, [slides[k] for k in spatial], pads, bool(base.operands_of("Relu")))
    ordered = [slides[k] for k in others + spatial]
    result = result.reshape(tuple(slide.windows for slide in ordered))
    result = result.permute(sorted(range(len(ordered)), key=lambda k: ordered[k].kept))
    return result.reshape(tuple(n for axis, n in enumerate(x.shape) if axis not in axes))
