"""The gate, which every operator, ufunc and public function passes. It picks one of three ways for a call to run.

1. A small call that is not hot runs at once in NumPy, and builds no node. So does a middling one whose size is passing,
   or that could not be remembered.
2. A call that is remembered becomes one node.
3. Any other runs the function's own Python, which is also where every error gets its message.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array import typecheck
from ndfuse._array.cell import ALONE
from ndfuse._array.direct_calls import Direct
from ndfuse._array.floats import EXACT_OPERATIONS, TRUTHS, of_floats
from ndfuse._array.heat import HEAT, MAX_SCALAR_RUN
from ndfuse._array.lengths import LENGTHS, MIDDLING
from ndfuse._array.outcomes import first_array
from ndfuse._array.state import (
    CLASS_FOR,
    CLASSES,
    EMPTY,
    NDARRAY,
    OUR_CLASSES,
    ArrayState,
    alone_with,
    is_writeable,
    own_cell,
    peek,
    shape_of,
    size_of,
    strong_value,
)
from ndfuse._array.tape import COMPLEX, CONSTANTS, MAX_ITEMS, NO_OPERAND, NUMBERS, Remembered
from ndfuse._core import host_loops, intrinsics
from ndfuse._core.devices import ACCELERATORS, CPU
from ndfuse._core.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType
from ndfuse._core.errors import REFUSALS
from ndfuse._core.mode import Mode, current_mode
from ndfuse._ir.node import ABSTRACT
from ndfuse._ir.primitives.sources import ALIAS
from ndfuse._ir.threads import JOINABLE, join
from ndfuse._ir.unreached import UNREACHED
from ndfuse._runtime.budget import is_main_thread

if TYPE_CHECKING:
    from ndfuse._array.array import Array

_FOREIGN = -1.0  # the size of an argument that only the function itself can judge
_MAX_NESTING = 4
MAX_FUSED_INNER = 4  # terms of a product that are written out as elementwise work
_MATRIX_ALLOWANCE = 16.0  # BLAS reads such a matrix in 100 µs, and a call that is not remembered takes 300
_NOWHERE = 1 << 30
_UFUNC, _POWER, _SQUARE = np.ufunc, operator.pow, np.square
_NO_KEYWORDS: dict[str, Any] = {}
_TRUE, _FALSE = np.True_, np.False_


def _context(action: Any) -> Context:
    """NumPy keeps its error state in a context variable. Entering a context costs a fifth of `np.errstate`."""
    context = Context()
    context.run(np.seterr, all=action)
    return context


# One thread at a time may be in a context, so the others take copies. Scalars' arithmetic lets no other thread run.
_SILENT, _STRICT = _context("ignore"), _context("raise")
_run_on_main, _run_on_scalars = _SILENT.copy().run, _SILENT.copy().run


def numpy_runner(mode: Mode, is_main: bool) -> Any:
    """What calls NumPy with its warnings off. While errors are reported it raises, and the function reports them."""
    if mode.is_strict:
        return _STRICT.copy().run
    return _run_on_main if is_main else _SILENT.copy().run


def is_small(size: float) -> bool:
    mode = current_mode()
    return mode.is_small(size)


def small_host(x: Any) -> Any:
    """The value of a small array if it should be had now, and otherwise None.

    A small view of a large pending array evaluates it: loops over rows and elements then run at NumPy's pace. A small
    result of large work stays pending for a while, since what follows may fuse with that work.
    """
    array, mode = x, current_mode()
    return None if size_of(array) >= mode.eager_below else _host_now(array, mode)


def _host_now(array: Any, mode: Mode) -> Any:
    if array._stamp is array._cell.host:
        return strong_value(array)
    node = array._cell.node
    if array.dtype is BFLOAT16:
        return None
    if node is not None:
        if node.device is not CPU or node.depth >= ABSTRACT or (node.primitive is ALIAS and node in UNREACHED):
            return None
        if JOINABLE and join((node,)):
            return None
        is_followed_up = node.small_steps <= MAX_SCALAR_RUN and node.size < mode.eager_below <= node.largest
        if is_followed_up and mode.lazy:
            return None
    return peek(array)


def is_on_host(x: ArrayState, may_evaluate: bool) -> bool:
    """Whether `x._value` is the array's value, after bringing it up to date if that is allowed and simple."""
    cell = x._cell
    if x._stamp is not cell.host:
        node = cell.node
        if JOINABLE or cell.exports is not None or cell is ALONE or (node is None and cell.host is None):
            return False
        if node is not None and (node.device is not CPU or node.depth >= ABSTRACT):
            return False
        if node is None or node.data is not None or may_evaluate:
            peek(x)
    return x._stamp is x._cell.host


