"""Models that differ only in some numbers, and the formulas that give those numbers from the lengths of the inputs.

A formula is a polynomial in Newton's form, so its coefficients are differences of samples, and are integers.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from ndfuse._core import dtypes
from ndfuse._core.dtypes import FLOAT64, INT64, DType, HostArray
from ndfuse._export.onnx.numbers import Choices
from ndfuse._export.onnx.tensors import Tensor, concat
from ndfuse._export.onnx.translation import Translator

_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}
_POWERS = (1, -1, 2, -2)  # a float may be a count, its reciprocal, or the square root of either


class Length(NamedTuple):
    """The lengths from `least` to `most` that differ from `start` by whole steps. The samples begin at `start`."""

    name: str
    start: int
    step: int
    degree: int
    least: int = 1
    most: int = 0

    def takes(self, n: int) -> bool:
        return self.least <= n <= self.most and not (n - self.start) % self.step

    def __str__(self) -> str:
        steps = f" in steps of {self.step}" if self.step > 1 else ""
        return f"from {self.least} to {self.most}{steps}"


class Sample(NamedTuple):
    form: bytes  # a digest of all but the numbers
    constants: list[HostArray]
    extents: list[int]  # of the declared shapes
    choices: Choices


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _graphs(attribute.g)


def _constant_nodes(model: ModelProto) -> list[NodeProto]:
    return [node for graph in _graphs(model.graph) for node in graph.node if node.op_type == "Constant"]


def _extents(model: ModelProto) -> list[Any]:
    ports = [port for graph in _graphs(model.graph) for port in (*graph.input, *graph.output)]
    return [extent for port in ports for extent in port.type.tensor_type.shape.dim]


def sample_of(model: ModelProto, choices: Choices) -> Sample:
    """The model is taken apart."""
    tensors = [node.attribute[0].t for node in _constant_nodes(model)]
    constants, extents = list(map(numpy_helper.to_array, tensors)), [x.dim_value for x in _extents(model)]
    for tensor in tensors:
        tensor.ClearField("raw_data")
    for extent in _extents(model):
        extent.Clear()
    for graph in _graphs(model.graph):
        for node in graph.node:
            node.ClearField("name")  # that of a check may tell a length
    return Sample(hashlib.sha256(model.SerializeToString()).digest(), constants, extents, choices)


class _Formula(NamedTuple):
    """A constant's elements, to this power, are `coefficients` times the basis."""

    coefficients: HostArray
    power: int
    dtype: DType

    def whole(self, basis: Sequence[int]) -> HostArray:
        return np.asarray(self.coefficients.astype(object) @ np.array(basis, object))

    def gives(self, basis: Sequence[int], value: HostArray) -> bool:
        whole = self.whole(basis)
        if not dtypes.is_floating(self.dtype):
            return bool(np.all(whole == value.astype(object)))
        with np.errstate(all="ignore"):
            expected = (whole.astype(FLOAT64) ** (1 / self.power)).astype(self.dtype).astype(FLOAT64)
        # The function may have rounded more than once.
        return np.allclose(value.astype(FLOAT64), expected, rtol=2.0 ** -(6 * self.dtype.itemsize - 2), atol=0)


def grid(lengths: Sequence[Length]) -> list[tuple[int, ...]]:
    """The points at which samples determine the formulas."""
    return list(product(*(range(x.start, x.start + (x.degree + 1) * x.step, x.step) for x in lengths)))


