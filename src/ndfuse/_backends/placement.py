"""Where operations go among a kernel's loops: each as far out as the axes that it depends on allow."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence

from ndfuse._compiler.ir import Op, needed
from ndfuse._ir.index import Atom, Axis


def batches(
    ops: Sequence[Op],
    free: Sequence[frozenset[Axis]],
    roots: Iterable[int],
    bound: Container[Atom],
    known: Collection[int],
) -> Iterator[list[int]]:
    """In order, all that the roots need and that the bound axes determine.

    A batch is one operation, or reductions that can share their loops. The caller adds each batch to `known`.
    """
    ready = [k for k in needed(ops, roots, known) if all(axis in bound for axis in free[k])]
    for first in ready:
        if first in known:
            continue
        if ops[first].kind != "reduce":
            yield [first]
            continue
        waiting = {k for k in ready if ops[k].kind == "reduce" and k not in known}
        alike = (k for k in sorted(waiting) if (ops[k].loops, free[k]) == (ops[first].loops, free[first]))
        yield [k for k in alike if waiting.isdisjoint(needed(ops, ops[k].args, known))]
