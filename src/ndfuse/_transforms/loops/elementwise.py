"""NumPy's elementwise functions, on numbers and arrays. Each is traced into the primitives that our own would use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ndfuse._array.bridge import from_node, peek, to_node
from ndfuse._backends.storage import literal
from ndfuse._core.devices import CPU
from ndfuse._core.dtypes import BOOL, INT64, UINT64, DType, HostArray
from ndfuse._core.errors import Error
from ndfuse._core.loading import imported
from ndfuse._core.mode import recording_all
from ndfuse._ir.bind import constant
from ndfuse._ir.builder import Value
from ndfuse._ir.function import Function, trace_nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Spec
from ndfuse._ir.primitives.sources import ALIAS, CONSTANT, STOP_GRADIENT, SURROGATE
from ndfuse._transforms.loops.choices import for_each_type
from ndfuse._transforms.loops.code import Code, Int, is_number
from ndfuse._transforms.loops.definition import Unreadable
from ndfuse._transforms.loops.forms import PYTHON_DTYPES, SUPPORTED
from ndfuse._transforms.loops.numbers import element, is_number_of
from ndfuse._transforms.loops.storing import cast, same_extent, stored, stretched
from ndfuse._transforms.loops.values import Either, Elements, Mapped, Number, Origin, Selected, identity
from ndfuse._transforms.loops.writer import NotNative, Writer
from ndfuse._transforms.nested import push_forward

_WEAK = {dtype: kind for kind, dtype in PYTHON_DTYPES.items() if kind is not bool}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True, eq=False)
class Formula:
    function: Function
    dtypes: tuple[DType, ...]  # of the operands, which come before the constants among the function's arguments
    constants: tuple[Any, ...]

    @property
    def dtype(self) -> DType:
        return self.function.output_specs[0].dtype

    @property
    def cost(self) -> int:
        return max(sum(step.primitive.cost for step in self.function.steps), 1)

    def __call__(self, code: Code, operands: Sequence[Value]) -> Value:
        return code.applied(partial(self._lowered, code), operands, lambda: self)

    def slope(self, code: Code, operands: Sequence[Value], k: int) -> Value | None:
        rule = _slope_of(self, k)
        return None if rule is None else rule(code, operands)

    def _lowered(self, code: Code, *operands: Value) -> Value:
        values = dict(enumerate([*map(code.own, operands), *(_literal(code, x) for x in self.constants)]))
        for primitive, inputs, params, outputs, _ in self.function.steps:
            arguments = [values[k] for k in inputs]
            if isinstance(primitive, Elementwise):
                code.lanes = max(x.lanes for x in arguments)
                values[outputs[0]] = primitive.rule(arguments[0].dtype)(code, *arguments, *params)
            else:
                values[outputs[0]] = _literal(code, params[0]) if primitive is CONSTANT else arguments[0]
        return values[self.function.outputs[0]]


def _literal(code: Code, x: Any) -> Value:
    return code.constant(x.item(), x.dtype) if x.dtype.kind in "biu" else literal(code, x, x.dtype)


def _formula_of(body: Callable[..., list[Node]], dtypes: tuple[DType, ...]) -> Formula | None:
    def trace() -> Formula | None:
        with recording_all(device=CPU, lazy=True):
            traced, captured = trace_nodes(body, [Spec((), dtype) for dtype in dtypes], everything=True)
            plain = (CONSTANT, STOP_GRADIENT, SURROGATE, ALIAS)
            is_native = all(isinstance(x.primitive, Elementwise) or x.primitive in plain for x in traced.steps)
            if not is_native or traced.conditions or any(x.shape or x.dtype not in SUPPORTED for x in traced.specs):
                return None
            return Formula(traced, dtypes, tuple(peek(from_node(node)) for node in captured.inputs))

    try:
        return Context().run(trace)
    except (Error, TypeError, AttributeError):  # the function has several results, reads a value, or is NumPy's
        return None


@lru_cache(maxsize=1024, typed=True)
def _traced(name: str, dtypes: tuple[DType, ...], *numbers: Any) -> Formula | None:
    function: Any = reduce(getattr, name.split("."), imported("ndfuse"))
    return _formula_of(lambda *nodes: [to_node(function(*map(from_node, nodes), *numbers))], dtypes)


@lru_cache(maxsize=1024)
def _slope_of(rule: Formula, k: int) -> Formula | None:
    """It comes from the primitives' own rules, so it is what the graph would give, at kinks too."""
    tangents: list[Node | None] = []

    def body(*operands: Node) -> list[Node]:
        arguments = [*operands, *map(constant, rule.constants)]
        tangents[:] = push_forward(rule.function, arguments, {k: constant(np.float64(1))})[1]
        return [tangents[0] or operands[k]]

    if (slope := _formula_of(body, rule.dtypes)) is None:
        raise Unreadable("calls a function whose derivative native code does not take")
    return slope if tangents[0] else None


