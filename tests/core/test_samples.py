"""A file of each format that we write, as a release wrote it. None is ever to be written again.

Other samples are opened in test_exchange.py (pickled arrays), test_graph_files.py and test_training.py (checkpoints).
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import correlate

import ndfuse as nf
from ndfuse import nn, optim

SAMPLES = Path(__file__).parents[1] / "samples"
GRID = np.arange(6.0).reshape(2, 3)
ARRAYS = {"grid": GRID, "mask": GRID > 2, "short": GRID.T.astype(np.int16), "wave": (GRID * 1j).astype(np.complex64)}
KERNEL = np.arange(4, dtype=np.float32).reshape(2, 2)
IMAGE = np.arange(9, dtype=np.float32).reshape(3, 3)


def unpickled(name):
    return pickle.loads((SAMPLES / name).read_bytes())


def test_one_array():
    np.testing.assert_array_equal(nf.io.load(SAMPLES / "array-0.1.npy").to_numpy(), GRID, strict=True)


@pytest.mark.parametrize("suffix", ["arr", "npz", "safetensors"])
def test_named_arrays(suffix):
    loaded = nf.io.load(SAMPLES / f"arrays-0.1.{suffix}")
    assert list(loaded) == list(ARRAYS)
    for name, want in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name].to_numpy(), want, strict=True)


def test_a_graph_with_a_convolution():
    graph = nf.Graph.load(SAMPLES / "convolution-1.safetensors")
    assert "convolution" in str(graph)
    np.testing.assert_array_equal(graph(IMAGE[None, None])[0, 0], correlate(np.pad(IMAGE, 1), KERNEL, "valid"))


def test_darknet_weights(tmp_path):
    weights = SAMPLES / "darknet-0.1.weights"
    net = nf.darknet.load(weights.with_suffix(".cfg"), weights)
    np.testing.assert_array_equal(net(nf.asarray(IMAGE[None, None]))[0, 0], correlate(IMAGE, KERNEL, "valid") + 0.5)
    net.save_weights(tmp_path / "again.weights")
    assert (tmp_path / "again.weights").read_bytes() == weights.read_bytes()


def test_pickled_generators_go_on_where_they_were():
    fresh = nf.random.default_rng(1), nf.random.RandomState(2), nf.random.Generator(nf.random.PCG64(3))
    for stored, generator in zip(unpickled("generators-0.1.pickle"), fresh, strict=True):
        generator.random(3)
        assert (stored.random(), stored.random(2).tolist()) == (generator.random(), generator.random(2).tolist())


def step(model, optimizer, schedule):
    optimizer.step(nf.grad(lambda model: (model(nf.asarray(IMAGE)) ** 2).sum())(model))
    schedule.step()


def training():
    """What training-0.1.pickle holds."""
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Tanh())
    model[0].weight[...], model[0].bias[...] = [[1, -2, 3], [0.5, 1, 0]], 0
    optimizer = optim.SGD(model, lr=0.1, momentum=0.9)
    parts = model, optimizer, optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step(*parts)
    return parts


def test_a_pickled_training_goes_on_where_it_was():
    with nf.config.override(eager_below=32768):
        stored, fresh = unpickled("training-0.1.pickle"), training()
        step(*stored)
        step(*fresh)
        for name, want in fresh[0].state_dict().items():
            np.testing.assert_allclose(stored[0].state_dict()[name], want, atol=1e-4)
        assert stored[1].param_groups[0]["lr"] == pytest.approx(0.025)


def sparse_arrays():
    return [kind(GRID) for kind in (nf.sparse.csr_array, nf.sparse.csc_array, nf.sparse.coo_array)]


def test_pickled_sparse_arrays():
    stored = unpickled("sparse-0.1.pickle")
    assert [(x.format, x.toarray().tolist()) for x in stored] == [(x, GRID.tolist()) for x in ("csr", "csc", "coo")]


def test_pickles_name_only_public_paths():
    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("ndfuse") or "._" not in f"{module}.{name}"
            return super().find_class(module, name)

    layers = nn.Conv2d(1, 1, 1), nn.LSTM(1, 1), nn.TransformerEncoderLayer(2, 1, 2), nn.MaxPool2d(2)
    with nf.config.override(eager_below=32768):
        generators = nf.random.default_rng(), nf.random.RandomState()
        Unpickler(io.BytesIO(pickle.dumps([nf.ones(2), generators, layers, training(), sparse_arrays()]))).load()


def test_pickle_of_a_compiled_function_opens():
    stored = b"cndfuse._transforms.static.compiled\nCompiled\n(coperator\nneg\nI00\ntR."
    assert pickle.loads(stored)(nf.asarray([1, 2])).tolist() == [-1, -2]
