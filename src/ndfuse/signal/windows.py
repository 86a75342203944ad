"""Window functions. They are constants, so SciPy computes them, and they go to the device once."""

from __future__ import annotations

from typing import Any

from ndfuse._array.array import Array
from ndfuse._core.errors import translated
from ndfuse._numpy.creation.conversion import asarray

__all__ = ["bartlett", "blackman", "boxcar", "gaussian", "get_window", "hamming", "hann", "kaiser", "tukey"]


def _window(name: str, *arguments: Any, dtype: Any, device: Any) -> Array:
    from scipy.signal import windows

    try:
        samples = getattr(windows, name)(*arguments)
    except (TypeError, ValueError) as error:
        raise translated(error, f"signal.{name}: with the arguments {arguments}") from None
    return asarray(samples, dtype, device=device)


def get_window(window: Any, Nx: int, fftbins: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """Any of SciPy's windows, by name or as `(name, *parameters)`. It is periodic, unless `fftbins` is False."""
    return _window("get_window", window, Nx, fftbins, dtype=dtype, device=device)


def hann(M: int, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A raised cosine of `M` samples. Without `sym` it is periodic, as a spectrogram needs."""
    return _window("hann", M, sym, dtype=dtype, device=device)


def hamming(M: int, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A raised cosine that ends at 0.08."""
    return _window("hamming", M, sym, dtype=dtype, device=device)


def blackman(M: int, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A sum of three cosines."""
    return _window("blackman", M, sym, dtype=dtype, device=device)


def bartlett(M: int, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A triangle that ends at 0."""
    return _window("bartlett", M, sym, dtype=dtype, device=device)


def boxcar(M: int, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """Ones."""
    return _window("boxcar", M, sym, dtype=dtype, device=device)


def gaussian(M: int, std: float, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A bell of height 1, whose standard deviation is `std` samples."""
    return _window("gaussian", M, std, sym, dtype=dtype, device=device)


def kaiser(M: int, beta: float, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A Bessel window, whose side lobes fall as `beta` grows."""
    return _window("kaiser", M, beta, sym, dtype=dtype, device=device)


def tukey(M: int, alpha: float = 0.5, sym: bool = True, *, dtype: Any = None, device: Any = None) -> Array:
    """A flat top between cosine tapers, which together take the fraction `alpha` of it."""
    return _window("tukey", M, alpha, sym, dtype=dtype, device=device)
