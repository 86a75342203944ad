"""A graph as an ONNX model in a file."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto, helper

from ndfuse._core import dtypes
from ndfuse._core.errors import ExportError
from ndfuse._core.files import replacing
from ndfuse._core.version import __version__
from ndfuse._export.definition import Definition
from ndfuse._export.onnx.tensors import Pair, Tensor, carrier, graph_of, needed
from ndfuse._export.onnx.translation import Translator
from ndfuse._export.outline import output_names
from ndfuse._ir.primitive import Spec

OPSET, IR_VERSION = 20, 9
MAX_CONSTANT_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes


def check_size(constant_bytes: int) -> None:
    if constant_bytes > MAX_CONSTANT_BYTES:
        raise ExportError("its constants exceed the 2 GB that one ONNX file holds; pass the large ones as arguments")


def write_message(model: ModelProto, path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())


def message_of(graph: Definition) -> ModelProto:
    check_size(sum(node.nbytes for node in graph.constants))
    if graph.draws.arguments:
        raise ExportError(
            "it draws random numbers on each call, and an ONNX model has no generator of ours to draw them from. "
            "Call eval() on a network with dropout before tracing it, or pass the noise as an argument."
        )
    translator, function = Translator(), graph.function

    def port(name: str, spec: Spec) -> Tensor:
        shape = (*spec.shape, 2) if dtypes.is_complex(spec.dtype) else spec.shape
        return Tensor(translator, name, shape, dtypes.real_dtype(spec.dtype))

    inputs = list(map(port, graph.input_names, function.specs))
    outputs = list(map(port, output_names(graph), function.output_specs))
    if not outputs:
        raise ExportError("the graph returns no arrays, and an ONNX model needs an output")
    arguments = [
        Pair.of(x) if dtypes.is_complex(spec.dtype) else x.cast(carrier(x.dtype))
        for x, spec in zip(inputs, function.specs, strict=False)
    ]
    for output, x in zip(outputs, translator.function(function, arguments, graph.constants), strict=True):
        translator.emit("Identity", [x.joined() if isinstance(x, Pair) else x.cast(output.dtype)], [output])
    live = {*(x.name for x in outputs), *translator.checks}
    main = graph_of(graph.name or "graph", needed(translator.nodes, live), inputs, outputs)
    main.initializer.extend(tensor for tensor in translator.initializers if tensor.name in live)
    return helper.make_model(
        main,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="ndfuse",
        producer_version=__version__,
    )
