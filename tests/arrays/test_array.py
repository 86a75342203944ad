"""Views, writes, scalars and errors."""

import math
import numbers
import operator

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf
from ndfuse._runtime import executable

pytestmark = pytest.mark.usefixtures("any_mode")


@pytest.mark.parametrize("side", [5, 150])
@pytest.mark.parametrize(
    "lines",
    [
        "x[1:] = x[:-1]",
        "x[:, :-1] += x[:, 1:]",
        "x -= x.T",
        "x[::-1] = x",
        "x.T[...] = x",
        "y = x * 2; x[0] = 0",
        "y = x.copy(); x += 1; y[1] = 5",
        "y = x[1:4, ::2]; y[1:] *= 3; x += 1",
        "y = x.T + 1; y.reshape(-1)[0] = 9; y.T.reshape(-1)[1] = 8",
        "y = x[0, 0]; x[0, 0] = 99",
        "x[0, 0], x[1, 1] = x[1, 1], x[0, 0]",
        "y = x + 0; z = x + 0; z[...] = 1",
        "x -= x.max(axis=0); x[:, 0] = x.sum(axis=1)",
        "y = (x * 3) + (x * 3); z = y + 1; x += 1; bool(z.any())",
    ],
)
def test_writes_are_seen_as_in_numpy(lines, side):
    def program(xp, x):
        names = {"x": x, "y": x}
        exec(lines, names)
        return names["x"], names["y"]

    agree(program, np.arange(side * side).reshape(side, side))


@pytest.mark.parametrize("size", [10, 100_000])
def test_numpy_never_sees_a_later_write_and_we_never_see_numpys(size):
    data = np.zeros(size)
    x = nf.asarray(data)
    data[0] = 1
    before = np.asarray(x)
    x[1] = 2
    middle = np.asarray(x)
    x += 10
    assert not before.flags.writeable
    assert [a[:2].tolist() for a in (np.asarray(x), middle, before)] == [[10, 12], [0, 2], [0, 0]]


def test_scalars_act_as_numbers():
    x = nf.asarray([3, 1, 4])
    total = alias = x.sum()
    total += 1
    assert (int(total), int(alias)) == (9, 8)
    assert {total: "found"}[9] == "found"
    assert f"{x.mean():.2f} {total:03d} {total}" == "2.67 009 9"
    assert "abcde"[x[1]] == "b" and list(range(x[0])) == [0, 1, 2]
    assert (round(x.mean()), math.floor(x.mean()), math.ceil(x.mean())) == (3, 2, 3)
    assert isinstance(total, numbers.Integral) and isinstance(x.mean(), numbers.Real)
    assert not isinstance(x.mean(), numbers.Integral) and not isinstance(x, numbers.Number)
    with pytest.raises(TypeError, match="scalar"):
        total[...] = 0
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)


def test_repr_names_shape_dtype_and_device():
    assert repr(nf.asarray([1, 2], dtype="int8")) == "Array([1, 2], shape=(2,), dtype=int8, device=cpu)"


def test_operands_with_their_own_rules_keep_them():
    x = nf.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert (x + np.ma.array([1, 2], mask=[0, 1])).mask.tolist() == [[False, True]] * 2
    assert operator.eq(x, None) is not True
    with pytest.raises(TypeError, match="unsupported operand"):
        x + object()


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("x + nf.ones(4)", ValueError, ["add", "(2, 3)", "(4,)"]),
        ("x += nf.ones((5, 2, 3))", ValueError, ["(5, 2, 3)", "(2, 3)"]),
        ("x @ x", ValueError, ["matmul", "(2, 3)"]),
        ("x.reshape(4, 2)", ValueError, ["(2, 3)", "(4, 2)"]),
        ("x[0] = nf.ones(2)", ValueError, ["(2,)", "(3,)"]),
        ("x.sum(axis=2)", np.exceptions.AxisError, ["sum", "2"]),
        ("x[2]", IndexError, ["2", "axis 0", "size 2"]),
        ("x[0, -4] = 1", IndexError, ["-4", "axis 1", "size 3"]),
        ("x[0, 0, 0]", IndexError, ["3"]),
        ("x[0.5]", IndexError, ["float"]),
        ("x & x", TypeError, ["bitwise_and", "float64"]),
        ("y = x.astype('int32'); y += x", TypeError, ["float64", "int32"]),
        ("x.astype('uint8') + 300", OverflowError, ["300", "uint8"]),
        ("x.astype('float17')", TypeError, ["float17"]),
        ("x[:0].max()", ValueError, ["max", "(0, 3)"]),
        ("bool(x)", ValueError, ["(2, 3)"]),
        ("nf.broadcast_to(x, (4, 2, 3))[0] = 1", ValueError, ["read-only"]),
        ("nf.zeros((2, -1))", ValueError, ["(2, -1)"]),
        ("nf.zeros((2**40, 2**40))", ValueError, ["too big"]),
        ("nf.zeros(3, device='tpu')", ValueError, ["tpu", "cpu"]),
    ],
)
def test_mistake_raises_at_its_line_and_spoils_nothing(line, error, words):
    x = nf.ones((2, 3)) * 2
    with pytest.raises(error) as caught:
        exec(line, {"x": x, "nf": nf})
    assert isinstance(caught.value, nf.Error)
    assert all(word in str(caught.value) for word in words), caught.value
    assert_same(x, np.full((2, 3), 2.0))


