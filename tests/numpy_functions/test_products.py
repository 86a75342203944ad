"""Products and einsum against NumPy. Operands are small whole numbers, so the order of a sum changes nothing."""

import numpy as np
import pytest
from oracle import agree, assert_same

import ndfuse as nf


def whole(rng, shape, dtype="float64"):
    values = rng.integers(-3, 4, shape) + (1j * rng.integers(-3, 4, shape) if "complex" in dtype else 0)
    return np.asarray(values).astype(dtype)


def matrix_products(*arrays):
    return nf.explain(*arrays).count("matmul")


CASES = {
    "matmul": [
        ((7,), (7,)),
        ((5, 7), (7,)),
        ((7,), (2, 7, 5)),
        ((20, 30), (30, 25)),
        ((3, 20, 30), (30, 25)),
        ((20, 30), (3, 30, 25)),
        ((2, 1, 20, 30), (3, 30, 25)),
        ((70, 3, 3), (70, 3, 3)),
        ((4, 0), (0, 5)),
        ((0, 3, 4), (4, 5)),
        ((1, 1), (1, 1)),
    ],
    "dot": [((), (3,)), ((), ()), ((7,), (7,)), ((5, 7), (7,)), ((2, 10, 30), (3, 30, 9))],
    "inner": [((7,), (7,)), ((20, 30), (25, 30)), ((3,), ())],
    "vdot": [((5, 7), (5, 7)), ((5, 7), (7, 5)), ((), ())],
    "outer": [((2, 3), (4,)), ((), (4,))],
    "vecdot": [((5, 7), (7,)), ((7,), (7,))],
    "matvec": [((2, 5, 7), (7,)), ((20, 30), (25, 30))],
    "vecmat": [((7,), (2, 7, 5))],
    "tensordot": [((20, 5, 6), (5, 6, 25)), ((5, 7), (5, 7))],
    "kron": [((2, 3), (4, 2)), ((3,), (2, 2)), ((), (3,))],
    "cross": [((5, 3), (3,)), ((3,), (3,))],
}


@pytest.mark.parametrize(("name", "left", "right"), [(name, *pair) for name in CASES for pair in CASES[name]], ids=str)
def test_product_matches_numpy(any_mode, rng, name, left, right):
    agree(lambda xp, a, b: getattr(xp, name)(a, b), whole(rng, left), whole(rng, right), exact=False)


@pytest.mark.parametrize("name", ["vdot", "vecdot", "vecmat", "dot", "inner"])
def test_only_some_products_conjugate(rng, name):
    a, b = whole(rng, (2, 6, 6), "complex128")
    agree(lambda xp, a, b: getattr(xp, name)(a, b), a, b, exact=False)


@pytest.mark.parametrize(
    ("left", "right"),
    [("bool", "bool"), ("int8", "int8"), ("int32", "float32"), ("float16", "float16"), ("float32", "complex64")],
)
def test_matmul_promotes_and_wraps_as_numpy_does(rng, left, right):
    a, b = whole(rng, (20, 30), left), whole(rng, (30, 25), right)
    agree(lambda xp, a, b: (a * a * a) @ b, a, b, exact=False)


def test_half_floats_are_multiplied_and_summed_in_single_precision():
    agree(lambda xp, a, b: a @ b, np.float16([300, 300, 1]), np.float16([300, -300, 1]))


def test_strided_operands(rng):
    def program(xp, a):
        return a.T @ a, a[::-1, ::2] @ a[:15], a.T @ a[:, 0], xp.broadcast_to(a[0], (20, 30)) @ a.T

    agree(program, whole(rng, (40, 30)), exact=False)


def test_keywords(any_mode, rng):
    def program(xp, a, b):
        out, square = xp.zeros((5, 5)), xp.copy(a[:, :5])
        assert xp.matmul(a, b, out=out) is out
        square @= out
        return (
            square,
            xp.matmul(a, b, dtype="float32"),
            xp.matmul(a, b, axes=[(1, 0), (1, 0), (1, 0)]),
            xp.dot(a, b, xp.empty((5, 5))),
            xp.dot([1, 2], [3, 4]),
            xp.vecdot(a, b.T, axis=0),
            xp.vecdot(a, b.T, keepdims=True),
            xp.tensordot(a, b, ([1, 0], [0, 1])),
            xp.tensordot(a, b, (0, -1)),
            xp.tensordot(a[0], b[0], 0),
            xp.cross(a[:3], b.T[:3], axis=0),
            xp.cross(a[:, :3], b[:3], axisb=0, axisc=0),
            xp.trace(a, 1),
            xp.trace(xp.reshape(a, (5, 7, 1)), -1, 1, 0, "float32"),
        )

    agree(program, whole(rng, (5, 7)), whole(rng, (7, 5)), exact=False)


