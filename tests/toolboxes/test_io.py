"""Array files."""

import io
import json
import os
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from huggingface_hub import save_torch_state_dict
from oracle import assert_same

import ndfuse as nf
from ndfuse._core import dtypes

KEYED = [".npz", ".safetensors", ".arr"]
SUFFIXES = [".npy", *KEYED]
CANNOT_HOLD = {".npy": "bfloat16", ".npz": "bfloat16", ".safetensors": "complex128", ".arr": "bfloat16"}
GRID = np.arange(12).reshape(3, 4)


def round_trip(path, x):
    nf.io.save(path, x)
    return nf.io.load(path, 0)


def arrayfire_file(*records):
    body = b"".join(
        struct.pack(f"<i{len(key)}sqb4q", len(key), key, 33 + len(data), code, *extents) + data
        for key, code, extents, data in records
    )
    return struct.pack("<bi", 1, len(records)) + body


def npy_header(shape, descr="<f8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def assert_refused(path, cause=""):
    with pytest.raises(nf.io.FileFormatError):
        nf.io.load(path)  # a first load may import the format's library, which is not what is measured
    tracemalloc.start()
    try:
        with pytest.raises(nf.io.FileFormatError, match=f"{path.name}.*{cause}"):
            nf.io.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_dtype_round_trips_or_is_refused(tmp_path, suffix):
    for dtype in dtypes.ALL:
        path, want = tmp_path / f"{dtype}{suffix}", GRID.astype(dtype)
        if dtype.name == CANNOT_HOLD[suffix]:
            with pytest.raises(nf.Error, match=f"cannot hold {dtype}; use"):
                nf.io.save(path, want)
            assert not path.exists()
        else:
            assert_same(round_trip(path, nf.asarray(want)), want)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_views_and_pending_arrays_round_trip(tmp_path, suffix):
    want = np.arange(6000.0).reshape(10, 20, 30)
    x = nf.asarray(want - 1) + 1
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:, ::2], lambda a: a[:0], lambda a: a[0, 0]):
        loaded = round_trip(tmp_path / f"x{suffix}", view(x))
        assert_same(loaded, view(want))
        loaded[...] = 0
    assert round_trip(tmp_path / f"x{suffix}", x[1, 0, 0]).tolist() == ([600] if suffix == ".arr" else 600)


@pytest.mark.parametrize("suffix", KEYED)
def test_keys_survive(tmp_path, suffix):
    keys = ["", " ", "file", "allow_pickle", "a", "a.npy", "A", "a/b", "/a/", "../a", "a\\b", 'é 中 "😀"\n']
    path = tmp_path / f"x{suffix}"
    nf.io.save(path, {key: [position] for position, key in enumerate(keys)})
    assert {key: x.item() for key, x in nf.io.load(path).items()} == {key: n for n, key in enumerate(keys)}
    assert nf.io.load(path, "a.npy").item() == 5
    with pytest.raises(KeyError, match="no array 'b'"):
        nf.io.load(path, "b")
    nf.io.save(path, {})
    assert nf.io.load(path) == {}


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("x.npy", {"a": GRID}, "holds one array"),
        ("x.txt", GRID, "suffix"),
        ("x.npz", {1: GRID}, "must be strings"),
        ("x.npz", {"a": GRID, "a\0b": GRID}, "zip file"),
        ("x.npz", {"k" * 70_000: GRID}, "zip file"),
        ("x.npz", {"a": ["text"]}, "'a'.*not supported"),
        ("x.safetensors", {"__metadata__": GRID}, "reserves"),
        ("x.arr", {"\ud800": GRID}, "Unicode"),
        ("x.arr", {"a": GRID, "b": np.ones((2,) * 5)}, "5 axes"),
    ],
)
def test_a_failed_save_leaves_the_old_file(tmp_path, name, data, cause):
    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(nf.Error, match=f"{name}.*{cause}"):
        nf.io.save(path, data)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.skipif(os.name != "posix", reason="permissions and links")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_saving_keeps_links_and_permissions(tmp_path, suffix):
    plain, path, link = tmp_path / "plain", tmp_path / f"x{suffix}", tmp_path / f"link{suffix}"
    plain.touch()
    nf.io.save(path, [1])
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    nf.io.save(link, [2])
    assert (link.is_symlink(), path.stat().st_mode & 0o777, nf.io.load(path, 0).item()) == (True, 0o640, 2)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("spell", [str, os.fsencode])
def test_paths_and_upper_case_suffixes(tmp_path, suffix, spell):
    path = tmp_path / f"é.b{suffix.upper()}"
    assert_same(round_trip(spell(path), GRID), GRID)
    assert list(tmp_path.iterdir()) == [path]


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        nf.io.load(tmp_path / "absent.npy")
    with pytest.raises(FileNotFoundError, match="absent'"):
        nf.io.save(tmp_path / "absent" / "x.npy", GRID)
    with pytest.raises(nf.Error, match="must be a path"):
        nf.io.save(GRID, tmp_path / "x.npy")


def test_the_formats_own_libraries_agree(tmp_path):
    for suffix in (".npy", ".npz", ".safetensors"):
        nf.io.save(tmp_path / f"ours{suffix}", nf.asarray(GRID).T)
    np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), GRID.T)
    with np.load(tmp_path / "ours.npz") as archive:
        np.testing.assert_array_equal(archive["arr_0"], GRID.T)
    np.testing.assert_array_equal(safetensors.numpy.load_file(tmp_path / "ours.safetensors")["arr_0"], GRID.T)
    np.savez_compressed(tmp_path / "theirs.npz", zeros=np.zeros(300_000), swapped=GRID.T.astype(">i8"))
    assert_same(list(nf.io.load(tmp_path / "theirs.npz").values()), [np.zeros(300_000), GRID.T])


