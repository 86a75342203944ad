"""Undoing a blur whose point spread function is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse import fft
from ndfuse._array.array import Array
from ndfuse._core.arguments import at_least, one_of
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._numpy.creation.conversion import asarray
from ndfuse.image._axes import Axes, ChannelAxis, as_image, laid_along, positive, window_axes
from ndfuse.image._borders import PAD_MODES, padded
from ndfuse.image._linear import as_weights, weighted_sums
from ndfuse.image._pixels import as_float
from ndfuse.image._windows import Span, centered, shifted

_MAX_DIRECT = 400  # taps; Fourier transforms are quicker for more


def _operands(image: Any, psf: Any, channel_axis: ChannelAxis, call: str) -> tuple[Array, Array | HostArray, Axes]:
    x, kernel = as_float(as_image(image, call, 1)), as_weights(psf, call)
    return x, kernel, window_axes(x, kernel.ndim, None, channel_axis, call)


def _blur(kernel: Array | HostArray, like: Array, axes: Axes, call: str) -> Callable[[Array], Array]:
    """The function that convolves an image with a kernel, with zeros around it."""
    spans = centered(axes, kernel.shape, 0, call)
    if kernel.size <= _MAX_DIRECT:
        flipped = kernel[(slice(None, None, -1),) * kernel.ndim]
        return lambda x: weighted_sums(padded(x, spans, "constant", 0, call), spans, flipped)
    from scipy.fft import next_fast_len

    sizes = [next_fast_len(like.shape[span.axis] + span.size - 1, True) for span in spans]
    response = fft.rfftn(laid_along(asarray(kernel, like.dtype), axes, like.ndim), sizes, axes)
    crops = [Span(axis, size - like.shape[axis] + 1, 0) for axis, size in zip(axes, sizes, strict=True)]
    corner = [(span.size - 1) // 2 for span in spans]
    return lambda x: shifted(fft.irfftn(fft.rfftn(x, sizes, axes) * response, sizes, axes), crops, corner)


def richardson_lucy(
    image: Any,
    psf: Any,
    num_iter: int = 50,
    clip: bool = True,
    filter_epsilon: float | None = None,
    *,
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The likeliest sharp image under Poisson noise, approached in `num_iter` steps. `clip` keeps it within ±1.

    Where the estimate's blur is below `filter_epsilon`, it is not divided by.
    """
    call = "image.richardson_lucy"
    x, kernel, axes = _operands(image, psf, channel_axis, call)
    blur, spread = (_blur(k, x, axes, call) for k in (kernel, kernel[(slice(None, None, -1),) * kernel.ndim]))

    def ratio(blurred: Array) -> Array:
        return ops.where(blurred < filter_epsilon, 0, x / blurred) if filter_epsilon else x / blurred

    estimate = ops.full(x.shape, 0.5, x.dtype)
    for _ in range(at_least(0, num_iter, call, "num_iter")):
        estimate = estimate * spread(ratio(blur(estimate) + 1e-12))
        ops.eval(estimate)  # a cut in the middle of a step would store its many terms
    return ops.clip(estimate, -1, 1) if clip else estimate


def _restored(
    image: Any, psf: Any, gain: Callable[[Array, Array], Array], mode: str, channel_axis: ChannelAxis, call: str
) -> Array:
    """The image with its spectrum times `gain(response, power)`, from the blur's response and its squared modulus."""
    x, kernel, axes = _operands(image, psf, channel_axis, call)
    if any(size > x.shape[axis] for axis, size in zip(axes, kernel.shape, strict=True)):
        raise ShapeError(f"{call}: the psf, of shape {kernel.shape}, is larger than the image, of shape {x.shape}")
    kind, spans = PAD_MODES[one_of(PAD_MODES, mode, call, "mode")], []
    for axis, size in zip(axes, kernel.shape, strict=True):
        # A transform takes its input to repeat. One whole period of a mirrored image does so without a seam.
        margin = {"wrap": 0, "symmetric": x.shape[axis], "reflect": max(x.shape[axis] - 2, 0)}.get(kind, 4 * size)
        spans.append(Span(axis, margin + 1, margin // 2))
    x = padded(x, spans, mode, 0, call)
    sizes = [x.shape[axis] for axis in axes]
    taps = ops.pad(asarray(kernel, x.dtype), [(0, n - size) for n, size in zip(sizes, kernel.shape, strict=True)])
    taps = ops.roll(taps, [-(size // 2) for size in kernel.shape], tuple(range(kernel.ndim)))
    response = fft.rfftn(laid_along(taps, axes, x.ndim), sizes, axes)
    spectrum = fft.rfftn(x, sizes, axes) * gain(response, response.real**2 + response.imag**2)
    return ops.copy(shifted(fft.irfftn(spectrum, sizes, axes), spans, [span.before for span in spans]))


def landweber(
    image: Any,
    psf: Any,
    num_iter: int = 50,
    relaxation: Any = 1.0,
    *,
    mode: str = "reflect",
    channel_axis: ChannelAxis = "auto",
) -> Array:
    """The least-squares sharp image, approached from the blurred one in `num_iter` steps of gradient descent.

    For a `psf` that sums to 1, the steps converge if `relaxation` is below 2.
    """
    call = "image.landweber"
    count, rate = at_least(0, num_iter, call, "num_iter"), positive(relaxation, call, "relaxation")

    def gain(response: Array, power: Array) -> Array:
        # Each step is g -> kept * g + rate * conj(response), and those are composed by repeated squaring.
        kept, added, left, total = 1 - rate * power, ops.ones_like(power), ops.ones_like(power), ops.zeros_like(power)
        for bit in reversed(f"{count:b}"):
            if bit == "1":
                left, total = kept * left, kept * total + added
            kept, added = kept * kept, kept * added + added
        result: Array = left + rate * total * ops.conjugate(response)
        return result

    return _restored(image, psf, gain, mode, channel_axis, call)


def inverse_deconvolve(
    image: Any, psf: Any, gamma: Any = 0.01, *, mode: str = "reflect", channel_axis: ChannelAxis = "auto"
) -> Array:
    """Tikhonov's solution: the x that minimises `|psf * x - image|² + gamma |x|²`."""
    call = "image.inverse_deconvolve"
    if not isinstance(gamma, Array) and not gamma >= 0:
        raise ArgumentError(f"{call}: gamma cannot be negative, and is {gamma}")

    def gain(response: Array, power: Array) -> Array:
        return ops.conjugate(response) / ops.maximum(power + gamma, np.finfo(power.dtype).eps ** 2)

    return _restored(image, psf, gain, mode, channel_axis, call)
