"""Every writer, on a disk that fills at any byte, and beside other saves that are alive or were killed."""

import contextlib
import errno
import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ndfuse as nf
from ndfuse._core import drafts
from ndfuse.cli._detect import _save as save_detections
from ndfuse.viz._outputs import Recording

resource = pytest.importorskip("resource")

VALUES = np.random.default_rng(0).random((30, 40))
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
OLD = b"the old file" * 20


@contextlib.contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def record(path):
    recording = Recording(path, 10, "record")
    for number in range(2):
        recording.add(Image.fromarray(PIXELS + number), number)
    recording.finish()


def graph():
    weights = nf.asarray(VALUES)
    return nf.trace(lambda x: x * weights, nf.ones(40))


def network():
    samples = Path(__file__).parents[1] / "samples"
    return nf.darknet.load(samples / "darknet-0.1.cfg", samples / "darknet-0.1.weights")


def of_values(write):
    return lambda: lambda path: write(path, nf.asarray(VALUES))


# Each gives a function of the path, and does its slow work beforehand.
NUMPYS = {
    "save.npy": lambda xp, path, x: xp.save(path, x),
    "keywords.npy": lambda xp, path, x: np.save(arr=x.T, file=path),
    "savez.npz": lambda xp, path, x: xp.savez(path, x, b=x[::2]),
    "compressed.npz": lambda xp, path, x: xp.savez_compressed(path, a=x),
    "savetxt.txt": lambda xp, path, x: xp.savetxt(path, x[:5], header="five rows"),
    "tofile.bin": lambda xp, path, x: x.T.tofile(path),
    "tofile.txt": lambda xp, path, x: x[:9].tofile(path, ", ", "%.3f"),
    "dump.pickle": lambda xp, path, x: x.dump(path),
}
WRITERS = {
    **{f"io{suffix}": of_values(nf.io.save) for suffix in (".npy", ".npz", ".safetensors", ".arr")},
    **{name: of_values(lambda path, x, write=write: write(nf, path, x)) for name, write in NUMPYS.items()},
    **{f"image{suffix}": lambda: lambda path: nf.io.imsave(path, PIXELS) for suffix in (".png", ".jpg", ".tif")},
    "savetxt.gz": of_values(lambda path, x: nf.savetxt(path, x[:5])),
    "checkpoint.safetensors": of_values(lambda path, x: nf.optim.save_checkpoint(path, x=x)),
    "graph.safetensors": lambda: graph().save,
    "graph.onnx": lambda: graph().to_onnx,
    "darknet.weights": lambda: network().save_weights,
    "frames.gif": lambda: record,
    "frame.png": lambda: record,
}


