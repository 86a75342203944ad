"""Views agree with NumPy's in values, in strides, and in whether they share memory."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

CUBE = np.arange(24.0).reshape(2, 3, 4)
SOURCES = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x.transpose(1, 0, 2),
    lambda x: x[:, ::-1],
    lambda x: x[:, :, ::2],
    lambda x: x[:, 1:2],
]
CALLS = {
    "reshape": lambda xp, x: x.reshape(-1, 2),
    "reshape F": lambda xp, x: xp.reshape(x, (2, -1), order="F"),
    "reshape A": lambda xp, x: x.reshape((2, -1), order="A"),
    "reshape copy": lambda xp, x: x.reshape(-1, copy=True),
    "ravel": lambda xp, x: x.ravel(),
    "ravel F": lambda xp, x: xp.ravel(x, "F"),
    "ravel K": lambda xp, x: xp.ravel(x, "K"),
    "flatten": lambda xp, x: x.flatten(),
    "flatten A": lambda xp, x: x.flatten("A"),
    "squeeze": lambda xp, x: x[None].squeeze(),
    "expand_dims": lambda xp, x: xp.expand_dims(x, (0, -2)),
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
    "rollaxis": lambda xp, x: xp.rollaxis(x, 0, 2),
    "swapaxes": lambda xp, x: x.swapaxes(0, -1),
    "mT": lambda xp, x: x.mT,
    "flips": lambda xp, x: xp.fliplr(xp.flipud(x)),
    "rot90": lambda xp, x: xp.rot90(x),
    "rot180": lambda xp, x: xp.rot90(x, 2, (2, 0)),
    "rot270": lambda xp, x: xp.rot90(x, -1, (1, 2)),
    "diagonal": lambda xp, x: x.diagonal(1, 0, 2),
    "subdiagonal": lambda xp, x: xp.diagonal(x, -1),
    "atleast_3d": lambda xp, x: xp.atleast_3d(x[0]),
    "atleast_2d": lambda xp, x: xp.atleast_2d(x[0, 0]),
    "broadcast_to": lambda xp, x: xp.broadcast_to(x, (2, *x.shape)),
    "windows": lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, 2, -1),
    "split": lambda xp, x: xp.array_split(x, 2, -1)[1],
    "copy": lambda xp, x: x.copy(),
    "copy K": lambda xp, x: xp.copy(x),
    "astype": lambda xp, x: x.astype("float64"),
    "ascontiguousarray": lambda xp, x: xp.ascontiguousarray(x),
    "asfortranarray": lambda xp, x: xp.asfortranarray(x),
    "zeros_like": lambda xp, x: xp.zeros_like(x),
    "concatenate": lambda xp, x: xp.concatenate([x, x], 2),
    "stack": lambda xp, x: xp.stack([x, x]),
    "nested": lambda xp, x: xp.array([x, x]),
    "roll": lambda xp, x: xp.roll(x, 1, 2),
    "pad": lambda xp, x: xp.pad(x, ((0, 0), (0, 0), (1, 0))),
}


def moving_strides(x):
    return [stride for stride, length in zip(x.strides, x.shape, strict=True) if length > 1]


@pytest.mark.parametrize("name", CALLS)
def test_layout_and_sharing_match_numpy(any_mode, name):
    for source in SOURCES:
        theirs, ours = CUBE.copy(), nf.asarray(CUBE)
        want, got = CALLS[name](np, source(theirs)), CALLS[name](nf, source(ours))
        assert_same(got, want)
        assert moving_strides(got) == moving_strides(want)
        assert nf.shares_memory(got, ours) == np.shares_memory(want, theirs)
        for key in ("C", "F_CONTIGUOUS", "WRITEABLE", "FNC"):
            assert got.flags[key] == want.flags[key]


def test_real_and_imag_write_through(any_mode):
    def program(xp, z):
        before = z.real * z.imag
        z[1:].real = 5
        z.T.imag[::2] *= 2
        z.imag += z.real
        return before, z, xp.real(z[1, 2]), z.sum().imag, before.imag, before.real

    agree(program, CUBE[0] + 1j * CUBE[1])
    with pytest.raises(TypeError, match="no imaginary part"):
        nf.ones(2).imag = 1
    with pytest.raises(ValueError, match="read-only"):
        nf.ones(2).imag[0] = 1


def test_view_as_another_dtype_writes_through(any_mode):
    def program(xp, x):
        pairs, bits, octets = x.view(xp.complex128), x.view("int64"), x[1].view(xp.uint8)
        pairs[0] *= 1j
        bits[2] += 1
        octets[7] = 64
        return x, pairs, bits, octets, pairs.view(float), x[0, 1].view(xp.int64)

    agree(program, CUBE[1])


@pytest.mark.cpu_only
def test_view_that_does_not_line_up_can_be_written():
    octets = np.arange(11, dtype=np.uint8)
    for part in (slice(1, 9), slice(0, 8)):
        got = nf.asarray(octets)[part].view(nf.int32)
        assert_same(got, octets[part].view(np.int32))
        assert got.flags.writeable


def test_as_strided_reaches_its_whole_base(any_mode):
    def program(xp, x):
        as_strided = xp.lib.stride_tricks.as_strided
        as_strided(x, (3,), (40,))[...] = -1
        return x, as_strided(x[1, :1], (2, 4), (-32, 16)) + 1, as_strided(x, (0, 9), (800, 8))

    agree(program, CUBE[0])


@pytest.mark.parametrize(
    ("shape", "strides"),
    [((10,), (8,)), ((3,), (-8,)), ((2, 2), (40, 32)), ((2,), (4,)), ((2,), (2**64,)), ((2, 2), (8,)), ((10,), None)],
)
def test_as_strided_refuses_memory_outside_the_base(shape, strides):
    with pytest.raises(ValueError, match="as_strided"):
        nf.as_strided(nf.arange(10.0)[1:], shape, strides)


def test_as_strided_counts_the_base_in_bytes():
    parts = nf.ones(3, complex).imag
    assert_same(nf.as_strided(parts, (5,), (8,)), np.array([0.0, 1, 0, 1, 0]))
    with pytest.raises(ValueError, match="would reach"):
        nf.as_strided(parts, (6,), (8,))
    with pytest.raises(ValueError, match="would reach"):
        nf.as_strided(nf.ones(0), (1,), (8,))


def test_broadcasting_functions():
    agree(lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0], 2), CUBE[0])
    assert nf.broadcast_shapes((3, 1), 4, ()) == (3, 4)


def test_scalars_stay_scalars(any_mode):
    total = nf.ones(3).sum()
    assert all(map(nf.isscalar, (total.T, total.squeeze(), total.copy(), total.real, total.imag, total.astype(int))))
    assert_same((total.reshape(1), total.ravel(), total.flatten()), [np.array([3.0])] * 3)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: x.reshape(5, -1), ValueError),
        (lambda x: x.reshape(-1, order="K"), ValueError),
        (lambda x: x.T.reshape(-1, copy=False), ValueError),
        (lambda x: x.ravel("X"), ValueError),
        (lambda x: x.squeeze(0), ValueError),
        (lambda x: x.transpose(0, 1), ValueError),
        (lambda x: x.swapaxes(0, 3), np.exceptions.AxisError),
        (lambda x: nf.moveaxis(x, (0, 1), 2), ValueError),
        (lambda x: nf.rollaxis(x, 0, 4), np.exceptions.AxisError),
        (lambda x: x[0, 0].mT, ValueError),
        (lambda x: x.diagonal(0, 1, 1), ValueError),
        (lambda x: nf.rot90(x, 1, (0, 1, 2)), ValueError),
        (lambda x: x.T.view("float32"), ValueError),
        (lambda x: x[..., :3].view(complex), ValueError),
        (lambda x: nf.broadcast_arrays(x, x.T), ValueError),
    ],
)
def test_bad_input(any_mode, call, error):
    with pytest.raises(error) as caught:
        call(nf.asarray(CUBE))
    assert isinstance(caught.value, nf.Error)


@pytest.mark.parametrize("key", [np.s_[:], 0, ..., [0]], ids=str)
@pytest.mark.parametrize("number", [1000, 1000.0, 100.5, np.uint8(200)], ids=repr)
@pytest.mark.parametrize("source", [np, nf], ids=["NumPy's", "ours"])
def test_a_scalar_that_does_not_fit_is_refused_where_numpy_refuses_it(any_mode, key, number, source):
    def assigned(xp, scalar):
        x = xp.zeros(2, "int8")
        try:
            x[key] = scalar
        except OverflowError:
            return "refused", x.tolist()
        return x.tolist()

    if isinstance(key, list) and type(number) is float:
        number = 100.5  # an unchecked cast of a float that does not fit is undefined
    assert assigned(nf, source.asarray([number])[0]) == assigned(np, np.asarray([number])[0])
