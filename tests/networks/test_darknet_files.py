"""Darknet's files as people write them, and what is said about those that are wrong."""

import re
import struct

import numpy as np
import pytest

import ndfuse as nf

NET = "[net]\nchannels=3\nheight=8\nwidth=8\n"
CLEAN = NET + "[convolutional]\nfilters=7\nsize=3\nactivation=leaky\n[yolo]\nclasses=2\nanchors=3,4\n"
FLOATS = 7 + 7 * 3 * 3 * 3

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "# a model\n\n" + CLEAN.replace("\n", " # was 1,2\n;size=5\n"),
        CLEAN.replace("=", " \t=\xa0").replace("[", "  [ ").replace(",", ",  "),
        CLEAN.replace("size=3", "size=3\nsize=5\nxnor=0\nstopbackward=1").replace("[net]", "[network]\nmosaic=1"),
        "# größer\n".encode("latin-1") + CLEAN.encode(),
    ],
)
def test_untidy_cfg_reads_like_a_clean_one(write, text):
    assert repr(nf.darknet.load(write("a.cfg", text))) == repr(nf.darknet.load(write("b.cfg", CLEAN)))


@pytest.mark.parametrize(
    ("layers", "line", "cause"),
    [
        ("[conv_lstm]", 5, "not a supported layer"),
        ("[net]", 5, "not a supported layer"),
        ("[conv] filters", 6, "expected [section] or key=value"),
        ("[conv] filters=2 binary=1", 7, "changes the result"),
        ("[crnn] pad=1 xnor=1", 7, "changes the result"),
        ("[conv] filters=3 groups=3 xnor=1", 7, "together with xnor"),
        ("[softmax] tree=9k.tree", 6, "names no file"),
        ("[conv] [conv] filters=2 share_index=0", 8, "the same channels"),
        ("[conv] [conv] filters=2 [sam] from=0", 9, "needs factors of shape (1, 8, 8)"),
        ("[conv] [scale_channels] from=0", 7, "needs factors of shape (1, 1, 1)"),
        ("[conv] [sam] from=0,0", 7, "just one layer"),
        ("[crop] crop_height=9", 6, "must be from 1 to 8"),
        ("[detection] coords=4 side=2", 5, "needs 24 inputs"),
        ("[reorg3d] stride=3", 6, "does not divide"),
        ("[conv] activation=leeky", 6, "the choices are elu"),
        ("[conv] filters=many", 6, "where a whole number must be"),
        ("[conv] filters=" + "9" * 5000, 6, "where a whole number must be"),
        ("[conv] stride=0", 6, "must be from 1"),
        ("[conv] size=9", 6, "larger than its input of 8 x 8"),
        ("[conv] filters=4 groups=2", 7, "does not divide 3 channels"),
        ("[conv] size=3 dilation=2", 7, "odd size and pad=1"),
        ("[crnn] size=3", 5, "keep the size of its state"),
        ("[upsample] stride=-2", 6, "must be from 1"),
        ("[upsample] scale=1e999", 6, "larger than"),
        ("[reorg] stride=2", 6, "does not divide"),
        ("[route]", 5, "needs the option layers"),
        ("[route] layers=-1", 6, "names layer -1"),
        ("[conv] [shortcut] from=1", 7, "names layer 1"),
        ("[conv] [route] layers=-1,", 7, "where a whole number must be"),
        ("[conv] [upsample] [route] layers=0,1", 8, "cannot join"),
        ("[conv] [route] layers=0 group_id=1", 8, "must be from 0 to 0"),
        ("[conv] [conv] stride_x=2 [shortcut] from=0", 9, "cannot add"),
        ("[yolo] classes=2", 5, "needs 7 channels"),
        ("[yolo] num=2 mask=2", 7, "must pick"),
        ("[yolo] num=2 anchors=1,2,3", 7, "needs a pair"),
        ("[upsample] stride=1024 [upsample] stride=1024", 7, "over the limit"),
        ("[conn] output=100000 [conn] output=100000", 7, "over the limit"),
        ("[logistic] " * 2001, 2005, "over the limit"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_cfg_names_its_file_and_line(write, layers, line, cause):
    path = write("bad.cfg", NET + "\n".join(layers.split()))
    with pytest.raises(nf.Error, match=f"^{re.escape(str(path))}, line {line}: .*{re.escape(cause)}"):
        nf.darknet.load(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no layers"),
        ("[conv]\n[conv]", r"where \[net\] must be"),
        ("[net]\nwidth=3\n[conv]", "needs channels, height and width"),
        (CLEAN.encode("utf-16"), "text file in UTF-8"),
        (CLEAN + "#" * 2**20, "at most 1,048,576 bytes"),
    ],
    ids=range(5),
)
def test_file_that_is_no_cfg(write, text, cause):
    with pytest.raises(ValueError, match=rf"bad\.cfg.*{cause}"):
        nf.darknet.load(write("bad.cfg", text))


@pytest.mark.parametrize(("option", "cause"), [("filtres=2", "has no effect"), ("filters=1.5", "counts as 1")])
def test_what_darknet_would_skip_gives_a_warning(write, option, cause):
    with pytest.warns(UserWarning, match=rf"odd\.cfg, line 6: .*{cause}"):
        assert nf.darknet.load(write("odd.cfg", f"{NET}[conv]\n{option}")).output_shapes == ((1, 8, 8),)


def test_large_network_is_not_allocated_until_it_runs(write):
    with nf.profile() as profile:
        network = nf.darknet.load(write("large.cfg", "[net]\ninputs=30000\n[connected]\noutput=30000"))
    assert network.layers[0].linear.weight.shape == (30000, 30000)
    assert profile.peak_bytes < 1 << 20


@pytest.mark.parametrize(
    ("header", "dialect"),
    [
        (struct.pack("<3iI", 0, 1, 0, 7), "pjreddie"),
        (struct.pack("<3iQ", 0, 2, 0, 7), "pjreddie"),
        (struct.pack("<3iQ", 0, 2, 5, 7), "alexeyab"),
    ],
    ids=["narrow", "wide", "fork"],
)
def test_any_bits_and_header_are_written_back(write, rng, header, dialect):
    bits = rng.integers(0, 2**32, FLOATS, "<u4")
    bits[:3] = 0x7F800001, 0x80000000, 1  # a signalling NaN, -0.0 and a subnormal
    cfg, weights = write("a.cfg", CLEAN), write("a.weights", header + bits.tobytes())
    network = nf.darknet.load(cfg, weights)
    assert (network.dialect, network.seen, network.training) == (dialect, 7, False)
    network.save_weights(weights)
    assert weights.read_bytes() == header + bits.tobytes()
    assert nf.darknet.load(cfg, weights, dialect="alexeyab").dialect == "alexeyab"


def test_new_network_is_saved_in_its_own_dialect(write, tmp_path):
    cfg = write("a.cfg", "[net]\ninputs=2\n[rnn]\noutput=3")
    network = nf.darknet.load(cfg)
    network.save_weights(tmp_path / "a.weights")
    again = nf.darknet.load(cfg, tmp_path / "a.weights")
    assert again.dialect == "pjreddie"
    for name, array in network.state_dict().items():
        np.testing.assert_array_equal(again.state_dict()[name], array)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (struct.pack("<3iQ", 0, 2, 0, 0) + bytes(4 * FLOATS - 4), f"holds {FLOATS - 1} floats .* needs {FLOATS}"),
        (struct.pack("<3iQ", 0, 2, 0, 0) + bytes(4 * FLOATS + 2), f"holds {FLOATS} floats and 2 bytes"),
        (bytes(14), "too short"),
        (b"<!DOCTYPE html><html>", "no Darknet weights file"),
    ],
    ids=["short", "long", "header", "page"],
)
def test_bad_weights(write, content, cause):
    with pytest.raises(nf.Error, match=rf"bad\.weights .*{cause}"):
        nf.darknet.load(write("a.cfg", CLEAN), write("bad.weights", content))


