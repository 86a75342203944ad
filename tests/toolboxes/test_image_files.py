"""`imread` and `imsave` agree with OpenCV's codecs, and refuse what they cannot read or write faithfully."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from oracle import assert_same
from PIL import Image
from skimage import data

import ndfuse as nf
from ndfuse.io import FileFormatError, imread, imsave

RGB = data.astronaut()[100:124, 200:232]
GREY = data.camera()[100:124, 200:232]
DEEP = GREY.astype(np.uint16) * 251


def swapped(x):
    """Between our order of channels and OpenCV's."""
    return x if x.ndim == 2 else x[..., [2, 1, 0, 3][: x.shape[2]]]


def encoded(picture, kind, **options):
    stream = BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("suffix", "x"),
    [
        *((suffix, x) for suffix in (".png", ".tif", ".bmp") for x in (GREY, RGB)),
        *((suffix, DEEP) for suffix in (".png", ".tif", ".pgm")),
        (".png", np.dstack([RGB, GREY])),
        (".ppm", RGB),
        (".tif", GREY / np.float32(-7)),
    ],
)
def test_files_pass_to_and_from_opencv(tmp_path, suffix, x):
    ours, theirs = tmp_path / f"ours{suffix}", str(tmp_path / f"theirs{suffix}")
    imsave(ours, nf.asarray(x))
    np.testing.assert_array_equal(swapped(cv2.imread(str(ours), cv2.IMREAD_UNCHANGED)), x, strict=True)
    cv2.imwrite(theirs, swapped(x))
    assert_same(imread(theirs), x)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [3, 4])
def test_colour_of_16_bits_is_read_whole(rng, suffix, channels):
    x = rng.integers(0, 1 << 16, (9, 8, channels), np.uint16)
    assert_same(imread(cv2.imencode(suffix, swapped(x))[1].tobytes()), x)


def test_photograph_decodes_as_in_opencv():
    path = get_sample_data("grace_hopper.jpg", asfileobj=False)
    assert np.abs(np.asarray(imread(path, dtype=nf.float32)) - swapped(cv2.imread(str(path)))).mean() < 0.5


def test_bytes_files_and_modes():
    stream = BytesIO()
    assert imsave(stream, RGB, "png") is None
    assert stream.getvalue() == imsave(None, RGB, ".PNG")
    assert_same(imread(BytesIO(stream.getvalue())), RGB)
    assert np.abs(np.asarray(imread(stream.getvalue(), "L")) - RGB @ [0.299, 0.587, 0.114]).max() < 0.51
    assert_same(imread(imsave(None, DEEP, "png"), "RGB"), np.dstack([(DEEP >> 8).astype(np.uint8)] * 3))
    assert len(imsave(None, RGB, "jpg", quality=10)) < len(imsave(None, RGB, "jpg", quality=95))
    assert_same(imread(imsave(None, RGB / 255, "png")), RGB)
    assert_same(imread(imsave(None, GREY[..., None] > 99, "png")), (GREY > 99) * np.uint8(255))


def test_orientation_palettes_and_ink():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    for kind in ("png", "tiff"):
        assert_same(imread(encoded(Image.fromarray(RGB), kind, exif=exif)), np.rot90(RGB, -1))
    indexed = Image.new("P", (2, 1))
    indexed.putpalette([9, 8, 7, 1, 2, 3])
    indexed.putpixel((1, 0), 1)
    assert imread(encoded(indexed, "png")).tolist() == [[[9, 8, 7], [1, 2, 3]]]
    assert imread(encoded(indexed, "png", transparency=0)).tolist() == [[[9, 8, 7, 0], [1, 2, 3, 255]]]
    assert imread(encoded(Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "tiff")).tolist() == [[[0, 255, 255]]]
    assert imread(encoded(Image.new("1", (1, 1), 1), "png")).tolist() == [[255]]


def test_unreadable_files(tmp_path):
    path = tmp_path / "broken.png"
    with pytest.raises(FileNotFoundError):
        imread(path)
    for content, cause in (
        (b"", "is empty"),
        (b"words", "not an image"),
        (imsave(None, RGB, "png")[:200], "truncated"),
    ):
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match=f"broken.png.*{cause}"):
            imread(path)


@pytest.mark.parametrize(
    ("name", "x", "cause"),
    [
        ("a.png", GREY[0], "shape"),
        ("a.png", GREY[:0], "shape"),
        ("a.png", np.zeros((4, 4, 5), np.uint8), "1 to 4 channels"),
        ("a.png", GREY * 1.0, "between 0 and 1"),
        ("a.png", GREY * np.nan, "between 0 and 1"),
        ("a.jpg", DEEP, "uint16"),
        ("a.jpg", np.dstack([RGB, GREY]), "cannot be written as JPEG"),
        ("a.what", GREY, "no format"),
        ("a", GREY, "give a format"),
    ],
)
def test_a_refused_write_leaves_the_old_file(tmp_path, name, x, cause):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(nf.Error, match=f"io.imsave.*{cause}"):
        imsave(tmp_path / name, x)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