def is_passing(operands: Any, size: float, mode: Mode) -> bool:
    """Whether a call that is not small should run at once too. If so its operands are now on the host."""
    return is_main_thread() and LENGTHS.is_passing(size, mode.eager_below) and _brought_to_host(operands, mode)


def _brought_to_host(values: Any, mode: Mode) -> bool:
    """What follows from larger work is left pending, to fuse with that."""
    for value in values:
        if (type(value) is tuple or type(value) is list) and not _brought_to_host(value, mode):
            return False
        x = typecheck.as_array(value, ArrayState)
        if x is not None and x._stamp is not x._cell.host:
            node = x._cell.node
            if node is not None and node.data is None and node.largest >= MIDDLING * mode.eager_below:
                return False
            if _host_now(x, mode) is None:
                return False
    return True


def view_of_host(x: ArrayState, host: Any, part: Any, mode: Mode) -> Array | None:
    """An array for a view of `host`, which is the value of `x`."""
    if x._size < 0:  # a subclass
        return None
    result = alone_with(part)
    result._cell = own_cell(x) if x._cell is ALONE else x._cell
    result._stamp = x._stamp
    if x._value is not host:  # another thread has moved the array, and the stamp is not that of `part`
        return None
    if mode.scope is not None:
        mode.scope.enrol(result)
    return result  # type: ignore[no-any-return]


def operand_size(value: Any) -> float:
    """The elements of an operand. It is 0 for a number, and for no array."""
    x = typecheck.as_array(value, ArrayState)
    if x is not None:
        return x._size
    kind = type(value)
    if kind is float or kind is int or value is NO_OPERAND or kind in NUMBERS:
        return 0.0
    if kind is NDARRAY and value.dtype.type in CLASS_FOR and value.dtype.isnative:
        return intrinsics.array_size(value) or EMPTY
    return _FOREIGN


def operand_host(value: Any) -> Any:
    """What NumPy takes in place of a small operand, or None."""
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return value
    return strong_value(x) if x._stamp is x._cell.host else small_host(x)


def recordable(value: Any, mode: Mode) -> Any:
    """An operand, with the copy that any recorded call must make in place of one of NumPy's arrays.

    A call that is not known yet copies again, so a large array is left to the function, whose Python costs less.
    """
    is_copied = type(value) is NDARRAY and mode.is_small(intrinsics.array_size(value) / MIDDLING)
    return _adopted(value.copy("K"), mode) if is_copied and _is_held(value.dtype) else value


def _adopted(value: Any, mode: Mode) -> Any:
    result = alone_with(value)
    if mode.scope is not None:
        mode.scope.enrol(result)
    return result


def _operand_shape(x: Any) -> tuple[int, ...]:
    return shape_of(x) if isinstance(x, ArrayState) else x.shape


def _broadcast_size(a: Any, b: Any) -> float:
    x, y = typecheck.as_array(a, ArrayState), typecheck.as_array(b, ArrayState)
    if x is not None and y is not None:
        if x._form is not None and y._form is not None and x._form.shape is y._form.shape:
            return x._size
        if x._form is None and y._form is None and type(x._value) is NDARRAY and type(y._value) is NDARRAY:
            if intrinsics.have_one_shape(x._value, y._value):
                return x._size
    first, second = _operand_shape(a), _operand_shape(b)
    if first == second:
        return operand_size(a)
    size = 1.0
    for k in range(1, max(len(first), len(second)) + 1):
        size *= max(first[-k] if k <= len(first) else 1, second[-k] if k <= len(second) else 1)
    return size


def product_size(a: Any, b: Any) -> float:
    """The elements of a product of two matrices, if it has so few terms that it is better fused than stored."""
    if not (isinstance(a, (ArrayState, NDARRAY)) and isinstance(b, (ArrayState, NDARRAY))):
        return 0.0
    first, second = _operand_shape(a), _operand_shape(b)
    return float(first[0] * second[1]) if len(first) == 2 == len(second) and first[1] <= MAX_FUSED_INNER else 0.0


