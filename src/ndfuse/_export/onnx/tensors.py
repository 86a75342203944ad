"""ONNX graphs under construction, and their values, with NumPy's operators.

Runtimes implement few operators for narrow dtypes and none for complex ones. So inside a model a value has a wider
`carrier` dtype, to which it returns after being rounded to its own, and a complex value is a `Pair`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, INT32, INT64, UINT32, UINT64, DType
from ndfuse._core.layout import Layout
from ndfuse._core.mode import silently
from ndfuse._core.shapes import Shape

_LARGEST_INLINE = 64  # elements of a constant that is a node; larger ones are initializers


def carrier(dtype: DType) -> DType:
    if dtype.kind in "iu" and dtype.itemsize < 4:
        return INT32
    return INT64 if dtype == UINT32 else dtypes.compute_dtype(dtype)


def graph_of(name: str, nodes: Sequence[NodeProto], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> GraphProto:
    return helper.make_graph(nodes, name, [x.info for x in inputs], [x.info for x in outputs])


def _read_by(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _read_by(inner)


def needed(nodes: list[NodeProto], live: set[str]) -> list[NodeProto]:
    """The nodes that these names depend on. The names that they read are added."""
    kept = []
    for node in reversed(nodes):
        if not live.isdisjoint(node.output):
            live.update(_read_by(node))
            kept.append(node)
    return kept[::-1]


class Builder:
    """Nodes go to the innermost graph that is open. Names begin with a slash, as those of parameters cannot.

    It remembers how each tensor was made, so that a later node can read past it. What nothing reads is dropped.
    """

    def __init__(self, prefix: str = "/") -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.checks: list[str] = []
        self.origins: dict[str, tuple[str, Sequence[Tensor]]] = {}  # an operator and its inputs
        self.views: dict[str, tuple[Tensor, Layout]] = {}
        self.scalars: dict[str, Any] = {}  # the values of 0-d constants
        self._numbers = count()

    def tensor(self, shape: Shape, dtype: DType) -> Tensor:
        return Tensor(self, f"{self.prefix}{next(self._numbers)}", shape, dtype)

    def emit(
        self, operator: str, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor], **attributes: Any
    ) -> None:
        names = [x.name if x else "" for x in inputs]
        self.nodes.append(helper.make_node(operator, names, [x.name for x in outputs], **attributes))

    def apply(self, operator: str, inputs: Sequence[Tensor], shape: Shape, dtype: DType, **attributes: Any) -> Tensor:
        result = self.tensor(shape, dtype)
        self.emit(operator, inputs, [result], **attributes)
        self.origins[result.name] = operator, inputs
        return result

    def constant(self, value: Any, dtype: DType = INT64) -> Tensor:
        array = silently(np.asarray(value).astype, dtype)
        result = self.tensor(array.shape, dtype)
        if array.size <= _LARGEST_INLINE:
            self.emit("Constant", [], [result], value=numpy_helper.from_array(array))
        else:
            self.initializers.append(numpy_helper.from_array(array, result.name))
        if not array.ndim:
            self.scalars[result.name] = array.item()
        return result

    def count_to(self, length: int) -> Tensor:
        return self.apply("Range", [self.constant(n) for n in (0, length, 1)], (length,), INT64)

    def subgraph(
        self, inputs: Sequence[Tensor], body: Callable[..., Sequence[Tensor]]
    ) -> tuple[GraphProto, list[Tensor]]:
        """The graph that a function makes, and its results."""
        outer, self.nodes = self.nodes, []
        try:
            outputs = [x.map("Identity") for x in body(*inputs)]
            nodes = needed(self.nodes, {*(x.name for x in outputs), *self.checks})
            return graph_of(f"body{next(self._numbers)}", nodes, inputs, outputs), outputs
        finally:
            self.nodes = outer

    def loop(
        self, turns: int | None, goes_on: Tensor | None, carry: Sequence[Tensor], turn: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """The last carry and the stacks. `turn` maps (index, flag, *carry) to (flag, *carry, *items)."""
        inputs = [self.tensor((), INT64), self.tensor((), BOOL), *(self.tensor(x.shape, x.dtype) for x in carry)]
        body, (_, *outputs) = self.subgraph(inputs, turn)
        stacks = [self.tensor((turns or 0, *x.shape), x.dtype) for x in outputs[len(carry) :]]
        results = [*(self.tensor(x.shape, x.dtype) for x in carry), *stacks]
        limit = None if turns is None else self.constant(turns)
        self.emit("Loop", [limit, goes_on or self.constant(True, BOOL), *carry], results, body=body)
        return results


def _operator(name: str, for_booleans: str = "", *, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(x: Tensor, y: Any) -> Tensor:
        operator = for_booleans if x.dtype == BOOL else name
        return x.like(y).map(operator, x) if swapped else x.map(operator, y)

    return method


def _comparison(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, y: x.map(name, y, dtype=BOOL)


@dataclass(frozen=True, eq=False)
class Tensor:
    builder: Builder
    name: str
    shape: Shape
    dtype: DType

    __add__ = __radd__ = _operator("Add", "Or")
    __mul__ = __rmul__ = _operator("Mul", "And")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __and__, __or__ = _operator("BitwiseAnd", "And"), _operator("BitwiseOr", "Or")
    __xor__ = _operator("BitwiseXor", "Xor")
    __lt__, __le__ = _comparison("Less"), _comparison("LessOrEqual")
    __gt__, __ge__ = _comparison("Greater"), _comparison("GreaterOrEqual")
    equals = _comparison("Equal")

    def __neg__(self) -> Tensor:
        return 0 - self if self.dtype == UINT64 else self.map("Neg")

    def __abs__(self) -> Tensor:
        return self.map("Abs")

    def __invert__(self) -> Tensor:
        return self.map("Not" if self.dtype == BOOL else "BitwiseNot")

    def __lshift__(self, places: Tensor | int) -> Tensor:
        return self.map("BitShift", places, direction="LEFT")

    def __rshift__(self, places: Tensor | int) -> Tensor:
        return self.map("BitShift", places, direction="RIGHT")

    @property
    def info(self) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def isnan(self) -> Tensor:
        return self.map("IsNaN", dtype=BOOL) if self.dtype.kind == "f" else self.builder.constant(False, BOOL)

    @property
    def isinf(self) -> Tensor:
        return self.map("IsInf", dtype=BOOL) if self.dtype.kind == "f" else self.builder.constant(False, BOOL)

    @property
    def scalar(self) -> Any:
        """Its value if it is a 0-d constant, and otherwise None."""
        return self.builder.scalars.get(self.name)

    def operands_of(self, operator: str) -> Sequence[Tensor]:
        """The inputs of the node that made it, if that is this operator, and otherwise none."""
        made_by, inputs = self.builder.origins.get(self.name, ("", ()))
        return inputs if made_by == operator else ()

    def before(self, operator: str) -> Tensor:
        """What it was before this operator, or else itself."""
        return next(iter(self.operands_of(operator)), self)

    def like(self, value: Any) -> Tensor:
        """A tensor as it is, or a number in this one's dtype."""
        return value if isinstance(value, Tensor) else self.builder.constant(value, self.dtype)

    def map(self, operator: str, *others: Any, dtype: DType | None = None, **attributes: Any) -> Tensor:
        """An elementwise operator. It broadcasts by itself, since runtimes fuse only factors that are small."""
        given = [self, *map(self.like, others)]
        operands = [x.before("Expand") for x in given]
        shape, compact = (np.broadcast_shapes(*(x.shape for x in group)) for group in (given, operands))
        result = self.builder.apply(operator, operands, compact, self.dtype if dtype is None else dtype, **attributes)
        return result.broadcast(shape)

    def moved(self, operator: str, shape: Sequence[int], *arguments: Any, **attributes: Any) -> Tensor:
        """An operator that gives another shape. Arguments that are not tensors are integers."""
        others = [x if isinstance(x, Tensor) else self.builder.constant(x) for x in arguments]
        return self.builder.apply(operator, [self, *others], tuple(shape), self.dtype, **attributes)

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.map("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def rounded(self, dtype: DType) -> Tensor:
        """The value in `dtype`, held in that dtype's carrier."""
        return self.cast(dtype).cast(carrier(dtype))

    def reshape(self, shape: Shape) -> Tensor:
        source = self.before("Reshape")
        if shape in (self.shape, source.shape):
            return self if shape == self.shape else source
        return source.moved("Reshape", shape, shape, allowzero=1)

    def flat(self) -> Tensor:
        return self.reshape((self.size,))

    def broadcast(self, shape: Shape) -> Tensor:
        return self if shape == self.shape else self.moved("Expand", shape, shape)

    def permute(self, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return self
        return self.moved("Transpose", [self.shape[axis] for axis in order], perm=order)

    def pick(self, picks: dict[int, range]) -> Tensor:
        """Slices along some axes."""
        picks = {axis: run for axis, run in picks.items() if run != range(self.shape[axis])}
        if not picks:
            return self
        # To ONNX a negative stop counts from the end, unless it is beyond the start.
        bounds = [(run.start, run.stop if run.stop >= 0 else -(1 << 62), axis, run.step) for axis, run in picks.items()]
        shape = [len(picks.get(axis, range(n))) for axis, n in enumerate(self.shape)]
        return self.moved("Slice", shape, *zip(*bounds, strict=True))

    def take(self, indices: Tensor, axis: int = 0) -> Tensor:
        return self.moved("Gather", (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :]), indices, axis=axis)

    def take_along_last(self, indices: Tensor) -> Tensor:
        return self.moved("GatherElements", indices.shape, indices, axis=-1)

    def fold(self, operator: str, axes: Sequence[int]) -> Tensor:
        shape = [n for axis, n in enumerate(self.shape) if axis not in axes]
        return self.moved(operator, shape, axes, keepdims=0) if axes else self

    def any(self, axes: Sequence[int] | None = None) -> Tensor:
        return self.cast(INT32).fold("ReduceMax", range(len(self.shape)) if axes is None else axes).cast(BOOL)


def where(condition: Tensor, x: Any, y: Any) -> Tensor:
    """One of the choices may be a number."""
    model: Tensor = x if isinstance(x, Tensor) else y
    first, second = model.like(x), model.like(y)
    if model.dtype == BOOL:
        return (condition & first) | (~condition & second)
    if model.dtype == UINT64:
        return where(condition, first.cast(INT64), second.cast(INT64)).cast(UINT64)
    return condition.map("Where", first, second, dtype=model.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, *others = [part for part in parts if part.shape[axis]]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return first.moved("Concat", shape, *others, axis=axis) if others else first


class Pair(NamedTuple):
    """A complex value. The parts have one shape."""

    real: Tensor
    imag: Tensor

    @classmethod
    def of(cls, x: Tensor) -> Pair:
        """The inverse of `joined`."""
        return cls(*(x.take(x.builder.constant(k), len(x.shape) - 1) for k in (0, 1)))

    def joined(self) -> Tensor:
        """The parts along a new last axis."""
        return concat([part.reshape((*part.shape, 1)) for part in self], len(self.real.shape))


Value: TypeAlias = Tensor | Pair


def parts(x: Value) -> tuple[Tensor, ...]:
    return x if isinstance(x, Pair) else (x,)


def join(halves: Sequence[Tensor]) -> Value:
    """The inverse of `parts`."""
    return halves[0] if len(halves) == 1 else Pair(*halves)


def partwise(rule: Callable[..., Tensor], *operands: Value) -> Value:
    """A rule for real operands, which for complex ones applies to each part."""
    return join([rule(*same) for same in zip(*map(parts, operands), strict=True)])
