"""The methods and attributes of arrays. Most are top-level functions under another spelling."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import direct_calls, pytorch_habits
from ndfuse._array.gate import Gated
from ndfuse._core import numpy_writers
from ndfuse._core.errors import ArgumentError, translated

if TYPE_CHECKING:
    from ndfuse._array.array import Array


def _forwarded(name: str) -> Callable[..., Array]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Array:
        try:
            result: Array = getattr(ops, name)(self, *args, **kwargs)
        except TypeError:
            pytorch_habits.explain_keywords(name, kwargs)
            raise
        return result

    method.__name__, method.__doc__ = name, f"`ndfuse.{name}` of this array."
    return method


def _gate_of(name: str, general: Callable[..., Array], reference: Any = None, direct: Any = None) -> Gated:
    """For a method that loops call most, since NumPy's own is quicker than its function."""
    gate = Gated(f".{name}", general, reference or getattr(np.ndarray, name))
    gate.direct = direct
    return gate


def _reduction(name: str, ufunc: np.ufunc | None = None) -> Callable[..., Array]:
    general = _forwarded(name)
    call = _gate_of(name, general, ufunc and ufunc.reduce, getattr(direct_calls, name.upper(), None)).call

    def method(self: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Array:
        is_plain = not args and len(kwargs) == ("keepdims" in kwargs)
        return call((self, axis), kwargs) if is_plain else general(self, axis, *args, **kwargs)

    method.__name__, method.__doc__ = name, general.__doc__
    return method


def _copy_in_c_order(x: Any) -> Array:
    return ops.astype(x, x.dtype, "C")


def _flattened(x: Any, order: str = "C") -> Array:
    result: Array = ops.attributes.flattened(x, order, "flatten", copy=True)
    return result


_COPY, _FLATTEN = _gate_of("copy", _copy_in_c_order, None, direct_calls.ARRAY), _gate_of("flatten", _flattened)
_ASTYPE = _gate_of("astype", _forwarded("astype"), lambda host, dtype: host.astype(dtype))  # a scalar too
_ASTYPE.dtype_position = 1


def _on_host(name: str) -> Callable[..., Any]:
    def reference(host: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(host, name)(*args, **kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return ops.host.call_on_host(reference, f"ndarray.{name}", (self, *args), kwargs)

    method.__name__, method.__doc__ = name, "NumPy's method of this name, run on the host."
    return method


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class Methods:
    __slots__ = ()

    all = _reduction("all", np.logical_and)
    any = _reduction("any", np.logical_or)
    argmax = _reduction("argmax")
    argmin = _reduction("argmin")
    max = _reduction("max", np.maximum)
    mean = _reduction("mean")
    min = _reduction("min", np.minimum)
    prod = _reduction("prod", np.multiply)
    sum = _reduction("sum", np.add)

    argpartition = _forwarded("argpartition")
    argsort = _forwarded("argsort")
    choose = _forwarded("choose")
    cumprod = _forwarded("cumprod")
    cumsum = _forwarded("cumsum")
    diagonal = _forwarded("diagonal")
    ravel = _forwarded("ravel")
    repeat = _forwarded("repeat")
    round = _forwarded("round")
    searchsorted = _forwarded("searchsorted")
    squeeze = _forwarded("squeeze")
    std = _forwarded("std")
    swapaxes = _forwarded("swapaxes")
    take = _forwarded("take")
    trace = _forwarded("trace")
    var = _forwarded("var")

    byteswap = _on_host("byteswap")
    dump = _on_host("dump")
    dumps = _on_host("dumps")
    getfield = _on_host("getfield")
    setfield = _on_host("setfield")

    @property
    def mT(self) -> Array:
        """The view with the last two axes exchanged."""
        return ops.matrix_transpose(self)

    @property
    def real(self: Any) -> Array:
        """The real parts, as a view."""
        return ops.real(self)

    @real.setter
    def real(self: Any, value: Any) -> None:
        ops.real(self)[...] = value

    @property
    def imag(self: Any) -> Array:
        """The imaginary parts, as a view."""
        return ops.imag(self)

    @imag.setter
    def imag(self: Any, value: Any) -> None:
        ops.attributes.set_imag(self, value)

    @property
    def flat(self: Any) -> ops.attributes.FlatIterator:
        """The elements in C order, to iterate over, index or assign to."""
        return ops.attributes.FlatIterator(self)

    @flat.setter
    def flat(self: Any, value: Any) -> None:
        self.flat[:] = value

    @property
    def strides(self: Any) -> tuple[int, ...]:
        """The step along each axis in bytes, as NumPy would have it. Kernels may store the elements otherwise."""
        return ops.attributes.strides_of(self)

    @property
    def base(self: Any) -> Array | None:
        """The array that this one is a view of, or None."""
        return ops.attributes.base_of(self)

    @property
    def flags(self: Any) -> ops.attributes.Flags:
        """Whether the array is contiguous, owns its memory, and may be written to."""
        return ops.attributes.Flags(self)

    def setflags(self: Any, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
        """Forbid or allow writes through this array. It is always aligned, and never a copy to be written back."""
        if uic:
            raise ArgumentError("setflags: cannot set WRITEBACKIFCOPY")
        if write is not None:
            self.flags.writeable = write

    def item(self: Any, *position: Any) -> Any:
        """The only element, or the one at a flat position or at coordinates, as a Python number."""
        host = self._host if self._stamp is self._cell.host else ops.host_of(self)
        try:
            return host.item(*position)
        except (IndexError, TypeError, ValueError) as error:
            raise translated(error, f"item of an array of shape {self.shape}") from None

    def tolist(self: Any) -> Any:
        """The elements as nested lists of Python numbers."""
        return ops.host_of(self).tolist()

    def tobytes(self: Any, order: Any = "C") -> bytes:
        """The bytes of the elements."""
        return np.asarray(ops.host_of(self)).tobytes(order)

    def tofile(self: Any, fid: Any, sep: str = "", format: str = "%s") -> None:
        """Write the elements to a file, as raw bytes or as text between separators."""
        numpy_writers.tofile(np.asarray(ops.host_of(self)), fid, sep, format)

    def copy(self: Any, order: str = "C") -> Array:
        """A copy. It costs nothing until one of the two is written to."""
        return _COPY.call((self,), {}) if order == "C" else ops.astype(self, self.dtype, order)

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Array:
        """The elements as another dtype."""
        if order == "K" and casting == "unsafe" and copy is True and dtype is not None:
            return _ASTYPE.call((self, dtype), {})  # type: ignore[no-any-return]
        return ops.astype(self, dtype, order, casting, copy=copy)

    def view(self: Any, dtype: Any = None, type: Any = None, *_: Any) -> Array:
        """Another view of the same memory, with its bytes read as `dtype`, or as an array of another class."""
        pytorch_habits.check_view(dtype, type, _)
        result: Array = ops.attributes.view(self, dtype, type)
        return result

    def resize(self: Any, *shape: Any, refcheck: bool = True) -> None:
        """Change the shape in place, dropping elements or adding zeros at the end."""
        ops.attributes.resize(self, _one_or_many(shape) if shape else self.shape, refcheck)

    def reshape(self: Any, *shape: Any, order: str = "C", copy: bool | None = None) -> Array:
        """`ndfuse.reshape`, with the shape as one argument or several."""
        if order == "C" and copy is None:
            return ops.reshape(self, _one_or_many(shape))
        return ops.reshape(self, _one_or_many(shape), order, copy=copy)

    def flatten(self: Any, order: str = "C", *_: Any, **__: Any) -> Array:
        """A copy with one axis."""
        if order != "C" or _ or __:
            pytorch_habits.check_flatten(order, _, __)
        return _FLATTEN.call((self,), {}) if order == "C" else _flattened(self, order)

    def transpose(self: Any, *axes: Any) -> Array:
        """`ndfuse.transpose`, with the axes as one argument or several."""
        try:
            return ops.transpose(self, _one_or_many(axes)) if axes else self.T
        except ValueError as error:
            pytorch_habits.explain_transpose(error, axes, self.ndim)
            raise

    def conjugate(self: Any) -> Array:
        """The complex conjugates. A real array is its own."""
        result: Array = ops.conjugate(self) if self.dtype.kind == "c" else self
        return result

    conj = conjugate

    def dot(self: Any, b: Any, out: Any = None) -> Array:
        """`ndfuse.dot` of this array and another."""
        return ops.dot(self, b) if out is None else ops.dot(self, b, out)

    def clip(self, min: Any = None, max: Any = None, *args: Any, **kwargs: Any) -> Array:
        """`ndfuse.clip` of this array."""
        return ops.clip(self, min, max, *args, **kwargs)

    def nonzero(self) -> tuple[Array, ...]:
        """`ndfuse.nonzero` of this array."""
        return ops.nonzero(self)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Array:
        """The slices along an axis for which a condition holds."""
        return ops.compress(condition, self, axis, out)

    def fill(self: Any, value: Any) -> None:
        """Set every element to one value."""
        ops.attributes.fill(self, value)

    def put(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
        """Set the elements at flat positions."""
        ops.put(self, indices, values, mode)

    def sort(self: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort along an axis, in place."""
        self[...] = ops.sort(self, axis, *args, **kwargs)

    def partition(self: Any, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partition along an axis, in place."""
        self[...] = ops.partition(self, kth, axis, *args, **kwargs)

    def to_device(self: Any, device: Any, /, *, stream: Any = None, copy: bool = False) -> Array:
        """The array on a device: itself if it is there already, unless `copy` is true."""
        if stream is not None:
            raise ArgumentError(f"to_device: stream must be None, not {stream!r}")
        return ops.astype(self, self.dtype, copy=copy, device=device)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """The `ndfuse` module, which implements this version of the Array API and the earlier ones."""
        if api_version is not None and api_version not in ops.inspection.API_VERSIONS:
            raise ArgumentError(
                f"Array API version {api_version!r} is not one of {', '.join(ops.inspection.API_VERSIONS)}"
            )
        return sys.modules["ndfuse"]
