"""Extending an image beyond its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.arguments import one_of, real_number
from ndfuse._numpy.creation.conversion import operand
from ndfuse._numpy.shapes.borders import Border, bordered
from ndfuse.image._axes import per_axis
from ndfuse.image._pixels import truncated
from ndfuse.image._windows import Span

# SciPy's names for borders, and those of `pad`.
PAD_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


def padded(x: Array, spans: Sequence[Span], mode: Any, cval: Any, call: str) -> Array:
    """The image with the border that a window needs in order to give a result for each pixel."""
    kinds = [PAD_MODES[one_of(PAD_MODES, name, call, "mode")] for name in per_axis(mode, len(spans), call, "mode")]
    fill = truncated(operand(real_number(cval, call, "cval")), x.dtype) if "constant" in kinds else None
    return bordered(x, [Border(span.axis, *span.margins, kind) for span, kind in zip(spans, kinds, strict=True)], fill)