def test_names(write):
    cfg = write("a.cfg", CLEAN)
    assert nf.darknet.load(cfg).names == ("0", "1")
    assert nf.darknet.load(cfg, names=["a", "b"]).names == ("a", "b")
    assert nf.darknet.load(cfg, names=write("a.names", "\ufeffblue tit \r\n\r\nmésange")).names == (
        "blue tit",
        "mésange",
    )
    with pytest.raises(nf.Error, match=r"a\.names has 1 names, but .* has 2 classes"):
        nf.darknet.load(cfg, names=write("a.names", "tit\n"))
    with pytest.raises(nf.Error, match=r"a\.names, line 2: this is not UTF-8"):
        nf.darknet.load(cfg, names=write("a.names", "tit\nmésange".encode("latin-1")))


def test_bad_arguments(write):
    cfg = write("a.cfg", CLEAN)
    with pytest.raises(nf.Error, match="dialect must be"):
        nf.darknet.load(cfg, dialect="original")
    with pytest.raises(nf.Error, match=r"\(batch, 3, 8, 8\), not \(1, 8, 8, 3\)"):
        nf.darknet.load(cfg)(np.zeros((1, 8, 8, 3)))
    with pytest.raises(nf.Error, match="must be floating"):
        nf.darknet.load(cfg)(np.zeros((1, 3, 8, 8), "uint8"))


@pytest.mark.parametrize("place", ["data/obj.names", "obj.names", "C:\\darknet\\data\\obj.names"])
def test_a_data_file_leads_to_its_names(write, tmp_path, place):
    (tmp_path / "data").mkdir()
    write("data/obj.names", "car\nbus\n")
    data = write("data/obj.data", f"classes= 2\r\n#names = old.names\r\nnames  = {place}\r\n")
    assert nf.darknet.load(write("a.cfg", CLEAN), names=data).names == ("car", "bus")


@pytest.mark.parametrize(
    ("line", "cause"), [("top=5", "no line `names"), ("names=lost", "no such file"), ("names=obj.data", "settings too")]
)
def test_settings_never_become_labels(write, line, cause):
    with pytest.raises(nf.io.FileFormatError, match=cause):
        nf.darknet.load(write("a.cfg", CLEAN), names=write("obj.data", f"classes=2\n{line}\n"))


@pytest.mark.parametrize(("tree", "cause"), [("a -1\nb 0\n", "has 2 classes"), ("a 0\n", "an earlier class")])
def test_a_bad_tree(write, tree, cause):
    write("a.tree", tree)
    with pytest.raises(nf.io.FileFormatError, match=cause):
        nf.darknet.load(write("a.cfg", NET + "[softmax]\ntree=data/a.tree"))
