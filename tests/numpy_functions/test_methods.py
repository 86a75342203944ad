"""The methods and attributes of arrays."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

TABLE = np.array([[3.0, 1, 4, 0], [5, 9, 2, 6], [7, -3, 11, 8]])


@pytest.mark.parametrize("name", ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var"])
def test_reductions(any_mode, name):
    def program(xp, x):
        method = getattr(x, name)
        return method(), method(0), method(axis=1, keepdims=True)

    agree(program, TABLE, exact=False)


def test_methods_that_are_functions(any_mode):
    def program(xp, x):
        return (
            (x.argsort(), x.cumsum(1), x.cumprod(), x.clip(0, 5), x.clip(max=2), (x / 7).round(2), x.trace(1)),
            (x.take([2, 0], 1), x.compress([True, False], 0), x.nonzero(), x[:, 0].searchsorted(4)),
            (x.dot(x[0]), x[0].dot(x[1]), x.dot(x.T), x.dot(2), x.conj(), (x + 1j).conjugate()),
            (
                x.transpose(),
                x.transpose((1, 0)),
                x.view(),
                x.astype(int, copy=False),
                (x > 3).astype(int).choose([1, 2]),
            ),
        )

    agree(program, TABLE)


def test_methods_that_write_reach_the_base(any_mode):
    def program(xp, x):
        before = x + 0
        x[0].sort()
        x[:, 1].fill(x.max())
        x.T.put([2, 11], [-1, -2])
        line = x[1].copy()
        line.partition(1)
        return before, x, line[:2]

    agree(program, TABLE)


def test_flat(any_mode):
    def program(xp, x):
        x.flat[::5] += 100
        x.T.flat[1] = -1
        x.T.flat[[2, -1]] = 50, 60
        x[1:, 1:].flat[1:] = [1, 2]
        part, other = x.flat[2:5], xp.zeros((2, 3))
        part[0] = 0
        other.flat = [1, 2, 3, 4]
        return x, other, part, x.T.flat[-2], x.T.flat[[[1], [4]]], list(x[:2, :2].T.flat), len(x.flat), x.T.flat.copy()

    agree(program, TABLE)
    walker = nf.asarray(TABLE).flat
    assert [float(next(walker)) for _ in range(5)] == [3, 1, 4, 0, 5]
    assert (walker.index, walker.coords) == (5, (1, 1))
    with pytest.raises(IndexError, match="out of bounds"):
        walker[12]


def test_values_for_python(any_mode, tmp_path):
    agree(lambda xp, x: (x.item(5), x.item(2, 1), x.T.tolist(), x.T.tobytes(), x.tobytes("F"), x.sum().item()), TABLE)
    nf.asarray(TABLE).T.tofile(tmp_path / "table")
    assert (tmp_path / "table").read_bytes() == TABLE.T.tobytes()
    with pytest.raises(nf.Error, match="item"):
        nf.ones(2).item()


def test_base_and_flags(any_mode):
    x = nf.asarray(TABLE)
    assert x.base is None
    assert x.T[1:].base is x
    assert repr(x.T.flags) == repr(TABLE.T.flags)
    assert repr(x.flags) == repr(TABLE.flags)
    with pytest.raises(KeyError):
        x.flags["c_contiguous"]


def test_writeable_flag(any_mode):
    x = nf.zeros(3)
    x.flags.writeable = False
    later = x[1:]
    for frozen in (x, later):
        with pytest.raises(ValueError, match="read-only"):
            frozen[0] = 1
        with pytest.raises(ValueError, match="read-only"):
            frozen += 1
    with pytest.raises(ValueError, match="base is read-only"):
        later.setflags(write=True)
    x.flags["WRITEABLE"] = True
    x[1] = 2
    assert_same(later, np.array([2.0, 0]))


def test_memory_shared_read_only_stays_so():
    x = nf.asarray(np.frombuffer(bytes(16)), copy=False)
    with pytest.raises(ValueError, match="shared read-only"):
        x.flags.writeable = True
    assert not x.flags.writeable


def test_shape_can_be_assigned(any_mode):
    x = nf.arange(6)
    earlier = x[::2]
    x.shape = (2, -1)
    x[1] = 0
    assert_same((x, earlier), (np.array([[0, 1, 2], [0, 0, 0]]), np.array([0, 2, 0])))
    with pytest.raises(AttributeError, match="without a copy"):
        x.T.shape = 6


def test_shared_memory_is_found_without_evaluating():
    x = nf.arange(100_000.0) * 2
    with nf.profile() as profile:
        assert nf.may_share_memory(x[::2], x[1::2])
        assert not nf.shares_memory(x[::2], x[1::2])
        assert nf.shares_memory(x[::2], x[::-3])
        assert not nf.may_share_memory(x[:5], x[5:])
        assert not nf.may_share_memory(x, x.copy())
    assert profile.launches == 0
    foreign = np.ones(4)
    assert nf.shares_memory(nf.asarray(foreign, copy=False), foreign)
    assert not nf.shares_memory(nf.asarray(foreign), foreign)


def test_device_and_namespace():
    x = nf.ones(2)
    assert x.to_device("cpu") is x
    assert not nf.shares_memory(x.to_device(x.device, copy=True), x)
    assert x.__array_namespace__(api_version="2025.12") is nf
    with pytest.raises(ValueError, match="no device"):
        x.to_device("abacus")
    with pytest.raises(ValueError, match="version"):
        x.__array_namespace__(api_version="2019.01")