def _allowance(a: Any, b: Any) -> float:
    """How many times the usual size the operands of a product may have, and still be small.

    A stored matrix times a stored vector has little to fuse with, and BLAS does it sooner than a new call is recorded.
    """
    if type(a) not in OUR_CLASSES or type(b) not in OUR_CLASSES:
        return 1.0
    if len(shape_of(a)) * len(shape_of(b)) != 2 or JOINABLE or current_mode().recorders:
        return 1.0
    if not is_on_host(a, False) or not is_on_host(b, False):
        return 1.0
    return _MATRIX_ALLOWANCE if a.dtype is b.dtype and a.dtype.char in "fdFD" else 1.0


class Gated(Remembered):
    """A function at the gate. NumPy's `reference` takes the same arguments, and gives new arrays.

    `result_size` says how large a result two small operands make, if that can be more than the larger. One that
    `takes_shape` has its result's shape as its first argument. `ufunc` is the reference as a plain ufunc, if it is one.
    Its commonest calls may have a `direct` way too.
    A function that gives a view has a `viewer` in its place, which takes that view of NumPy's array or declines.
    Where NumPy gives the array itself, so do we. A function that `reads` values, as to check indexes, is never
    remembered, and its Python takes longer than NumPy takes for a middling call.
    """

    __slots__ = (
        "code",
        "direct",
        "dtype_position",
        "exact",
        "out_position",
        "reads",
        "reference",
        "result_size",
        "takes_shape",
        "ufunc",
        "viewer",
    )

    def __init__(
        self,
        name: str,
        general: Callable[..., Any],
        reference: Callable[..., Any] | None,
        number_dtypes: Callable[[Sequence[Any]], Sequence[DType]] | None = None,
        writes: bool = False,
    ) -> None:
        Remembered.__init__(self, general, number_dtypes, writes)
        self.code, self.reference = crc32(name.encode()), reference
        self.gives_new_arrays = reference is not None
        self.viewer: Callable[..., Any] | None = None
        self.result_size: Callable[[Any, Any], float] | None = None
        self.out_position = self.dtype_position = _NOWHERE
        self.exact: int = EXACT_OPERATIONS.get(name, 0)
        is_plain_ufunc = type(reference) is _UFUNC and reference.signature is None and reference.nout == 1
        self.ufunc: Any = reference if is_plain_ufunc else None
        self.direct: Direct | None = None
        self.takes_shape = self.reads = False

    def elementwise(self, a: Any, b: Any) -> Any:
        """The result for one or two operands, or None if the function itself must run."""
        mode = current_mode()
        if self.exact and mode.eager_below > 1:
            result = of_floats(self.exact, a, a if b is NO_OPERAND else b, mode)
            if result is not None:
                return result
        first, second = operand_size(a), operand_size(b)
        if first < 0 or second < 0:
            return None
        limit, size = mode.eager_below, max(first, second)
        if size == 0:
            return self._of_numbers(a, b, mode) if limit > 1 else None
        if size < limit <= first * second:
            size = _broadcast_size(a, b) if self.result_size is None else max(size, self.result_size(a, b))
        elif self.result_size is not None and limit <= size < _MATRIX_ALLOWANCE * limit:
            size /= _allowance(a, b)
        is_main = is_main_thread()
        if size < limit or self._is_passing(a, b, size, mode):
            if size < limit and is_main and self.defers(size, mode):
                result = self.recall_pair(a, b, mode, True)
                if result is not None:
                    HEAT.is_recording = True
                    return result
            x, y = raw_host(a), raw_host(b)
            if x is not None and y is not None:
                if is_main:
                    HEAT.is_recording = False
                try:
                    value = self.by_inner_loop(a, b, x, y, None, mode)
                    if value is None:
                        value = self._by_numpy(a, b, numpy_runner(mode, is_main))
                        value = value[()] if size <= 1 and not value.ndim else value
                    return _adopted(value, mode)
                except REFUSALS:
                    return None
        if is_main:
            HEAT.is_recording = True
        if self.result_size is not None:  # a product's Python may read NumPy's matrix where it lies
            return self.recall_pair(a, b, mode, False)
        return self.recall_pair(recordable(a, mode), recordable(b, mode), mode, False)

    def elementwise_into(self, out: Any, a: Any, b: Any) -> Any:
        result = None if current_mode().is_strict else self.elementwise(a, b)
        return None if result is None else stored_in(out, result)

    def _is_passing(self, a: Any, b: Any, size: float, mode: Mode) -> bool:
        if self.result_size is not None or not mode.eager_below:
            return False
        return is_passing((a, b), _broadcast_size(a, b) if min(operand_size(a), operand_size(b)) > 1 else size, mode)

    def by_inner_loop(self, a: Any, b: Any, x: Any, y: Any, out: Any, mode: Mode) -> Any:
        """The value for operands whose `raw_host` are `x` and `y`, or None if it takes a call of NumPy."""
        if mode.is_strict:
            return None
        if self.ufunc is not None:
            is_double = (type(x) is float and x is not a) or (type(y) is float and y is not b)
            return host_loops.run_ufunc(self.ufunc, x, y, out, is_double)
        if self.reference is _POWER and type(y) is int and y == 2 and type(x) is NDARRAY:  # as NumPy's operator does
            return host_loops.run_ufunc(_SQUARE, x, None, out, False)
        return None if self.direct is None else self.direct.value((x, y), _NO_KEYWORDS)

    def _by_numpy(self, a: Any, b: Any, run: Any) -> Any:
        if b is NO_OPERAND:
            return run(self.reference, operand_host(a))
        return run(self.reference, operand_host(a), operand_host(b))

    def defers(self, size: float, mode: Mode) -> bool:
        if not mode.lazy:
            return False
        return HEAT.is_on and HEAT.is_hot(self.code, size, mode.eager_below) if size > 1 else HEAT.defers_scalars()

    def _of_numbers(self, a: Any, b: Any, mode: Mode) -> Any:
        try:
            value = self.by_inner_loop(a, b, raw_host(a), raw_host(b), None, mode)
            if value is None:
                value = self._by_numpy(a, b, numpy_runner(mode, False) if mode.is_strict else _run_on_scalars)
        except REFUSALS:
            return None
        if value is _TRUE or value is _FALSE:
            return TRUTHS[1] if value is _TRUE else TRUTHS[0]
        if type(value) is complex:  # Python's own operator takes a float64 for a float
            value = np.complex128(value)
        if type(value) is float or (type(value) is not NDARRAY and type(value) in CLASS_FOR):
            return alone_with(value)
        return None  # NumPy takes an integer beyond 64 bits as an object, and gives one back

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result for any arguments."""
        mode = current_mode()
        if self.viewer is not None and not HEAT.is_recording:
            result = self._view_at_once(args, kwargs, mode)
            if result is not None:
                return result
        size = _FOREIGN if mode.is_strict or (kwargs and "device" in kwargs) else _largest(args, 0)
        if kwargs and size >= 0:
            size = _joined(size, _largest(tuple(kwargs.values()), 0))
        if self.takes_shape:
            size = _joined(size, _elements_of(args[0]) if args else _FOREIGN)
        if size < 0:
            return self.general(*args, **kwargs)
        limit, is_main, result = mode.eager_below, is_main_thread(), None
        if size < limit <= size * size and self.result_size is not None and len(args) > 1:
            size = max(size, self.result_size(args[0], args[1]))
        elif self.result_size is not None and limit <= size < _MATRIX_ALLOWANCE * limit and len(args) > 1:
            size /= _allowance(args[0], args[1])
        is_recorded = size >= limit
        if size < limit:
            if size > 0 and is_main and not self.takes_shape and self.defers(size, mode):
                result = self.recall(args, kwargs, mode, True)
                is_recorded = result is not None
            if result is None and self.reference is not None:
                result = self._at_once(args, kwargs, mode, is_main)
                is_recorded = result is None
            elif result is None and size > 0:  # its Python would record the steps one by one
                is_recorded = _follows_large_work(args, mode)
        elif self.reference is not None and self.result_size is None and self._is_middling(args, kwargs, size, mode):
            result = self._at_once(args, kwargs, mode, is_main)
            is_recorded = result is None
        if is_main and size > 0 and self.gives_arrays and not self.takes_shape:
            HEAT.is_recording = is_recorded
        if result is None and is_recorded:
            result = self.recall(args, kwargs, mode, False)
            # Such a function reads its operands, as `inv` must to raise, so there is nothing for them to wait for.
            may_wait = not self.is_refused or size >= limit or self.reference is None or not is_main or mode.recorders
            if result is None and not may_wait and _evaluate_all(args):
                result = self._at_once(args, kwargs, mode, is_main)
        if result is None and self.viewer is not None:
            result = self._view_at_once(args, kwargs, mode)
        if result is None:
            path = HEAT.path
            result = self.general(*args, **kwargs)
            if is_main:  # what follows must find the same path when this call is remembered, and makes none itself
                HEAT.path = path
        if not self.gives_arrays and (first := first_array(result)) is not None:
            cells = [x._cell for x in args if isinstance(x, ArrayState)]
            self.gives_arrays, self.gives_new_arrays = True, first._cell is ALONE or first._cell not in cells
        return result

    def _is_middling(self, args: tuple[Any, ...], kwargs: dict[str, Any], size: float, mode: Mode) -> bool:
        """`is_passing`, for any call."""
        if not self.reads:
            return is_passing(args, size, mode)
        return mode.is_small(size / MIDDLING) and _brought_to_host((*args, *kwargs.values()), mode)

    def _view_at_once(self, args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode) -> Any:
        """The view of an evaluated array's memory, with no layout worked out, or else None."""
        if not args or type(args[0]) is not CLASSES.array or not mode.eager_below:
            return None
        x, viewer = args[0], self.viewer
        host = x._value
        if x._stamp is not x._cell.host or type(host) is not NDARRAY or viewer is None:
            return None
        try:
            part = viewer(host) if len(args) == 1 and not kwargs else viewer(host, *args[1:], **kwargs)
        except REFUSALS:
            return None
        return x if part is host else view_of_host(x, host, part, mode) if type(part) is NDARRAY else None

    def _at_once(self, args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode, is_main: bool) -> Any:
        if kwargs and kwargs.get("out") is not None:
            others = kwargs.copy()
            out = others.pop("out")
            is_plain = self.out_position != _NOWHERE and len(args) <= self.out_position and "dtype" not in others
            return stored_in(out, self._at_once(args, others, mode, is_main)) if is_plain else None
        if len(args) > self.out_position:
            return None
        if self.direct is not None:
            value = self.direct.value(args, kwargs)
            if value is not None:
                return _adopted(value, mode)
        hosts: list[Any] = []
        operands = _to_numpy(args, hosts)
        options = _options_to_numpy(kwargs, hosts) if kwargs else kwargs
        if operands is None or options is None:
            return None
        has_dtype = len(args) > self.dtype_position or (kwargs and kwargs.get("dtype") is not None)
        if has_dtype and _holds_complex(operands):
            return None  # NumPy warns if the dtype drops the imaginary parts
        run = numpy_runner(mode, is_main)
        try:
            if kwargs:
                return _from_numpy(run(self.reference, *operands, **options), hosts, mode)
            if len(args) == 1:
                return _from_numpy(run(self.reference, operands[0]), hosts, mode)
            if len(args) == 2:
                return _from_numpy(run(self.reference, operands[0], operands[1]), hosts, mode)
            return _from_numpy(run(self.reference, *operands), hosts, mode)
        except REFUSALS:
            return None


