"""Python's protocols, and memory that NumPy or another process also sees."""

import copy
import ctypes
import gc
import io
import operator
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same

import ndfuse as nf
from ndfuse._core import dtypes

SAMPLES = Path(__file__).parents[1] / "samples"
GRID = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize(
    "read", [np.asarray, nf.Array.to_numpy, lambda x: np.frombuffer(x.__array_interface__["data"])]
)
def test_what_numpy_reads_outlives_writes_and_is_then_read_only(size, step, read):
    x = nf.arange(float(size)) + 1
    seen = read(x[::step])
    x += 1
    x[-1] = 0
    nf.eval(x)
    del x
    gc.collect()
    nf.eval(nf.arange(float(size)) + 7)  # takes any block that went back to the pool
    assert not seen.flags.writeable
    np.testing.assert_array_equal(seen, np.arange(1.0, size + 1)[::step])


def test_asarray_copies_no_large_array_and_array_does():
    x = nf.asarray(np.zeros((300, 300)))
    assert np.shares_memory(np.asarray(x), np.asarray(x.T[::2]))
    np.array(x)[0, 0] = 1
    assert x[0, 0] == 0


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_reaches_numpy_and_survives_pickle(dtype):
    want = GRID.astype(dtype)
    x = nf.asarray(want)
    assert_same([x, *(pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5))], [want] * 3)


@pytest.mark.parametrize("key", [np.s_[:], np.s_[:, ::-2], np.s_[0, :1], np.s_[1, 1], np.s_[:0]])
@pytest.mark.parametrize("dtype", ["int16", "float32", "bool"])
def test_bytes_and_bytearray_are_numpys(any_mode, dtype, key):
    x, want = nf.asarray(GRID, dtype)[key], GRID.astype(dtype)[key]
    assert (bytes(x), bytearray(x)) == (bytes(want), bytearray(want))
    if x.ndim:
        assert bytearray(len(x) for _ in x) == bytearray(len(want) for _ in want)


def test_the_buffer_can_be_read_into(any_mode):
    x = nf.zeros(3)
    io.BytesIO(GRID[1].tobytes()).readinto(x.data)
    assert_same(x, GRID[1])


def test_array_wrap_gives_our_array_where_one_can_hold_the_result():
    wrap = nf.zeros(1).__array_wrap__
    assert type(wrap(GRID)) is nf.Array
    assert_same(wrap(GRID), GRID)
    assert {wrap(np.array(2.0), None, True)} == {2.0}
    assert type(wrap(np.array(["a"]))) is np.ndarray


def test_a_bad_index_is_reported_when_numpy_reads_the_result():
    with pytest.raises(IndexError):
        np.asarray(nf.ones(3)[nf.asarray([5])])


def test_zero_dimensional_arrays_convert_to_numbers(any_mode):
    for x in (nf.asarray([3, 4]).sum(), nf.asarray(7), nf.asarray([7], nf.uint8)[0]):
        got = int(x), float(x), complex(x), bool(x), operator.index(x), f"{x:03d}"
        assert got == (7, 7.0, 7 + 0j, True, 7, "007")
        assert [type(value) for value in got] == [int, float, complex, bool, int, str]
    half = nf.asarray([-2.5], nf.bfloat16)[0]
    assert (int(half), float(half), f"{half:.2f}") == (-2, -2.5, "-2.50")
    assert not nf.zeros((1, 1))


@pytest.mark.parametrize(
    ("convert", "value", "error"),
    [
        (bool, [1, 2], ValueError),
        (bool, [], ValueError),
        (float, [1.0], TypeError),
        (float, 1j, TypeError),
        (int, 1j, TypeError),
        (operator.index, 1.0, TypeError),
        (operator.index, True, TypeError),
        (operator.index, [1], TypeError),
        ("{:.2f}".format, [1.0], TypeError),
    ],
)
def test_a_conversion_that_makes_no_sense_is_refused(convert, value, error):
    with pytest.raises(error) as caught:
        convert(nf.asarray(value)[()])
    assert isinstance(caught.value, nf.Error)


@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (2000,), (7, 300), (8, 9, 20)])
def test_text_is_numpys(shape):
    want = np.arange(np.prod(shape, dtype=float)).reshape(shape) / 3
    x = nf.asarray(want * 2) / 2
    assert str(x.T) == str(want.T)
    assert f"{x}" == f"{want}"


def test_repr_names_shape_dtype_and_device():
    assert repr(nf.asarray(GRID, nf.float32)) == (
        "Array([[0., 1., 2.],\n       [3., 4., 5.]], shape=(2, 3), dtype=float32, device=cpu)"
    )


