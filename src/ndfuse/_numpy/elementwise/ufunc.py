"""`ufunc`: an elementwise function with NumPy's loops, keywords and errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import WRITING
from ndfuse._array.gate import Gated, GatedUfunc
from ndfuse._array.placement import call_on, other_device
from ndfuse._array.subclasses import Subclassed, call_keeping_class_of_scalars
from ndfuse._array.tape import NO_OPERAND
from ndfuse._core import dtypes, shapes
from ndfuse._core.devices import ACCELERATORS
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType
from ndfuse._core.errors import DTypeError, ForeignDTypeError
from ndfuse._core.foreign_arrays import INERT, can_share, has_own_rules
from ndfuse._core.mode import current_mode
from ndfuse._ir.bind import bind
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.comparison import WHERE
from ndfuse._numpy.calls.entry import F, entered
from ndfuse._numpy.calls.floating_errors import call_ufunc_reporting
from ndfuse._numpy.calls.host import call_on_host
from ndfuse._numpy.creation.conversion import asarray, astype, listed_as_array
from ndfuse._numpy.elementwise import ufunc_methods
from ndfuse._numpy.elementwise.broadcasting import (
    WEAK,
    Operand,
    as_promoted,
    check_cast,
    deliver,
    destination,
    elementwise,
    scalar_if_0d,
    typed,
    weak_or_array,
)
from ndfuse._numpy.reductions.folding import as_mask

Result = TypeVar("Result")
Prepare = Callable[..., Sequence[Operand]]

# A dtype equals the Python type that it is the default for, and that type's name, but promotes differently.
_WEAK_KEYS: dict[type, Any] = {kind: f"Python {kind.__name__}" for kind in WEAK}
_SEQUENCES = frozenset({list, tuple})
_DEFAULTS = {"out": None, "where": True, "dtype": None, "casting": "same_kind", "order": "K", "subok": True}


def _method(function: F) -> F:
    name = function.__name__
    return entered(function, lambda self, *args, **kwargs: getattr(self.model, name)(*args, **kwargs), f"ufunc.{name}")


class ufunc(GatedUfunc, Generic[Result]):
    """An elementwise function. It takes `out`, `where`, `dtype`, `casting` and `order`, as NumPy's do.

    `model` is the NumPy ufunc whose loops decide the dtypes. `apply` takes the operands, the loop and the order.
    `prepare` may check or replace the operands first. `combiner` is the primitive that folds as the function does.
    """

    __module__ = "ndfuse"

    reduce = _method(ufunc_methods.reduce)
    accumulate = _method(ufunc_methods.accumulate)
    reduceat = _method(ufunc_methods.reduceat)
    outer = _method(ufunc_methods.outer)
    at = _method(ufunc_methods.at)

    def __init__(
        self,
        model: np.ufunc,
        apply: Callable[[Sequence[Operand], Sequence[DType], str], Result],
        prepare: Prepare | None = None,
        combiner: Elementwise | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        self.__name__, self.__doc__ = model.__name__, f"`numpy.{model.__name__}`, fused with the work around it."
        self.nin, self.nout, self.nargs, self.identity = model.nin, model.nout, model.nargs, model.identity
        self.signature, self.types, self.ntypes = None, model.types, model.ntypes
        self.resolve_dtypes = model.resolve_dtypes
        self.model, self.combiner = model, combiner
        self._apply, self._prepare = apply, prepare
        # A small exponent is multiplied out, so its value is no mere data.
        number_dtypes = None if model in (np.power, np.float_power) else self._loop_of
        gate = Gated(model.__name__, self._call, reference or model, number_dtypes)
        GatedUfunc.__init__(self, gate, model.nin if model.nin <= 2 and model.nout == 1 else 0)
        self.__wrapped__ = self._call  # for its signature
        self._loops: dict[tuple[Any, ...], tuple[DType, ...]] = {}

    def __repr__(self) -> str:
        return f"<ndfuse.ufunc {self.__name__!r}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _call(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Result:
        if len(args) != self.nin:
            if not self.nin < len(args) <= self.nargs or out is not None:
                expected = f"{self.nin} operands and {self.nout} outputs at most"
                raise DTypeError(f"{self.__name__} takes {expected}, but got {len(args)} arguments")
            args, out = args[: self.nin], args[self.nin :] + (None,) * (self.nargs - len(args))
        if type(out) is tuple and len(out) == self.nout == 1 and type(out[0]) is Array:
            out = out[0]
        if (out is not None and type(out) is not Array) or where is not True:
            given = (*out, where) if type(out) is tuple else (out, where)
            if any(has_own_rules(type(x)) or (isinstance(x, np.ndarray) and not can_share(x)) for x in given):
                return self._on_host(args, out, where, dtype, casting, order, subok)
        if ACCELERATORS and (device := other_device((*args, out, where), {})):
            options = {"out": out, "where": where, "dtype": dtype, "casting": casting, "order": order}
            return cast(Result, call_on(device, self, *args, **options))
        is_plain = dtype is None and order == "K" and casting == "same_kind"
        result: Result | None = None
        if is_plain and self._arity:
            first, second = args[0], args[1] if self._arity == 2 else NO_OPERAND
            if type(first) in _SEQUENCES or type(second) in _SEQUENCES:
                result = self._gate.elementwise(listed_as_array(first), listed_as_array(second))
            elif out is not None or where is not True:
                result = self._gate.elementwise(first, second)
        if result is None:
            for x in args:
                if type(x) in INERT:
                    continue
                if has_own_rules(type(x)):
                    return self._on_host(args, out, where, dtype, casting, order, subok)
                if subok and isinstance(x, Subclassed):
                    options = {"out": out, "where": where, "dtype": dtype, "casting": casting, "order": order}
                    return cast(Result, call_keeping_class_of_scalars(x, self, *args, **options))
        if (result is None or out is not None) and current_mode().reported:
            options = {"where": where, "dtype": dtype, "casting": casting, "order": order}
            return cast(Result, call_ufunc_reporting(self, args, out, **options))
        if result is None:
            try:
                operands: Sequence[Operand] = [weak_or_array(x) for x in args]
                if self._prepare:
                    operands = self._prepare(*operands)
                loop = self.loop(operands, dtype, casting)
            except ForeignDTypeError:
                return self._on_host(args, out, where, dtype, casting, order, subok)
            if casting == "unsafe":
                for x, wanted in zip(operands, loop, strict=True):
                    dtypes.warn_of_cast(x.dtype if isinstance(x, Array) else np.dtype(x.__class__), wanted)
            result = self._apply(operands, loop, order)
        if out is not None or where is not True:
            result = self._deliver(result, out, where, casting)
        return result

    if TYPE_CHECKING:
        __call__ = _call

    def _on_host(self, args: tuple[Any, ...], *values: Any) -> Result:
        """NumPy's ufunc. It gets only the keywords that were given, since an override may take no others."""
        given = zip(_DEFAULTS.items(), values, strict=True)
        options = {name: value for (name, default), value in given if value is not default}
        out = options.get("out")
        targets = out if type(out) is tuple else (out,)
        return cast(Result, call_on_host(self.model, self.__name__, args, options, targets))

    def _loop_of(self, operands: Sequence[Any]) -> Sequence[DType]:
        return self.loop([weak_or_array(x) for x in operands])

    def _deliver(self, result: Any, out: Any, where: Any, casting: str) -> Any:
        if where is True and self.nout == 1 and type(out) is Array:
            return deliver(result, out, self.__name__, casting, broadcasts=True)
        name = self.__name__
        results = list(result) if self.nout > 1 else [result]
        targets = (out,) * self.nout if out is None or out is ... else out if type(out) is tuple else (out,)
        if len(targets) != self.nout:
            raise DTypeError(f"{name}: out must be a tuple with an entry for each of the {self.nout} outputs")
        for number, target in enumerate(targets):
            given = None if target is ... else target
            # The elements outside a mask are written back, so no other thread may change them meanwhile.
            with WRITING:
                value = results[number] if where is True else _masked(results[number], where, given, casting, name)
                value = asarray(value) if target is ... else deliver(value, given, name, casting, broadcasts=True)
            results[number] = value
        return tuple(results) if self.nout > 1 else results[0]

    def loop(self, operands: Sequence[Operand], dtype: Any = None, casting: str = "same_kind") -> tuple[DType, ...]:
        """The dtypes that the operands are cast to."""
        operands = as_promoted(operands)
        key = (*[x.dtype if isinstance(x, Array) else _WEAK_KEYS[x.__class__] for x in operands], casting)
        loop = self._loops.get(key) if dtype is None else None
        if loop is None:
            kinds = [x.dtype if isinstance(x, Array) else x.__class__ for x in operands]
            loop = self._resolve(kinds, None if dtype is None else dtypes.as_dtype(dtype), casting)
            if dtype is None:
                self._loops[key] = loop
        return loop

    def _resolve(self, kinds: list[Any], dtype: DType | None, casting: Any) -> tuple[DType, ...]:
        """bfloat16 takes float16's loops. Where NumPy has none for float16, or the two meet, it takes float32's."""
        given = {kind for kind in (*kinds, dtype) if isinstance(kind, np.dtype)}
        stand_in = FLOAT32 if FLOAT16 in given else FLOAT16
        *stated, result = (stand_in if isinstance(k, np.dtype) and k == BFLOAT16 else k for k in (*kinds, dtype))
        if not given or (result is BOOL and not any(isinstance(kind, np.dtype) for kind in stated)):
            stated = [np.dtype(kind) for kind in stated]
        try:
            signature = (None,) * self.nin + (result,) * self.nout
            # Under "equiv", `resolve_dtypes` crashes as it refuses a Python number. For native dtypes the rule is "no".
            rule: Any = "no" if casting == "equiv" else casting
            loop = self.model.resolve_dtypes((*stated, *[None] * self.nout), signature=signature, casting=rule)
            if casting == "equiv" and _casts_a_number(stated, loop):
                raise TypeError("a Python number cannot be cast under the rule 'equiv'")
            return tuple(
                BFLOAT16 if BFLOAT16 in given and d == FLOAT16 else dtypes.as_dtype(d) for d in loop[: self.nin]
            )
        except TypeError as error:
            names = " and ".join(str(k) if isinstance(k, np.dtype) else f"Python {k.__name__}" for k in kinds)
            cause = str(error).replace("rule 'no'", f"rule {casting!r}")
            raise DTypeError(f"{self.__name__} is not defined for {names}: {cause}") from None


