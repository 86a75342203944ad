"""The kinds of primitive. A primitive is one record, which every pass and back end reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from typing import Any, NamedTuple, Protocol

from ndfuse._core.dtypes import BOOL, DType
from ndfuse._core.shapes import Shape
from ndfuse._ir.builder import Value
from ndfuse._ir.index import Coordinates, Index

PRIMITIVES: dict[str, Primitive] = {}


class Typed(Protocol):
    """Anything with a shape and a dtype."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """An operation of the graph.

    Each rule takes the operands and then the node's parameters, which are hashable. `reference` computes the
    result from NumPy arrays. `cost` is the work for one element, in simple instructions. `direct(shape, dtype)` may
    give a function of NumPy's that takes just the operands, and makes such a result sooner than `reference` does.

    The rules for transforms build nodes. In them `out`, a tangent of it and a cotangent are tuples if the
    primitive has several results, and None stands for zero. Cotangents pair with tangents without conjugation.

    - `jvp(out, inputs, tangents, *params)` gives the result's tangent, using only linear operations on tangents.
    - `transpose(cotangent, inputs, k, *params)` gives the cotangent of operand `k`, for which `linear(k)` holds.
      For other operands, and where it gives NotImplemented, reverse mode differentiates `jvp`. A primitive with no
      `jvp` is linear in all its `linear` operands together, and so is its own.
    - `vjp(out, inputs, cotangent, wanted, *params)` gives all cotangents at once, where that is the only way.
    - `batch(inputs, batched, size, *params)` gives the results for a batch. Operands that are `batched`, and all
      results, have its axis first.
    """

    name: str
    reference: Callable[..., Any]
    _: KW_ONLY
    cost: int = 1
    direct: Callable[[Shape, DType], Any] | None = None
    jvp: Callable[..., Any] | None = None
    transpose: Callable[..., Any] | None = None
    linear: Callable[[int], bool] = lambda k: True
    vjp: Callable[..., Any] | None = None
    batch: Callable[..., Any] | None = None
    has_user_rules: bool = False  # which may do otherwise each time, so that what they did is never remembered

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self  # a module declares its primitives again if its first import was interrupted

    def __repr__(self) -> str:
        return self.name

    def infer(self, inputs: Sequence[Typed], params: tuple[Any, ...]) -> tuple[Shape, DType]:
        """The result's shape and dtype."""
        raise NotImplementedError


def same_dtype(dtype: DType, *others: Any) -> DType:
    return dtype


def boolean(*operands: Any) -> DType:
    return BOOL


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Primitive):
    """Each result depends on the same element of each operand. An operand has the result's shape, or is 0-d.

    Operands arrive in the dtypes of one of the reference's own loops. `lower` takes a `Builder` and their values;
    `lower_complex` takes its place when the first operand is complex. `result` maps their dtypes to the result's.
    `derivatives` has, for each operand, a function of `(out, *inputs)` that gives the partial derivative as a node
    or a number, or None where it is zero. Both modes of differentiation follow from it, and batching needs no rule.
    If there is also a `jvp`, that is for complex operands.
    """

    lower: Callable[..., Value]
    lower_complex: Callable[..., Value] | None = field(default=None, kw_only=True)
    result: Callable[..., DType] = field(default=same_dtype, kw_only=True)
    derivatives: tuple[Callable[..., Any] | None, ...] | None = field(default=None, kw_only=True)

    def infer(self, inputs: Sequence[Typed], params: tuple[Any, ...]) -> tuple[Shape, DType]:
        shape: Shape = ()
        for x in inputs:
            shape = x.shape or shape
        return shape, self.result(*[x.dtype for x in inputs], *params)

    def rule(self, dtype: DType) -> Callable[..., Value]:
        """The lowering for a first operand of this dtype."""
        return self.lower_complex if dtype.kind == "c" and self.lower_complex else self.lower


@dataclass(frozen=True, eq=False, repr=False)
class Structural(Primitive):
    """A primitive that decides which elements meet. `spec` gives the result's shape and dtype."""

    spec: Callable[..., tuple[Shape, DType]]

    def infer(self, inputs: Sequence[Typed], params: tuple[Any, ...]) -> tuple[Shape, DType]:
        return self.spec(*inputs, *params)


class Piece(NamedTuple):
    """An element of one operand, which is the result where all the guards are 1."""

    operand: int
    coordinates: Coordinates
    guards: tuple[Index, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Movement(Structural):
    """Each result is a copy of an operand's element, so a kernel only computes another address.

    `pieces` takes the result's coordinates first. The first piece whose guards hold is taken; one always does.
    """

    pieces: Callable[..., list[Piece]]


@dataclass(frozen=True, eq=False, repr=False)
class Library(Structural):
    """An opaque call: the reference is also what runs. It must not write to its operands.

    They may be strided, unless it `needs_dense` ones, which kernels then copy far sooner than NumPy would.
    If the reference returns a tuple, `spec` returns a `Spec` for each part, and `bind_several` makes the nodes.
    If it `takes_out`, it may be offered memory for its result as `out=`, and returns that or another array.
    A fresh page of memory costs about as much as a transform or a product that fills it.
    """

    takes_out: bool = field(default=False, kw_only=True)
    needs_dense: bool = field(default=False, kw_only=True)


class Transfer(Library):
    """A copy between the two devices that are its parameters. The runtime makes it, so no program holds one."""


class Composite(Primitive):
    """One operation to the transforms, and its parts to the compiler: `reference` builds a tuple of nodes."""
