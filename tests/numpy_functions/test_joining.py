"""Joining, splitting, repeating and padding."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf

TABLE = np.array([[3.0, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]])


def test_joining(any_mode):
    def program(xp, x):
        out = xp.zeros((6, 4), "float32")
        xp.concatenate([x, x], out=out)
        return (
            out,
            xp.concatenate([x[0], [1, 2]], dtype=int, casting="unsafe"),
            xp.concatenate([x.astype("float32"), 1.5], axis=None),
            xp.concatenate(x),
            xp.stack([x, -x], axis=-1),
            xp.stack([x[0, 0]] * 12),
            xp.vstack([x, x[0]]),
            xp.hstack([x, x[:, :1]]),
            xp.hstack([x[0], 7]),
            xp.dstack([x[0], x[1]]),
            xp.column_stack([x[:, 0], x]),
            xp.block([[x, x[:, :1]], [x[0], 0]]),
            xp.append(x, 1),
            xp.append([], x[0]),
            xp.append(x, x, axis=1),
            xp.roll(x, (1, -2), (0, 1)),
            xp.roll(x.T, 5),
        )

    agree(program, TABLE)


def test_splitting_gives_views(any_mode):
    def program(xp, x):
        xp.hsplit(x, 2)[1][...] = 0
        xp.unstack(x, axis=1)[0][1] = -1
        pieces = xp.split(x, [1, 3, 9], 1), xp.split(x, xp.arange(1, 3)), xp.array_split(x[0], 3), xp.vsplit(x, 3)
        return x, *pieces, xp.dsplit(x[None], 2), xp.unstack(x[0])

    agree(program, TABLE)


def test_repetition(any_mode):
    def program(xp, x):
        once = xp.tile(x, 1), xp.repeat(x, 1, 0), xp.resize(x, x.shape)
        for result in once:
            result[0] = 0
        tiled = xp.tile(x, 2), xp.tile(x[0], (2, 1, 3)), xp.tile(x, (0, 2)), xp.tile(2, 3)
        repeated = x.repeat(2), x.T.repeat(3, -1), xp.repeat(x, [2, 0, 1], 0), xp.repeat(x, [2], 1), xp.repeat(3, 4)
        return x, once, tiled, repeated, xp.resize(x, (5, 7)), xp.resize(x, 2), xp.resize(x, 0), xp.resize(x[:0], 3)

    agree(program, TABLE)


def test_apply_along_axis(any_mode):
    def program(xp, x):
        return (
            xp.apply_along_axis(lambda line, by: line.max() * by, 0, x, 2),
            xp.apply_along_axis(lambda line: line[:2, None] * line, 0, x),
        )

    agree(program, TABLE)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("constant", {}),
        ("constant", {"constant_values": ((1, 2), (3, 4.5))}),
        ("edge", {}),
        ("wrap", {}),
        ("reflect", {}),
        ("symmetric", {}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
        ("linear_ramp", {"end_values": (5, -4)}),
        ("maximum", {"stat_length": 2}),
        ("minimum", {}),
        ("mean", {"stat_length": ((1, 2), (3, 9))}),
        ("median", {}),
    ],
)
def test_pad_modes(any_mode, mode, options):
    for widths in (1, ((2, 0), (1, 3)), ((0, 8), (13, 2))):
        agree(lambda xp, x, widths=widths: xp.pad(x, widths, mode, **options), TABLE.astype(int))
    agree(lambda xp, x: xp.pad(x[:1], 2, mode, **options), TABLE.astype(int))


def test_pad_by_dictionary_and_by_function(any_mode):
    def mark(line, widths, axis, options):
        line[: widths[0]] = options["value"] + axis

    assert_same(nf.pad(TABLE, {-1: (1, 2)}), np.pad(TABLE, ((0, 0), (1, 2))))
    agree(lambda xp, x: (xp.pad(x, (1, 2), mark, value=7), xp.pad(x[:0], 1), xp.pad(x, 0)), TABLE)


def neighbours(xp, board, mode):
    return xp.lib.stride_tricks.sliding_window_view(xp.pad(board, 1, mode), (3, 3)).sum(axis=(2, 3))


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_stencil_over_padding(rng, mode):
    agree(lambda xp, board: neighbours(xp, board, mode), rng.integers(0, 2, (70, 90)))


def test_periodic_stencil_is_one_kernel(rng):
    board = nf.asarray(rng.integers(0, 2, (70, 90)))
    with nf.profile() as profile:
        nf.eval(neighbours(nf, board, "wrap"))
    assert profile.launches == 1


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: nf.concatenate([]), ValueError),
        (lambda x: nf.concatenate([x, x.T]), ValueError),
        (lambda x: nf.concatenate([x, x], dtype=int), TypeError),
        (lambda x: nf.stack([x, x], 3), np.exceptions.AxisError),
        (lambda x: nf.block([x, [x]]), ValueError),
        (lambda x: nf.block((x, x)), TypeError),
        (lambda x: nf.split(x, 2), ValueError),
        (lambda x: nf.array_split(x, 0), ValueError),
        (lambda x: nf.dsplit(x, 1), ValueError),
        (lambda x: nf.tile(x, -1), ValueError),
        (lambda x: nf.repeat(x, -1), ValueError),
        (lambda x: nf.repeat(x, [1, -1, 1], 0), ValueError),
        (lambda x: nf.repeat(x, [1, 2], 0), ValueError),
        (lambda x: nf.repeat(x, x[0], 1), TypeError),
        (lambda x: nf.pad(x, -1), ValueError),
        (lambda x: nf.pad(x, 1.5), TypeError),
        (lambda x: nf.pad(x, (1, 2, 3)), ValueError),
        (lambda x: nf.pad(x, 1, "mirror"), ValueError),
        (lambda x: nf.pad(x, 1, "edge", constant_values=1), ValueError),
        (lambda x: nf.pad(x[:0], 1, "wrap"), ValueError),
        (lambda x: nf.pad(x, 1, "maximum", stat_length=0), ValueError),
    ],
)
def test_bad_input(any_mode, call, error):
    with pytest.raises(error) as caught:
        call(nf.asarray(TABLE))
    assert isinstance(caught.value, nf.Error)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
def test_pad_of_a_large_pending_array_stores_only_its_result(any_mode, rng, mode):
    data, widths = rng.integers(0, 99, (600, 500), np.int32), [(2, 0), (3, 1)]
    for transposed in (np.transpose, lambda x: x):
        x, want = transposed(nf.asarray(data)), np.pad(transposed(data) + 1, widths, mode)
        with nf.profile() as building:
            got, _ = nf.pad(x + 1, widths, mode), nf.pad(x + 1, {1: 1}, mode)
        with nf.profile() as running:
            nf.eval(got)
        assert not building.launches and running.peak_bytes < 1.1 * want.nbytes
        assert got.flags.f_contiguous == want.flags.f_contiguous
        np.testing.assert_array_equal(got, want, strict=True)