def test_printing_computes_only_what_it_shows():
    with nf.profile() as profile:
        text = str(nf.arange(10**9) % 1000)
    assert text == "[  0   1   2 ... 997 998 999]"
    assert profile.peak_bytes < 1000


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))])
def test_a_duplicate_is_independent_and_of_the_same_kind(any_mode, duplicate):
    x = nf.asarray(GRID) + 0
    for part in (x, x.T, x[:, ::-2], x[:0], x[1, 1], x[1, 1, ...], nf.broadcast_to(x[0], (2, 3))):
        twin = duplicate(part)
        assert type(twin) is type(part)
        assert_same(twin, np.asarray(part))
        if type(twin) is nf.Array:
            twin[...] = -1
    assert_same(x, GRID)
    assert np.asarray(duplicate(x.T)).flags.f_contiguous


def test_out_of_band_buffers_are_snapshots_and_are_not_copied():
    x, buffers = nf.asarray(np.arange(50_000.0)), []
    with nf.profile() as profile:
        stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(stream) < 100
    assert np.shares_memory(np.asarray(buffers[0]), np.frombuffer(x.__array_interface__["data"]))
    assert not profile.peak_bytes
    np.asarray(x)[0] = 7
    x += 1
    nf.eval(x)
    assert_same(pickle.loads(stream, buffers=buffers), np.arange(50_000.0))


def test_a_pickle_names_only_from_bytes():
    steps = list(pickletools.genops(pickle.dumps(nf.asarray(GRID).T, 3)))
    assert [argument for code, argument, _ in steps if code.name == "GLOBAL"] == ["ndfuse from_bytes"]


def test_a_pickle_from_the_first_release_opens():
    stored = pickle.loads((SAMPLES / "arrays-0.1.pickle").read_bytes())
    assert_same(stored["grid"], GRID)
    assert_same(stored["fortran"], GRID.T.astype(np.int16))
    assert_same(stored["bfloat16"], np.array([1.5, -2], nf.bfloat16))
    assert {stored["scalar"]} == {15.0}


def test_from_bytes_checks_the_length():
    with pytest.raises(nf.Error, match=r"from_bytes: .*size 2"):
        nf.from_bytes(bytes(8), "float32", (3,))


def _through_data_ptr(x):
    return np.ctypeslib.as_array((ctypes.c_double * x.size).from_address(x.data_ptr()))


def _through_numpy(x):
    with x.numpy() as shared:
        return shared


@pytest.mark.parametrize("export", [np.from_dlpack, _through_data_ptr, _through_numpy])
def test_exported_memory_stays_in_step(any_mode, export):
    x = nf.arange(6.0) * 2
    earlier = x + 1
    shared = export(x[2:])
    shared[0] = 100
    between = x + 1
    shared[0] = 50
    x += 1
    assert shared.tolist() == [51, 7, 9, 11]
    assert [y.tolist() for y in (earlier, between)] == [[1, 3, 5, 7, 9, 11], [1, 3, 101, 7, 9, 11]]


@pytest.mark.cpu_only
def test_numpy_shares_a_reversed_view():
    x = nf.zeros(3)
    shared = np.from_dlpack(x[::-1], copy=False)
    x[0] = 1
    assert shared.tolist() == [0, 0, 1]


def test_imported_memory_stays_in_step(any_mode):
    foreign = GRID.copy()
    x, own = nf.from_dlpack(foreign.T[::-1]), nf.from_dlpack(foreign, copy=True, device="cpu")
    earlier = x + 0
    foreign += 1
    x *= 2
    np.testing.assert_array_equal(foreign, (GRID + 1) * 2)
    assert_same([earlier, own], [GRID.T[::-1], GRID])


def test_dlpack_keywords():
    x = nf.asarray(GRID)
    np.from_dlpack(x, copy=True, device="cpu")[0, 0] = 9
    nf.from_dlpack(x, copy=True)[0, 0] = 9
    nf.from_dlpack(x)[0, 1] = 9
    assert x[0].tolist() == [0, 9, 2]
    assert x.__dlpack_device__() == GRID.__dlpack_device__()
    assert np.from_dlpack(x[1, 1]) == 4
    for options in ({"stream": 1}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError, match="__dlpack__"):
            x.__dlpack__(**options)


def test_read_only_memory_stays_so_through_dlpack():
    assert not np.from_dlpack(nf.broadcast_to(nf.ones(3), (2, 3))).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        nf.from_dlpack(np.broadcast_to(GRID, (2, 3)))[0] = 1


def test_a_scalar_has_no_address():
    with pytest.raises(nf.Error, match="data_ptr"):
        nf.ones(3)[0].data_ptr()