def cuts(size):
    """Around the ends of buffers, and in the last one."""
    return sorted(
        {n for n in (0, 1, 130, 700, 4095, 4096, 8193, size // 2, size - 100, size - 9, size - 1) if n < size}
    )


@pytest.mark.parametrize("name", WRITERS)
def test_a_save_that_does_not_fit_raises_and_leaves_the_old_file(tmp_path, name):
    path, write = tmp_path / name, WRITERS[name]()
    write(path)
    size = path.stat().st_size
    for room in cuts(size):
        for old in ([OLD], []):
            path.write_bytes(OLD) if old else path.unlink()
            with pytest.raises(OSError) as caught, files_of_at_most(room):
                write(path)
            assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
            assert [x.read_bytes() for x in tmp_path.iterdir()] == old
    with files_of_at_most(size):
        write(path)
    assert path.stat().st_size == size


def test_a_drawn_photo_that_does_not_fit_leaves_nothing(tmp_path):
    save_detections(nf.asarray(PIXELS), Path("dog.png"), tmp_path)
    for room in cuts((tmp_path / "dog.png").stat().st_size):
        with pytest.raises(OSError), files_of_at_most(room):
            save_detections(nf.asarray(PIXELS), Path("dog.png"), tmp_path)
    assert os.listdir(tmp_path) == ["dog.png"]


@pytest.mark.parametrize("name", NUMPYS)
def test_numpys_writers_write_numpys_bytes_to_paths_pipes_and_open_files(tmp_path, any_mode, name):
    def contents(path):
        data = path.read_bytes()
        if path.suffix == ".npz":  # which holds the time
            return {key: x.tolist() for key, x in np.load(io.BytesIO(data)).items()}
        return pickle.loads(data).tolist() if path.suffix == ".pickle" else data

    write, x, theirs, ours = NUMPYS[name], nf.asarray(VALUES), tmp_path / f"np-{name}", tmp_path / name
    write(np, theirs, VALUES)
    write(nf, str(ours), x)
    assert contents(ours) == contents(theirs)
    with ours.open("r+b" if name.endswith(".npz") else "ab") as file:  # zipfile goes back to its headers
        file.seek(0, os.SEEK_END)
        write(nf, file, x)
        assert ours.stat().st_size == 2 * theirs.stat().st_size
    reading, writing = os.pipe()
    with open(reading, "rb") as source:
        with open(writing, "wb") as pipe:
            write(nf, pipe, x)
        ours.write_bytes(source.read())
    assert contents(ours) == contents(theirs)


@pytest.mark.parametrize("buffering", [0, -1])
@pytest.mark.parametrize("name", [*NUMPYS, "image"])
def test_an_open_file_that_fills_raises_in_the_call(tmp_path, name, buffering):
    write, x = NUMPYS.get(name, lambda xp, file, x: nf.io.imsave(file, PIXELS, "png")), nf.asarray(VALUES)
    whole = io.BytesIO()
    write(nf, whole, x)
    for room in cuts(len(whole.getvalue())):
        with (tmp_path / name).open("wb", buffering) as file, pytest.raises(OSError), files_of_at_most(room):
            write(nf, file, x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "complex64"])
@pytest.mark.parametrize("size", [0, 1, 70_000])
def test_tofile_prints_as_numpy_does_also_to_a_text_file(tmp_path, dtype, size):
    values = (np.arange(size) % 100 / 3).astype(dtype)
    for name, x in (("theirs", values), ("ours", nf.asarray(values))):
        with (tmp_path / name).open("w") as file:
            file.write("before\n")
            x.tofile(file, sep=" ")
            file.write("\nafter")
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()


def test_suffixes_compression_and_refusals_are_numpys(tmp_path):
    x = nf.arange(3.0)
    nf.save(tmp_path / "a.b", x), nf.savez(tmp_path / "a", x), nf.savetxt(tmp_path / "a.gz", x, "%d")
    assert sorted(os.listdir(tmp_path)) == ["a.b.npy", "a.gz", "a.npz"]
    with pytest.raises(ValueError, match="1D or 2D"):
        nf.savetxt(tmp_path / "a.gz", nf.ones((1, 1, 1)))
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"0\n1\n2\n"
    with pytest.raises(IsADirectoryError):
        x.tofile(tmp_path)
    masked = np.ma.array([1, 2], mask=[0, 1])
    with pytest.raises(NotImplementedError):
        nf.save(tmp_path / "a.b", masked)
    for save in (nf.io.save, lambda path, x: nf.optim.save_checkpoint(path, x=x)):
        with pytest.raises(TypeError, match="mask"):
            save(tmp_path / "masked.safetensors", masked)
    assert np.load(tmp_path / "a.b.npy").tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["io.npy", "io.safetensors", "graph.safetensors", "save.npy", "tofile.bin"])
def test_links_permissions_and_pipes_stay(tmp_path, name):
    write, real, link, pipe = WRITERS[name](), tmp_path / "real", tmp_path / name, tmp_path / f"pipe-{name}"
    real.write_bytes(OLD), real.chmod(0o604), link.symlink_to(real), os.mkfifo(pipe)
    write(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o604)
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start(), write(pipe), reader.join(60)
    assert pipe.is_fifo() and len(received[0]) == real.stat().st_size > len(OLD)


