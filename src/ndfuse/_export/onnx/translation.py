"""The steps of a function, as ONNX's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT32, INT64, UINT64, HostArray
from ndfuse._core.errors import ExportError
from ndfuse._export.definition import on_default_device, value_of
from ndfuse._export.onnx import complex_numbers, convolution, elementwise, folds, movement, sorting
from ndfuse._export.onnx.tensors import Builder, Pair, Tensor, Value, carrier, concat, join, parts, partwise
from ndfuse._export.operations import MARKS
from ndfuse._export.portable import portable
from ndfuse._ir.bind import keeper
from ndfuse._ir.function import Function, Step, trace_nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Primitive, Spec


def _flattened(values: Iterable[Value]) -> list[Tensor]:
    return [part for x in values for part in parts(x)]


def _regrouped(tensors: Iterable[Tensor], specs: Iterable[Spec]) -> list[Value]:
    """The inverse of `_flattened`."""
    remaining = iter(tensors)
    return [join([next(remaining) for _ in range(1 + dtypes.is_complex(spec.dtype))]) for spec in specs]


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    wide = a.dtype if a.dtype.kind == "f" else INT64
    return a.cast(wide).moved("MatMul", (*a.shape[:-1], b.shape[-1]), b.cast(wide))


class Translator(Builder):
    def stored(self, value: HostArray) -> Value:
        halves = (value.real, value.imag) if dtypes.is_complex(value.dtype) else (value,)
        return join([self.constant(half, half.dtype).cast(carrier(half.dtype)) for half in halves])

    def function(self, function: Function, arguments: Sequence[Value], constants: Sequence[Node] = ()) -> list[Value]:
        """The results. The last arguments are the `constants`, and what needs only those is computed now if need be."""
        keepers = [keeper(on_default_device(constants))]  # where the steps that have no operands put their results
        known = dict(enumerate(keepers[0].inputs, len(arguments)))
        values = dict(enumerate([*arguments, *(self.stored(value_of(node)) for node in constants)]))
        for step in function.steps:
            if is_known := all(k in known for k in step.inputs):
                keepers.append(keeper(step.apply([known[k] for k in step.inputs])))
                known.update(zip(step.outputs, keepers[-1].inputs, strict=True))
            try:
                results = self._step(function, portable(step), [values[k] for k in step.inputs])
            except ExportError:
                if not is_known:
                    raise
                results = [self.stored(value_of(known[k])) for k in step.outputs]
            values.update(zip(step.outputs, results, strict=True))
        for variable, _, message in function.conditions:
            self.require(parts(values[variable])[0], message)
        return [values[k] for k in function.outputs]

    def require(self, condition: Tensor, message: str) -> Tensor:
        """ONNX cannot raise, but an index out of range is an error, which runtimes report with the node's name."""
        result = self.tensor((), INT32)
        name = f"check {len(self.checks)} failed: {message}"
        self.emit("Gather", [self.constant([0], INT32), (~condition).cast(INT64)], [result], name=name)
        self.checks.append(result.name)
        return result

    def _zeros(self, spec: Spec) -> Value:
        return partwise(lambda zero: zero.broadcast(spec.shape), self.stored(np.zeros((), spec.dtype)))

    def _step(self, function: Function, step: Step, operands: list[Any]) -> list[Value]:
        given, wanted = ([function.specs[k] for k in variables] for variables in (step.inputs, step.outputs))
        if not any(prod(spec.shape) for spec in wanted):
            return [self.stored(np.empty(*spec)) for spec in wanted]
        match step.primitive.name:
            case "alias":
                return operands
            case name if name in MARKS:
                return [operands[MARKS[name]]]
            case "checkpoint" | "without_derivative":
                return self.function(step.params[0], operands)
            case "convolution" if convolution.is_native(given[0], *step.params):
                return [convolution.convolve(operands[0], operands[1], step.params[1]).rounded(wanted[0].dtype)]
            case "convolution":
                expanded, numbers = trace_nodes(lambda *x: step.primitive.reference(*x, *step.params), given)
                return self.function(expanded, operands, numbers.inputs)
            case "cond":
                return self._cond(operands[0], operands[1:], *step.params)
            case "while_loop":
                return self._while_loop(operands, *step.params)
            case "scan_loop":
                return self._scan_loop(operands, wanted, *step.params)
        return [self._single(step.primitive, operands, given, wanted[0], step.params)]

    def _single(
        self, primitive: Primitive, x: list[Any], given: list[Spec], spec: Spec, params: tuple[Any, ...]
    ) -> Value:
        name, dtype = primitive.name, spec.dtype
        if isinstance(primitive, Elementwise):
            return elementwise.apply(name, given[0].dtype, dtype, x, *params)
        moved = self._moved(name, x, given, params)
        if moved is not None:
            return moved
        result = self._computed(name, x, given, spec, params)
        if result is None:
            raise ExportError(
                f"ONNX cannot express {name} of {' and '.join(dict.fromkeys(str(s.dtype) for s in given))}"
            )
        return partwise(lambda part: part.rounded(dtypes.real_dtype(dtype)), result)

    def _moved(self, name: str, x: list[Any], given: list[Spec], params: tuple[Any, ...]) -> Value | None:
        """The result of an operation that makes no new numbers."""
        match name:
            case "view" | "roll" | "wrap":
                return partwise(lambda part: getattr(movement, name)(part, *params), x[0])
            case "concat" | "concat_many":
                return partwise(lambda *pieces: concat(pieces, *params), *x)
            case "update" | "overlay":
                return partwise(partial(movement.write, places=movement.positions(self, *params)), *x)
            case "gather":
                places = movement.displaced(x[1], params[0], prod(given[0].shape))
                return partwise(lambda base: base.flat().take(places), x[0])
        return None

    def _computed(
        self, name: str, x: list[Any], given: list[Spec], spec: Spec, params: tuple[Any, ...]
    ) -> Value | None:
        is_real = not any(isinstance(operand, Pair) for operand in x)
        match name:
            case "iota":
                return self.count_to(prod(spec.shape)).reshape(spec.shape)
            case "scatter":
                places = movement.displaced(x[2], params[0], prod(spec.shape))
                return movement.scatter(x[0], x[1], places, params[1], spec.dtype)
            case "reduce":
                return folds.reduce(x[0], spec.dtype, *params)
            case "scan":
                return folds.scan(x[0], spec.dtype, *params)
            case "matmul" if not given[0].shape[-1]:
                return self._zeros(spec)
            case "matmul":
                return _matmul(*x) if is_real else complex_numbers.product(x[0], x[1], _matmul)
            case "fft":
                return complex_numbers.fft(x[0], *params)
            case "sort" | "partition" if is_real:
                return sorting.sort(*x)
            case "argsort" | "argpartition" | "lexsort" | "order" if is_real:
                return sorting.lexsort(*x)
            case "searchsorted" if is_real:
                return sorting.searchsorted(x[0], x[1], *params)
            case "isin" if is_real and {x[0].dtype, x[1].dtype} != {INT64, UINT64}:
                common = np.promote_types(x[0].dtype, x[1].dtype)
                return sorting.isin(x[0].cast(common), x[1].cast(common))
            case "looped":
                return self._looped(x, given, spec, *params)
        return None

    def _looped(
        self, x: list[Value], given: list[Spec], spec: Spec, primitive: Primitive, params: tuple[Any, ...]
    ) -> Value:
        *items, result = (Spec(shape[1:], dtype) for shape, dtype in (*given, spec))

        def turn(index: Tensor, flag: Tensor) -> list[Tensor]:
            operands = [partwise(lambda part: part.take(index), operand) for operand in x]
            return [flag, *parts(self._single(primitive, operands, items, result, params))]

        return join(self.loop(spec.shape[0], None, [], turn))

    def _cond(self, predicate: Tensor, operands: list[Value], *branches: Function) -> list[Value]:
        def run(branch: Function) -> list[Tensor]:
            return _flattened(self.function(branch, operands))

        (on_true, outputs), (on_false, _) = (self.subgraph([], partial(run, branch)) for branch in branches)
        results = [self.tensor(x.shape, x.dtype) for x in outputs]
        self.emit("If", [predicate], results, then_branch=on_true, else_branch=on_false)
        return _regrouped(results, branches[0].output_specs)

    def _while_loop(self, operands: list[Any], body: Function) -> list[Value]:
        specs = body.output_specs

        def turn(index: Tensor, flag: Tensor, *carry: Tensor) -> list[Tensor]:
            following = _flattened(self.function(body, [*_regrouped(carry, specs), *operands[len(specs) :]]))
            return [following[0], *following]

        return _regrouped(self.loop(None, operands[0], _flattened(operands[: len(specs)]), turn), specs)

    def _scan_loop(
        self,
        operands: list[Value],
        specs: list[Spec],
        body: Function,
        carries: int,
        sequences: int,
        length: int,
        reverse: bool,
    ) -> list[Value]:
        initial, xs, fixed = (
            operands[:carries],
            operands[carries : carries + sequences],
            operands[carries + sequences :],
        )
        if not length:
            return [*initial, *(self.stored(np.empty(*spec)) for spec in specs[carries:])]

        def turn(index: Tensor, flag: Tensor, *carry: Tensor) -> list[Tensor]:
            at = length - 1 - index if reverse else index
            items = [partwise(lambda part: part.take(at), x) for x in xs]
            return [flag, *_flattened(self.function(body, [*_regrouped(carry, specs[:carries]), *items, *fixed]))]

        results = _regrouped(self.loop(length, None, _flattened(initial), turn), specs)
        order = {0: range(length)[:: -1 if reverse else 1]}
        return [*results[:carries], *(partwise(lambda part: part.pick(order), x) for x in results[carries:])]
