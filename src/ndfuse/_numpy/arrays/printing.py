"""Arrays as text, under NumPy's print options."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_node, is_abstract, layout_of, peek, pending_node, to_node
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import DTypeError
from ndfuse._core.layout import Layout
from ndfuse._core.mode import current_mode


def _corners(x: Array, edge: int) -> HostArray:
    """The first and last `edge` elements along each axis, computed without the others."""
    layout = layout_of(x)
    axes: list[tuple[int, int]] = []
    for n, stride in zip(layout.shape, layout.strides, strict=True):
        axes += [(2, (n - edge) * stride), (edge, stride)] if n > 2 * edge else [(n, stride)]
    shape, strides = zip(*axes, strict=True)
    corners = from_node(to_node(x, Layout(shape, strides, layout.offset)))
    return np.reshape(peek(corners), [min(n, 2 * edge) for n in layout.shape])


def _tell_recorders() -> None:
    for recorder in current_mode().recorders:
        recorder.printed()


def _elements(x: Array, **style: Any) -> str:
    _tell_recorders()
    node, options = pending_node(x), np.get_printoptions()
    if node is not None and node.is_abstract:
        return "<no value inside this transform>"
    if not x.ndim:
        return str(peek(x))
    if node is None or x.size <= options["threshold"]:
        return np.array2string(peek(x), **style)
    # One more than is shown, so that NumPy still finds something to leave out.
    return np.array2string(_corners(x, options["edgeitems"] + 1), threshold=0, **style)


def array_text(x: Array) -> str:
    """What `str` gives: NumPy's text for the same values."""
    return _elements(x)


def array_formatted(x: Array, specification: str) -> str:
    """What `format` gives. A specification is one for Python's numbers."""
    if not x.shape:
        _tell_recorders()
        return format(peek(x).item() if specification else peek(x), specification)
    if specification:
        raise DTypeError(f"format: {specification!r} applies to 0-d arrays, and this one has shape {x.shape}")
    return _elements(x)


def array_description(x: Array) -> str:
    """What `repr` gives."""
    if x.closed:
        values = "closed"
    elif is_abstract(x):
        values = "traced"
    else:
        values = _elements(x, separator=", ", prefix="Array(")
    return f"Array({values}, shape={x.shape}, dtype={x.dtype}, device={x.device})"
