"""The convolution under `nn`, with its transposes and batches, against PyTorch."""

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse._numpy.products.correlation import correlate, correlate_transposed

# images, filters, strides, padding, dilations, groups
CASES = {
    "plain": ((4, 5, 9, 8), (18, 5, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 1),
    "strided": ((2, 3, 12, 11), (20, 3, 3, 2), (2, 3), ((1, 0), (2, 1)), (1, 1), 1),
    "pointwise": ((3, 40, 5, 7), (9, 40, 1, 1), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
    "padded beyond the filter": ((2, 4, 6), (8, 4, 2), (1,), ((3, 4),), (2,), 1),
    "grouped and dilated": ((2, 12, 17), (24, 4, 3), (2,), ((2, 2),), (3,), 3),
    "depthwise": ((2, 10, 8, 9), (10, 1, 3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1), 10),
    "depthwise, strided, doubled": ((2, 6, 21), (12, 1, 5), (2,), ((2, 2),), (1,), 6),
    "depthwise, on rows that are walked down": ((2, 43, 9, 17), (43, 1, 3, 3), (1, 2), ((1, 1), (1, 1)), (1, 1), 43),
    "in Winograd's form": ((2, 64, 9, 10), (70, 64, 3, 3), (1, 1), ((1, 1), (0, 3)), (1, 1), 1),
    "patches": ((2, 3, 13, 12), (8, 3, 4, 5), (4, 3), ((0, 0), (0, 1)), (1, 1), 1),
    "strided beyond the filter": ((2, 3, 11), (8, 3, 1), (3,), ((0, 0),), (1,), 1),
    "volume": ((1, 2, 5, 6, 4), (8, 2, 2, 3, 2), (1, 2, 1), ((0, 1), (1, 1), (0, 0)), (1, 1, 2), 1),
}


def in_torch(x, weight, strides, padding, dilations, groups):
    padded = torch.nn.functional.pad(x, [pad for pair in reversed(padding) for pad in pair])
    return getattr(torch, f"conv{len(strides)}d")(padded, weight, None, strides, 0, dilations, groups)


def assert_close(got, want):
    np.testing.assert_allclose(np.asarray(got), want.detach().numpy(), rtol=1e-5, atol=1e-6 * float(want.abs().max()))


@pytest.mark.parametrize("case", CASES)
def test_value_and_both_transposes_match_pytorch(rng, case):
    images, filters, *options = CASES[case]
    x, weight = (rng.standard_normal(shape, np.float32) for shape in (images, filters))
    want, pull = torch.func.vjp(lambda *a: in_torch(*a, *options), *(torch.tensor(a).double() for a in (x, weight)))
    cotangent = rng.standard_normal(want.shape, np.float32)
    wanted = pull(torch.tensor(cotangent).double())
    got, our_pull = nf.vjp(lambda *a: correlate(*a, *options), nf.asarray(x), nf.asarray(weight))
    for ours, theirs in zip((got, *our_pull(nf.asarray(cotangent))), (want, *wanted), strict=True):
        assert ours.dtype == nf.float32
        assert_close(ours, theirs)
    assert_close(correlate_transposed(nf.asarray(cotangent), nf.asarray(weight), *options, images[2:]), wanted[0])


@pytest.mark.parametrize("odd_value", [np.inf, -np.inf, np.nan, 3e38])
def test_winograd_leaves_infinities_where_they_are(rng, odd_value):
    x, weight = rng.random((1, 64, 13, 12), np.float32), rng.random((64, 64, 3, 3), np.float32) / 4
    x[0, 5, 2:6, 7] = odd_value  # a sum of two of the finite ones overflows
    options = (1, 1), ((1, 1), (1, 1)), (1, 1), 1
    want = in_torch(torch.tensor(x).double(), torch.tensor(weight).double(), *options)
    np.testing.assert_allclose(np.asarray(correlate(nf.asarray(x), nf.asarray(weight), *options)), want, rtol=1e-5)


@pytest.mark.parametrize("case", ["depthwise, on rows that are walked down", "in Winograd's form"])
def test_threads_change_no_bit_with_channels_last(rng, case):
    (examples, channels, *size), filters, *options = CASES[case]
    x = rng.standard_normal((8 * examples, *size, channels), np.float32).transpose(0, 3, 1, 2)
    weight, results = rng.standard_normal(filters, np.float32), []
    for threads in (1, 3):
        with nf.config.override(num_threads=threads):
            results.append(np.asarray(correlate(nf.asarray(x), nf.asarray(weight), *options)))
    np.testing.assert_array_equal(*results)
    assert_close(results[0], in_torch(torch.tensor(x).double(), torch.tensor(weight).double(), *options))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("case", ["depthwise, on rows that are walked down", "in Winograd's form"])
def test_half_floats_are_rounded_once(rng, case, dtype):
    """Sums of small whole numbers are exact in float32, in any form."""
    (examples, channels, *size), filters, *options = CASES[case]
    x = rng.integers(-9, 10, (examples, *size, channels)).transpose(0, 3, 1, 2)
    weight, half = rng.integers(-9, 10, filters), getattr(nf, dtype)
    want = in_torch(torch.tensor(x).double(), torch.tensor(weight).double(), *options).to(getattr(torch, dtype))
    got = correlate(nf.asarray(x, half), nf.asarray(weight, half), *options)
    np.testing.assert_array_equal(np.asarray(got.astype(nf.float32)), want.float().numpy())


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_batches_of_gradients_match_pytorch(rng, axes):
    images, filters, *options = CASES["grouped and dilated"]
    given = [
        rng.standard_normal(s if axis is None else (2, *s)) for s, axis in zip((images, filters), axes, strict=True)
    ]
    got = nf.vmap(nf.grad(lambda *a: (correlate(*a, *options) ** 2).sum(), (0, 1)), axes)(*map(nf.asarray, given))
    gradient = torch.func.grad(lambda *a: (in_torch(*a, *options) ** 2).sum(), (0, 1))
    for ours, theirs in zip(got, torch.vmap(gradient, axes)(*map(torch.tensor, given)), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("case", ["strided", "grouped and dilated", "depthwise"])
def test_graph_files_and_onnx_hold_it_with_its_transposes(rng, tmp_path, case):
    images, filters, *options = CASES[case]
    x, weight = (rng.standard_normal(shape, np.float32) for shape in (images, filters))
    graph = nf.trace(nf.grad(lambda x, w: (correlate(x, w, *options) ** 2).sum(), (0, 1)), x, weight)
    graph.save(tmp_path / "saved.ndgraph")
    graph.to_onnx(tmp_path / "model.onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x, "w": weight})
    gradient = torch.func.grad(lambda *a: (in_torch(*a, *options) ** 2).sum(), (0, 1))
    for results in (nf.Graph.load(tmp_path / "saved.ndgraph")(x, weight), exported):
        for ours, theirs in zip(results, gradient(torch.tensor(x), torch.tensor(weight)), strict=True):
            assert_close(ours, theirs)
    assert b"Conv" in (tmp_path / "model.onnx").read_bytes()
