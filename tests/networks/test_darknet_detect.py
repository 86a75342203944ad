"""`detect` and its command, with a network of one convolution that sees a box on each bright cell."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import ndfuse as nf
from ndfuse.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CFG = "[net] height=8 width=8 channels=3 {net} [conv] filters=7 size=2 stride=2 activation=linear {head} classes=2"


def model(folder, head="[yolo] anchors=2,4", net="", dialect=None):
    """Its grid is 4 x 4. Green makes an object, whose class is "warm" if it has red too."""
    (folder / "model.cfg").write_text("\n".join(CFG.format(net=net, head=head).split()))
    network = nf.darknet.load(folder / "model.cfg", names=["warm", "cool"], dialect=dialect)
    weight, bias = network.layers[0].linear.weight, network.layers[0].linear.bias
    weight[...], bias[...] = 0, [0, 0, 0, 0, -30, -20, 20]
    weight[4, 1], weight[5, 0], weight[6, 0] = 9, 10, -10
    return network


def scene(*cells):
    pixels = np.zeros((8, 8, 3), "uint8")
    for row, column, colour in cells:
        pixels[2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = colour
    return pixels


SPOT = scene((1, 2, 255))
SPOT_BOX = (4, 1, 6, 5)


def boxes(found):
    return [(label, pytest.approx(box, abs=1e-4)) for label, _, box in found]


@pytest.mark.parametrize("head", ["[yolo] anchors=9,9,2,4 num=2 mask=1", "[region] anchors=1,2 softmax=1"])
def test_boxes_are_decoded_best_first(tmp_path, head):
    found = model(tmp_path, head).detect(scene((1, 2, 255), (3, 0, (0, 215, 0))))
    assert boxes(found) == [("warm", SPOT_BOX), ("cool", (0, 5, 2, 9))]
    assert [x.confidence for x in found] == pytest.approx(1 / (1 + np.exp([-6, 30 - 36 * 215 / 255])), abs=1e-4)


def test_new_coordinates_square_the_size(tmp_path):
    network = model(tmp_path, "[yolo] anchors=2,4 new_coords=1")
    weight, bias = network.layers[0].linear.weight, network.layers[0].linear.bias
    weight[...], bias[...] = 0, [0.5, 0.25, 1, 0.25, 0, 1, 0]
    weight[4, 1] = 0.25
    assert boxes(network.detect(SPOT)) == [("warm", (1, 2, 9, 3))]


@pytest.mark.parametrize(
    ("option", "colour", "count"),
    [("", 250, 1), ("", (0, 250, 0), 2), ("nms_kind=greedynms", 250, 2), ("nms_kind=diounms beta_nms=2", 250, 1)],
)
def test_suppression_is_by_class_and_of_the_cfgs_kind(tmp_path, option, colour, count):
    """The boxes have an IoU of 0.5, from which greedynms takes 0.19, and this diounms 0.004."""
    found = model(tmp_path, f"[yolo] anchors=6,1 {option}").detect(scene((1, 1, colour), (1, 2, 255)))
    assert len(found) == count
    assert found[0].box == pytest.approx((2, 2.5, 8, 3.5))


@pytest.mark.parametrize(("net", "dialect"), [("", None), ("letter_box=1", None), ("", "pjreddie")])
def test_photo_is_stretched_or_letterboxed(tmp_path, rng, net, dialect):
    network, photo = model(tmp_path, net=net, dialect=dialect), rng.uniform(0.7, 1, (11, 21, 3)).astype("float32")
    height = 4 if net or dialect else 8
    margin = (8 - height) // 2
    small = torch.nn.functional.interpolate(
        torch.tensor(photo).permute(2, 0, 1)[None], (height, 8), mode="bilinear", align_corners=True
    )
    fitted = torch.nn.functional.pad(small, (0, 0, margin, margin), value=0.5)[0].permute(1, 2, 0).numpy()
    got, want = network.detect(photo), network.detect(fitted)
    assert len(got) == len(want) > 3
    for found, (_, confidence, box) in zip(got, want, strict=True):
        assert found.confidence == pytest.approx(confidence, abs=1e-4)
        assert found.box == pytest.approx(np.subtract(box, [0, margin] * 2) * ([21 / 8, 11 / height] * 2), abs=1e-4)


def turned():
    photo = Image.fromarray(np.rot90(SPOT))
    photo.getexif()[0x0112] = 6
    return photo


PHOTOS = {
    "grey.png": lambda: Image.fromarray(SPOT).convert("L"),
    "clear.png": lambda: Image.fromarray(np.dstack([SPOT, np.full((8, 8), 9, "uint8")])),
    "clear-grey.png": lambda: Image.fromarray(SPOT).convert("LA"),
    "floats.tif": lambda: Image.fromarray(SPOT[..., 0] / np.float32(255)),
    "palette.gif": lambda: Image.fromarray(SPOT).convert("P"),
    "deep.png": lambda: Image.fromarray(SPOT[..., 0] * np.uint16(250) + 1000),
    "print.tif": lambda: Image.fromarray(SPOT).convert("CMYK"),
    "turned.png": turned,
}


def test_every_form_of_a_photo_gives_its_box(tmp_path):
    network, forms = model(tmp_path), [SPOT, SPOT[..., 0], SPOT / 255, nf.asarray(SPOT)]
    for name, make in PHOTOS.items():
        photo = make()
        photo.save(tmp_path / name, exif=photo.getexif())
        forms += [photo, tmp_path / name, nf.io.imread(tmp_path / name)]
    for form in forms:
        assert boxes(network.detect(form)) == [("warm", SPOT_BOX)]


def test_detect_follows_the_weights_of_each_copy(tmp_path):
    network, modes = model(tmp_path), []
    with network.layers[0].train().register_forward_pre_hook(lambda layer, args: modes.append(layer.training)):
        assert network.detect(SPOT)
    assert modes == [False]
    assert network.train().detect(SPOT)
    assert all(module.training for module in network.modules())
    for other in copy.deepcopy(network), pickle.loads(pickle.dumps(network)), network:
        assert other.detect(SPOT)
        other.layers[0].linear.bias[4] = -99
        assert not other.detect(SPOT)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((SPOT.transpose(2, 0, 1),), r"not \(3, 8, 8\)"),
        ((SPOT.astype("float32"),), "reaches 255"),
        ((SPOT.astype("int32"),), "uint8, uint16 or floating"),
        ((SPOT, 25), "threshold must be from 0 to 1"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    with pytest.raises(nf.Error, match=f"detect: .*{cause}"):
        model(tmp_path).detect(*arguments)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model(tmp_path).save_weights("model.weights")
    Image.fromarray(SPOT).save("spot.png")

    def run(*arguments):
        return main(["detect", "model.cfg", "model.weights", *arguments]), *capsys.readouterr()

    return run


def test_command_prints_a_table(command, tmp_path):
    assert command("spot.png") == (0, "spot.png: 1 object\n  0  100%  (4, 1) to (6, 5)\n", "")
    assert command("spot.png", "--threshold", "0.999")[1] == "spot.png: 0 objects\n"
    (tmp_path / "odd.names").write_text("\x1b[2J\nb")
    assert r"\x1b[2J" in command("spot.png", "--names", "odd.names")[1]


def test_command_goes_on_past_bad_photos_and_prints_only_json(command, tmp_path):
    (tmp_path / "odd.names").write_text('"é\\\nb', encoding="utf-8")
    (tmp_path / "cut.png").write_bytes((tmp_path / "spot.png").read_bytes()[:50])
    status, out, err = command("cut.png", "spot.png", "gone.png", "--json", "--names", "odd.names")
    assert json.loads(out) == {"spot.png": [{"label": '"é\\', "confidence": 0.9975, "box": list(SPOT_BOX)}]}
    assert status == 1
    assert all(part in err for part in ("cut.png", "gone.png: No such file", "0/3"))


def test_command_replaces_no_file(command, tmp_path):
    (tmp_path / "other").mkdir()
    Image.fromarray(SPOT).resize((80, 80), Image.Resampling.NEAREST).save("other/spot.png")
    before = (tmp_path / "spot.png").read_bytes()
    assert command("spot.png", "other/spot.png", "--out", ".")[0] == 0
    assert (tmp_path / "spot.png").read_bytes() == before
    assert nf.io.imread("spot-2.png").shape == (8, 8, 3)
    changed = (nf.io.imread("spot-3.png") != nf.io.imread("other/spot.png")).any(axis=2)
    assert changed[45, 40] and not changed[45, 50]  # the box's edge, and its inside


@pytest.mark.parametrize(
    ("head", "cause"), [("[sam]", "model.cfg, line 10: [sam]"), ("[avgpool]", "model.cfg is no detector")]
)
def test_command_reports_a_bad_model_in_one_line(command, tmp_path, head, cause):
    (tmp_path / "model.cfg").write_text((tmp_path / "model.cfg").read_text().split("[yolo]")[0] + head)
    status, out, err = command("spot.png", "--json")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"ndfuse detect: {cause}")


def constant_model(folder, layers, outputs, dialect=None):
    """Its first layer gives these outputs for any photo."""
    (folder / "model.cfg").write_text("\n".join(f"[net] height=8 width=8 channels=3 {layers}".split()))
    network = nf.darknet.load(folder / "model.cfg", dialect=dialect)
    network.layers[0].linear.weight[...], network.layers[0].linear.bias[...] = 0, outputs
    return network


def logit(p):
    return np.log(np.divide(p, np.subtract(1, p)))


def test_the_first_yolo_lists_classes_then_objectness_then_boxes(tmp_path):
    scores, objectness, places = np.zeros((4, 2)), np.zeros((4, 2)), np.zeros((4, 2, 4))
    scores[1], objectness[1, 1], places[1, 1] = np.log([1, 3]), 0.8, [0.5, 0.25, 0.5, 1]
    layers = "[connected] output=48 activation=linear [detection] classes=2 coords=4 side=2 num=2 sqrt=1 softmax=1"
    network = constant_model(tmp_path, layers, np.concatenate([scores, objectness, places], axis=None), "pjreddie")
    found = network.detect(np.zeros((8, 16, 3)))  # not letterboxed, in either fork
    assert found == [("1", pytest.approx(0.6), pytest.approx((10, -3, 14, 5)))]


@pytest.mark.parametrize(("option", "box"), [("", (1, 2, 3, 10)), ("yolo_point=left_top scale_x_y=2", (0, 8, 2, 16))])
def test_uncertainty_lowers_a_gaussian_heads_confidence(tmp_path, option, box):
    outputs = logit([0.25, 0.1, 0.75, 0.2, 0.5, 0.3, 2 / 3, 0.4, 0.9, 0.8])
    layers = f"[conv] filters=10 size=8 activation=linear [Gaussian_yolo] classes=1 anchors=2,4 {option}"
    found = constant_model(tmp_path, layers, outputs).detect(SPOT)
    assert found == [("0", pytest.approx(0.9 * 0.8 * 0.75), pytest.approx(box, abs=1e-5))]


@pytest.mark.parametrize(
    ("dialect", "animal", "want"),
    [
        ("alexeyab", 0.8, ("2", 0.6)),
        ("alexeyab", 0.6, ("0", 0.6)),
        ("pjreddie", 0.9, ("2", 0.7)),
        ("pjreddie", 0.8, ("0", 0.7)),
    ],
)
def test_a_tree_names_the_most_specific_class_that_is_sure(tmp_path, dialect, animal, want):
    (tmp_path / "a.tree").write_text("animal -1\nplant -1\ndog 0\ncat 0\n")
    outputs = [0, 0, 0, 0, logit(0.7), *np.log([animal, 1 - animal, 0.75, 0.25])]
    layers = "[conv] filters=9 size=8 activation=linear [region] classes=4 softmax=1 tree=a.tree"
    network = constant_model(tmp_path, layers, outputs, dialect)
    assert [found[:2] for found in network.detect(SPOT)] == [(want[0], pytest.approx(want[1]))]
    assert not network.detect(SPOT, 0.75)
