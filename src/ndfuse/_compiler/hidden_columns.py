"""Leaving out the last columns of a tile, where a mask hides them from all its rows and they can change no result.

A plan knows neither the mask nor the numbers, so it proves only this much: that in the hidden columns of a row, a value
is *even* (the same in each) or is zero, provided that some even values are zero. Those are checked for each row as it
runs. So a NaN behind a mask, or a row that sees nothing, gives what it gives without skipping.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, reduce
from math import inf
from typing import Any, NamedTuple

from ndfuse._compiler.chains import Chain, Skipping, Stage, Strip, counter
from ndfuse._compiler.ir import Kernel, Op, Store, axes_of, free_axes, looked_up, loop_over, needed, pruned
from ndfuse._core.dtypes import BOOL, INT32, INT64, DType
from ndfuse._ir.index import ZERO, Atom, Axis, Index, combine, of
from ndfuse._ir.primitive import Elementwise, Spec
from ndfuse._ir.primitives.arithmetic import (
    ABSOLUTE,
    ADD,
    DIVIDE,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    NEGATIVE,
    SCALE,
    SUBTRACT,
)
from ndfuse._ir.primitives.bitwise import BITWISE_OR
from ndfuse._ir.primitives.comparison import NOT_EQUAL, WHERE
from ndfuse._ir.primitives.conversion import CAST

MAX_MASK_COST = 24  # simple instructions for an element; a mask is computed once more, to find its hidden columns
MAX_OPERATIONS = 300  # of a chain, since proofs recurse
_ALL_AXES = 3  # a matrix, a row and a column


class _Value(NamedTuple):
    stage: int
    position: int


class _Gate(NamedTuple):
    """An operation that gives its operand `taken` wherever its `mask` hides a column."""

    mask: _Value
    taken: int


class _Proof(NamedTuple):
    """What a claim rests on."""

    gates: frozenset[_Value] = frozenset()  # they all hide the column
    zeros: frozenset[_Value] = frozenset()  # even values that are zero
    finite: frozenset[_Value] = frozenset()
    scalings: frozenset[_Value] = frozenset()  # products and quotients that are zero if their moving operand is


def _all(proofs: Iterable[_Proof | None]) -> _Proof | None:
    found = _Proof()
    for proof in proofs:
        if proof is None:
            return None
        found = _Proof(*map(frozenset.union, found, proof))
    return found


def skip_hidden_columns(
    chain: Chain, columns: int, wide: Collection[int], specs: list[Spec]
) -> tuple[Chain, list[Kernel]] | None:
    """The chain with its skipping, and the kernels that must run before it."""
    stages = [_with_columns(stage, columns, wide) for stage in chain.stages]
    if None in stages or columns >= 2**31 or sum(len(x.kernel.ops) for x in chain.stages) > MAX_OPERATIONS:
        return None
    chain = chain._replace(stages=tuple(filter(None, stages)))
    prover = _Prover(chain.stages, wide)
    proof = prover.of_results()
    return _Checks(chain, prover, columns, specs).added(proof) if proof and proof.gates else None


def _row_number(matrix: Axis | None, row: Axis) -> Index:
    return combine([(counter(matrix), row.extent), (of(row), 1)])


def _with_columns(stage: Stage, columns: int, wide: Collection[int]) -> Stage | None:
    """None unless each access to a wide buffer has a loop over the columns to itself."""
    kernel, found = stage.kernel, set()
    loads = [op.at for op in kernel.ops if op.kind == "load" and op.detail in wide]
    for at in (*loads, *(store.at for store in kernel.stores if store.buffer in wide)):
        match [term for term in at.terms if term[0] not in (stage.matrix, stage.row)]:
            case [(Axis() as axis, 1)] if axis.extent == columns and not at.constant:
                found.add(axis)
            case _:
                return None
    has_lookups = any(looked_up(index) for index in kernel.indexes())
    if has_lookups or any(len(found & axes) > 1 for axes in free_axes(kernel.ops)):
        return None
    return stage._replace(columns=frozenset(found))


class _Prover:
    def __init__(self, stages: tuple[Stage, ...], wide: Collection[int]) -> None:
        self.stages, self.wide = stages, wide
        self.free = [free_axes(stage.kernel.ops) for stage in stages]
        self.stored = {x.buffer: _Value(k, x.value) for k, stage in enumerate(stages) for x in stage.kernel.stores}
        self.gates: dict[_Value, _Gate] = {}
        self.even, self.zero = cache(self._even), cache(self._zero)

    def op(self, value: _Value) -> Op:
        return self.stages[value.stage].kernel.ops[value.position]

    def args(self, value: _Value) -> list[_Value]:
        return [_Value(value.stage, k) for k in self.op(value).args]

    def axes(self, value: _Value) -> frozenset[Axis]:
        return self.free[value.stage][value.position]

    def moves(self, value: _Value) -> bool:
        """Whether a value depends on the column."""
        return not self.axes(value).isdisjoint(self.stages[value.stage].columns)

    def of_results(self) -> _Proof | None:
        """That nothing which leaves the chain, or is folded along a row, needs the hidden columns."""
        proofs: list[_Proof | None] = []
        for number, stage in enumerate(self.stages):
            is_cut = any(loop.axis in stage.columns for loop in stage.kernel.loops)
            if is_cut and not stage.adds_up and any(k not in self.wide for k in stage.writes()):
                return None
            for position, op in enumerate(stage.kernel.ops):
                args, folds = self.args(_Value(number, position)), any(x.axis in stage.columns for x in op.loops)
                if op.kind == "product" and (folds or (is_cut and stage.adds_up)):
                    proofs.append(self._best(_all([self.zero(x), self._finite(y)]) for x, y in (args, reversed(args))))
                elif folds:
                    is_idempotent = op.primitive in (MAXIMUM, MINIMUM)
                    claim = self.even if is_idempotent else self.zero if op.primitive is ADD else None
                    proofs.append(claim(args[0]) if claim and len(op.loops) == 1 else None)
        return _all(proofs)

    def _best(self, proofs: Iterable[_Proof | None]) -> _Proof | None:
        """The first, unless its mask differs in more ways. One like dropout's is unlikely to hide whole columns."""
        found = (proof for proof in proofs if proof is not None)
        return min(found, key=self._most_axes, default=None)

    def _most_axes(self, proof: _Proof) -> int:
        return max((len(self.axes(self.gates[k].mask)) for k in proof.gates), default=_ALL_AXES)

    def _is_mask(self, value: _Value) -> bool:
        """Whether it is light, and can be computed before the chain."""
        stage = self.stages[value.stage]
        ops = [stage.kernel.ops[k] for k in needed(stage.kernel.ops, [value.position])]
        is_ready = not any(op.loops or (op.kind == "load" and op.detail in self.stored) for op in ops)
        is_light = sum(op.primitive.cost for op in ops if op.primitive) <= MAX_MASK_COST
        return is_ready and is_light and self.moves(value) and self._is_per_column(value)

    def _is_per_column(self, value: _Value) -> bool:
        stage = self.stages[value.stage]
        return self.axes(value) <= {stage.matrix, stage.row, *stage.columns}

    def _even(self, value: _Value) -> _Proof | None:
        op, args = self.op(value), self.args(value)
        if not self._is_per_column(value):
            return None
        if not self.moves(value):
            return _Proof()
        if op.kind == "load":
            return self.even(self.stored[op.detail]) if op.detail in self.wide and not op.guards else None
        if op.kind != "apply":
            return None
        if (proof := _all(map(self.even, args))) is not None:
            return proof
        gated = _Proof(gates=frozenset([value]))
        for taken in (2, 1) if op.primitive is WHERE and self._is_mask(args[0]) else ():
            if not self.moves(args[taken]):
                self.gates[value] = _Gate(args[0], taken)
                return gated
        # A finite number plus -inf. What is added to a lone matrix is far more often a bias or a residual.
        matrix = self.stages[value.stage].matrix
        for taken in (1, 0) if op.primitive is ADD and op.dtype.kind == "f" and counter(matrix) != ZERO else ():
            if self._is_mask(args[taken]) and (proof := _all([gated, self._finite(args[1 - taken])])):
                self.gates[value] = _Gate(args[taken], taken)
                return proof
        return None

    def _zero(self, value: _Value) -> _Proof | None:
        op, args, checked = self.op(value), self.args(value), _Proof(zeros=frozenset([value]))
        options = [_all([self.even(value), checked])]
        if not self.moves(value):
            return options[0]
        if op.kind == "load" and op.detail in self.wide and not op.guards:
            options.append(self.zero(self.stored[op.detail]))
        elif op.kind != "apply":
            return options[0]
        elif op.primitive is SCALE:
            options += map(self.zero, filter(self.moves, args))
        elif op.primitive in (WHERE, ADD, SUBTRACT, NEGATIVE, CAST):
            options.append(_all(map(self.zero, args[-2:])))
        elif op.primitive in (MULTIPLY, DIVIDE):
            for x, y in [args] if op.primitive is DIVIDE else [args, args[::-1]]:
                if self.moves(x) and not self.moves(y) and self._is_per_column(y):
                    options.append(_all([self.zero(x), _Proof(scalings=frozenset([value]))]))
        return self._best(options)

    def _finite(self, value: _Value) -> _Proof | None:
        return _Proof(finite=frozenset([value])) if self._has_bound(value) else None

    def _has_bound(self, value: _Value) -> bool:
        """Whether `_Checks` can bound its magnitude without the hidden columns of a strip."""
        op, args = self.op(value), self.args(value)
        if op.kind == "load":
            is_per_row = self.stages[value.stage].row in self.axes(value)
            return not op.guards and (not self.moves(value) if is_per_row else op.detail not in self.stored)
        if op.kind == "product":
            return all(map(self._has_bound, args))
        is_scaled = op.kind == "apply" and op.primitive in (MULTIPLY, DIVIDE)
        return is_scaled and any(
            self.moves(x) and self._has_bound(x) and not self.moves(y) and self._is_per_column(y)
            for x, y in ([args] if op.primitive is DIVIDE else [args, args[::-1]])
        )


