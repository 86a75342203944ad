"""`ndfuse.linalg` against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg
from oracle import agree, assert_same

import ndfuse as nf


def normal(rng, shape, dtype="float64"):
    return (rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if "complex" in dtype else 0)).astype(dtype)


def well_conditioned(rng, shape, dtype="float64"):
    """Its largest elements are off the diagonal, so that LU must swap rows."""
    return normal(rng, shape, dtype) + 8 * np.roll(np.eye(*shape[-2:], dtype=dtype), 1, 0)


def is_from_cusolver():
    """Its vectors may differ from LAPACK's by a factor of size 1, and those of a null space by a rotation."""
    return nf.config.device.backend == "cuda"


def eigenpairs(result):
    values, vectors = result
    return (
        (values, abs(vectors), (vectors * values[..., None, :]) @ vectors.mT.conj()) if is_from_cusolver() else result
    )


def singular_triples(result):
    u, values, vh = result
    left, right = u[..., : values.shape[-1]], vh[..., : values.shape[-1], :]
    unique = values, abs(left), abs(right), (left * values[..., None, :]) @ right, u.mT.conj() @ u, vh @ vh.mT.conj()
    return unique if is_from_cusolver() else result


def test_it_has_all_of_numpy():
    assert set(np.linalg.__all__) <= set(nf.linalg.__all__)
    assert nf.linalg.LinAlgError is np.linalg.LinAlgError


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 4), "float64"), ((2, 4, 4), "complex64"), ((4, 4), "int32"), ((0, 0), "float64"), ((0, 2, 2), "float32")],
)
def test_square_factorizations_and_solvers(any_mode, rng, shape, dtype):
    def program(xp, a, positive):
        la = xp.linalg
        return (
            (la.inv(a), la.det(a), la.slogdet(a), la.solve(a, positive), la.solve(a, xp.ones(shape[-1], dtype))),
            (la.cholesky(positive), la.cholesky(xp.triu(positive), upper=True)),
            (eigenpairs(la.eigh(a)), eigenpairs(la.eigh(a, "U")), la.eigvalsh(a)),
            [la.matrix_power(a, n) for n in (0, 1, 5, -2)],
        )

    a = well_conditioned(rng, shape, dtype)
    agree(program, a, a @ a.mT.conj(), exact=False)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((6, 4), "float64"), ((4, 6), "float64"), ((2, 6, 4), "complex64"), ((0, 3), "float64")]
)
def test_rectangular_factorizations(any_mode, rng, shape, dtype):
    def program(xp, a):
        la = xp.linalg
        return (
            [la.qr(a, mode) for mode in ("reduced", "complete", "r", "raw")],
            [singular_triples(la.svd(a, full_matrices=is_full)) for is_full in (True, False)],
            (la.svd(a, compute_uv=False), la.svdvals(a)),
            (la.pinv(a), la.matrix_rank(a) if a.size or xp is nf else np.intp(0)),  # NumPy 2.3 raises if empty
        )

    agree(program, well_conditioned(rng, shape, dtype), exact=False)


def test_results_have_numpys_field_names():
    for name in ("eig", "eigh", "qr", "slogdet", "svd"):
        assert getattr(nf.linalg, name)(nf.eye(2))._fields == getattr(np.linalg, name)(np.eye(2))._fields


def test_eig_is_real_where_every_eigenvalue_is(any_mode, rng):
    """So was NumPy's until version 2.5, from which it is always complex."""
    a = normal(rng, (2, 4, 4), "float32")
    for x, part in ((a, np.asarray), (a + a.mT, np.real)):
        assert_same(tuple(nf.linalg.eig(x)), tuple(map(part, np.linalg.eig(x))))
        assert_same(nf.linalg.eigvals(x), part(np.linalg.eigvals(x)))


def test_tolerances_and_hermitian_options(rng):
    def program(xp, a):
        la = xp.linalg
        return (
            (singular_triples(la.svd(a, hermitian=True)), la.svd(a, compute_uv=False, hermitian=True)),
            (la.pinv(a, 0.1), la.pinv(a, rtol=None), la.pinv(a, rtol=0.3, hermitian=True)),
            (la.matrix_rank(a), la.matrix_rank(a, 1.5), la.matrix_rank(a, rtol=0.6, hermitian=True)),
            la.matrix_rank(xp.stack([a, a]), rtol=xp.asarray([0.1, 0.6])),
        )

    q, _ = np.linalg.qr(normal(rng, (4, 4)))
    agree(program, (q * [4, -2, 1, 0]) @ q.T, exact=False)
    assert (nf.linalg.matrix_rank([0, 2]), nf.linalg.matrix_rank([0, 0])) == (1, 0)


