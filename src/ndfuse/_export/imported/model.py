"""An ONNX file as a program and its weights, and those as a file again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper

from ndfuse._array.array import Array
from ndfuse._array.bridge import from_host, peek, to_node
from ndfuse._core import dtypes
from ndfuse._core.errors import FileFormatError
from ndfuse._core.layout import inverse_order
from ndfuse._export.definition import value_of
from ndfuse._export.imported.operators.table import OPERATORS, as_array
from ndfuse._export.imported.program import Program
from ndfuse._export.imported.reading import Reader
from ndfuse._export.imported.remembered import RememberedModel
from ndfuse._export.imported.tensors import elements
from ndfuse._export.structure import printable
from ndfuse._ir.bind import keeper
from ndfuse._ir.sealed import Sealed
from ndfuse._runtime.backends import host_copy

_DAMAGE = (DecodeError, onnx.checker.ValidationError, AttributeError, LookupError, OverflowError, TypeError)


class Model(NamedTuple):
    """The program has the weights among its captured names. `skeleton` is the file, less their elements."""

    name: str
    program: Program
    skeleton: bytes
    remembered: RememberedModel | None  # a model with branches or loops runs as its values decide


class Parts(NamedTuple):
    """`compile` must find every array that a call reads, and need not search the model for them."""

    model: Sealed[Model]
    weights: dict[str, Array]
    constants: tuple[Array, ...]


def read(path: Path) -> Parts:
    try:
        return parsed(ModelProto.FromString(path.read_bytes()), path)
    except (ValueError, *_DAMAGE) as error:
        is_plain = isinstance(error, ValueError) and not isinstance(error, UnicodeError)
        cause = error if is_plain else f"it is damaged or not an ONNX model ({' '.join(str(error).split())})"
        hint = "; Graph.load reads our own files" if path.suffix == ".safetensors" else ""
        raise FileFormatError(f"Graph.from_onnx: {path}: {cause}{hint}") from error


def parsed(proto: ModelProto, path: Path) -> Parts:
    """The message is changed."""
    if not (proto.ir_version and proto.opset_import and proto.graph.output):
        raise ValueError("it is cut short or not an ONNX model: it lacks a version, an opset or an output")
    tensors, arrays = list(_tensors_in(proto)), list[Array]()
    reader = Reader(path, proto.functions, arrays)
    program = reader.model(proto)
    reader.check_nothing_is_missing()
    constants, settings, weights = dict(program.constants), set(_settings(program)), {}
    filters = _permutations(program)
    for tensor in proto.graph.initializer:
        value = constants.get(tensor.name)
        if value is not None and value.ndim and dtypes.is_inexact(value.dtype) and tensor.name not in settings:
            weights[tensor.name] = as_array(constants.pop(tensor.name))
            if tensor.name in filters:
                weights[tensor.name] = _laid_out(weights[tensor.name], filters[tensor.name])
            tensor.CopyFrom(TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:  # so that a copy in another folder is whole
            tensor.CopyFrom(numpy_helper.from_array(elements(tensor, path), tensor.name))
    # An input that has an initializer is an old way to write a weight.
    stored = {tensor.name for tensor in proto.graph.initializer}
    inputs = tuple(port for port in program.inputs if port.name not in stored)
    if any(port.dtype is None for port in inputs) or len({port.name for port in inputs}) < len(inputs):
        raise ValueError("each input needs a dtype and a name of its own")
    program = program._replace(inputs=inputs, constants=constants, captured=tuple(weights))
    # A message keeps all the memory that it ever had, so its bytes are kept in its place.
    remembered = None if reader.has_sub_graphs else RememberedModel()
    model = Model(printable(proto.graph.name) or "model", program, proto.SerializeToString(), remembered)
    trained = set(map(id, weights.values()))
    return Parts(Sealed(model), weights, tuple(x for x in arrays if id(x) not in trained))


def _permutations(program: Program) -> dict[str, list[Sequence[int]]]:
    """The values that products read with their outputs first, each with the transposes on the way, last first."""
    transposes = {x.outputs[0]: x for x in program.steps if x.operator is OPERATORS["Transpose"] and x.attributes}
    found = {}
    for step in program.steps:
        if step.operator is OPERATORS["Conv"] or (step.operator is OPERATORS["Gemm"] and step.attributes.get("transB")):
            name, permutations = step.inputs[1], []
            while name in transposes:
                permutations.append(transposes[name].attributes["perm"])
                name = transposes[name].inputs[0]
            found[name] = permutations
    return found


def _laid_out(weight: Array, permutations: Sequence[Sequence[int]]) -> Array:
    """The same elements, in the order in which a product reads them: by taps, then inputs, then outputs."""
    order = [*range(2, weight.ndim), 1, 0]
    if weight.ndim < 2 or any(sorted(axes) != sorted(order) for axes in permutations):
        return weight  # a call names the node that is wrong
    for axes in permutations:
        order = [axes[k] for k in order]
    return from_host(host_copy(peek(weight).transpose(order), weight.dtype).transpose(inverse_order(order)))


def _tensors_in(message: Any) -> Iterator[TensorProto]:
    """Those at any depth. Names are checked on the way, since protobuf gives one that is not UTF-8 as bytes."""
    if isinstance(message, TensorProto):
        yield message
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            value = getattr(message, field.name)
            if isinstance(value, bytes) or (not isinstance(value, str) and bytes in map(type, value)):
                raise ValueError(f"it is damaged: a text ({field.name}) is not UTF-8")
        elif field.type == field.TYPE_MESSAGE:
            value = getattr(message, field.name)
            for inner in [value] * message.HasField(field.name) if hasattr(value, "DESCRIPTOR") else value:
                yield from _tensors_in(inner)


def _settings(program: Program) -> Iterator[str]:
    """The names of floats that nobody trains, such as the scales of `Resize` and the moments of a batch norm."""
    for step in program.steps:
        yield from (name for k, name in enumerate(step.inputs) if k in step.operator.untrained)
        for body in step.bodies.values():
            yield from _settings(body)


def with_elements(model: Model, weights: Mapping[str, Array]) -> ModelProto:
    """The model as it was read, with these values for its weights."""
    proto = ModelProto.FromString(model.skeleton)
    for tensor in proto.graph.initializer:
        if tensor.name in weights:
            kept = keeper([to_node(weights[tensor.name])])
            tensor.CopyFrom(numpy_helper.from_array(value_of(kept.inputs[0]), tensor.name))
    return proto
