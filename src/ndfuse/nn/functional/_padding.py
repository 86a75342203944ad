"""`pad`, with PyTorch's order of margins and names of modes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.shapes import as_integers
from ndfuse.nn._arguments import check_choice
from ndfuse.nn._axes import with_margins

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Array:
    """Add margins: before and after the last axis, then the axis before it, and so on. A negative margin crops."""
    x, widths = ops.asarray(input), as_integers(pad, "pad", "a margin")
    check_choice("pad", "mode", mode, _MODES)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ArgumentError(f"pad: expected pairs of margins for at most {x.ndim} axes, not {widths}")
    if value and mode != "constant":
        raise ArgumentError(f"pad: mode {mode!r} takes no value")
    pairs = list(zip(widths[-2::-2], widths[::-2], strict=True))
    if mode == "circular" and min(widths, default=0) < 0:  # it is what is left after cropping that wraps around
        x = x[..., *(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]
        pairs = [(max(before, 0), max(after, 0)) for before, after in pairs]
    kept = []
    for n, (before, after) in zip(x.shape[x.ndim - len(pairs) :], pairs, strict=True):
        widest = {"reflect": n - 1, "circular": n}.get(mode)
        if n + before + after < 0 or (widest is not None and max(before, after) > widest):
            raise ShapeError(f"pad: the margins {before, after} are too wide for an axis of {n} in mode {mode!r}")
        kept.append(slice(max(-before, 0), n + max(before, 0) + after))
    options = {"constant_values": value or 0} if mode == "constant" else {}
    padded = with_margins(x, [(max(before, 0), max(after, 0)) for before, after in pairs], _MODES[mode], **options)
    return ops.copy(padded[..., *kept]) if padded is x else padded[..., *kept]