class _Writer:
    """Writes a kernel from the values of stages. It reads a reduction from the strip that it asks for."""

    def __init__(self, prover: _Prover, matrix: Axis, row: Axis, strip_for: Callable[[_Value], int]) -> None:
        self.prover, self.matrix, self.row, self._strip_for = prover, matrix, row, strip_for
        self.ops: dict[Op, int] = {}
        self._copies: dict[tuple[_Value, tuple[tuple[Atom, Index], ...]], int] = {}
        self._axes: dict[tuple[int, Axis], Axis] = {}
        self.hidden = cache(self._hidden)

    def emit(self, op: Op) -> int:
        return self.ops.setdefault(op, len(self.ops))

    def apply(self, primitive: Elementwise, dtype: DType, *args: int, params: tuple[Any, ...] = ()) -> int:
        return self.emit(Op("apply", dtype, args, primitive, params))

    def literal(self, number: float, dtype: DType) -> int:
        return self.emit(Op("literal", dtype, detail=number))

    def counters(self, number: int, column: Index) -> dict[Atom, Index]:
        stage = self.prover.stages[number]
        found: dict[Atom, Index] = {stage.row: of(self.row), **dict.fromkeys(stage.columns, column)}
        return found | ({stage.matrix: counter(self.matrix)} if stage.matrix else {})

    def own_axis(self, stage: int, axis: Axis) -> Axis:
        return self._axes.setdefault((stage, axis), Axis(len(self._axes) + 3, axis.extent))

    def copy(self, value: _Value, counters: Mapping[Atom, Index]) -> int:
        """The value at other counters."""
        key = value, tuple((axis, counters[axis]) for axis in sorted(self.prover.axes(value)))
        if key not in self._copies:
            op = self.prover.op(value)
            if op.kind == "reduce":
                op = Op("load", op.dtype, detail=self._strip_for(value), at=_row_number(self.matrix, self.row))
            else:
                args = tuple(self.copy(x, counters) for x in self.prover.args(value))
                guards = tuple(guard.substitute(counters) for guard in op.guards)
                op = op._replace(args=args, at=op.at.substitute(counters), guards=guards)
            self._copies[key] = self.emit(op)
        return self._copies[key]

    def _hidden(self, value: _Value) -> int:
        """What an even value is in a row's hidden columns."""
        prover = self.prover
        op, args = prover.op(value), prover.args(value)
        if not prover.moves(value):
            return self.copy(value, self.counters(value.stage, ZERO))
        if value in prover.gates:
            return self.literal(-inf, op.dtype) if op.primitive is ADD else self.hidden(args[prover.gates[value].taken])
        if op.kind == "load":
            return self.hidden(prover.stored[op.detail])
        return self.emit(op._replace(args=tuple(map(self.hidden, args))))

    def sum_of_magnitudes(self, load: _Value) -> int:
        """Over all the elements that a load reads for one matrix, or for one row if it has that axis."""
        op, stage = self.prover.op(load), self.prover.stages[load.stage]
        folded = sorted(self.prover.axes(load) - {stage.matrix, stage.row}, key=lambda x: -abs(op.at.coefficient(x)))
        axes = [self.own_axis(load.stage, axis) for axis in folded]
        counters = self.counters(load.stage, ZERO) | dict(zip(folded, map(of, axes), strict=True))
        term = self.apply(ABSOLUTE, op.dtype, self.copy(load, counters))
        loops = tuple(map(loop_over, axes))
        return self.emit(Op("reduce", op.dtype, (term,), ADD, False, loops=loops)) if axes else term

    def kernel(self, axes: Iterable[Axis], store: Store) -> Kernel:
        return pruned(Kernel(tuple(loop_over(x) for x in axes if x.extent > 1), tuple(self.ops), (store,)))