def _basis(lengths: Sequence[Length], steps: Sequence[Any]) -> list[Any]:
    """The products of binomial coefficients, for numbers of steps that are ints or tensors."""
    factors = []
    for length, count in zip(lengths, steps, strict=True):
        column = [count * 0 + 1]
        for k in range(1, length.degree + 1):
            multiple = column[-1] * (count - (k - 1))
            column.append(multiple / k if isinstance(multiple, Tensor) else multiple // k)
        factors.append(column)
    return [prod(others, start=first) for first, *others in product(*factors)]


def _basis_at(lengths: Sequence[Length], point: Sequence[int]) -> list[int]:
    return _basis(lengths, [(n - x.start) // x.step for n, x in zip(point, lengths, strict=True)])


def _differences(values: HostArray, lengths: Sequence[Length]) -> HostArray:
    """The coefficients, along a last axis, from the values on the grid, along the first."""
    table = values.reshape(*(x.degree + 1 for x in lengths), *values.shape[1:])
    for axis, length in enumerate(lengths):
        table = np.stack([np.diff(table, k, axis).take(0, axis) for k in range(length.degree + 1)], axis)
    return np.moveaxis(table.reshape(values.shape), 0, -1)


def _fitted(values: Sequence[HostArray], lengths: Sequence[Length]) -> _Formula | None:
    dtype, bases = values[0].dtype, [_basis_at(lengths, point) for point in grid(lengths)]
    for power in _POWERS if dtypes.is_floating(dtype) else (1,):
        with np.errstate(all="ignore"):
            whole = (
                np.rint(np.stack(values).astype(FLOAT64) ** power) if dtypes.is_floating(dtype) else np.stack(values)
            )
            formula = _Formula(_differences(whole.astype(INT64), lengths), power, dtype)
        if all(map(formula.gives, bases, values)):
            return formula
    return None


def _margins(sample: Sample) -> HostArray:
    return np.array(sample.choices.margins, INT64)


class Family:
    """What the samples on the `grid` of these lengths have in common. `is_whole` if formulas give all the rest."""

    def __init__(self, lengths: Sequence[Length], samples: Sequence[Sample]) -> None:
        self._lengths, self._samples = lengths, samples
        self._formulas: dict[int, _Formula] = {}
        is_alike = all(x.form == samples[0].form and x.choices.match(samples[0].choices) for x in samples)
        self._margins = _fitted([_margins(x) for x in samples], lengths) if is_alike else None
        self.is_whole = self._margins is not None
        for k, values in enumerate(zip(*(x.constants for x in samples), strict=True) if self.is_whole else ()):
            if len({x.tobytes() for x in values}) > 1:
                if (formula := _fitted(values, lengths)) is None:
                    self.is_whole = False
                    return
                self._formulas[k] = formula

    def foretells_choices(self, point: Sequence[int], sample: Sample) -> bool:
        """Whether the function's Python went the same way at these lengths, and by the margins that formulas give."""
        if self._margins is None or not sample.choices.match(self._samples[0].choices):
            return False
        return self._margins.gives(_basis_at(self._lengths, point), _margins(sample))

    def refuses(self, point: Sequence[int]) -> bool:
        """Whether the model fails at these lengths, since the function makes another choice there."""
        assert self._margins is not None
        pairs = zip(
            self._samples[0].choices.conditions, self._margins.whole(_basis_at(self._lengths, point)), strict=True
        )
        return not all(_RELATIONS[condition.relation](margin, 0) for condition, margin in pairs)

    def foretells(self, point: Sequence[int], sample: Sample | None) -> bool:
        """Whether the formulas give exactly the model that was traced at these lengths."""
        first, basis = self._samples[0], _basis_at(self._lengths, point)
        if not self.is_whole or sample is None or sample.form != first.form:
            return False
        return self.foretells_choices(point, sample) and all(
            self._formulas[k].gives(basis, value) if k in self._formulas else value.tobytes() == usual.tobytes()
            for k, (value, usual) in enumerate(zip(sample.constants, first.constants, strict=True))
        )

    def _after_conditions(self, builder: Translator, basis: Tensor) -> Tensor:
        """The basis, once the model has checked that the function would make the choices that it made here."""
        assert self._margins is not None
        lines: dict[tuple[Any, ...], str] = {}
        for (line, relation), row in zip(self._samples[0].choices.conditions, self._margins.coefficients, strict=True):
            if row[1:].any():
                lines.setdefault((relation, *row.tolist()), line)
        checked = basis
        for (relation, *row), line in lines.items():
            margin = builder.constant([row]).moved("MatMul", (1, 1), basis).reshape(())
            holds = margin >= 0 if relation == ">=" else margin.equals(0) if relation == "==" else ~margin.equals(0)
            checked += builder.require(holds, f"at these lengths the function goes another way at {line}").cast(INT64)
        return checked

    def generalize(
        self, model: ModelProto, lengths: Sequence[Length], places: Mapping[str, Sequence[tuple[str, int]]]
    ) -> None:
        """Make a sampled model compute its numbers. `places` are the inputs and axes that have each length."""
        builder = Translator("/length")
        steps = [_checked_steps(builder, length, places[length.name]) for length in lengths]
        basis = concat([x.reshape((1, 1)) for x in _basis(self._lengths, steps)], 0)
        basis = self._after_conditions(builder, basis)
        nodes, known = _constant_nodes(model), dict[Any, Tensor]()
        for k, (coefficients, power, dtype) in self._formulas.items():
            if (key := (coefficients.tobytes(), coefficients.shape, power, dtype)) not in known:
                rows = builder.constant(coefficients.reshape(-1, basis.size))
                x = rows.moved("MatMul", (rows.shape[0], 1), basis).reshape(coefficients.shape[:-1])
                known[key] = (x if power == 1 else x.cast(FLOAT64).map("Pow", 1 / power)).cast(dtype)
            nodes[k].CopyFrom(helper.make_node("Identity", [known[key].name], nodes[k].output))
        names = {column: x.name for x, column in zip(lengths, zip(*grid(self._lengths), strict=True), strict=True)}
        for extent, column in zip(_extents(model), zip(*(x.extents for x in self._samples), strict=True), strict=True):
            if column in names:
                extent.dim_param = names[column]
            elif len(set(column)) > 1:
                extent.Clear()
        for position, node in enumerate(builder.nodes):
            model.graph.node.insert(position, node)
        model.graph.initializer.extend(builder.initializers)
        helper.set_model_props(model, {f"lengths.{x.name}": str(x) for x in lengths})


def _checked_steps(builder: Translator, length: Length, places: Sequence[tuple[str, int]]) -> Tensor:
    """The steps from the first sample to the length that the model is given, which must be one that was proved."""
    first, *others = (
        builder.apply("Shape", [Tensor(builder, name, (), INT64)], (1,), INT64, start=axis, end=axis + 1).reshape(())
        for name, axis in places
    )
    steps = (first - length.start) / length.step
    is_proved = (first >= length.least) & (first <= length.most) & (steps * length.step + length.start).equals(first)
    # A check's result is 0. It is added so that no runtime prunes the check, or runs it after a step that then fails.
    steps = steps + builder.require(is_proved, f"{length.name} must be {length}").cast(INT64)
    for other in others:
        steps = steps + builder.require(other.equals(first), f"{length.name} differs between the inputs").cast(INT64)
    return steps