def test_arrayfire_records_are_column_major_and_keys_may_repeat(tmp_path):
    path, first = tmp_path / "x.arr", (b"a", 7, (2, 3, 1, 1), bytes([1, 2, 3, 4, 5, 6]))
    want = np.array([[1, 3, 5], [2, 4, 6]], np.uint8)
    path.write_bytes(arrayfire_file(first, (b"a", 4, (1, 3, 1, 1), bytes([0, 1, 2]))))
    assert_same([nf.io.load(path)["a"], nf.io.load(path, "a")], [want, want])
    assert np.asarray(nf.io.load(path, 1)).view(np.uint8).tolist() == [[0, 1, 1]]
    nf.io.save(path, {"a": want})
    assert path.read_bytes() == arrayfire_file(first)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    nf.io.save(path, GRID[0])
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert_refused(path, "" if length else "empty")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_foreign_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"foreign{suffix}"
    for other in set(SUFFIXES) - {suffix}:
        nf.io.save(tmp_path / f"x{other}", GRID)
        (tmp_path / f"x{other}").replace(path)
        assert_refused(path, f"cannot be read as {suffix}")


def _safetensors_file(dtype, length, data, per_byte=1):
    header = json.dumps({"a": {"dtype": dtype, "shape": [length * per_byte], "data_offsets": [0, length]}}).encode()
    return struct.pack("<q", len(header)) + header + data


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("huge.npy", npy_header((10**9,)), "needs 8,000,000,000 bytes"),
        ("wraps.npy", npy_header((2**32, 2**32)), "cut short"),
        ("negative.npy", npy_header((-1,)), "negative"),
        ("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x7f", "header"),
        ("objects.npy", npy_header((1,), "|O") + bytes(8), "pickled"),
        ("text.npy", npy_header((1,), "<U2") + bytes(8), "not supported"),
        ("huge.safetensors", _safetensors_file("U8", 10**10, b""), ""),
        ("float4.safetensors", _safetensors_file("F4", 1, b"0", 2), "float4"),
        ("huge.arr", arrayfire_file((b"a", 0, (10**9, 1, 1, 1), bytes(4))), "extents"),
        ("negative.arr", arrayfire_file((b"a", 7, (-1, -1, 1, 1), bytes(1))), "extents"),
        ("code.arr", arrayfire_file((b"a", 14, (1, 1, 1, 1), bytes(4))), "code 14"),
        ("key.arr", struct.pack("<bii", 1, 1, 2**31 - 1), "the key of record 0"),
        ("longer.arr", arrayfire_file() + b"more", "4 bytes follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_false_header_is_refused_before_anything_is_allocated(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path / name, cause)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_size_that_a_zip_member_claims_is_checked(tmp_path, compression):
    path, header = tmp_path / "claim.npz", npy_header((10**8,))
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("a.npy", header + bytes(80))
        archive.infolist()[0].file_size = len(header) + 8 * 10**8
    assert_refused(path, "'a'.*80 are left")


def test_a_changed_byte_in_a_zip_member_is_found(tmp_path):
    path = tmp_path / "changed.npz"
    nf.io.save(path, np.zeros(10_000))
    content = bytearray(path.read_bytes())
    content[50_000] = 1
    path.write_bytes(content)
    assert_refused(path, "CRC")


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value_is_read_as_pytorch_reads_it(tmp_path, name):
    values = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{name}")).reshape(16, 16)
    safetensors.torch.save_file(
        {"a": torch.ones(3), "w": values, "z": values[3, 3].clone()}, tmp_path / "w.safetensors"
    )
    got = nf.io.load(tmp_path / "w.safetensors")
    assert (got["w"].dtype, got["z"].shape) == (nf.bfloat16, ())
    np.testing.assert_array_equal(np.asarray(got["w"]).astype("float32"), values.float().numpy())


def test_shards_are_read_through_their_index(tmp_path):
    state = {name: torch.full((100,), float(k)) for k, name in enumerate("cab")}
    save_torch_state_dict(dict(state), tmp_path, max_shard_size=800)
    index = tmp_path / "model.safetensors.index.json"
    got = nf.io.load(index)
    assert list(got) == ["a", "b", "c"]
    for name, value in state.items():
        assert_same(got[name], value.numpy())
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    assert_same(nf.io.load(index, "a"), state["a"].numpy())
    with pytest.raises(nf.io.FileFormatError, match=r"'b'.*model-00002-of-00002"):
        nf.io.load(index)
    with pytest.raises(ValueError, match="can only be read"):
        nf.io.save(index, got)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ([], "weight_map"),
        ({"weight_map": {"a": 1}}, "weight_map"),
        ({"weight_map": {"a": "../a.safetensors"}}, "outside"),
        ({"weight_map": {"b": "a.safetensors"}}, "not in its shard"),
    ],
)
def test_a_bad_index_of_shards(tmp_path, contents, cause):
    nf.io.save(tmp_path / "a.safetensors", {"a": GRID})
    (index := tmp_path / "model.safetensors.index.fp16.json").write_text(json.dumps(contents))
    with pytest.raises(nf.io.FileFormatError, match=cause):
        nf.io.load(index)