class _Checks:
    """The kernels that find a row's hidden columns, and that check a proof."""

    def __init__(self, chain: Chain, prover: _Prover, columns: int, specs: list[Spec]) -> None:
        self.chain, self.prover, self.specs = chain, prover, specs
        self.axes = Axis(0, chain.matrices), Axis(1, chain.rows), Axis(2, columns)
        self.before: list[Kernel] = []
        self._strips: dict[_Value, int] = {}
        self._sums: dict[tuple[Op, ...], int] = {}

    def _buffer(self, size: int, dtype: DType) -> int:
        self.specs.append(Spec((size,), dtype))
        return len(self.specs) - 1

    def _writer(self) -> _Writer:
        return _Writer(self.prover, *self.axes[:2], self._strip_for)

    def _strip_for(self, reduction: _Value) -> int:
        """Have a stage store a row's reduction as well."""
        if reduction not in self._strips:
            dtype, stages = self.prover.op(reduction).dtype, list(self.chain.stages)
            buffer = self._strips[reduction] = self._buffer(self.chain.rows, dtype)
            stage = stages[reduction.stage]
            stores = *stage.kernel.stores, Store(buffer, _row_number(stage.matrix, stage.row), reduction.position)
            stages[reduction.stage] = stage._replace(kernel=stage.kernel._replace(stores=stores))
            strips = {**self.chain.strips, buffer: Strip(dtype.itemsize)}
            self.chain = self.chain._replace(stages=tuple(stages), strips=strips)
        return self._strips[reduction]

    def added(self, proof: _Proof) -> tuple[Chain, list[Kernel]]:
        (matrix, row, column), w = self.axes, self._writer()
        flags, zeros = self._buffer(row.extent, BOOL), [(w.hidden(x), x) for x in sorted(proof.zeros)]
        for x in sorted(proof.scalings):
            op, counters = self.prover.op(x), w.counters(x.stage, ZERO)
            args = (
                w.literal(0, op.dtype) if self.prover.moves(y) else w.copy(y, counters) for y in self.prover.args(x)
            )
            zeros.append((w.emit(op._replace(args=tuple(args))), x))
        for x in sorted(proof.finite):
            bound = self._bound(w, x)
            zeros.append((w.apply(SUBTRACT, self.prover.op(x).dtype, bound, bound), x))
        failures = [w.apply(NOT_EQUAL, BOOL, k, w.literal(0, self.prover.op(x).dtype)) for k, x in zeros]
        failure = reduce(lambda x, y: w.apply(BITWISE_OR, BOOL, x, y), failures, w.literal(0, BOOL))
        kernel = w.kernel((matrix, row), Store(flags, _row_number(matrix, row), failure))
        check = Stage(kernel, matrix if matrix.extent > 1 else None, row)
        skipping = Skipping(column.extent, *self._seen(proof.gates), flags, check)
        return self.chain._replace(strips={**self.chain.strips, flags: Strip(1)}, skipping=skipping), self.before

    def _bound(self, w: _Writer, value: _Value) -> int:
        """A number of at least the value's magnitude, in every column of the row."""
        prover = self.prover
        op, args = prover.op(value), prover.args(value)
        if op.kind == "load" and prover.stages[value.stage].row in prover.axes(value):
            return w.sum_of_magnitudes(value)
        if op.kind == "load":
            whole, at = self._writer(), counter(self.axes[0])
            total = whole.sum_of_magnitudes(value)
            if (key := tuple(whole.ops)) not in self._sums:
                self._sums[key] = self._buffer(self.chain.matrices, op.dtype)
                self.before.append(whole.kernel(self.axes[:1], Store(self._sums[key], at, total)))
            return w.emit(Op("load", op.dtype, detail=self._sums[key], at=at))
        if op.kind == "product":  # doubled, to allow for rounding
            half = w.apply(MULTIPLY, op.dtype, *(self._bound(w, x) for x in args))
            return w.apply(ADD, op.dtype, half, half)
        operands = (self._bound(w, x) if prover.moves(x) else w.copy(x, w.counters(x.stage, ZERO)) for x in args)
        return w.emit(op._replace(args=tuple(operands)))

    def _seen(self, gates: Iterable[_Value]) -> tuple[int, tuple[int, int]]:
        (matrix, row, column), w = self.axes, self._writer()
        position = w.emit(Op("position", INT64, at=of(column).plus(1)))
        count, none = w.apply(CAST, INT32, position, params=(INT32,)), w.literal(0, INT32)
        terms: dict[int, None] = {}
        for value in sorted(gates):
            (mask, taken), op = self.prover.gates[value], self.prover.op(value)
            test = w.copy(mask, w.counters(mask.stage, of(column)))
            if op.primitive is ADD:
                test = w.apply(NOT_EQUAL, BOOL, test, w.literal(-inf, op.dtype))
            branches = (none, count) if op.primitive is WHERE and taken == 1 else (count, none)
            terms[w.apply(WHERE, INT32, test, *branches)] = None
        term = reduce(lambda x, y: w.apply(MAXIMUM, INT32, x, y), terms)
        most = w.emit(Op("reduce", INT32, (term,), MAXIMUM, False, loops=(loop_over(column),)))
        used = axes_of(index for op in w.ops for index in op.indexes())
        rows = row.extent if row in used else 1
        strides = rows * (matrix in used), int(row in used)
        seen = self._buffer(rows * (matrix.extent if matrix in used else 1), INT32)
        at = combine(zip((counter(matrix), of(row)), strides, strict=True))
        self.before.append(w.kernel((x for x in (matrix, row) if x in used), Store(seen, at, most)))
        return seen, strides