def test_cross_takes_a_missing_third_component_as_zero(rng):
    a, b = whole(rng, (2, 5, 3))
    flat_a, flat_b = a * [1, 1, 0], b * [1, 1, 0]
    assert_same(nf.cross(a[:, :2], b), np.cross(flat_a, b), exact=False)
    assert_same(nf.cross(a, b[:, :2]), np.cross(a, flat_b), exact=False)
    assert_same(nf.cross(a[:, :2], b[:, :2]), np.cross(flat_a, flat_b)[:, 2], exact=False)


@nf.config.override(eager_below=0)
def test_only_real_matrix_products_stay_whole():
    a, v = nf.asarray(np.ones((800, 800))), nf.asarray(np.ones(800))
    assert matrix_products(a @ a) == matrix_products(a @ v) == matrix_products(nf.einsum("ij,kj->ki", a, a)) == 1
    assert matrix_products(v @ v, (a + 1) @ v, a[:, :2] @ a[:2], nf.astype(a, int) @ nf.astype(a, int)) == 0
    with nf.profile() as profile:
        nf.eval(nf.dot(v + 1, v * 2))
    assert profile.launches == 1


def test_a_large_product_of_small_thin_matrices_is_not_stored(any_mode):
    points = nf.asarray(np.ones((1000, 2)))
    with nf.profile() as profile:
        largest = float(nf.max(points @ points.T))
    assert largest == 2
    assert 0 < profile.peak_bytes < 1000 * 1000


EQUATIONS = [
    ("ii", (4, 4)),
    ("iij->j", (4, 4, 3)),
    ("ba", (3, 4)),
    ("ij->", (3, 4)),
    ("", ()),
    ("i,i", (7,), (7,)),
    ("i,j", (3,), (4,)),
    (",ij", (), (3, 4)),
    ("aB, Bc", (20, 30), (30, 25)),
    ("ij,jk->ki", (20, 30), (30, 25)),
    ("ij,jk->k", (5, 7), (7, 4)),
    ("ij,ij->ji", (3, 4), (1, 4)),
    ("ij,jk", (20, 1), (30, 25)),
    ("ibj,jkb->kbi", (20, 2, 30), (30, 25, 2)),
    ("...ij,...jk", (2, 1, 20, 30), (3, 30, 25)),
    ("i...,i...->...", (3, 4), (3, 2, 1)),
    ("ii,ij->j", (4, 4), (4, 3)),
    ("ij,kl,jk->il", (20, 30), (25, 20), (30, 25)),
    ("i,ij,j", (5,), (5, 7), (7,)),
    ("ij,ij,ij->i", (5, 7), (5, 7), (5, 7)),
    ("ij,jk", (3, 0), (0, 2)),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=lambda case: case[0])
def test_einsum_matches_numpy(any_mode, rng, case):
    subscripts, *shapes = case
    agree(lambda xp, *arrays: xp.einsum(subscripts, *arrays), *(whole(rng, shape) for shape in shapes), exact=False)


def test_einsum_forms_and_keywords(any_mode, rng):
    def program(xp, a, b):
        path, _ = xp.einsum_path("ij,jk,kl", a, b, a)
        return (
            path,
            xp.einsum("ij,jk,kl", a, b, a, optimize=path),
            xp.einsum("ij,jk,kl->li", a, b, a, optimize=["einsum_path", (1, 2), (0, 1)]),
            xp.einsum(a, [30, 1], b, [1, 2]),
            xp.einsum(a, [..., 0], b, [0, 1], [1, ...], optimize=True),
            xp.einsum("ij,jk", a, b, dtype="float32", casting="same_kind"),
            xp.einsum("ij,jk", a, b, out=xp.zeros((5, 5))),
            xp.einsum("ij->i", a > 2),
        )

    agree(program, whole(rng, (5, 7)), whole(rng, (7, 5)), exact=False)


def test_einsum_gives_views_that_write_through(any_mode, rng):
    def program(xp, a):
        xp.einsum("ii->i", a)[:] = 9
        xp.einsum("ij->ji", a)[0] = 7
        return a

    agree(program, whole(rng, (4, 4)))


@nf.config.override(eager_below=0)
def test_einsum_pairs_operands_in_a_cheap_order():
    a, v = nf.asarray(np.ones((40, 40))), nf.asarray(np.ones(40))
    with nf.profile() as profile:
        nf.eval(nf.einsum("ij,jk,k->i", a, a, v))
    assert profile.peak_bytes < a.nbytes


