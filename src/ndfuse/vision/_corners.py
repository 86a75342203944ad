"""Corner detectors at one scale: the local peaks of a response, strongest first."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.arguments import at_least, finite
from ndfuse._numpy.indexing.advanced_indexing import take_found
from ndfuse.vision._features import Features
from ndfuse.vision._inputs import grey_image
from ndfuse.vision._responses import FAST_RADIUS, fast_response, harris_response, shifted, similar_area, susan_disc

_EARLIER = [(-1, -1), (-1, 0), (-1, 1), (0, -1)]


def peaks(response: Array, threshold: float, *, ties: bool = True) -> Array:
    """Where a response is above a threshold, 0 and its 8 neighbours. With `ties`, the first of equals counts."""
    around = ops.pad(response, 1)
    earlier, later = (
        reduce(ops.fmax, [shifted(around, 1, side * dy, side * dx) for dy, dx in _EARLIER]) for side in (1, -1)
    )
    mask: Array = (response > threshold) & (response > earlier) & (response >= later if ties else response > later)
    return mask


def marked(response: Array, mask: Array, margin: int) -> tuple[Array, Array, Array]:
    """The rows, columns and responses of the pixels of a mask that are `margin` inside its border."""
    ops.eval(response, mask := shifted(mask, margin))
    rows, columns = (found + margin for found in ops.nonzero(mask))
    return rows, columns, take_found(response, (rows, columns))


def _strongest(response: Array, mask: Array, inset: int, edge: int, most: int, size: int) -> Features:
    """The `most` strongest features of a response that begins `inset` pixels into its image."""
    found = marked(response, mask, edge - inset)
    order = ops.argsort(found[2], descending=True)[:most]
    rows, columns, scores = (take_found(values, order) for values in found)
    return Features(columns + inset, rows + inset, scores, size=size)


def _edge(edge: Any, least: int, call: str) -> int:
    return least if edge is None else max(at_least(0, edge, call, "edge"), least)


def _share(x: Array, feature_ratio: Any, call: str) -> int:
    return math.ceil(x.size * min(finite(feature_ratio, call, "feature_ratio", above=0), 1))


def fast_threshold(threshold: Any, x: Array, white: int, call: str) -> float:
    """A threshold that compares with a response in the response's own dtype."""
    level = 20 * white / 255 if threshold is None else finite(threshold, call, "the threshold")
    return min(int(level), 255) if x.dtype == dtypes.UINT8 else level


def fast(
    image: Any,
    threshold: float | None = None,
    arc_length: int = 9,
    non_max: bool = True,
    feature_ratio: float = 1.0,
    edge: int | None = None,
) -> Features:
    """FAST corners: where `arc_length` neighbours in a row, of 16 on a ring, are all brighter or all darker.

    They must differ by more than `threshold`, in the image's units; the default is 20/255 of white. The score is
    the threshold up to which the pixel stays a corner. `non_max` keeps only those that beat their neighbours.
    At most `feature_ratio` of the pixels are kept, and none within `edge` of the border, which is at least 3.
    """
    call = "vision.fast"
    x, white = grey_image(image, call)
    level, arc = fast_threshold(threshold, x, white, call), at_least(9, arc_length, call, "arc_length", most=16)
    most, edge = _share(x, feature_ratio, call), _edge(edge, FAST_RADIUS, call)
    if min(x.shape) <= 2 * edge:
        return Features()
    response = fast_response(x, arc)
    mask = peaks(response, level, ties=False) if non_max else response > level
    found = _strongest(response, mask, FAST_RADIUS, edge, most, 2 * FAST_RADIUS + 1)
    if x.dtype == dtypes.UINT8:
        found.score -= 1  # the comparison is strict, so this is the last whole threshold that passes
    return found


def harris(
    image: Any,
    max_corners: int | None = 500,
    min_response: float = 0,
    sigma: float = 1,
    block_size: int | None = None,
    k: float = 0.05,
    edge: int | None = None,
) -> Features:
    """The `max_corners` strongest peaks of `harris_response` that are above `min_response`, or all of them for None.

    The image is scaled so that white is 1. No corner is within `edge` of the border, nor has a window that crosses it.
    """
    call = "vision.harris"
    x, white = grey_image(image, call)
    most = x.size if max_corners is None else at_least(1, max_corners, call, "max_corners")
    level, k = finite(min_response, call, "min_response"), finite(k, call, "k")
    if block_size is None:
        reach = int(4 * finite(sigma, call, "sigma", above=0) + 0.5)
    else:
        reach = at_least(2, block_size, call, "block_size") // 2
    edge = _edge(edge, reach + 1, call)
    if min(x.shape) <= 2 * edge:
        return Features()
    response = harris_response(_fractions(x, white), k=k, sigma=sigma, block_size=block_size)
    return _strongest(response, peaks(response, level), 0, edge, most, 2 * reach + 1)


def susan(
    image: Any,
    radius: int = 3,
    difference_threshold: float | None = None,
    geometric_threshold: float | None = None,
    feature_ratio: float = 1.0,
    edge: int | None = None,
) -> Features:
    """SUSAN corners: where few of the pixels that are nearer than `radius` are like the centre.

    A pixel counts as `exp(-(difference / difference_threshold)**6)`; the default is 32/255 of white. The score is
    by how much the count is below `geometric_threshold`, by default 0.4 of the disc. The rest is as for `fast`.
    """
    call = "vision.susan"
    x, white = grey_image(image, call)
    radius = at_least(2, radius, call, "radius", most=9)
    difference = 32 * white / 255 if difference_threshold is None else difference_threshold
    difference = finite(difference, call, "difference_threshold", above=0)
    area = 0.4 * len(susan_disc(radius)) if geometric_threshold is None else geometric_threshold
    area = finite(area, call, "geometric_threshold", above=0)
    most, edge = _share(x, feature_ratio, call), _edge(edge, radius - 1, call)
    if min(x.shape) <= 2 * edge:
        return Features()
    response = area - similar_area(_fractions(x, white), radius, difference / white)
    return _strongest(response, peaks(response, 0), radius - 1, edge, most, 2 * radius - 1)


def _fractions(x: Array, white: int) -> Array:
    scaled: Array = x.astype(ops.promote_types(x.dtype, dtypes.FLOAT32), copy=False) * (1 / white)
    return scaled