INERT.add(ufunc)


def _casts_a_number(kinds: Sequence[Any], loop: Sequence[DType]) -> bool:
    """Logical functions take any number as it is, and comparisons any integer."""
    return any(
        isinstance(kind, type) and np.dtype(kind) != dtype and not (loop[-1] == BOOL and dtype.kind in "biu")
        for kind, dtype in zip(kinds, loop, strict=False)
    )


def _masked(result: Array, where: Any, out: Any, casting: str, call: str) -> Array:
    """The result where the mask holds, and what `out` has elsewhere, or zero."""
    other = astype(0, result.dtype) if out is None else destination(out, call)
    dtype = dtypes.as_dtype(other.dtype)
    check_cast(result.dtype, dtype, casting, call)
    dtypes.warn_of_cast(result.dtype, dtype)
    operands = (as_mask(where, call), result, other)
    return elementwise(lambda *inputs: bind(WHERE, inputs), operands, (BOOL, dtype, dtype), call)


def from_primitive(model: np.ufunc, primitive: Elementwise, prepare: Prepare | None = None) -> ufunc[Array]:
    """The ufunc that is one primitive."""
    name = model.__name__

    def build(*inputs: Node) -> Node:
        return bind(primitive, inputs)

    def apply(operands: Sequence[Operand], loop: Sequence[DType], order: str) -> Array:
        return elementwise(build, operands, loop, name, order)

    return ufunc(model, apply, prepare, primitive, primitive.reference if primitive.name == name else None)


def from_nodes(model: np.ufunc, build: Callable[..., Node], combiner: Elementwise | None = None) -> ufunc[Array]:
    """The ufunc that `build` makes of nodes, which have one shape or none."""
    return ufunc(
        model, lambda operands, loop, order: elementwise(build, operands, loop, model.__name__, order), None, combiner
    )


def composed(model: np.ufunc) -> Callable[[Callable[..., Result]], ufunc[Result]]:
    """Make a ufunc of a function of arrays. They arrive in the dtypes of one of the model's loops."""
    name = model.__name__

    def finished(result: Any, order: str) -> Any:
        if isinstance(result, tuple):
            return tuple(finished(part, order) for part in result)
        return asarray(result, order=order) if result.ndim else scalar_if_0d(result)

    def decorate(function: Callable[..., Result]) -> ufunc[Result]:
        def apply(operands: Sequence[Operand], loop: Sequence[DType], order: str) -> Any:
            arrays = [typed(x, dtype, name) for x, dtype in zip(operands, loop, strict=True)]
            shapes.broadcast([x.shape for x in arrays], name)
            return finished(function(*arrays), order)

        return ufunc(model, apply)

    return decorate