@pytest.mark.parametrize(
    ("shape", "targets", "dtype"),
    [((6, 4), (6,), "float64"), ((6, 4), (6, 2), "complex64"), ((4, 6), (4,), "float64"), ((0, 2), (0,), "float64")],
)
def test_lstsq(any_mode, rng, shape, targets, dtype):
    a, b = well_conditioned(rng, shape, dtype), normal(rng, targets, dtype)
    agree(lambda xp, a, b: (xp.linalg.lstsq(a, b), xp.linalg.lstsq(a, b, -1)), a, b, exact=False)
    a[:, 1] = a[:, 0]
    agree(lambda xp, a, b: xp.linalg.lstsq(a, b), a, b, exact=False)


@pytest.mark.parametrize("order", [None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf])
def test_vector_norms(rng, order):
    def program(xp, x):
        return xp.linalg.norm(x, order, 1), xp.linalg.vector_norm(x, axis=(1, 0), keepdims=True, ord=order)

    agree(program, normal(rng, (4, 6)), exact=False)


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_matrix_norms_and_condition_numbers(rng, order):
    def program(xp, x):
        return xp.linalg.norm(x, order, (2, 0), True), xp.linalg.matrix_norm(x, ord=order), xp.linalg.cond(x, order)

    agree(program, well_conditioned(rng, (2, 4, 4)), exact=False)


def test_norm_dtypes_and_empty_arrays(any_mode, rng):
    def program(xp, z, k):
        norm = xp.linalg.norm
        return norm(z), norm(k), norm(3), norm(k[:0], np.inf), norm(k[0, :0], np.inf), norm(k[:0], 2), norm(k[:0])

    agree(program, normal(rng, (2, 3, 4), "complex64"), np.int8([[100, -128], [3, 4]]), exact=False)


def test_entrywise_matrix_norm(any_mode, rng):
    a = normal(rng, (4, 6))
    want = np.sum(np.sqrt(np.sum(a * a, axis=0)))
    assert_same(nf.linalg.matrix_norm(nf.asarray(a), ord=(2, 1)), want, exact=False)


@pytest.mark.parametrize("order", [None, 1])
def test_a_singular_matrix_has_an_infinite_condition_number(order):
    agree(lambda xp, a: xp.linalg.cond(a, order), np.array([np.zeros((4, 4)), np.eye(4)]))


def test_products(any_mode, rng):
    def program(xp, a, v):
        la, tensor = xp.linalg, xp.reshape(a, (2, 3, 6))
        return (
            (la.multi_dot([a, a[:, :2], a[:2], a]), la.multi_dot([v, a, v]), la.multi_dot([a, a, v])),
            (la.tensorinv(tensor), la.tensorsolve(tensor, xp.reshape(v, (2, 3)))),
            la.tensorsolve(xp.moveaxis(tensor, 2, 0), xp.reshape(v, (2, 3)), axes=(0,)),
            (la.trace(tensor, offset=1), la.diagonal(tensor, offset=-1), la.matrix_transpose(tensor)),
            (la.outer(v, v), la.cross(a[:, :3], v[:3]), la.vecdot(a, v), la.tensordot(a, a, axes=1)),
        )

    agree(program, well_conditioned(rng, (6, 6)), normal(rng, 6), exact=False)


def test_multi_dot_takes_the_cheap_order():
    tall, wide = nf.asarray(np.ones((2000, 8))), nf.asarray(np.ones((8, 2000)))
    with nf.profile() as profile:
        nf.eval(nf.linalg.multi_dot([tall, wide, tall]))
    assert profile.peak_bytes < 2000 * 2000


