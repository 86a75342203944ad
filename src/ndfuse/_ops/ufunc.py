"""`ufunc`: an elementwise function with NumPy's loops, keywords and errors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import small_host
from ndfuse._array.eager import NUMBERS, OUR_CLASSES, wrap
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType
from ndfuse._core.errors import DTypeError
from ndfuse._core.mode import current_mode
from ndfuse._graph.bind import bind
from ndfuse._graph.node import Node
from ndfuse._graph.primitive import Elementwise
from ndfuse._graph.primitives.comparison import WHERE
from ndfuse._ops.broadcasting import Operand, deliver, destination, elementwise, weak_or_array
from ndfuse._ops.conversion import astype, operand


class ufunc:
    """An elementwise function. It takes `out`, `where`, `dtype`, `casting` and `order`, as NumPy's do.

    `model` is the NumPy ufunc whose loops decide the dtypes. `rule` is a primitive, or builds the result from nodes.
    `prepare` may check or replace the operands first.
    """

    def __init__(
        self,
        model: np.ufunc,
        rule: Elementwise | Callable[..., Node],
        prepare: Callable[..., Sequence[Operand]] | None = None,
    ) -> None:
        self.__name__, self.nin, self.nout, self.identity = model.__name__, model.nin, model.nout, model.identity
        self.__doc__ = f"`numpy.{model.__name__}`, fused with the work around it."
        self._model, self._prepare = model, prepare
        self._primitive = rule if isinstance(rule, Elementwise) else None
        self._build = (lambda *inputs: bind(rule, inputs)) if isinstance(rule, Elementwise) else rule
        self._reference = rule.reference if isinstance(rule, Elementwise) else model
        self._loops: dict[tuple[Any, ...], tuple[DType, ...]] = {}

    def __repr__(self) -> str:
        return f"<ndfuse.ufunc {self.__name__!r}>"

    def __call__(
        self,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str = "K",
    ) -> Array:
        name = self.__name__
        if len(args) != self.nin:
            if len(args) != self.nin + 1 or out is not None:
                raise DTypeError(f"{name} takes {self.nin} operands and one output, but got {len(args)} arguments")
            args, out = args[:-1], args[-1]
        result = self._small(args) if dtype is None and order == "K" and casting == "same_kind" else None
        if result is None:
            operands: Sequence[Operand] = [weak_or_array(x) for x in args]
            if self._prepare:
                operands = self._prepare(*operands)
            result = elementwise(self._build, operands, self._loop(operands, dtype, casting), name, order)
        if where is not True:
            result = _masked(result, where, out, name)
        return result if out is None else deliver(result, out, name, casting, broadcasts=True)

    def _small(self, args: tuple[Any, ...]) -> Array | None:
        mode = current_mode()
        limit, hosts = mode.eager_below, []
        for x in args:
            kind = type(x)
            host = small_host(x, limit) if kind in OUR_CLASSES else x if kind in NUMBERS or kind is np.ndarray else None
            if host is None or not limit:
                return None
            hosts.append(host)
        try:
            if prod([getattr(host, "size", 1) for host in hosts]) >= limit and np.broadcast(*hosts).size >= limit:
                return None
            value = mode.run(self._reference, *hosts)
            return wrap(value) if value.dtype in dtypes.CANONICAL and value.dtype.kind != "V" else None
        except FloatingPointError:
            raise
        except Exception:  # the general path has the better message
            return None

    def _loop(self, operands: Sequence[Operand], dtype: Any, casting: str) -> tuple[DType, ...]:
        """The dtypes that the operands are cast to."""
        kinds = [x.dtype if isinstance(x, Array) else type(x) for x in operands]
        # A dtype equals the Python type that it is the default for, but promotes differently.
        key = (*[kind if isinstance(kind, np.dtype) else kind.__name__ + "!" for kind in kinds], casting)
        loop = self._loops.get(key) if dtype is None else None
        if loop is None:
            loop = self._resolve(kinds, None if dtype is None else dtypes.as_dtype(dtype), casting)
            if dtype is None:
                self._loops[key] = loop
        return loop

    def _resolve(self, kinds: list[Any], dtype: DType | None, casting: Any) -> tuple[DType, ...]:
        """bfloat16 takes float16's loops. Where NumPy has none for float16, or the two meet, it takes float32's."""
        given = {kind for kind in (*kinds, dtype) if isinstance(kind, np.dtype)}
        stand_in = FLOAT32 if FLOAT16 in given else FLOAT16
        *stated, result = (stand_in if isinstance(k, np.dtype) and k == BFLOAT16 else k for k in (*kinds, dtype))
        if not any(isinstance(kind, np.dtype) for kind in stated):
            stated = [np.dtype(kind) for kind in stated]
        try:
            signature = (None,) * self.nin + (result,) * self.nout
            loop = self._model.resolve_dtypes((*stated, *[None] * self.nout), signature=signature, casting=casting)
            return tuple(
                BFLOAT16 if BFLOAT16 in given and d == FLOAT16 else dtypes.as_dtype(d) for d in loop[: self.nin]
            )
        except TypeError as error:
            names = " and ".join(str(k) if isinstance(k, np.dtype) else f"Python {k.__name__}" for k in kinds)
            raise DTypeError(f"{self.__name__} is not defined for {names}: {error}") from None


def _masked(result: Array, where: Any, out: Any, call: str) -> Array:
    """The result where the mask holds, and what `out` has elsewhere, or zero."""
    mask = operand(where)
    if mask.dtype != BOOL:
        raise DTypeError(f"{call}: where must be boolean, not {mask.dtype}")
    other = astype(0, result.dtype) if out is None else destination(out, call)
    dtype = dtypes.as_dtype(other.dtype)
    if np.can_cast(result.dtype, dtype, "same_kind"):
        return elementwise(lambda *inputs: bind(WHERE, inputs), (mask, result, other), (BOOL, dtype, dtype), call)
    raise DTypeError(f"{call}: cannot cast the result from {result.dtype} to {dtype} under the rule 'same_kind'")
