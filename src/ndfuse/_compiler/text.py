"""The loop IR as text, for `nf.explain`."""

from __future__ import annotations

from ndfuse._compiler.ir import Kernel, Loop, Op
from ndfuse._ir.index import ZERO, Atom, Axis, Index, Lookup, Quotient, Step


def _atom(atom: Atom) -> str:
    if isinstance(atom, Axis):
        return f"i{atom.number}"
    if isinstance(atom, Step):
        return f"({_index(atom.operand)} >= 0)"
    if isinstance(atom, Quotient):
        return f"(({_index(atom.operand)}) // {_index(atom.divisor)})"
    if isinstance(atom, Lookup):
        return f"v{atom.position}"
    return f"n{atom.argument}" if atom.atom is None else f"n{atom.argument}*{_atom(atom.atom)}"


def _index(index: Index) -> str:
    terms = [{1: "", -1: "-"}.get(factor, f"{factor}*") + _atom(atom) for atom, factor in index.terms]
    if index.constant or not terms:
        terms.append(str(index.constant))
    return " + ".join(terms).replace("+ -", "- ")


def _loops(loops: tuple[Loop, ...]) -> str:
    return ", ".join(f"{_atom(axis)} < {' and '.join(map(_index, stops))}" for axis, stops in loops)


def _op(op: Op) -> str:
    args, guards = ", ".join(f"v{k}" for k in op.args), " and ".join(map(_index, op.guards))
    return {
        "scalar": f"s{op.detail}",
        "literal": f"{op.detail}",
        "position": _index(op.at),
        "test": guards,
        "load": f"b{op.detail}[{_index(op.at)}]" + (guards and f" if {guards}"),
        "apply": f"{op.primitive}({args})",
        "reduce": f"{op.primitive} of {args} over {_loops(op.loops)}",
        "product": f"sum of products of {args} over {_loops(op.loops)}",
        "recall": f"kept by {args}, at {_index(op.at)}",
        "scan": f"running {op.primitive} of {args} along {_index(op.at)}",
    }[op.kind]


def kernel_text(kernel: Kernel) -> str:
    lines = [f"for {_loops(kernel.loops)}{' in order' * kernel.ordered}:" if kernel.loops else "once:"]
    for position, op in enumerate(kernel.ops):
        period = f", with {_atom(kernel.loops[-1].axis)} modulo {_index(op.period)}" if op.period != ZERO else ""
        lines.append(f"    v{position}: {op.dtype} = {_op(op)}{period}")
    for buffer, index, value, combiner in kernel.stores:
        lines.append(f"    b{buffer}[{_index(index)}] {f'{combiner}' if combiner else ''}= v{value}")
    return "\n".join(lines)
