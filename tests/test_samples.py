"""A file of each format that we write, as a release wrote it. None is ever to be written again.

Other samples are opened in test_exchange.py (pickled arrays), test_graph_files.py and test_training.py (checkpoints).
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import correlate

import ndfuse as nf

SAMPLES = Path(__file__).with_name("samples")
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
