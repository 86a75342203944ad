"""Comparing a template with every window of an image."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse import signal
from ndfuse._array.array import Array
from ndfuse._core import dtypes
from ndfuse._core.errors import DTypeError, ShapeError
from ndfuse.image._windows import along_runs
from ndfuse.vision._inputs import choice, real_array

_MEASURES = ("sad", "zsad", "lsad", "ssd", "zssd", "lssd", "ncc", "zncc", "shd")
_FLAT = 1e-13  # a spread below this share of the energy is rounding error


class _Windows:
    """The windows of a (..., channels, height, width) image that fit a (channels, height, width) template."""

    def __init__(self, x: Array, template: Array) -> None:
        self.x, self.template = x, template
        self.area = template.shape[1] * template.shape[2]

    def sums(self, values: Array) -> Array:
        """The sum over each window, channel by channel."""
        for axis in (-2, -1):
            values = along_runs(values, values.ndim + axis, self.template.shape[axis], ops.add, may_overlap=False)
        return values

    def products(self, template: Array) -> Array:
        """The dot product of each channel of a template with each window."""
        taps = template.reshape((1,) * (self.x.ndim - 3) + template.shape)
        return ops.stack(
            [
                signal.correlate(self.x[..., channel, :, :], taps[..., channel, :, :], mode="valid")
                for channel in range(len(template))
            ],
            axis=-3,
        )

    def all(self) -> Array:
        """Every window, as (..., channels, height, width, rows, columns), with no copy."""
        return ops.moveaxis(ops.sliding_window_view(self.x, self.template.shape[1:], (-2, -1)), (-2, -1), (-4, -3))


def _ratio(top: Array, bottom: Array, is_defined: Array, otherwise: float) -> Array:
    """The inner `where` keeps NaN out of the gradient."""
    return ops.where(is_defined, top / ops.where(is_defined, bottom, 1), otherwise)


def _absolute(windows: _Windows, measure: str) -> Array:
    template = windows.template[..., None, None]
    if measure != "sad":
        means, mean = windows.sums(windows.x) / windows.area, template.mean(axis=(1, 2), keepdims=True)
        means = means[..., None, None, :, :]
        template = template + (means - mean) if measure == "zsad" else template * _ratio(means, mean, mean != 0, 1)
    # Summed in one go, so many terms would be compensated for rounding, which takes three times as long.
    return ops.sum(ops.sum(abs(windows.all() - template), axis=-4), axis=(-4, -3))


def _squared(windows: _Windows, measure: str) -> Array:
    """Each of these measures is made of three sums: window · window, window · template and template · template."""
    template, energy = windows.template, windows.sums(windows.x * windows.x)
    mean, own = template.mean(axis=(1, 2), keepdims=True), energy
    if measure in ("zssd", "zncc"):
        own, template = energy - ops.square(windows.sums(windows.x)) / windows.area, template - mean
    shared, other = windows.products(template), (template * template).sum(axis=(1, 2), keepdims=True)
    if measure.endswith("ssd"):
        gain = _ratio(windows.sums(windows.x) / windows.area, mean, mean != 0, 1) if measure == "lssd" else 1
        distance: Array = ops.maximum((own - 2 * gain * shared + gain * gain * other).sum(axis=-3), 0)
        return distance
    own, shared, other, energy = (values.sum(axis=-3) for values in (own, shared, other, energy))
    is_flat = (own <= _FLAT * energy) | (other <= _FLAT * ops.square(windows.template).sum())
    return ops.clip(_ratio(shared, ops.sqrt(ops.where(is_flat, 1, own * other)), ~is_flat, 0), -1, 1)


def match_template(image: Any, template: Any, measure: str = "sad") -> Array:
    """How a template compares with each window of an image that holds it whole, by the window's top left corner.

    A (height, width) template goes with images (..., height, width), and one with channels last with images that
    have them too. The measures "sad" and "ssd" sum absolute and squared differences, and "shd" counts the bits that
    differ; the best match is the least. "ncc" is the cosine between the two, and its best is the greatest. A
    leading "z" first takes each one's mean from it; a leading "l" scales the template to the window's mean.
    """
    call = "vision.match_template"
    x, pattern = real_array(image, call), real_array(template, call)
    measure, given = choice(_MEASURES, measure, call, "measure"), f"{x.shape} and {pattern.shape}"
    if pattern.ndim not in (2, 3) or x.ndim < pattern.ndim or pattern.shape[2:] not in ((), x.shape[-1:]):
        raise ShapeError(f"{call}: image and template must both end in (height, width[, channels]), but are {given}")
    x, pattern = (y[..., None, :, :] if pattern.ndim == 2 else ops.moveaxis(y, -1, -3) for y in (x, pattern))
    if not (x.size and pattern.size) or pattern.shape[1] > x.shape[-2] or pattern.shape[2] > x.shape[-1]:
        raise ShapeError(f"{call}: the template must fit in the image, and neither be empty, but they are {given}")
    if measure == "shd":
        if x.dtype != pattern.dtype or dtypes.is_floating(x.dtype):
            raise DTypeError(f"{call}: 'shd' needs one integer or bool dtype, not {x.dtype} and {pattern.dtype}")
        x, pattern = (y.astype(f"u{y.itemsize}") for y in (x, pattern))
        bits = ops.bitwise_count(_Windows(x, pattern).all() ^ pattern[..., None, None])
        return ops.sum(bits, axis=(-5, -4, -3), dtype=dtypes.INT32)
    dtype = dtypes.FLOAT64 if dtypes.FLOAT64 in (x.dtype, pattern.dtype) else dtypes.FLOAT32
    if measure.endswith("sad"):
        return _absolute(_Windows(x.astype(dtype, "C"), pattern.astype(dtype, "C")), measure)
    # The three sums nearly cancel at a good match, which float32 would lose.
    windows = _Windows(x.astype(dtypes.FLOAT64, "C"), pattern.astype(dtypes.FLOAT64, "C"))
    return _squared(windows, measure).astype(dtype, copy=False)
