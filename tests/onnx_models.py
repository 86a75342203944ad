"""Small ONNX models, written as text, and onnxruntime as their oracle."""

import numpy as np
import pytest

import ndfuse as nf

onnx = pytest.importorskip("onnx")


def model_of(text, opset=20, **weights):
    """`text` is a graph in ONNX's syntax, from its inputs on, and may be followed by functions."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> net {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def written(model, folder, name="model.onnx"):
    (folder / name).write_bytes(model.SerializeToString())
    return folder / name


def imported(text, folder, opset=20, **weights):
    return nf.Graph.from_onnx(written(model_of(text, opset, **weights), folder))


def runtime(path):
    """The model in onnxruntime, as a function from its inputs in order to a list of its outputs."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