def raw_host(value: Any) -> Any:
    """`operand_host`, except that a float64 scalar may give a Python float."""
    x = typecheck.as_array(value, ArrayState)
    if x is None:
        return value
    return x._value if x._stamp is x._cell.host else small_host(x)


def stored_in(out: Any, result: Any) -> Any:
    """`out` with a result's elements, if it takes no cast, broadcast or error to put them there. Otherwise None."""
    if type(out) is not CLASSES.array or type(result) is not CLASSES.array or ACCELERATORS:
        return None
    if out.dtype is not result.dtype or shape_of(out) != shape_of(result) or not is_writeable(out):
        return None
    out[...] = result
    return out


def small_result(size: float, reference: Callable[..., Any], *args: Any, **kwargs: Any) -> Array | None:
    """The new array that NumPy makes, for a function that must first work out its `size`. None if it is large.

    That leaves the call to the function itself, which also has the better message for whatever NumPy refuses.
    """
    mode, hosts = current_mode(), list[Any]()
    operands = _to_numpy(args, hosts) if mode.is_small(size) else None
    if operands is None:
        return None
    try:
        result: Array = _from_numpy(_SILENT.copy().run(reference, *operands, **kwargs), hosts, mode)
    except REFUSALS:
        return None
    return result


def _elements_of(shape: Any) -> float:
    if type(shape) is int:
        return float(shape) if 0 <= shape < _NOWHERE else _FOREIGN
    if type(shape) is not tuple:
        return _FOREIGN
    size = 1.0
    for extent in shape:
        if type(extent) is not int or not 0 <= extent < _NOWHERE:
            return _FOREIGN
        size *= extent
    return size


