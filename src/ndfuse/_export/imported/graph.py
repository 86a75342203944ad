"""The graph that `Graph.from_onnx` gives. Each call applies the model's operators to the arrays that it is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._core.errors import ArgumentError, DTypeError, Error, ExportError, ShapeError
from ndfuse._export.definition import Definition, type_text
from ndfuse._export.graph import Graph, as_input, trace
from ndfuse._export.imported.model import Model, with_elements
from ndfuse._export.imported.operators.table import as_array
from ndfuse._export.imported.outline import outline, value_of_port
from ndfuse._export.imported.program import here, run
from ndfuse._export.onnx.model import check_size, write_message
from ndfuse._export.outline import Outline, Value
from ndfuse._export.structure import distinct
from ndfuse._ir.sealed import Sealed
from ndfuse._transforms import trees


class ImportedGraph(Graph):
    def __init__(self, model: Sealed[Model], weights: dict[str, Array], constants: tuple[Array, ...]) -> None:
        self._model, self._weights, self._constants, self.__name__ = model, weights, constants, model.contents.name

    @trees.placed
    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """The inputs are given in order or by name. Several outputs come as a tuple."""
        given, model = self._inputs(arguments, named), self._model.contents
        inputs, weights = [given[port.name] for port in model.program.inputs], list(self._weights.values())
        try:
            with np.errstate(all="ignore"):  # to ONNX, infinities and NaN are results like any other
                results = model.remembered and model.remembered.results(self._walk, inputs, weights)
                results = results or self._walk([*inputs, *map(here, weights)])
        except Error as error:
            raise type(error)(f"graph {self.__name__}: {self._clash(given)}{error}") from error
        return results[0] if len(results) == 1 else tuple(results)

    def _walk(self, operands: Sequence[Array]) -> list[Array]:
        """The results for the inputs and then the weights."""
        program = self._model.contents.program
        given = dict(zip([*(port.name for port in program.inputs), *self._weights], operands, strict=True))
        # The copies cost nothing, and keep a write to a result from reaching an input or a weight.
        return [ops.copy(as_array(x)) for x in run(program, given)]

    def _inputs(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Array]:
        call, ports = f"graph {self.__name__}", self._model.contents.program.inputs
        names = [port.name for port in ports]
        if len(arguments) > len(names) or set(named) != set(names[len(arguments) :]):
            by_name = f", and {', '.join(named)} by name" if named else ""
            raise ArgumentError(f"{call}: it takes ({', '.join(names)}), and got {len(arguments)} in order{by_name}")
        given = dict(zip(names, arguments, strict=False)) | named
        for port in ports:
            x = given[port.name] = as_input(given[port.name], port.dtype, f"{call}: {port.name}")
            wanted = x.shape if port.shape is None else port.shape
            pairs = zip(wanted, x.shape, strict=False)
            fits = len(wanted) == x.ndim and all(n == length for n, length in pairs if isinstance(n, int))
            if not fits or x.dtype != port.dtype:
                error = DTypeError if fits else ShapeError
                raise error(f"{call}: {port.name} must be {type_text(value_of_port(port))}, not {type_text(x)}")
        return given

    def _clash(self, given: dict[str, Array]) -> str:
        """A length that differs between the inputs. By itself that is no error, since exporters reuse names loosely."""
        first: dict[str, tuple[int, str]] = {}
        for port in self._model.contents.program.inputs:
            for name, length in zip(port.shape or (), given[port.name].shape, strict=False):
                if isinstance(name, str) and first.setdefault(name, (length, port.name))[0] != length:
                    return f"{name} is {first[name][0]} in {first[name][1]} and {length} in {port.name}; "
        return ""

    @property
    def weights(self) -> dict[str, Array]:
        return dict(self._weights)

    def with_weights(self, weights: Mapping[str, Any]) -> Graph:
        changed, call = dict(self._weights), "Graph.with_weights"
        if not isinstance(weights, Mapping):
            raise DTypeError(f"{call}: expected a dict like `graph.weights`, not {type(weights).__name__}")
        for name, value in weights.items():
            if name not in changed:
                raise ArgumentError(f"{call}: graph {self.__name__} has no weight {name!r}; `graph.weights` lists them")
            old, changed[name] = changed[name], trees.as_array(value, f"{call}: {name}")
            if type_text(changed[name]) != type_text(old):
                error = DTypeError if changed[name].shape == old.shape else ShapeError
                raise error(f"{call}: {name} must be {type_text(old)}, not {type_text(changed[name])}")
        return ImportedGraph(self._model, changed, self._constants)

    @cached_property
    def _sealed_outline(self) -> Sealed[Outline]:
        return Sealed(outline(self._model.contents))

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(map(value_of_port, self._model.contents.program.inputs))

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        return ImportedGraph(self._model, {name: ops.copy(x) for name, x in self._weights.items()}, self._constants)

    def _recorded(self) -> Definition:
        if varying := [x for x in self.inputs if not all(isinstance(n, int) for n in x.shape)]:
            raise ExportError(
                f"the lengths of {varying[0]} vary, and our own format has fixed shapes. `to_onnx` keeps them; "
                "or fix them, with nf.trace(graph, *examples).save(path)"
            )
        traced = trace(self, *(ops.zeros(x.shape, x.dtype) for x in self.inputs))
        return traced._recorded()._replace(input_names=distinct(x.name for x in self.inputs))

    def _write_onnx(self, path: Path, dynamic_axes: Any) -> None:
        if dynamic_axes:
            raise ExportError("a graph from an ONNX file keeps the variable lengths that it has; drop dynamic_axes")
        model = self._model.contents
        check_size(len(model.skeleton) + sum(x.nbytes for x in self._weights.values()))
        write_message(with_elements(model, self._weights), path)
