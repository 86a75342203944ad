"""The loops over an array's elements: to store them, fold them, or gather those that a mask picks.

Extents and strides are only known at run time, apart from those that are 0 or 1.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ndfuse._backends.accumulate import two_sum
from ndfuse._backends.cpu.llvm import Variable, in_bytes, suffix_of, type_of, typed
from ndfuse._backends.storage import literal
from ndfuse._core import dtypes
from ndfuse._core.dtypes import BOOL, INT64, DType
from ndfuse._ir.builder import Value
from ndfuse._ir.primitive import Elementwise
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse._ir.primitives.reduction import IDENTITIES
from ndfuse._transforms.loops.code import Code, Int, is_number
from ndfuse._transforms.loops.services import ALIGNED, SHARED_FROM, TILES, Fuel, spread
from ndfuse._transforms.loops.values import Elements, Mapped, Positions, View, identity, parts_of

LIGHT = 12  # the cost of an element, up to which several registers of them are folded at once
PASS_WORK = 32  # that a pass counts as beside its elements, which is two turns of a loop
TERMS_PER_BLOCK = 8  # that each lane adds plainly
RUN_LANES = 8  # of a mask, that are tested together for being all true or all false
ROWS_PER_PASS = 16  # that a fold down the columns reads side by side
PRODUCT = "product"  # the name of a `Mapped` whose sum is taken as BLAS takes it, with fused multiply-adds
MASKED = "masked"  # and of one that a fold may skip where its first operand is false


def _alias_class(code: Code, view: View) -> str:
    """It tells LLVM that outside arrays which do not overlap are apart, and apart from our own blocks."""
    classes = {root if type(root) is int else "blocks" for root in view.roots}
    if len(classes) != 1:
        return ""
    kind = code.metadata(("kind", *classes), lambda _: f'!{{!"{min(classes)}", !{{!"arrays"}}, i64 0}}')
    return ", !tbaa " + code.metadata(("tag", *classes), lambda _: f"!{{{kind}, {kind}, i64 0}}")


def read(code: Code, view: View, pointer: str, lanes: int = 1) -> Value:
    """Elements that follow each other."""
    is_complex = view.dtype.kind == "c"
    dtype, width = in_bytes(dtypes.real_dtype(view.dtype)), lanes * (1 + is_complex)
    load = f"load {type_of(dtype, width)}, ptr {pointer}, align {dtype.itemsize}{_alias_class(code, view)}"
    raw = code.value(dtype, width, load)
    if is_complex:
        return code.complex(*(code.shuffle(raw, range(k, width, 2)) for k in range(2)))
    return code.cast(raw, view.dtype)


def write(code: Code, view: View, pointer: str, x: Value, mask: Value | None = None) -> None:
    lanes = x.lanes
    if x.dtype.kind == "c":
        real, imag = code.parts(x)
        x = code.shuffle(real, [k // 2 + k % 2 * lanes for k in range(2 * lanes)], imag)
        mask = mask if mask is None else code.shuffle(mask, [k // 2 for k in range(2 * lanes)])
    x = code.cast(x, in_bytes(x.dtype))
    if mask is None:
        code.line(f"store {typed(x)}, ptr {pointer}, align {x.dtype.itemsize}{_alias_class(code, view)}")
    else:
        operands = (type_of(x.dtype, x.lanes), x.code), ("ptr", pointer), (type_of(BOOL, x.lanes), mask.code)
        code.line(code.call("void", f"llvm.masked.store.{suffix_of(x.dtype, x.lanes)}.p0", *operands))


def packed(code: Code, elements: Sequence[Value]) -> Value:
    if len(elements) == 1:
        return elements[0]
    if elements[0].dtype.kind == "c":
        return code.complex(*map(code.pack, zip(*map(code.parts, elements), strict=True)))
    return code.pack(elements)


class Cursor:
    """Some elements side by side along one axis."""

    def __init__(self, code: Code, position: dict[int, Int], axis: int, start: Int, lanes: int) -> None:
        self.code, self.lanes, self._axis = code, lanes, axis
        self._position = {**position, axis: start}
        self._values: dict[Hashable, Value] = {}

    def _pointer(self, view: View, lane: int = 0) -> str:
        code, pointer = self.code, view.pointer
        for axis, index in self._position.items():
            pointer = code.offset(pointer, view.dtype.itemsize, code.multiply(index, view.strides[axis]))
        return code.offset(pointer, view.dtype.itemsize, code.multiply(lane, view.strides[self._axis]))

    def get(self, x: Elements | Value) -> Value:
        """A value that is the same in all lanes may come as a scalar."""
        if isinstance(x, Value):
            return self.code.own(x)
        if (key := identity(x)) not in self._values:
            self._values[key] = self._computed(x) if isinstance(x, Mapped) else self._loaded(x)  # type: ignore[arg-type]
        return self._values[key]

    def wide(self, x: Elements | Value) -> Value:
        return self.code.widen(self.get(x), self.lanes)

    def _computed(self, x: Mapped) -> Value:
        return x.rule(self.code, [self.get(operand) for operand in x.operands])

    def _loaded(self, view: View) -> Value:
        code, lanes, stride = self.code, self.lanes, view.strides[self._axis]
        if isinstance(view, Positions):
            steps = (code.multiply(index, view.strides[axis]) for axis, index in self._position.items())
            first = code.word(code.total(steps))
            return first if lanes == 1 else code.lane_numbers(lanes) * code.word(stride) + first
        if lanes == 1 or is_number(stride, 0):
            return read(code, view, self._pointer(view))
        if is_number(stride, 1):
            return read(code, view, self._pointer(view), lanes)
        if is_number(stride, -1):
            return code.shuffle(read(code, view, self._pointer(view, lanes - 1), lanes), range(lanes)[::-1])
        return packed(code, [read(code, view, self._pointer(view, lane)) for lane in range(lanes)])

    def set(self, view: View, x: Value, mask: Value | None = None) -> None:
        code, x = self.code, self.code.widen(x, self.lanes)
        if self.lanes > 1 and is_number(view.strides[self._axis], 1):
            write(code, view, self._pointer(view), x, mask)
            return
        for lane in range(self.lanes):
            with code.when(mask is None or self.lanes == 1 or code.shuffle(mask, [lane])):
                write(code, view, self._pointer(view, lane), code.shuffle(x, [lane]))


@contextmanager
def _nest(code: Code, ranges: dict[int, tuple[Int, Int]], position: dict[int, Int]) -> Iterator[dict[int, Int]]:
    with ExitStack() as loops:
        yield position | {axis: loops.enter_context(code.count(*bounds)) for axis, bounds in ranges.items()}


def _stages(code: Code, start: Int, stop: Int, widths: Sequence[int]) -> Iterator[tuple[Int, Int, int]]:
    """The parts of a range that are taken in turns of each width. The last is 1."""
    for lanes in widths:
        end = stop if lanes == 1 else code.add(start, code.word(code.subtract(stop, start)) & -lanes)
        yield start, end, lanes
        start = end


def _halved(code: Code, x: Value, lanes: int, combiner: Elementwise) -> Value:
    while (half := x.lanes // 2) >= lanes:
        x = _combined(code, combiner, *(code.shuffle(x, range(k, k + half)) for k in (0, half)))
    return x


def _combined(code: Code, combiner: Elementwise, x: Value, y: Value) -> Value:
    code.lanes = x.lanes
    return combiner.rule(x.dtype)(code, x, code.widen(y, x.lanes))


class Kernel:
    """One pass over arrays of one shape. A row that is `nested` in several loops is too short to be worth a call."""

    def __init__(self, code: Code, fuel: Fuel, arrays: Sequence[Elements | Value | None], *, nested: bool) -> None:
        parts = list({identity(x): x for x in parts_of(*arrays)}.values())
        self.code, self.shape = code, parts[0].shape
        self.cost = sum(x.cost if isinstance(x, Mapped) else 1 for x in parts)
        axes = [axis for axis in parts[0].order if not is_number(self.shape[axis], 1)] or [0]
        views = [x for x in parts if isinstance(x, View)]

        def merit(axis: int) -> int:
            strides = [view.strides[axis] for view in views]
            return sum(2 * (is_number(s, 1) or is_number(s, -1)) + is_number(s, 0) for s in strides)

        self.axis = max(reversed(axes), key=merit)
        self.outer = [axis for axis in axes if axis != self.axis]
        widest = max(dtypes.real_dtype(x.dtype).itemsize for x in parts)
        self.lanes = 1 if not merit(self.axis) and self.cost < len(views) * 3 else code.target.vector_bytes // widest
        self.work = code.multiply(code.size(self.shape), self.cost)
        is_short = (nested and not self.outer) or (isinstance(self.work, int) and self.work < SHARED_FROM)
        self._is_inline = is_short or code.is_taping
        fuel.spend(code, code.add(self.work, PASS_WORK))

    def _run(self, axis: int, body: Callable[[Code, dict[int, tuple[Int, Int]], Int], None]) -> Int:
        """Call `body(code, ranges, tile)` for the tiles along an axis, and give their number."""
        ranges: dict[int, tuple[Int, Int]] = {k: (0, self.shape[k]) for k in (*self.outer, self.axis)}
        if self._is_inline:
            body(self.code, ranges, 0)
            return 1
        is_shared = self.code.is_less(SHARED_FROM, self.work)
        grain = ALIGNED if axis == self.axis else 1
        return spread(
            self.code,
            self.shape[axis],
            grain,
            is_shared,
            lambda code, start, stop, tile: body(code, ranges | {axis: (start, stop)}, tile),
        )

    def _widths(self, registers: int = 1) -> list[int]:
        widths = {self.lanes * (registers if self.cost <= LIGHT else 1), self.lanes, 1}
        return [1] if self.code.is_taping else sorted(widths, reverse=True)

    def store(self, target: View, source: Elements | Value, mask: Elements | None = None) -> None:
        def body(code: Code, ranges: dict[int, tuple[Int, Int]], tile: Int) -> None:
            row = ranges.pop(self.axis)
            with _nest(code, ranges, {}) as position:
                for start, stop, lanes in _stages(code, *row, self._widths()):
                    with code.count(start, stop, lanes) as index:
                        cursor = Cursor(code, position, self.axis, index, lanes)
                        picked = None if mask is None else cursor.wide(mask)
                        with code.when(picked is None or code.any_lane(picked)):
                            cursor.set(target, cursor.get(source), picked)

        self._run([*self.outer, self.axis][0], body)

    def scatter(self, target: View, offsets: Elements, source: Elements | Value) -> None:
        """Store at some offsets in the target, in C order."""
        code = self.code
        with _nest(code, {axis: (0, n) for axis, n in enumerate(self.shape)}, {}) as position:
            cursor = Cursor(code, position, 0, position[0], 1)
            write(
                code,
                target,
                code.offset(target.pointer, target.dtype.itemsize, cursor.get(offsets)),
                cursor.get(source),
            )

    def accumulate(self, target: View, source: Elements) -> None:
        """The running sums of a vector of real numbers, in order."""
        code = self.code
        total = Variable(code, literal(code, source.dtype.type(-0.0), source.dtype))
        with code.count(0, self.shape[0]) as index:
            cursor = Cursor(code, {}, 0, index, 1)
            total.set(_combined(code, ADD, total.get(), cursor.get(source)))
            cursor.set(target, total.get())
        _finished(code, [total])

    def _take(self, cursor: Cursor, total: Variable, source: Elements, combiner: Elementwise) -> None:
        code = cursor.code
        if isinstance(source, Mapped) and source.name == PRODUCT and source.dtype.kind == "f":
            first, second = map(cursor.wide, source.operands)
            total.set(code.fma(first, second, total.get()))
        else:
            is_masked = isinstance(source, Mapped) and source.name == MASKED
            with code.when(not is_masked or code.any_lane(cursor.get(source.operands[0]))):  # type: ignore[attr-defined]
                total.set(_combined(code, combiner, total.get(), cursor.get(source)))

    def _fold_row(
        self, code: Code, position: dict[int, Int], row: tuple[Int, Int], source: Elements, combiner: Elementwise
    ) -> Value:
        widths = self._widths(4)
        first = literal(code, IDENTITIES[combiner](source.dtype), source.dtype)
        totals = [Variable(code, code.widen(first, lanes)) for lanes in widths]
        for (start, stop, lanes), total, narrower in zip(
            _stages(code, *row, widths), totals, [*totals[1:], None], strict=True
        ):
            with code.when(narrower is None or code.is_less(row[0], stop)):
                with code.count(start, stop, lanes) as index:
                    self._take(Cursor(code, position, self.axis, index, lanes), total, source, combiner)
                if narrower is not None:
                    narrower.set(_halved(code, total.get(), narrower.lanes, combiner))
        return _finished(code, totals)[-1]

    def _fold_rows(
        self,
        code: Code,
        position: dict[int, Int],
        ranges: dict[int, tuple[Int, Int]],
        source: Elements,
        combiner: Elementwise,
    ) -> Value:
        """One result. A sum of floats adds blocks plainly, and those to a compensated total, as our other sums do."""
        row = ranges.pop(self.axis)
        is_exact = combiner is ADD and source.dtype.kind in "fc" and getattr(source, "name", None) != PRODUCT
        if not ranges and not is_exact:
            return self._fold_row(code, position, row, source, combiner)
        total = _Total(code, source.dtype, combiner, is_compensated=is_exact)
        with _nest(code, ranges, position) as inner, ExitStack() as blocks:
            if is_exact:
                step = TERMS_PER_BLOCK * self._widths(4)[0]
                start = blocks.enter_context(code.count(*row, step))
                row = start, code.lesser(start + step, row[1])
            total.add(self._fold_row(code, inner, row, source, combiner))
        return total.finish()

    def fold_all(self, source: Elements, combiner: Elementwise) -> Value:
        code, dtype = self.code, source.dtype
        partials = code.stack(f"[{TILES} x {type_of(dtype)}]")

        def slot(code: Code, tile: Int) -> str:
            return code.named("ptr", f"getelementptr {type_of(dtype)}, ptr {partials}, {typed(code.word(tile))}")

        def body(code: Code, ranges: dict[int, tuple[Int, Int]], tile: Int) -> None:
            code.write(slot(code, tile), self._fold_rows(code, {}, ranges, source, combiner))

        tiles = self._run([*self.outer, self.axis][0], body)
        if is_number(tiles, 1):
            return code.read(partials, dtype)
        total = _Total(code, dtype, combiner, is_compensated=combiner is ADD and dtype.kind in "fc")
        with code.count(0, tiles) as tile:
            total.add(code.read(slot(code, tile), dtype))
        return total.finish()

    def fold(self, target: View, source: Elements, axes: Sequence[int], combiner: Elementwise) -> None:
        """Fold along some axes. `target` has the source's shape, and a stride of 0 along those."""
        kept = [axis for axis in (*self.outer, self.axis) if axis not in axes]

        def body(code: Code, ranges: dict[int, tuple[Int, Int]], tile: Int) -> None:
            with _nest(code, {axis: ranges.pop(axis) for axis in kept if axis != self.axis}, {}) as position:
                if self.axis in axes:
                    result = self._fold_rows(code, position, ranges, source, combiner)
                    Cursor(code, position, self.axis, 0, 1).set(target, result)
                else:
                    self._fold_columns(code, position, ranges, target, source, combiner)

        if kept:
            self._run(kept[0], body)
        else:
            Cursor(self.code, {}, self.axis, 0, 1).set(target, self.fold_all(source, combiner))

    def _fold_columns(
        self,
        code: Code,
        position: dict[int, Int],
        ranges: dict[int, tuple[Int, Int]],
        target: View,
        source: Elements,
        combiner: Elementwise,
    ) -> None:
        """A result in each lane. Terms are taken in order, as NumPy takes them along any axis but the last."""
        row, first = ranges.pop(self.axis), literal(code, IDENTITIES[combiner](source.dtype), source.dtype)
        outermost = next(iter(ranges), None)
        rows = 1 if outermost is None else self.shape[outermost]
        with code.count(0, code.greater(rows, 1), ROWS_PER_PASS) as top:
            if outermost is not None:
                ranges[outermost] = top, code.lesser(top + ROWS_PER_PASS, rows)
            for start, stop, lanes in _stages(code, *row, self._widths(4)):
                with code.count(start, stop, lanes) as index:
                    total = Variable(code, code.widen(first, lanes))
                    with code.when(top > 0):
                        total.set(Cursor(code, position, self.axis, index, lanes).get(target))
                    with _nest(code, ranges, position) as inner:
                        self._take(Cursor(code, inner, self.axis, index, lanes), total, source, combiner)
                    Cursor(code, position, self.axis, index, lanes).set(target, *_finished(code, [total]))

    def compress(self, target: View, source: Elements, mask: Elements, count: Int) -> None:
        """Store the elements that a mask picks, in C order. The target has room for one more than their `count`."""
        code, last = self.code, len(self.shape) - 1
        taken = Variable(code, code.integer(0))
        widths = [1] if code.is_taping else [RUN_LANES, 1]
        with _nest(code, {axis: (0, self.shape[axis]) for axis in range(last)}, {}) as position:
            for start, stop, width in _stages(code, 0, self.shape[last], widths):
                with code.count(start, stop, width) as first:
                    run, is_mixed = Cursor(code, position, last, first, width), code.truth(True)
                    if width > 1:
                        is_whole = ~code.any_lane(~run.get(mask)) & (taken.get() + width <= code.word(count))
                        with code.when(is_whole):
                            write(
                                code,
                                target,
                                code.offset(target.pointer, target.dtype.itemsize, taken.get()),
                                run.wide(source),
                            )
                            taken.set(taken.get() + width)
                        is_mixed = code.any_lane(run.get(mask)) & ~is_whole
                    with code.when(is_mixed), code.count(first, first + width) as index:
                        cursor = Cursor(code, position, last, index, 1)
                        # Another thread may have changed the mask since it was counted.
                        place = code.offset(target.pointer, target.dtype.itemsize, code.lesser(taken.get(), count))
                        write(code, target, place, cursor.get(source))
                        taken.set(taken.get() + code.cast(cursor.get(mask), INT64))
        _finished(code, [taken])


