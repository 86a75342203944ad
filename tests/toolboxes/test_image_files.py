"""`imread` and `imsave` agree with OpenCV's codecs, and refuse what they cannot read or write faithfully."""

from io import BytesIO

import cv2
import numpy as np
import pytest
import tifffile
from imagecodecs import jpeg2k_encode
from matplotlib.cbook import get_sample_data
from oracle import assert_same
from PIL import Image, ImageOps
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


@pytest.mark.parametrize(("suffix", "channels"), [(".png", 3), (".png", 4), (".tif", 3), (".tif", 4), (".ppm", 3)])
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


def tiff(*parts, **options):
    """Each part is written by itself."""
    stream = BytesIO()
    with tifffile.TiffWriter(stream, byteorder=options.pop("byteorder", None)) as writer:
        for part in parts:
            writer.write(part, **options)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "tile": (16, 16)}, {"compression": "zlib"}])
def test_tiff_keeps_every_dtype_in_any_layout(rng, dtype, options):
    x = rng.uniform(-100, 100, (9, 8, 3)).astype("i8" if dtype[0] == "u" else dtype).astype(dtype)
    for order in "<>":
        assert_same(imread(tiff(x[..., 0], byteorder=order, **options)), x[..., 0])
        planes = tiff(np.moveaxis(x, -1, 0), byteorder=order, photometric="rgb", planarconfig="separate", **options)
        assert_same(imread(planes), x)


def test_tiff_tags_say_what_the_samples_mean():
    assert_same(imread(tiff(~DEEP, photometric="miniswhite")), DEEP)
    assert_same(imread(tiff(GREY < 99, photometric="miniswhite")), (GREY >= 99) * np.uint8(255))
    assert_same(imread(tiff(GREY >> 4, bitspersample=4)), (GREY >> 4) * 17)
    assert_same(imread(tiff(DEEP >> 4, bitspersample=12), "L"), (DEEP >> 8).astype(np.uint8))
    assert_same(imread(tiff(GREY / np.float32(255)), "L"), GREY)
    infrared = tiff(np.dstack([RGB, GREY]), photometric="rgb", extrasamples=["unspecified"])
    assert_same(imread(infrared), np.dstack([RGB, GREY]))
    assert_same(imread(infrared, "RGBA"), np.dstack([RGB, np.full_like(GREY, 255)]))
    faint = tiff(np.uint8([[[10, 20, 51, 51], [0, 0, 0, 0]]]), photometric="rgb", extrasamples=["assocalpha"])
    assert imread(faint).tolist() == [[[50, 100, 255, 51], [0, 0, 0, 0]]]
    bands = tiff(np.dstack([RGB, RGB]), photometric="minisblack", planarconfig="contig")
    assert_same(imread(bands), np.dstack([RGB, RGB]))
    for content, cause in ((bands, "6 bands"), (tiff(GREY.astype(np.int16)), "int16"), (tiff(GREY * 1.0), "float64")):
        with pytest.raises(FileFormatError, match=f"{cause}.*leave out the mode"):
            imread(content, "RGB")


def test_tiff_stacks_are_read_whole(rng):
    x = rng.integers(0, 256, (2, 5, 7, 8), np.uint8)
    assert_same(imread(tiff(x)), x)
    assert_same(imread(tiff(*x[0])), x[0])
    assert_same(imread(tiff(x[0], volumetric=True, tile=(16, 16))), x[0])
    assert_same(imread(tiff(x), frame=6), x[1, 1])
    assert_same(imread(tiff(x), "RGB"), np.stack([x] * 3, -1))
    for mode in ("RGB", "P", "CMYK"):
        first, *rest = frames = [Image.fromarray(part).convert(mode) for part in (RGB, RGB[::-1])]
        want = np.stack([frame.convert("RGB") for frame in frames])
        assert_same(imread(encoded(first, "tiff", save_all=True, append_images=rest)), want)
        assert_same(imread(encoded(first, "tiff", save_all=True, append_images=rest), frame=1), want[1])