def test_array_too_large_for_memory_leaves_the_others_usable():
    data = np.arange(300_000.0)
    x = nf.asarray(data)
    x += 1
    huge = x[:, None, None] + x[:, None] + x[:100]
    for _ in range(2):
        with pytest.raises(MemoryError, match=r"\(300000, 300000, 100\)") as caught:
            np.asarray(huge)
        assert isinstance(caught.value, nf.Error)
    assert_same(x, data + 1)


HUGE = 2**45


def written(x, key):
    x[key] = 0
    return x


NEVER_STORED = {
    "library": nf.sort,
    "library's operand": lambda x: nf.searchsorted(x, nf.ones(50_000)),
    "base of a library's operand": lambda x: nf.sort(x[:50_000]),
    "several results": lambda x: nf.linalg.qr(x.reshape(-1, 2))[0].ravel(),
    "product": lambda x: (nf.ones((2**22, 64)) @ nf.ones((64, 2**23))).ravel(),
    "transform": lambda x: nf.fft.fft(x).real,
    "scan": nf.cumsum,
    "gather": lambda x: x[nf.arange(50_000)],
    "write": lambda x: written(x, slice(5, 100_000)),
    "scatter": lambda x: written(x, nf.arange(50_000)),
}


@pytest.mark.parametrize("work", NEVER_STORED)
def test_work_that_can_never_be_stored_raises_at_its_line_each_time(any_mode, work):
    weights = nf.ones(50_000)
    for _ in range(6):
        huge = nf.arange(HUGE) * 0.5
        with pytest.raises(MemoryError, match="GiB") as caught:
            weights -= NEVER_STORED[work](huge)[:50_000]
        assert isinstance(caught.value, nf.Error)
        assert_same(huge[:50_000] + weights, np.arange(50_000) * 0.5 + 1)


def test_array_too_large_for_memory_can_be_used_again_and_again(any_mode):
    row = nf.asarray(np.arange(2.0**21))
    for _ in range(6):
        table = row[:, None] * row
        assert_same(table[3, :50_000] + nf.zeros_like(table)[7, :50_000], np.arange(50_000) * 3.0)
        assert (table @ row).shape == row.shape  # a sum, which stores no operand


@pytest.mark.parametrize("failing_call", range(1, 8))
def test_interrupt_between_kernels_spoils_nothing(monkeypatch, failing_call):
    def program(x):
        for _ in range(8):
            x[:50] += x.sum(axis=0) % 3
            x *= 2
        return x

    data = np.arange(40_000).reshape(100, 400)
    x = program(nf.asarray(data))
    calls = iter(range(1, 100))

    def interrupt(*arguments):
        if next(calls) == failing_call:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, nf.profile(), pytest.raises(KeyboardInterrupt):
        patch.setattr(executable.profile, "record_launch", interrupt)
        nf.eval(x)
    assert_same(x, program(data))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [3, 50_000])
def test_floating_point_errors_raise_only_when_asked(size):
    zeros = nf.zeros(size)
    earlier = 1 / zeros
    with nf.errstate(divide="raise"):
        doubled = earlier * 2
        with pytest.raises(FloatingPointError):
            1 / zeros
        with nf.errstate(divide="ignore"):
            assert bool(nf.isinf(1 / zeros).all())
    assert_same(doubled, np.full(size, np.inf))
    assert_same(nf.zeros(size, "int32") // 0, np.zeros(size, "int32"))