def _finished(code: Code, variables: Sequence[Variable]) -> list[Value]:
    """The last values of variables, which later branches then need not carry."""
    return [code.variables.pop(variable) for variable in variables]


class _Total:
    def __init__(self, code: Code, dtype: DType, combiner: Elementwise, *, is_compensated: bool) -> None:
        self._code, self._combiner = code, combiner
        first = literal(code, IDENTITIES[combiner](dtype), dtype)
        self._totals = [Variable(code, x) for x in (self._words(first) if is_compensated else [first])]
        self._errors = [Variable(code, x) for x in self._words(first) if is_compensated]

    def _words(self, x: Value) -> Sequence[Value]:
        return self._code.parts(x) if x.dtype.kind == "c" else [x]

    def add(self, x: Value) -> None:
        if not self._errors:
            self._totals[0].set(_combined(self._code, self._combiner, self._totals[0].get(), x))
        for word, total, error in zip(self._words(x), self._totals, self._errors, strict=False):
            rounded, lost = two_sum(total.get(), word)
            total.set(rounded)
            error.set(error.get() + lost)

    def finish(self) -> Value:
        code = self._code
        totals, errors = _finished(code, self._totals), _finished(code, self._errors)
        # An infinite total has a NaN for its error.
        words = [code.select(e == e, total + e, total) for total, e in zip(totals, errors, strict=False)] or totals
        return words[0] if len(words) == 1 else code.complex(*words)