@pytest.mark.parametrize(("shape", "dtype"), [((6, 4), "float64"), ((4, 6), "float64"), ((2, 4, 4), "complex64")])
def test_lu(any_mode, rng, shape, dtype):
    a = well_conditioned(rng, shape, dtype)
    assert_same(nf.linalg.lu_factor(a), scipy.linalg.lu_factor(a), exact=False)
    for options in ({}, {"permute_l": True}, {"p_indices": True}):
        assert_same(nf.linalg.lu(a, **options), scipy.linalg.lu(a, **options), exact=False)


@pytest.mark.parametrize("trans", [0, 1, 2])
@pytest.mark.parametrize(("shape", "targets"), [((4, 4), (4,)), ((4, 4), (2, 4, 3)), ((2, 4, 4), (4, 3))])
def test_solving_with_factors(any_mode, rng, trans, shape, targets):
    a, b = well_conditioned(rng, shape, "complex128"), normal(rng, targets)
    got = nf.linalg.lu_solve(nf.linalg.lu_factor(a), b, trans)
    assert_same(got, np.linalg.solve([a, a.mT, a.mT.conj()][trans], b), exact=False)
    a = np.roll(a, -1, -2)
    for options in ({}, {"lower": True}, {"unit_diagonal": True}):
        want = scipy.linalg.solve_triangular(a, b, trans, **options)
        assert_same(nf.linalg.solve_triangular(a, b, trans, **options), want, exact=False)


@pytest.mark.parametrize(
    ("name", "fill", "extra"),
    [
        ("inv", 0, ()),
        ("solve", 0, ([1, 2, 3],)),
        ("cholesky", -1, ()),
        ("matrix_power", 0, (-1,)),
        ("tensorinv", 0, (1,)),
        ("solve_triangular", 0, ([1, 2, 3],)),
        ("eig", np.nan, ()),
        ("svd", np.nan, ()),
        ("pinv", np.nan, ()),
    ],
)
def test_a_failure_is_raised_by_its_line_and_spoils_nothing(any_mode, name, fill, extra):
    a = nf.asarray(np.ones((3, 3))) * fill
    reader = a + 1
    with pytest.raises(np.linalg.LinAlgError, match=f"^{name}: ") as caught:
        getattr(nf.linalg, name)(a, *extra)
    assert isinstance(caught.value, nf.Error)
    with a.numpy() as shared:  # this evaluates every reader that the traceback still holds
        shared[...] = np.eye(3)
    assert_same(reader, np.full((3, 3), fill + 1.0))
    assert_same(nf.linalg.inv(a), np.eye(3), exact=False)


@pytest.mark.parametrize(
    ("error", "name", "arguments"),
    [
        (np.linalg.LinAlgError, "inv", [np.ones((2, 3))]),
        (np.linalg.LinAlgError, "qr", [np.ones(3)]),
        (np.linalg.LinAlgError, "lstsq", [np.eye(3), np.ones(2)]),
        (np.linalg.LinAlgError, "cond", [np.ones((0, 0))]),
        (np.linalg.LinAlgError, "tensorsolve", [np.ones((2, 3)), np.ones(2)]),
        (np.linalg.LinAlgError, "multi_dot", [[np.eye(2), np.ones(2), np.eye(2)]]),
        (TypeError, "det", [np.eye(2, dtype="float16")]),
        (TypeError, "matrix_power", [np.eye(2), 0.5]),
        (ValueError, "solve", [np.eye(3), np.ones(2)]),
        (ValueError, "qr", [np.eye(2), "thin"]),
        (ValueError, "eigh", [np.eye(2), "X"]),
        (ValueError, "norm", [np.ones(2), "fro"]),
        (ValueError, "norm", [np.eye(2), 3]),
        (ValueError, "norm", [np.ones((2, 2, 2)), 1]),
        (ValueError, "outer", [np.eye(2), np.ones(2)]),
        (ValueError, "cross", [np.ones(2), np.ones(2)]),
        (ValueError, "lu", [np.full((2, 2), np.inf)]),
        (ValueError, "lu_solve", [(np.eye(2), [0, 2]), np.ones(2)]),
        (ValueError, "solve_triangular", [np.eye(2), np.ones(2), "X"]),
    ],
)
def test_bad_input_names_the_call(any_mode, error, name, arguments):
    with pytest.raises(error, match=f"^{name}: ") as caught:
        getattr(nf.linalg, name)(*arguments)
    assert isinstance(caught.value, nf.Error)