@pytest.mark.parametrize(
    ("error", "message", "program"),
    [
        (ValueError, "Did you mean", lambda xp, a: a @ a),
        (ValueError, "matmul: x2", lambda xp, a: xp.matmul(a, 2)),
        (ValueError, "matmul: x1", lambda xp, a: a[:, :1] @ a),
        (ValueError, "broadcast", lambda xp, a: xp.ones((2, 2, 3)) @ xp.ones((3, 3, 2))),
        (ValueError, "matmul", lambda xp, a: xp.matmul(a, a.T, out=a)),
        (TypeError, "cannot cast", lambda xp, a: xp.matmul(a, a.T, dtype=int)),
        (ValueError, "dot: shapes", lambda xp, a: xp.dot(a, a)),
        (ValueError, "vdot", lambda xp, a: xp.vdot(a, a[0])),
        (ValueError, "matvec", lambda xp, a: xp.matvec(a[0], a[0])),
        (ValueError, "tensordot", lambda xp, a: xp.tensordot(a, a, ([0, 1], [0]))),
        (ValueError, "cross", lambda xp, a: xp.cross(a, a)),
        (ValueError, "names 2 operands", lambda xp, a: xp.einsum("ij,jk", a)),
        (ValueError, "do not fit", lambda xp, a: xp.einsum("i", a)),
        (ValueError, "do not fit", lambda xp, a: xp.einsum("ijk...", a)),
        (ValueError, "repeats 'i'", lambda xp, a: xp.einsum("ii", a)),
        (ValueError, "lengths 4 and 3", lambda xp, a: xp.einsum("ij,jk", a, a)),
        (ValueError, "in no operand", lambda xp, a: xp.einsum("ij->k", a)),
        (ValueError, "is repeated", lambda xp, a: xp.einsum("ij->ii", a)),
        (ValueError, "no letter", lambda xp, a: xp.einsum("...j->j", a)),
        (ValueError, "are letters", lambda xp, a: xp.einsum("i.", a)),
        (ValueError, "0 to 51", lambda xp, a: xp.einsum(a, [0, 52])),
        (TypeError, "cannot cast", lambda xp, a: xp.einsum("ij,ij", a, a, dtype="float32")),
    ],
)
def test_bad_input_raises_as_in_numpy(any_mode, error, message, program):
    with pytest.raises(error):
        program(np, np.ones((3, 4)))
    with pytest.raises(error, match=message) as caught:
        program(nf, nf.ones((3, 4)))
    assert isinstance(caught.value, nf.Error)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("operands", "is_halved"),
    [
        (lambda x: (x.T, x), True),
        (lambda x: (x[1:, 2:], x[1:, 2:].T), True),
        (lambda x: (x[:100].T, x[:100]), False),
        (lambda x: (x[1:].T, x[:-1]), False),
        (lambda x: (x, x), False),
    ],
)
def test_a_large_matrix_times_its_transpose_goes_to_blas(rng, operands, is_halved):
    x = whole(rng, (420, 420), "float32")
    product = nf.matmul(*operands(nf.asarray(x) - 1)) + 1
    assert ("matmul, add" not in nf.explain(product)) == is_halved
    assert_same(product, np.matmul(*operands(x - 1)) + 1)


@pytest.mark.parametrize("name", ["matmul", "dot"])
def test_slices_of_a_stored_matrix_times_a_vector_launch_nothing(rng, name):
    data = whole(rng, (300, 300))
    x, product = nf.array(data), getattr(nf, name)
    with nf.config.override(eager_below=16_384), nf.profile() as measured:
        got = [np.asarray(y) for k in range(5) for y in (product(x[:, k], x[:, k:]), x[k:] @ x[k])]
    wanted = [y for k in range(5) for y in (data[:, k] @ data[:, k:], data[k:] @ data[k])]
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    assert measured.launches == 0


def test_a_stored_matrix_times_a_vector_has_its_gradients(rng):
    matrix, vector = whole(rng, (300, 200)), whole(rng, 200)
    with nf.config.override(eager_below=16_384):
        by_matrix, by_vector = nf.grad(lambda a, v: (a @ v).sum(), (0, 1))(nf.array(matrix), nf.array(vector))
    np.testing.assert_array_equal(np.asarray(by_matrix), np.tile(vector, (300, 1)))
    np.testing.assert_array_equal(np.asarray(by_vector), matrix.sum(axis=0))
