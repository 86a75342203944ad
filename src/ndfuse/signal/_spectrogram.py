"""The short-time Fourier transform and its inverse, with PyTorch's arguments and layout."""

from __future__ import annotations

from typing import Any

from ndfuse import _numpy as ops
from ndfuse import fft
from ndfuse._array.array import Array
from ndfuse._array.demands import require
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import DType
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._numpy.creation.conversion import operand
from ndfuse.signal._direct import zero_padded

_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
MIN_ENVELOPE = 1e-11  # of the squared windows that overlap at a sample, which the inverse divides by


def _framing(n_fft: Any, hop_length: Any, win_length: Any, window: Any, dtype: DType, call: str) -> tuple[int, Array]:
    """The hop, and the window in the middle of a frame, in the precision of `dtype`."""
    size = shapes.as_integer(n_fft, call, "n_fft")
    hop = size // 4 if hop_length is None else shapes.as_integer(hop_length, call, "hop_length")
    width = size if win_length is None else shapes.as_integer(win_length, call, "win_length")
    if hop < 1 or not 0 < width <= size:
        raise ArgumentError(f"{call}: expected hop_length > 0 and 0 < win_length <= n_fft, not {hop}, {width}, {size}")
    taper = ops.ones(width, dtypes.real_dtype(dtype)) if window is None else operand(window)
    if taper.shape != (width,):
        raise ShapeError(f"{call}: the window must be a vector of win_length {width}, but its shape is {taper.shape}")
    taper = ops.astype(taper, (dtypes.complex_dtype if taper.dtype.kind == "c" else dtypes.real_dtype)(dtype))
    return hop, zero_padded(taper, {0: ((size - width) // 2, (size - width + 1) // 2)})


def stft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Array:
    """The spectra of frames of the last axis, as (..., frequencies, frames), in the precision of the input.

    With `center`, frame `t` is centred on sample `t * hop_length`. Without `return_complex`, a last axis holds the real
    and imaginary parts.
    """
    call, x = "signal.stft", operand(input)
    x = ops.astype(x, dtypes.compute_dtype(dtypes.inexact_dtype(x.dtype)), copy=False)
    hop, taper = _framing(n_fft, hop_length, win_length, window, x.dtype, call)
    if pad_mode not in _PAD_MODES:
        raise ArgumentError(f"{call}: pad_mode must be one of {', '.join(_PAD_MODES)}, not {pad_mode!r}")
    margin = taper.size // 2 if center else 0
    shortest = max(taper.size - 2 * margin, margin + 1 if pad_mode == "reflect" else 1)
    if not x.ndim or x.shape[-1] < shortest:
        raise ShapeError(f"{call}: n_fft {n_fft} needs {shortest} or more samples, but the input has shape {x.shape}")
    is_complex = "c" in (x.dtype.kind, taper.dtype.kind)
    if onesided and is_complex:
        raise ArgumentError(f"{call}: the spectrum of a complex input or window cannot be onesided")
    x = ops.pad(x, {-1: margin}, _PAD_MODES[pad_mode]) if margin else x
    transform = fft.fft if is_complex or (onesided is not None and not onesided) else fft.rfft
    norm = "ortho" if normalized else None
    spectra: Array = transform(ops.sliding_window_view(x, taper.size, -1)[..., ::hop, :] * taper, norm=norm).mT
    return spectra if return_complex else ops.stack([spectra.real, spectra.imag], -1)


def _overlap_added(frames: Array, hop: int) -> Array:
    """The sum of frames that start `hop` apart. Each sample reads its few terms, so nothing is scattered."""
    *batch, count, size = frames.shape
    pieces = -(-size // hop)
    padded = zero_padded(frames, {len(batch): (pieces - 1, pieces - 1), len(batch) + 1: (0, pieces * hop - size)})
    split = ops.reshape(padded, (*padded.shape[:-1], pieces, hop))[..., ::-1, :]
    sums = ops.sum(ops.diagonal(ops.sliding_window_view(split, pieces, -3), 0, -3, -1), -1)
    result: Array = ops.reshape(sums, (*batch, (count + pieces - 1) * hop))[..., : (count - 1) * hop + size]
    return result


def istft(
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The signal whose `stft` is nearest to these complex spectra, cut or padded with zeros to `length` if given."""
    call, spectra = "signal.istft", operand(input)
    if not dtypes.is_complex(spectra.dtype):
        raise DTypeError(f"{call}: the input must be complex, not {spectra.dtype}")
    hop, taper = _framing(n_fft, hop_length, win_length, window, spectra.dtype, call)
    size, norm = taper.size, "ortho" if normalized else None
    is_half = spectra.shape[-2:-1] != (size,) if onesided is None else onesided
    rows = size // 2 + 1 if is_half else size
    if spectra.shape[-2:-1] != (rows,) or not spectra.shape[-1]:
        raise ShapeError(f"{call}: n_fft {size} needs an input of shape (..., {rows}, frames), not {spectra.shape}")
    if (is_half and return_complex) or (taper.dtype.kind == "c" and not return_complex):
        raise ArgumentError(f"{call}: a complex window needs return_complex, which cannot be onesided")
    start, total = size // 2 if center else 0, (spectra.shape[-1] - 1) * hop + size
    length = total - 2 * start if length is None else shapes.as_integer(length, call, "length")
    if length < 1:
        raise ArgumentError(f"{call}: the signal would have {length} samples")
    kept = slice(start, start + length)
    envelope = _overlap_added(ops.broadcast_to(ops.abs(taper) ** 2, (spectra.shape[-1], size)), hop)[kept]
    require(
        ops.min(envelope) >= MIN_ENVELOPE, ArgumentError, f"{call}: at a hop of {hop}, no window covers some samples"
    )
    frames = (fft.ifft if return_complex else fft.irfft)(spectra.mT, size, norm=norm)
    signal = _overlap_added(frames * ops.conjugate(taper), hop)[..., kept] / envelope
    return zero_padded(signal, {signal.ndim - 1: (0, length - envelope.size)})