def _follows_large_work(args: tuple[Any, ...], mode: Mode) -> bool:
    """Whether the first argument is one that `small_host` leaves pending."""
    if not args or not isinstance(args[0], ArrayState):
        return False
    x = args[0]
    node = x._cell.node
    return node is not None and node.small_steps <= MAX_SCALAR_RUN and mode.eager_below <= node.largest and mode.lazy


def _evaluate_all(args: tuple[Any, ...]) -> bool:
    """Whether the arrays among some arguments are now on the host."""
    for value in args:
        x = typecheck.as_array(value, ArrayState)
        if x is not None and not is_on_host(x, True):
            return False
    return True


def _joined(first: float, second: float) -> float:
    return _FOREIGN if first < 0 or second < 0 else max(first, second)


def _largest(values: Any, nesting: int) -> float:
    """The elements of the largest array among some arguments."""
    largest = 0.0
    for value in values:
        kind = type(value)
        if kind is float or kind is int:
            continue
        if kind is tuple or kind is list:
            size = _largest(value, nesting + 1) if nesting < _MAX_NESTING else _FOREIGN
            size = _joined(size, float(len(value)) if len(value) > MAX_ITEMS else 0.0)
        elif kind is range:
            size = len(value)
        else:
            size = 0.0 if value is None else operand_size(value)
            if size < 0 and kind in CONSTANTS:
                size = 0.0
        if size < 0:
            return _FOREIGN
        largest = max(largest, size)
    return largest


