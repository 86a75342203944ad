"""Taking a graph through a file and through ONNX, for the tests of both."""

import numpy as np
import optree
import pytest

import ndfuse as nf


def leaves(tree):
    return [np.asarray(x) for x in optree.tree_leaves(tree)]


def reloaded(graph, folder):
    graph.save(folder / "graph.safetensors")
    return nf.Graph.load(folder / "graph.safetensors")


def onnx_function(graph, folder):
    """The exported model, checked and loaded into onnxruntime, as a function from trees to a list of arrays."""
    onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
    path = str(folder / "graph.onnx")
    graph.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def run(*arguments):
        arrays = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in leaves(arguments)]
        results = session.run(
            None, {port.name: np.array(x, order="C") for port, x in zip(graph.inputs, arrays, strict=True)}
        )
        return [
            x.view(port.value.dtype)[..., 0] if port.value.dtype.kind == "c" else x
            for port, x in zip(graph.outputs, results, strict=True)
        ]

    return run


def assert_equal(got, want):
    for ours, theirs in zip(leaves(got), leaves(want), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        wide = np.float32 if ours.dtype.kind == "V" else ours.dtype
        np.testing.assert_array_equal(ours.astype(wide), theirs.astype(wide))


def assert_close(got, want, labels=None):
    """Integers are equal. Floats are within 1e-12, 1e-5 or 2e-3 by their precision, relative to 1 or to themselves."""
    for k, (ours, theirs) in enumerate(zip(leaves(got), leaves(want), strict=True)):
        label = labels[k] if labels else f"result {k}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
        if theirs.dtype.kind in "fc":
            tolerance = {8: 1e-12, 4: 1e-5, 2: 2e-3}[theirs.real.itemsize]
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=label)
