"""The outputs of the two real Darknet programs, where that data is at hand."""

import json
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nf

DATA = Path(__file__).parents[3] / "shared" / "darknet"

pytestmark = [pytest.mark.skipif(not DATA.is_dir(), reason="no reference data"), pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize("case", sorted(DATA.glob("cases/*")), ids=lambda path: path.name)
def test_case_gives_darknets_output_and_is_written_back(case, tmp_path):
    network = nf.darknet.load(case / "model.cfg", case / "model.weights")
    result = network(np.load(case / "input.npy"))
    outputs = result if isinstance(result, list) else [result]
    for got, path in zip(outputs, sorted(case.glob("expected*.npy")), strict=True):
        np.testing.assert_allclose(np.asarray(got), np.load(path), rtol=1e-4, atol=1e-4, strict=True)
    network.save_weights(tmp_path / "model.weights")
    assert (tmp_path / "model.weights").read_bytes() == (case / "model.weights").read_bytes()


@pytest.mark.parametrize("cfg", sorted(DATA.glob("cfg/*.cfg")), ids=lambda path: path.name)
def test_stock_cfg_gives_darknets_shapes(cfg):
    network, want = nf.darknet.load(cfg), json.loads(cfg.with_name("expected.json").read_text())[cfg.name]
    assert len(network.layers) == want["layers"]
    assert list(map(list, network.output_shapes)) == want["output_shapes"]
    assert sum(array.size for array in network.stored()) == want["weight_floats"]


def test_pretrained_model_finds_darknets_objects():
    folder = DATA / "pretrained"
    network = nf.darknet.load(
        folder / "yolo-fastest-1.1.cfg", folder / "yolo-fastest-1.1.weights", folder / "coco.names"
    )
    for photo, objects in json.loads((folder / "detections.json").read_text()).items():
        found = network.detect(folder / photo)
        assert len(found) == len(objects)
        for want in objects:
            match = (want["label"], pytest.approx(want["confidence"], abs=0.02), pytest.approx(want["box"], abs=2))
            assert match in found