def test_tiff_pages_are_never_dropped_in_silence():
    stream = BytesIO()
    with tifffile.TiffWriter(stream) as writer:
        writer.write(GREY[::4, ::4], subfiletype=1)  # a thumbnail
        writer.write(GREY)
    assert_same(imread(stream.getvalue()), GREY)
    unequal, stack = tiff(GREY, RGB), tiff(GREY, GREY, GREY, metadata=None)
    assert_same(imread(unequal, frame=1), RGB)
    with pytest.raises(FileFormatError, match=r"2 pages differ.*frame="):
        imread(unequal)
    with pytest.raises(FileFormatError, match="no frame 2"):
        imread(unequal, frame=2)
    for content in (stack, tiff(np.stack([GREY] * 5)), tiff(np.stack([GREY] * 5), compression="lzw")):
        for length in range(6, len(content) - 200, 97):
            with pytest.raises(FileFormatError):
                imread(content[:length])


def test_plain_tiff_pages_keep_their_order_and_their_own_kinds():
    def pages(images, compressions):
        stream = BytesIO()
        with tifffile.TiffWriter(stream) as writer:
            for x, compression in zip(images, compressions, strict=True):
                writer.write(x, metadata=None, compression=compression)
        return stream.getvalue()

    x = np.stack([GREY + k for k in range(12)])
    assert_same(imread(pages(x, [None, "zlib"] * 6)), x)
    with pytest.raises(FileFormatError, match="12 pages differ"):
        imread(pages([*x[:3], RGB, *x[4:]], [None] * 12))


def test_tiff_in_other_colour_models():
    inks = np.moveaxis(np.dstack([~RGB, 0 * GREY]), -1, 0) * np.uint16(257)
    assert_same(imread(tiff(inks, photometric="separated", planarconfig="separate")), RGB)
    picture = Image.fromarray(RGB).convert("YCbCr")
    assert_same(imread(encoded(picture, "tiff")), np.array(picture.convert("RGB")))


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_in_jpeg_2000(rng, bits):
    x = rng.integers(0, 1 << bits, (8, 9, 3), np.uint16)
    x[0] = (1 << bits) - 1  # which Pillow would round up to 256, and so to black
    assert_same(imread(jpeg2k_encode(x, codecformat="jp2", bitspersample=bits)), x << (16 - bits))


def test_a_frame_of_an_animation():
    gif = encoded(Image.fromarray(GREY), "gif", save_all=True, append_images=[Image.fromarray(~GREY)])
    assert_same(imread(gif, "L"), GREY)
    assert_same(imread(gif, "L", frame=1), ~GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "x"), [("tiff", RGB), ("png", DEEP)])
def test_every_orientation_turns_as_in_pillow(kind, x, orientation):
    picture = Image.fromarray(x)
    picture.getexif()[0x0112] = orientation
    assert_same(imread(encoded(picture, kind, exif=picture.getexif())), np.array(ImageOps.exif_transpose(picture)))


def test_netpbm_samples_span_their_dtype():
    assert imread(b"P3\n# a comment\n1 1\n1023\n0 341 1023\n").tolist() == [[[0, 21845, 65535]]]
    assert imread(b"P5 2 1 1023\n\x01\x55\x03\xff").tolist() == [[21845, 65535]]
    assert imread(b"P6 1 1 15\n\x0a\x05\x0f").tolist() == [[[170, 85, 255]]]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_data(options):
    whole = encoded(Image.fromarray(RGB), "jpeg", quality=95, **options)
    assert_same(imread(whole[:-2]), np.array(Image.open(BytesIO(whole))))
    for length in range(whole.rindex(b"\xff\xda") + 1, len(whole) - 6):
        with pytest.raises(FileFormatError):
            imread(whole[:length])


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
