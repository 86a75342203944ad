"""No write is lost through a view of another library's memory, and a byte order that was asked for is kept."""

import array
import inspect
import io
import mmap
import warnings
from itertools import count

import numpy as np
import pytest
import torch
from numpy_calls import LARGE, SMALL, Operands, calls_of, in_library, shared_names

import ndfuse as nf

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.cpu_only]
DOORS = ("array", "asarray")


@pytest.fixture(autouse=True)
def default_settings():
    with nf.config.override(eager_below=32768):
        yield


def parts(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def _viewing_calls():
    """Each call for which NumPy gives a view of an argument."""
    for name in shared_names():
        for number, call in enumerate(calls_of(name)):
            operands = Operands(SMALL, np.asarray, np.asarray)
            try:
                with warnings.catch_warnings(action="ignore"):
                    results = [x for x in parts(call(in_library(np, name), operands)) if isinstance(x, np.ndarray)]
            except (ValueError, TypeError, IndexError):
                continue
            if any(np.shares_memory(x, given) for x in results for given in operands.made):
                yield pytest.param(name, call, id=f"{name}-{number}")


VIEWING = list(_viewing_calls())


def after_writes(call, function, operands):
    """The arguments after a write through each result, and then the results after a write to each argument."""
    results, seen = parts(call(function, operands)), []
    for value, x in enumerate(results, 100):
        if x.flags.writeable:
            x[(0,) * x.ndim] = value
    seen += [np.array(x) for x in operands.made]
    for x in operands.made:
        x += 1
    return seen + [np.array(x) for x in results]


def assert_writes_alike(call, function, operands, reference, *, both_ways=True):
    want = after_writes(call, reference, Operands(operands.side, np.asarray, np.asarray))
    pairs = list(zip(after_writes(call, function, operands), want, strict=True))
    for pair in pairs if both_ways else pairs[: len(operands.made)]:
        assert np.array_equal(*pair)


def test_the_search_finds_the_views():
    assert {"ravel", "split", "einsum", "frombuffer", "require", "real"} <= {case.values[0] for case in VIEWING}


@pytest.mark.parametrize(("name", "call"), [case for case in VIEWING if case.values[0] not in DOORS])
def test_our_view_of_a_numpy_array_or_mapped_file_stays_in_step(name, call, tmp_path):
    numbers = count()

    def mapped(values):
        np.save(path := tmp_path / f"{next(numbers)}.npy", values)
        return nf.load(path, mmap_mode="r+")

    for side, wrap, below in (
        (SMALL, np.asarray, 0),
        (SMALL, mapped, 32768),
        (SMALL, np.asarray, 32768),
        (LARGE, np.asarray, 32768),
    ):
        with nf.config.override(eager_below=below):
            assert_writes_alike(call, in_library(nf, name), Operands(side, wrap, wrap), in_library(np, name))


@pytest.mark.parametrize(("name", "call"), [case for case in VIEWING if case.values[0] != "frombuffer"])
@pytest.mark.parametrize("xp", [nf, np])
def test_a_view_of_our_array_stays_in_step(xp, name, call):
    """A function that NumPy does not offer to us takes `np.asarray(x)`, which later writes to `x` leave alone."""
    function = in_library(np, name)
    both_ways = xp is nf or hasattr(function, "_implementation")
    for side in SMALL, LARGE:
        operands = Operands(side, nf.array, nf.array)
        assert_writes_alike(call, in_library(xp, name), operands, function, both_ways=both_ways)


@pytest.mark.parametrize(
    "make", [lambda: bytearray(16), lambda: array.array("B", bytes(16)), lambda: mmap.mmap(-1, 16)]
)
def test_frombuffer_shares_what_can_change(any_mode, make):
    memory = make()
    x = nf.frombuffer(memory, nf.uint8, count=4, offset=2)
    before = x + 0
    x[0] = 7
    memory[3] = 9
    assert (memory[2], x.tolist(), before.tolist()) == (7, [7, 9, 0, 0], [0, 0, 0, 0])


def test_views_of_tensors_buffers_and_archives(any_mode, tmp_path):
    tensor, numbers = torch.zeros(2, 2), array.array("d", [0, 0])
    nf.savez(tmp_path / "a.npz", a=nf.zeros((2, 2)))
    with nf.load(tmp_path / "a.npz") as archive:
        loaded = archive["a"]
    for memory in tensor, numbers, loaded:
        nf.ravel(memory)[1] = 3
        assert np.asarray(memory).ravel()[1] == 3


def test_apply_along_axis_hands_out_views(any_mode):
    a = np.zeros((2, 2))
    nf.apply_along_axis(lambda row: row.fill(1) or 0, 1, a)
    assert a.all()


def test_a_transform_takes_a_view_of_a_numpy_array(any_mode):
    def weighted(w):
        return (nf.ravel(np.arange(4.0).reshape(2, 2)) * w).sum()

    compiled = nf.compile(weighted, strict=True)
    assert [compiled(nf.full(4, k)) for k in (1.0, 2.0, 3.0)] == [6, 12, 18]
    assert nf.grad(weighted)(nf.ones(4)).tolist() == [0, 1, 2, 3]
    assert nf.vmap(weighted)(nf.eye(4)).tolist() == [0, 1, 2, 3]
    assert nf.trace(weighted, nf.ones(4))(nf.full(4, 2.0)) == 12


def swapped(values):
    return values.astype(values.dtype.newbyteorder())


def packed(values):
    """A field of records, whose strides are no multiple of its item size."""
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


@pytest.mark.parametrize(
    "write",
    [
        lambda xp, a, x: xp.add(x, 1, out=a),
        lambda xp, a, x: xp.add(x, 1, a, where=x > 0.5),
        lambda xp, a, x: xp.modf(x, out=(None, a)),
        lambda xp, a, x: xp.max(x, 0, out=a[0]),
        lambda xp, a, x: xp.add.accumulate(x, out=a),
        lambda xp, a, x: xp.clip(x, 0.3, 0.5, out=a),
        lambda xp, a, x: xp.matmul(x, xp.eye(len(x)), out=a),
        lambda xp, a, x: xp.concatenate([x[1:], x[:1]], out=a),
        lambda xp, a, x: xp.take(x, xp.zeros(len(x), int), 0, out=a),
        lambda xp, a, x: xp.copyto(a, x),
        lambda xp, a, x: xp.put(a, [0, 5], x[0, :2]),
        lambda xp, a, x: xp.putmask(a, x > 0.5, x),
        lambda xp, a, x: xp.place(a, x > 0.5, x[0]),
        lambda xp, a, x: xp.put_along_axis(a, xp.zeros((1, len(x)), int), x[:1], 0),
        lambda xp, a, x: xp.fill_diagonal(a, x[0]),
        lambda xp, a, x: xp.maximum.at(a, [0, 0], x[:2]),
        lambda xp, a, x: xp.transpose(a).__setitem__(0, x[1]),
        lambda xp, a, x: xp.split(a, 2)[1].__iadd__(x[0]),
    ],
)
@pytest.mark.parametrize("wrap", [np.asarray, swapped, packed])
def test_a_write_reaches_a_numpy_array(write, wrap):
    for side in SMALL, LARGE:
        got, want = Operands(side, wrap, nf.asarray), Operands(side, wrap, np.asarray)
        write(nf, got.m, got.pm)
        write(np, want.m, want.pm)
        np.testing.assert_array_equal(got.made[0], want.made[0])


def _typed_calls():
    """Each call of a function that takes `dtype`."""
    for name in shared_names():
        function = in_library(nf, name)
        if isinstance(function, nf.ufunc) or "dtype" not in inspect.signature(function).parameters:
            continue
        yield pytest.param(lambda xp, o, dtype, name=name: calls_of(name)[0](
            lambda *args, **options: in_library(xp, name)(*args, **options, dtype=dtype), o), id=name)  # fmt: skip


@pytest.mark.parametrize(
    "call",
    [
        *_typed_calls(),
        lambda xp, o, dtype: xp.zeros(o.size, dtype),
        lambda xp, o, dtype: xp.ones(o.size, dtype),
        lambda xp, o, dtype: xp.arange(o.size, dtype=dtype),
        lambda xp, o, dtype: xp.eye(o.side, dtype=dtype),
        lambda xp, o, dtype: xp.identity(o.side, dtype),
        lambda xp, o, dtype: xp.tri(o.side, dtype=dtype),
        lambda xp, o, dtype: xp.indices((2, o.side), dtype),
        lambda xp, o, dtype: xp.array([1, 2], dtype),
        lambda xp, o, dtype: xp.array([o.v, o.v], dtype),
        lambda xp, o, dtype: xp.fromiter(iter([1, 2]), dtype),
        lambda xp, o, dtype: xp.frombuffer(o.v.tobytes(), dtype),
        lambda xp, o, dtype: xp.loadtxt(io.StringIO("1 2"), dtype),
        lambda xp, o, dtype: xp.astype(o.v, dtype),
        lambda xp, o, dtype: xp.add(o.v, 1, dtype=dtype),
        lambda xp, o, dtype: o.v.astype(dtype),
        lambda xp, o, dtype: o.v.view(dtype),
        lambda xp, o, dtype: o.v.byteswap().view(dtype),
        lambda xp, o, dtype: o.v.getfield(dtype),
        lambda xp, o, dtype: xp.sort(o.v.astype(dtype)),
        lambda xp, o, dtype: xp.zeros_like(o.v.astype(dtype)),
    ],
)
def test_a_byte_order_that_was_asked_for_is_honoured(call):
    dtype = np.dtype(float).newbyteorder()
    for side in SMALL, LARGE:
        ours = Operands(side, nf.array, nf.array)
        try:
            want = call(np, Operands(side, np.array, np.array), dtype)
        except TypeError:  # as for the dtype that a ufunc works in
            with pytest.raises(TypeError):
                call(nf, ours, dtype)
            continue
        got = call(nf, ours, dtype)
        if isinstance(want, np.ndarray | np.generic):
            assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_a_file_in_the_other_byte_order(any_mode, tmp_path):
    nf.array([1, 2]).astype(">u2").tofile(tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == b"\0\1\0\2"
    read = nf.fromfile(tmp_path / "a", ">u2")
    assert (read.tolist(), read.tobytes()) == ([1, 2], b"\0\1\0\2")
    assert (nf.asarray(read).dtype, nf.asarray(read).tolist()) == (nf.uint16, [1, 2])


@pytest.mark.parametrize("part", [np.s_[0, 1:5], np.s_[:, :4]])
def test_a_wider_view_that_does_not_line_up_stays_in_step(any_mode, part):
    def program(xp):
        x = xp.zeros((2, 7), np.uint8)
        wide = x[part].view(np.uint16)
        wide[..., 0] = 258
        x[0, 3] = 9
        return x.tolist(), wide.tolist()

    assert program(nf) == program(np)


def test_resize_refuses_to_leave_a_view_behind(any_mode):
    x = nf.arange(4.0)
    view, doubled = x[1:], x * 2
    with pytest.raises(ValueError, match="has views"):
        x.resize(6)
    del view
    x.resize(6)
    view = x[1:]
    x.resize(2, refcheck=False)
    assert (x.tolist(), doubled.tolist(), view.size) == ([0, 1], [0, 2, 4, 6], 5)
