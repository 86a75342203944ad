"""How Python and other libraries read an array."""

from __future__ import annotations

import dis
import sys
from collections.abc import Collection
from contextlib import AbstractContextManager
from types import FrameType
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import callers
from ndfuse._array.state import SCALARS
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, HostArray
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._ir.threads import JOINABLE

if TYPE_CHECKING:
    from ndfuse._array.array import Array

_FORMATTING = frozenset(
    bytes((step.opcode, step.arg or 0)) for step in dis.Bytecode("a %= b % c") if step.opname == "BINARY_OP"
)


def truth(x: Any) -> bool:
    if x.size != 1:
        raise ArgumentError(f"the truth value of an array of shape {x.shape} is ambiguous; use .any(), .all() or .size")
    return bool(ops.host_of(x))


def only_element(x: Any, call: str) -> Any:
    """The value of a 0-d array as a Python number."""
    if call == "index" and not dtypes.is_integer(x.dtype):
        raise DTypeError(f"only integer arrays can be used as an index, and this one is {x.dtype}")
    if x.shape:
        raise DTypeError(
            f"{call}: only 0-d arrays can be converted to Python scalars, and this one has shape {x.shape}"
        )
    if dtypes.is_complex(x.dtype) and call != "complex":
        raise DTypeError(f"{call}: cannot convert {x.dtype} to a real number; use .real or abs()")
    if call in ("int", "index") or (call == "float" and JOINABLE and _is_formatting(sys._getframe(1))):
        return ops.host_of(x).item()
    return ops.number_of(x)


def _is_formatting(caller: FrameType) -> bool:
    """Whether a frame is in the middle of `text % values`. It asks for floats only to print them."""
    if caller.f_globals.get("__name__") == "ndfuse._array.operators" and caller.f_back:  # it has none when compiled
        caller = caller.f_back
    return caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _FORMATTING


class Protocols:
    __slots__ = ()

    __array_priority__ = 100.0

    @property
    def __pandas_priority__(self) -> int:
        """Above a DataFrame's, so that pandas leaves `table + x` to us: it would take `x` for a list, or for a scalar.

        Its in-place operators call the plain ones, and fail if those decline.
        """
        return 0 if callers.is_pandas_operating_in_place(self) else 5000

    def __complex__(self) -> complex:
        return complex(only_element(self, "complex"))

    def __repr__(self: Any) -> str:
        return ops.array_description(self)

    def __str__(self: Any) -> str:
        return ops.array_text(self)

    def __format__(self: Any, specification: str) -> str:
        return ops.array_formatted(self, specification)

    def __copy__(self: Any) -> Array:
        return ops.astype(self, self.dtype)  # unlike `copy`, it leaves a scalar a scalar

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Array:
        base = ops.ties.tied_base(self)
        return self.__copy__() if base is None else ops.ties.tied_copy(self, base, memo)

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        base = ops.ties.tied_base(self)
        return ops.pickled_form(self, int(protocol)) if base is None else ops.ties.tied_form(self, base)

    def __array_function__(
        self, function: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return ops.dispatch_function(function, types, args, kwargs)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if dtype is not None and dtype != self.dtype:
            if copy is False:
                raise ArgumentError(f"cannot convert {self.dtype} to {np.dtype(dtype)} without a copy")
            if self.dtype.kind == "b":
                callers.refuse_mask_as_positions(np.dtype(dtype))
            copy = True
        elif copy is None:
            copy = callers.pandas_expects_a_copy()
        if copy:
            return ops.exchange.numpy_copy(self, dtype)
        host = ops.exchange.as_numpy(self)
        if dtype is not None and callers.fortran_may_overwrite_unasked():
            host.flags.aligned = False  # so f2py copies it, while the writes of other readers still arrive
        return host

    if not TYPE_CHECKING:
        __class__ = property(callers.class_for_isinstance)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """A NumPy result as one of our arrays, if we have its dtype."""
        if array.dtype in dtypes.CANONICAL:
            array = ops.asarray(array)
        return array[()] if return_scalar and not array.ndim else array

    def __bytes__(self: Any) -> bytes:
        """The bytes of the elements, except that one integer is a count of zeros, as it is in NumPy."""
        return bytes(int(self)) if not self.shape and dtypes.is_integer(self.dtype) else bytes(self.tobytes())

    # pandas tells its kinds of array by this. It opens this kind with `to_numpy`, and takes booleans in it for a mask.
    _typ = "npy_extension"

    @property
    def __array_struct__(self) -> Any:
        """NumPy asks for this, then `__array_interface__`, then `__array__`, and we steer it to the last.

        Only that says whether it wants a copy, and hands on our own ndarray, which we may have to make read-only.
        """
        callers.note_conversion(self)
        raise AttributeError("__array_struct__")

    @property
    def __array_interface__(self: Any) -> dict[str, Any]:
        """For Pillow. The data is a buffer that owns a snapshot, since nothing would keep a bare address alive.

        Pillow calls `tobytes` only if the strides are spelt out.
        """
        if callers.is_in_conversion(self) or self.dtype == BFLOAT16:
            raise AttributeError("__array_interface__")
        host = np.asarray(ops.snapshot(self), order="C")
        return {**host.__array_interface__, "data": host.data.toreadonly(), "strides": host.strides}

    def to_numpy(self) -> Any:
        """`np.asarray(x)`, or NumPy's scalar for one of ours.

        pandas and Matplotlib look for a method of this name.
        """
        host = self.__array__(copy=callers.pandas_expects_a_copy() or None)
        return host[()] if type(self) in SCALARS else host

    def __dlpack__(
        self: Any,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        forwards = callers.may_abort_on_negative_strides()
        return ops.to_dlpack(self, copy, forwards, stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self: Any) -> tuple[int, int]:
        return ops.device_exchange.dlpack_device(self)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        """Only an array on a CUDA device has this. Its memory is shared from now on."""
        return ops.device_exchange.cuda_interface(self)

    def data_ptr(self: Any) -> int:
        """The address of the first element, good while the array lives. The memory is shared from now on."""
        return ops.address_of(self)

    @property
    def data(self: Any) -> memoryview:
        """The buffer of `np.asarray(x)`."""
        if self.dtype == BFLOAT16:
            raise AttributeError("a buffer cannot describe bfloat16; take one of x.view(nf.int16)")
        return ops.exchange.as_numpy(self).data

    @property
    def ctypes(self: Any) -> Any:
        """NumPy's helper for passing the memory to C. The memory is shared from now on."""
        return ops.share(self, for_good=True).ctypes

    def numpy(self: Any) -> AbstractContextManager[HostArray]:
        """Use as `with x.numpy() as a:` to read and write through NumPy. The memory is shared while `a` lives.

        From a GPU, `a` is a copy, which is written back when the block ends.
        """
        return ops.lent_to_numpy(self)