def test_numpys_writers_reach_a_files_other_names_and_handles(tmp_path):
    with tempfile.NamedTemporaryFile(suffix=".npy", dir=tmp_path) as file:
        for length in (3, 500, 2):
            nf.save(file.name, nf.arange(length))
            with open(os.dup(file.fileno()), "rb") as same:
                same.seek(0)
                assert (np.load(same).tolist(), same.read()) == (list(range(length)), b"")
    first, second = tmp_path / "first.npy", tmp_path / "second.npy"
    first.write_bytes(OLD), os.link(first, second)
    with pytest.raises(OSError), files_of_at_most(1000):
        nf.save(first, VALUES)
    assert second.read_bytes() == OLD
    nf.save(first, [1])
    nf.io.save(first, [2])  # which leaves the other name as a backup
    assert (np.load(first), np.load(second)) == ([2], [1])


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() == 0, reason="root may write anywhere")
def test_a_protected_file_is_kept_and_a_protected_folder_is_no_obstacle(tmp_path):
    path = tmp_path / "x.npy"
    path.write_bytes(OLD), path.chmod(0o444)
    for save in (nf.save, nf.io.save):
        with pytest.raises(PermissionError, match=r"x\.npy"):
            save(path, [1])
    path.chmod(0o644), tmp_path.chmod(0o555)
    nf.save(path, [1])
    tmp_path.chmod(0o755)
    assert np.load(path) == [1]


def test_a_save_clears_the_drafts_of_killed_saves_and_nothing_else(tmp_path):
    program = "import sys, ndfuse as nf\nnf.savez(sys.argv[1], a=[1], b=type('Slow', (), {'__array__': lambda *_, **k: "
    program += "print(flush=True) or input()})())"
    theirs = [tmp_path / name for name in (".ndfuse-notes", "run.npz.tmp", "run.npz")]
    for path in theirs:
        path.write_bytes(OLD)
    with subprocess.Popen([sys.executable, "-c", program, theirs[-1]], stdin=-1, stdout=-1) as child:
        child.stdout.readline()
        during = set(tmp_path.rglob("*"))
        nf.io.save(other := tmp_path / "other.npy", [1])
        assert set(tmp_path.rglob("*")) == {*during, other} and len(during) > len(theirs)
        child.send_signal(signal.SIGKILL)
    nf.io.save(other, [2])
    assert set(tmp_path.iterdir()) == {*theirs, other} and {path.read_bytes() for path in theirs} == {OLD}


def test_another_machines_draft_is_cleared_only_when_it_is_old(tmp_path, monkeypatch):
    left = tmp_path / f"{drafts.PREFIX}12345678-abcdefgh"
    left.touch(), left.with_name(f"{left.name}.lock").touch()
    nf.io.save(tmp_path / "x.npy", [1])
    assert left.exists()
    monkeypatch.setattr(drafts, "FOREIGN_DRAFT_SECONDS", -1)
    nf.io.save(tmp_path / "x.npy", [1])
    assert os.listdir(tmp_path) == ["x.npy"]


def test_saves_at_once_do_not_disturb_each_other(tmp_path):
    def save_often(number):
        for turn in range(40):
            nf.save(tmp_path / f"{number}-{turn % 20}.npy", np.full(10, turn))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(save_often, range(6)))
    assert sorted(np.load(path)[0] for path in tmp_path.iterdir()) == sorted([*range(20, 40)] * 6)


def test_numpys_writers_do_not_wait_for_the_disk_and_ours_do(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    for _ in range(2):
        nf.save(tmp_path / "x.npy", [1])
    assert not synced
    nf.io.save(tmp_path / "x.npy", [1])
    assert len(synced) == 1


@pytest.mark.parametrize("save", [nf.save, nf.io.save])
def test_a_path_may_lead_up_from_a_linked_folder_or_end_in_a_link_to_nothing(tmp_path, save):
    (tmp_path / "deep" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "inner")
    (tmp_path / "loose.npy").symlink_to(tmp_path / "deep" / "y.npy")
    save(tmp_path / "link" / ".." / "x.npy", [1]), save(tmp_path / "loose.npy", [2])
    assert [np.load(tmp_path / "deep" / name) for name in ("x.npy", "y.npy")] == [[1], [2]]
