"""An imported model's own nodes, for people to inspect. Our primitives would differ from one length to the next."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from onnx import AttributeProto, ModelProto, checker, helper, shape_inference

from ndfuse._core.errors import FileFormatError
from ndfuse._export.imported.model import Model
from ndfuse._export.imported.program import Port
from ndfuse._export.imported.reading import port_of
from ndfuse._export.imported.tensors import DTYPES
from ndfuse._export.outline import Operation, Outline, Output, Value
from ndfuse._export.structure import printable


def value_of_port(port: Port) -> Value:
    """ONNX's shape inference makes up a name for each length that it does not know."""
    lengths = (None if str(n).startswith("unk__") else n for n in port.shape or ())
    shape: Any = (...,) if port.shape is None else tuple(lengths)
    dtype: Any = port.dtype
    return Value(printable(port.name), shape, dtype)


def outline(model: Model) -> Outline:
    try:
        graph = shape_inference.infer_shapes(ModelProto.FromString(model.skeleton), data_prop=True).graph
    except (ValueError, checker.ValidationError, shape_inference.InferenceError) as error:
        raise FileFormatError(f"graph {model.name}: the types in its file are damaged ({error})") from error
    return _outline(model.name, graph, {})


def _outline(name: str, graph: Any, outer: Mapping[str, Value]) -> Outline:
    """A sub-graph lists what it reads from around it among its constants."""
    stored = {x.name: value_of_port(Port(x.name, tuple(x.dims), DTYPES.get(x.data_type))) for x in graph.initializer}
    typed = {x.name: value_of_port(port_of(x)) for x in (*graph.value_info, *graph.output, *graph.input)}
    values = {**outer, **typed, **stored}

    def named(names: Collection[str]) -> tuple[Value, ...]:
        return tuple(values.setdefault(x, value_of_port(Port(x, None, None))) for x in names if x)

    operations = []
    for node in graph.node:
        bodies = {x.name: _outline(x.name, x.g, values) for x in node.attribute if x.type == AttributeProto.GRAPH}
        words = tuple(_attribute_text(x) for x in node.attribute if x.name not in bodies)
        operations.append(Operation(printable(node.op_type), named(node.input), named(node.output), words, bodies))
    inputs = [x.name for x in graph.input if x.name not in stored]
    made = {*inputs, *(x for node in graph.node for x in node.output)}
    read = dict.fromkeys([*(x for node in graph.node for x in node.input), *(x.name for x in graph.output)])
    outputs = tuple(Output(x.name, x) for x in named([x.name for x in graph.output]))
    return Outline(name, named(inputs), named([x for x in read if x not in made]), tuple(operations), outputs, ())


def _attribute_text(attribute: AttributeProto) -> str:
    value = helper.get_attribute_value(attribute)
    if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
        value = "..."
    return printable(f"{attribute.name}={value.decode(errors='replace') if isinstance(value, bytes) else value}")
