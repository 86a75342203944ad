"""Matrix products that kernels compute, with what follows them."""

import numpy as np
import pytest
from oracle import agree, assert_same
from processors import TARGETS, beside_unreadable_page, running_as

import ndfuse as nf
from ndfuse._array.bridge import from_host


def whole_numbers(rng, shape, dtype="float32"):
    """Their products are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(32, 2, 128), (37, 255, 131), (241, 515, 263), (500, 33, 600)])
def test_any_size_and_strides(rng, dtype, rows, depth, columns):
    def program(xp, a, b, a_t, b_t, wide):
        return a @ b, a_t.T @ b, a @ b_t.T, a[::-1, ::-1] @ wide[:, ::2], xp.broadcast_to(a[0], a.shape) @ b[::-1]

    shapes = (rows, depth), (depth, columns), (depth, rows), (columns, depth), (depth, 2 * columns)
    agree(program, *(whole_numbers(rng, shape, dtype) for shape in shapes), exact=False)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("row_length", [300, 1024, 1100])
def test_few_rows_against_rows_that_lie_near_far_or_pages_apart(rng, name, row_length):
    b = whole_numbers(rng, (310, row_length))
    y = from_host(beside_unreadable_page(b, True))
    with running_as(name):
        for rows in (2, 3, 11, 66, 67):
            a = whole_numbers(rng, (rows, 310))
            assert_same(nf.asarray(a) @ y[:, -293:] + 0.0, a @ b[:, -293:] + 0.0)


@pytest.mark.parametrize("rows", [2, 18, 19])
def test_few_rows_in_wide_tiles_give_the_same_bits_on_any_threads(rng, rows):
    a, b = rng.standard_normal((rows, 70), "float32"), rng.standard_normal((70, 9001), "float32")
    x, results = nf.asarray(a), []
    for y in (nf.asarray(b), nf.asarray(b, order="F")):
        for threads in (1, 7):
            with nf.config.override(num_threads=threads):
                results.append(np.asarray(x @ y + 1))
        np.testing.assert_array_equal(*results[-2:])
        np.testing.assert_allclose(results[-1], a.astype(float) @ b + 1, rtol=0, atol=2e-5)


@pytest.mark.parametrize("side", [True, False])
def test_a_product_on_one_side_of_a_choice(rng, side):
    def program(xp, a, b, c):
        return xp.where((c.sum() > 1e9) != side, a @ b, c) + 1, xp.where((c.max() > 1e9) != side, c, a[::-1] @ b) * 2

    agree(program, *(whole_numbers(rng, shape) for shape in ((300, 40), (40, 130), (300, 130))), exact=False)


@pytest.mark.parametrize("dtypes", ["bfloat16 bfloat16", "float16 float16", "float32 bfloat16", "float16 float32"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 19, 7), (61, 301, 131)])
def test_half_floats_are_added_up_in_float32_and_never_copied(rng, dtypes, rows, depth, columns):
    shapes, (left, right) = [(rows, depth), (depth, columns)], (getattr(nf, name) for name in dtypes.split())
    a, b = (whole_numbers(rng, shape) for shape in shapes)
    want = (a @ b).astype(nf.result_type(left, right))
    for order in ("CC", "CF", "FC", "FF"):
        x, y = (nf.asarray(z.astype(dtype, turn)) for z, dtype, turn in zip((a, b), (left, right), order, strict=True))
        with nf.profile() as profile:
            assert_same(x @ y, want)
        assert nf.config.device.backend != "cpu" or profile.peak_bytes <= want.nbytes
    assert_same(x[:, ::2] @ y[::2], (a[:, ::2] @ b[::2]).astype(want.dtype))


@pytest.mark.parametrize("name", TARGETS)
def test_every_width_stays_inside_its_operands(rng, name):
    a, b = whole_numbers(rng, (43, 131)), whole_numbers(rng, (131, 131))
    for at_end in (False, True):
        x, y = (from_host(beside_unreadable_page(operand, at_end)) for operand in (a, b))
        with running_as(name):
            assert_same((x @ y + 0.0, x @ y.T + 0.0), (a @ b + 0.0, a @ b.T + 0.0))


@pytest.mark.parametrize(
    "program",
    [
        lambda xp, a, b: xp.maximum(a @ b + b[0, 0], 1),
        lambda xp, a, b: ((c := a @ b) + 1, c * 2, c > 0),
        lambda xp, a, b: (c := a @ b) - xp.max(c, axis=-1, keepdims=True),
        lambda xp, a, b: a @ b - xp.sum(a, axis=-1, keepdims=True),
        lambda xp, a, b: a @ b + (a + 1) @ b[0],
        lambda xp, a, b: xp.roll(a @ b, 1, -1) + xp.roll(a, 5, -1),
        lambda xp, a, b: a @ b + xp.roll(a, 5, -1),
        lambda xp, a, b: xp.sum((a @ b).mT, axis=(0, 1)),
        lambda xp, a, b: a.__iadd__(a @ b),
        lambda xp, a, b: (a @ b).astype("int16"),
    ],
)
def test_batched_products_among_other_work(rng, program):
    agree(program, whole_numbers(rng, (3, 50, 140)), whole_numbers(rng, (3, 140, 140)), exact=False)


def test_convolutions_copy_no_windows_and_take_in_their_activations(rng):
    functional = nf.nn.functional
    x, w, bias = (nf.asarray(rng.standard_normal(s, "float32")) for s in ((2, 20, 20, 16), (3, 3, 16, 16), 16))

    def layer(x):
        return functional.leaky_relu(functional.conv2d(x, w.transpose(3, 2, 0, 1), bias, padding=1))

    with nf.profile() as profile:
        nf.eval(layer(layer(x.transpose(0, 3, 1, 2))))
    assert profile.launches == 4  # two paddings, and two products
    assert profile.peak_bytes < 3 * x.nbytes
    assert all("add" in line for line in str(profile).splitlines() if "matmul" in line)


def test_epilogue_is_part_of_the_product_and_threads_change_nothing(rng):
    x, w, bias = (nf.asarray(rng.standard_normal(shape, "float32")) for shape in ((300, 700), (700, 400), 400))
    results = []
    for threads in (1, 3):
        with nf.config.override(num_threads=threads), nf.profile() as profile:
            results.append(np.asarray(nf.tanh(x @ w * 0.03 + bias)))
        assert (profile.launches, profile.peak_bytes) == (1, 300 * 400 * 4)
    assert np.array_equal(*results)
    np.testing.assert_allclose(
        results[0], np.tanh(np.asarray(x, float) @ np.asarray(w) * 0.03 + np.asarray(bias)), atol=2e-6
    )


def test_a_vector_through_more_matrices_than_the_caches_hold(rng):
    def program(xp, x, *weights):
        return [x @ w.T for w in weights]

    given = whole_numbers(rng, (1, 1031)), *(whole_numbers(rng, (1027, 1031)) for _ in range(8))
    with nf.profile() as profile:
        got = nf.compile(lambda *arrays: program(nf, *arrays))(*map(nf.asarray, given))
    assert_same(tuple(got), tuple(program(np, *given)))
    assert nf.config.device.backend != "cpu" or "matmul of" not in str(profile)


def test_a_flattened_product_that_is_then_broadcast(rng):
    def program(a, b, c):
        return (a @ b).reshape(-1) + 1 + c

    inputs = [rng.integers(0, 8, shape).astype(float) for shape in ((12, 16), (16, 48), (2, 576))]
    assert np.array_equal(program(*map(nf.asarray, inputs)), program(*inputs))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(("height", "width", "others"), [(900, 40, 1), (900, 600, 1), (900, 600, 1000)])
@pytest.mark.parametrize(
    "program",
    [
        lambda a, v, x: a @ (x * x).sum(0),
        lambda a, v, x: (x * x).sum(0) @ a.T,
        lambda a, v, x: (a[::-1] @ v)[: len(v)] * x * x,
    ],
)
def test_blas_gets_only_a_large_matrix_and_a_vector_with_no_large_kernel(rng, dtype, height, width, others, program):
    a, v = (rng.integers(0, 2, shape).astype(dtype) for shape in ((height, width), width))
    x = (rng.random((others, width)) < 0.5 / others).astype(dtype)
    f, arrays = nf.compile(program), [nf.asarray(each) for each in (a, v, x)]
    f(*arrays)
    with nf.profile() as p:
        assert_same(f(*arrays), program(a, v, x))
    suits_blas = dtype == "complex64" or (dtype != "float16" and width == 600)
    assert ("matmul of" in str(p)) == (suits_blas and others == 1)