def formula(name: str, dtypes: Sequence[DType], *numbers: Any) -> Formula:
    """One of our functions, for operands of some dtypes and then some Python numbers."""
    if (found := _traced(name, tuple(dtypes), *numbers)) is None:
        raise NotNative
    return found


def _kind(x: Any) -> Any:
    """A dtype, or the class of a Python number, which takes the dtype of the other operands."""
    return _WEAK.get(x.dtype, x.dtype) if isinstance(x, Number) and x.origin is Origin.PYTHON else x.dtype


def _loop(name: str, kinds: Sequence[Any]) -> tuple[DType, ...]:
    """The dtypes that the operands are cast to."""
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    model = getattr(np, name, None)
    if not isinstance(model, np.ufunc):
        first = name == "where"
        common = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds[first:]))
        return (BOOL,) * first + (common,) * (len(kinds) - first)
    # NumPy compares an integer with any Python int, whether or not its dtype could hold that.
    if name in _COMPARISONS and any(k is int for k in kinds) and all(np.dtype(k).kind in "biu" for k in kinds):
        return tuple(UINT64 if np.dtype(kind) == UINT64 else INT64 for kind in kinds)
    try:
        return model.resolve_dtypes((*kinds, *[None] * model.nout))[: model.nin]
    except TypeError:
        raise NotNative from None


def broadcast_shape(code: Code, arrays: Sequence[Elements]) -> tuple[Int, ...]:
    ndim = max(x.ndim for x in arrays)
    shape: list[Int] = [1] * ndim
    for x in arrays:
        for axis, n in enumerate(x.shape, ndim - x.ndim):
            if not is_number(n, 1):
                shape[axis] = n if is_number(shape[axis], 1) else same_extent(code, shape[axis], n)
    return tuple(shape)


def sample_of(x: Elements) -> HostArray:
    """A tiny array with the same order in memory, from which NumPy can tell that of a result."""
    shape = [1 if is_number(x.shape[axis], 1) else 2 for axis in x.order]
    return np.zeros(shape, np.uint8).transpose(np.argsort(x.order))


def order_of(sample: HostArray) -> tuple[int, ...]:
    return tuple(sorted(range(sample.ndim), key=lambda axis: -sample.strides[axis]))


def _order(arrays: Sequence[Elements], ndim: int) -> tuple[int, ...]:
    if all(x.order == tuple(range(x.ndim)) for x in arrays):
        return tuple(range(ndim))
    operands: list[Any] = [*map(sample_of, arrays), None]
    return order_of(np.nditer(operands).operands[-1])


def mapped(
    w: Writer,
    name: Any,
    rule: Callable[[Code, Sequence[Value]], Value],
    operands: Sequence[Any],
    dtype: DType,
    origin: Origin,
    cost: int = 1,
) -> Any:
    """Apply a rule to values and arrays. Those that one mask has picked stay where they are."""
    arrays = [x for x in operands if not isinstance(x, Value)]
    if not arrays:
        return Number(rule(w.code, [w.code.own(x) for x in operands]), origin)
    if all(isinstance(x, Selected) and identity(x.mask) == identity(arrays[0].mask) for x in arrays):
        sources = [x.source if isinstance(x, Selected) else x for x in operands]
        return Selected(mapped(w, name, rule, sources, dtype, origin, cost), arrays[0].mask)
    operands = [stored(w, x) if isinstance(x, Selected) else x for x in operands]
    arrays = [x for x in operands if not isinstance(x, Value)]
    shape = broadcast_shape(w.code, arrays)
    operands = [stretched(w, x, shape) for x in operands]
    return Mapped(dtype, shape, _order(arrays, len(shape)), origin, name, rule, tuple(operands), cost)


def apply(w: Writer, name: str, operands: Sequence[Any], origin: Origin = Origin.NUMPY) -> Any:
    """Call the function of this name. `origin` is the library that the user named."""
    if not all(is_number_of(x) or isinstance(x, Elements | Selected) for x in operands):
        raise NotNative
    choices = product(*([case for _, case in x.cases] if isinstance(x, Either) else [x] for x in operands))
    outcomes = {(_loop(name, [_kind(x) for x in plain]), max(origin, *(x.origin for x in plain))) for plain in choices}
    if len(outcomes) > 1:
        return for_each_type(w, lambda *plain: apply(w, name, plain, origin), *operands)
    ((loop, origin),) = outcomes
    exponent = getattr(operands[-1], "constant", None) if name == "power" else None
    if name == "power" and getattr(operands[0], "dtype", None) == BOOL:  # `**` squares these in another dtype
        raise NotNative
    numbers = [] if exponent is None else [exponent]
    loop = loop[: len(loop) - len(numbers)]
    rule = formula(name, loop, *numbers)
    typed = [
        element(w, x, dtype) if is_number_of(x) else cast(x, dtype) for x, dtype in zip(operands, loop, strict=False)
    ]
    return mapped(w, (name, loop, *numbers), rule, typed, rule.dtype, origin, rule.cost)
