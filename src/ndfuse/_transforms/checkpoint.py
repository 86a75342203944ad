"""`checkpoint`: a function whose intermediate values reverse mode computes again, in place of storing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import product
from typing import Any

from ndfuse._array.cell import Cell
from ndfuse._core import dtypes
from ndfuse._core.layout import contiguous
from ndfuse._core.mode import changed_mode, current_mode
from ndfuse._ir.bind import bind, bind_several, keeper
from ndfuse._ir.function import Function, Tracer
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Composite
from ndfuse._ir.primitives.movement import VIEW
from ndfuse._ir.recorder import Check
from ndfuse._ir.threads import joinable
from ndfuse._transforms import trees
from ndfuse._transforms.autodiff.differentiate import Tangent, Tape, is_locally_constant
from ndfuse._transforms.autodiff.parameters import Model
from ndfuse._transforms.nested import batched_function, listed, positions, present, pull_back, push_forward

__all__ = ["checkpoint", "remat"]


def checkpoint(
    fun: Callable[..., Any] | None = None, *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Callable[..., Any]:
    """`fun`, with the same results and derivatives. Reverse mode keeps only what it reads, and computes it again.

    Its Python runs once, on the caller's own arguments, so it may read values, draw random numbers and write to
    arrays. The second computation repeats the operations that it made. The keywords are accepted for programs
    written for JAX, and change nothing. Of a module, the result is a module with the same state.
    """
    if fun is None:
        return checkpoint
    return fun._called_through(_recomputing) if isinstance(fun, Model) else _recomputing(fun)


remat = checkpoint


def _recomputing(fun: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(fun, updated=())
    @trees.placed
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        recorders = current_mode().recorders
        if not recorders:
            return fun(*args, **kwargs)
        region = _Region([x for x in recorders if isinstance(x, Tape)])
        try:
            others = tuple(x for x in recorders if not isinstance(x, Tape))
            with changed_mode(recorders=others), joinable(region), region.recording():
                return fun(*args, **kwargs)
        finally:
            region.close()

    return recomputed


class _Region(Tracer):
    """Records in place of some tapes, and then shows them all that it saw as one equation."""

    def __init__(self, tapes: Sequence[Tape]) -> None:
        super().__init__((), everything=True)
        self._tapes = tapes

    def check(self, check: Check) -> None:
        """The recorders around this one have the check already."""

    def follows(self, node: Node) -> bool:
        return node in self.known

    def exported(self, node: Node, purpose: str) -> None:
        for tape, source in product(self._tapes, self._sources(node)):
            tape.exported(source, purpose)

    def converted(self, node: Node) -> None:
        for tape, source in product(self._tapes, self._sources(node)):
            tape.converted(source)

    def _sources(self, node: Node) -> list[Node]:
        """The values from outside the region whose derivatives reach a node."""
        live = {node} if dtypes.is_inexact(node.dtype) else set()
        for equation in reversed(self.equations):
            if not live.isdisjoint(equation.outputs) and not is_locally_constant(equation):
                live.update(x for x in equation.inputs if dtypes.is_inexact(x.dtype))
        return [x for x in live if x not in self.known]

    def close(self) -> None:
        """The outputs are the values that arrays still hold: what was returned, and what was written anywhere."""
        made = (x for equation in self.equations for x in equation.outputs)
        holders = {x: cells for x in made if (cells := [user for user in x.live_users() if isinstance(user, Cell)])}
        function, captured = self.function(list(holders))
        results = keeper(bind_several(CHECKPOINT, tuple(captured), function))
        for cells, result in zip(holders.values(), results.inputs, strict=True):
            for cell in cells:
                cell.assign(result)


def _jvp(out: Any, inputs: Sequence[Node], tangents: Sequence[Tangent], function: Function) -> list[Tangent]:
    return push_forward(function, inputs, present(tangents))[1]


def _vjp(out: Any, inputs: Sequence[Node], cotangents: Any, wanted: Sequence[bool], function: Function) -> Any:
    distinct = [bind_several(BARRIER, (x,))[0] for x in inputs]
    return listed(pull_back(function, distinct, cotangents, positions(wanted)), len(inputs))


def _batch(inputs: Sequence[Node], batched: Sequence[bool], size: int, function: Function) -> tuple[Node, ...]:
    mapped, captured = batched_function(function, inputs, batched, size)
    return bind_several(CHECKPOINT, (*inputs, *captured), mapped)


# The operands are the arguments of the function, which is the parameter.
CHECKPOINT = Composite(
    "checkpoint", lambda *arguments: arguments[-1](*arguments[:-1]), jvp=_jvp, vjp=_vjp, batch=_batch
)

# The operand itself, as a view. It costs no copy, and what reads it is not merged with what reads the operand.
BARRIER: Composite = Composite(
    "barrier",
    lambda x: (bind(VIEW, (x,), contiguous(x.shape)),),
    jvp=lambda out, inputs, tangents: tangents,
    vjp=lambda out, inputs, cotangents, wanted: cotangents,
    batch=lambda inputs, batched, size: bind_several(BARRIER, inputs),
)