def _to_numpy(values: Any, hosts: list[Any]) -> Any:
    """The arguments with NumPy's arrays in place of ours, which are added to `hosts`, or None."""
    converted = []
    for value in values:
        kind = type(value)
        if kind is tuple or kind is list:
            value = _to_numpy(value, hosts) if value else None
            if value is None:
                return None
            value = kind(value)
        elif kind is NDARRAY or isinstance(value, ArrayState):
            value = None if operand_size(value) == EMPTY else operand_host(value)  # NumPy warns about empty arrays
            if value is None:
                return None
            hosts.append(value)
        elif kind is range and not value:
            return None
        converted.append(value)
    return converted


def _options_to_numpy(options: dict[str, Any], hosts: list[Any]) -> Any:
    count = len(hosts)
    values = _to_numpy(options.values(), hosts)
    if values is None:
        return None
    return options if len(hosts) == count else dict(zip(options, values, strict=True))


def _holds_complex(values: Any) -> bool:
    for value in values:
        kind = type(value)
        if kind is NDARRAY:
            kind = intrinsics.array_dtype(value).type
        if kind in COMPLEX or ((kind is list or kind is tuple) and _holds_complex(value)):
            return True
    return False


def _is_held(dtype: Any) -> bool:
    """Whether our arrays can have this dtype. One with fields laid over a number has that number's `type`."""
    return dtype.type in CLASS_FOR and dtype.isnative and dtype.names is None


def _from_numpy(result: Any, hosts: list[Any], mode: Mode) -> Any:
    kind = type(result)
    if kind is NDARRAY:
        dtype, is_new = intrinsics.array_dtype(result), True
        for x in hosts:
            is_new = is_new and x is not result
        is_ours = dtype is FLOAT64 or dtype is FLOAT32 or _is_held(dtype)
        if is_new and is_ours and intrinsics.is_own_and_dense(result):
            return _adopted(result, mode)
        if not dtype.isnative:
            raise TypeError("our arrays cannot keep a swapped byte order")
        if is_new and result.base is None:
            return ops.from_host(result)
        return _adopted(result.copy("K"), mode) if is_ours else ops.from_host(result.copy("K"))
    if kind in CLASS_FOR:
        return _adopted(result, mode)
    if isinstance(result, np.generic):
        return ops.from_host(result)
    if isinstance(result, (list, tuple)):
        return getattr(result, "_make", kind)([_from_numpy(item, hosts, mode) for item in result])
    return result


class GatedUfunc:
    """Its call takes a ufunc's operands and keywords. `_arity` is 0 if it always runs its Python."""

    __slots__ = ("_arity", "_gate")

    def __init__(self, gate: Gated, arity: int) -> None:
        self._gate, self._arity = gate, arity

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arity, result = self._arity, None
        if arity and len(args) == arity and not kwargs:
            result = self._gate.elementwise(args[0], args[1] if arity == 2 else NO_OPERAND)
        elif arity and len(args) + len(kwargs) == arity + 1 and ("out" in kwargs or not kwargs):
            out = kwargs["out"] if kwargs else args[arity]
            result = self._gate.elementwise_into(out, args[0], args[1] if arity == 2 else NO_OPERAND)
        return self._gate.general(*args, **kwargs) if result is None else result


class GatedFunction:
    """Its call is its gate's, with no Python between."""

    __slots__ = ("_gate",)

    def __init__(self, gate: Gated) -> None:
        self._gate = gate

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._gate.call(args, kwargs)
