"""Chains of kernels that run tile by tile."""

import random

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse._backends.cpu.memory import KERNEL_SCRATCH_BYTES, TEMPORARY_BYTES, WORKSPACE
from ndfuse._compiler import matrix_tiles, plan, row_tiles, stencil_tiles
from ndfuse._runtime.executable import executable_for
from ndfuse._transforms.compile.segment import segment_for
from ndfuse.nn import functional

pytestmark = pytest.mark.cpu_only


def forget_plans():
    executable_for.cache_clear()
    segment_for.cache_clear()


@pytest.fixture
def chains(monkeypatch):
    """The chains that are planned. Small arrays get them too."""
    found, plan_memory = [], plan.plan_memory

    def noting(program, tasks, *rest):
        found.extend(task.chain for task in tasks if task.chain)
        return plan_memory(program, tasks, *rest)

    monkeypatch.setattr(plan, "plan_memory", noting)
    for name, value in {"MIN_WIDE_BYTES": 0, "MIN_UNSKIPPED_BYTES": {1: 0, 2: 0}, "HEIGHTS": (48,)}.items():
        monkeypatch.setattr(row_tiles, name, value)
    for name, value in {
        "MIN_BYTES": 0,
        "STRIP_BYTES": 0,
        "ROWS_PER_HALO_ROW": 1,
        "MIN_TILES": 2,
        "MIN_ROW": 16,
    }.items():
        monkeypatch.setattr(stencil_tiles, name, value)
    for module in (matrix_tiles, plan):
        monkeypatch.setattr(module, "MIN_MATRIX_BYTES", 1 << 17)
    monkeypatch.setattr(matrix_tiles, "TILE_BYTES", 10_000)
    forget_plans()
    yield found
    forget_plans()


def softmax(xp, scores):
    powers = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def distances(xp, q, k):
    return (q * q).sum(axis=-1, keepdims=True) - 2 * q @ k.mT + (k * k).sum(axis=-1, keepdims=True).mT


def library(xp, *arrays, **options):
    return xp.nn.functional.scaled_dot_product_attention(*arrays, **options)


# Each takes a mask that is true where a row sees a column, and says whether it lets columns be skipped.
PROGRAMS = {
    "causal": (lambda xp, q, k, v, sees: library(xp, q, k, v, is_causal=True), True),
    "given mask": (lambda xp, q, k, v, sees: library(xp, q, k, v, attn_mask=sees), True),
    "unmasked": (lambda xp, q, k, v, sees: library(xp, q, k, v), False),
    "where": (lambda xp, q, k, v, sees: softmax(xp, xp.where(sees, q @ k.mT / 4, -np.inf)) @ v, True),
    "filled": (lambda xp, q, k, v, sees: softmax(xp, xp.where(~sees, -1e9, q @ k.mT)) @ v, True),
    "mildly filled": (lambda xp, q, k, v, sees: softmax(xp, xp.where(sees, q @ k.mT, 1.0)) @ v, True),
    "added": (
        lambda xp, q, k, v, sees: softmax(xp, q @ k.mT * 0.25 + xp.log(sees * xp.ones_like(q[0, 0, 0, 0]))) @ v,
        None,
    ),
    "linear": (lambda xp, q, k, v, sees: xp.where(sees, q @ k.mT, 0.0) @ v, True),
    "one sequence": (
        lambda xp, q, k, v, sees: softmax(xp, xp.where(sees, q[0, 1] @ k[1, 0].mT, -np.inf)) @ v[0, 0],
        True,
    ),
    "kernel regression": (lambda xp, q, k, v, sees: xp.exp(-distances(xp, q, k) / 32) @ v, False),
}


@pytest.fixture
def operands(rng):
    q, k, v = (rng.standard_normal((2, 3, *shape)) for shape in ((203, 16), (171, 16), (171, 9)))
    return q, k, v, np.tri(203, 171, dtype=bool)


def assert_close(got, want, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(got), want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=1))


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_in_tiles_match_torch_with_their_gradients(chains, operands, name):
    program, skips = PROGRAMS[name]

    def loss(xp, *arrays):  # the backward pass must wait for all the rows
        result = program(xp, *arrays)
        return xp.sin(result - result.mean()).sum()

    *tensors, sees = map(torch.tensor, operands)
    want = program(torch, *tensors, sees).numpy()
    gradients = torch.autograd.grad(loss(torch, *(x.requires_grad_() for x in tensors), sees), tensors)
    arrays = list(map(nf.asarray, operands))
    assert_close(nf.compile(lambda *xs: program(nf, *xs))(*arrays), want)
    assert len(chains) == 1 and skips in (None, chains[0].skipping is not None)
    for got, wanted in zip(nf.compile(nf.grad(lambda *xs: loss(nf, *xs), (0, 1, 2)))(*arrays), gradients, strict=True):
        assert_close(got, wanted.numpy())
    assert len(chains) >= 3 and chains[-1].totals


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("name", ["causal", "given mask", "where", "filled", "mildly filled", "linear", "one sequence"])
def test_no_tile_runs_twice_unless_its_hidden_columns_count(chains, operands, name, gradient):
    def program(*arrays):
        return nf.std(PROGRAMS[name][0](nf, *arrays))

    with nf.config.override(num_threads=1):
        nf.eval(nf.compile(nf.grad(program, (0, 1, 2)) if gradient else program)(*map(nf.asarray, operands)))
    chain = [chain for chain in chains if chain.skipping][-1]
    flags = WORKSPACE.memory[TEMPORARY_BYTES + KERNEL_SCRATCH_BYTES + chain.strips[chain.skipping.flags].offset :]
    assert bool(chain.totals) == gradient and flags[: chain.height].any() == (name == "mildly filled")


def both_products(xp, q, k, v, offsets):
    """With plain products, so that each NaN goes wherever NumPy takes it."""
    weights = softmax(xp, q @ k.mT + offsets)
    return weights @ v, weights.mT @ q


@pytest.mark.parametrize("spoiled", range(5))
@pytest.mark.parametrize("number", [np.nan, np.inf, 1e308])
def test_what_a_mask_hides_still_spoils_what_it_would(chains, operands, spoiled, number):
    *arrays, sees = operands
    arrays.append(np.where(sees, 0, -np.inf))
    if spoiled < 3:
        arrays[spoiled][1, 2, 5 if spoiled == 0 else 160, 3] = number
    elif spoiled == 3:
        arrays[3][7, 150] = number
    else:
        arrays[3][7] = -np.inf
    with np.errstate(all="ignore"):
        want, got = both_products(np, *arrays), both_products(nf, *map(nf.asarray, arrays))
        nf.eval(got)
    assert chains[0].skipping
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(np.asarray(x), y, 1e-9, 1e-12)


def test_each_sequence_has_its_own_length(chains, operands):
    q, k, v, _ = operands
    sees = (np.arange(171) < np.array([20, 100])[:, None])[:, None, None]
    got = functional.scaled_dot_product_attention(*map(nf.asarray, (q, k, v, sees)))
    assert_close(got, softmax(np, np.where(sees, q @ k.mT / 4, -np.inf)) @ v)
    assert chains[0].skipping


def test_weights_that_are_returned_are_whole(chains, operands):
    def attend(xp, q, k, v, sees):
        weights = softmax(xp, xp.where(sees, q @ k.mT, -np.inf))
        return weights, weights @ v

    got = nf.compile(lambda *xs: attend(nf, *xs))(*map(nf.asarray, operands))
    for x, y in zip(got, attend(np, *operands), strict=True):
        assert_close(x, y)
    assert chains and not chains[0].skipping


def test_dropout_drops_the_same_weights_in_both_passes(chains, operands, monkeypatch):
    def gradients():
        nf.random.seed(1)
        loss = nf.grad(lambda *xs: nf.std(library(nf, *xs, dropout_p=0.3, is_causal=True)), (0, 1, 2))
        return nf.compile(loss)(*map(nf.asarray, operands[:3]))

    got = gradients()
    assert len(chains) == 2
    monkeypatch.setattr(row_tiles, "MIN_WIDE_BYTES", 1 << 60)
    forget_plans()
    for x, y in zip(got, gradients(), strict=True):
        assert_close(x, np.asarray(y))


def test_nearest_centres(chains, rng):
    points, centres = rng.standard_normal((1000, 5)), rng.standard_normal((130, 5))
    got = nf.compile(lambda *xs: nf.argmin(distances(nf, *xs), -1))(nf.asarray(points), nf.asarray(centres))
    np.testing.assert_array_equal(np.asarray(got), distances(np, points, centres).argmin(-1))
    assert chains


def test_attention_stores_no_scores_and_has_the_same_bits_on_any_threads(rng):
    arrays = [nf.asarray(rng.standard_normal((2, 1024, 16), np.float32)) for _ in range(3)]
    results = []
    for threads in (1, 2, 5):
        forget_plans()
        with nf.config.override(num_threads=threads), nf.profile() as profile:
            got = nf.grad(lambda *xs: nf.std(library(nf, *xs, is_causal=True)), (0, 1, 2))(*arrays)
            nf.eval(got)
        results.append(b"".join(np.asarray(x).tobytes() for x in got))
        assert profile.peak_bytes < 2 * 1024 * 1024 * 4
    assert len(set(results)) == 1


def jacobi(xp, u, v):
    for _ in range(12):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) + v[1:-1, 1:-1]
    return [u]


def waves(xp, u, v):
    for _ in range(4):
        v[2:-1] += 0.3 * (u[:-3] - u[1:-2] - u[2:-1] + u[3:]) + xp.roll(u, 1, -1)[2:-1] / 7
        u[:-1] += 0.1 * (v[1:] - v[:-1]) - 0.2 * v[:-1] * v[1:]
    return [u, v]


def shrinking(xp, u, v):
    for _ in range(5):
        u = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, :-2] + u[2:, 2:]) / 6.5
    return [u]


def line(xp, u, v):
    u = u.reshape(-1) + 1
    for _ in range(6):
        u[2:-2] = (u[:-4] + u[1:-3] + u[2:-2] + u[3:-1] + u[4:]) / 5
    return [u]


@pytest.mark.parametrize("shape", [(301, 131), (200, 17, 40)])
@pytest.mark.parametrize("program", [jacobi, waves, shrinking, line])
def test_stencil_steps_in_tiles_have_numpys_bits(chains, rng, program, shape):
    u, v = rng.standard_normal((2, *shape), np.float32)
    got = nf.compile(lambda *xs: program(nf, *xs))(nf.asarray(u), nf.asarray(v))
    for x, y in zip(got, program(np, u, v), strict=True):
        np.testing.assert_array_equal(np.asarray(x), y)
    assert chains


def random_rows(xp, seed, q, k, v, sees):
    """Wide values that come from masks, elementwise work and folds of rows, and leave by products and folds."""
    pick = random.Random(seed).choice
    steps = [
        lambda x, y: xp.where(sees, x, pick([0.0, -30.0, 2.0])),
        lambda x, y: xp.where(sees, x, 0.0),
        lambda x, y: softmax(xp, xp.where(sees, x, -np.inf)),
        lambda x, y: softmax(xp, x),
        lambda x, y: x * y / 8,
        lambda x, y: x - y,
        lambda x, y: xp.tanh(x),
        lambda x, y: x - x.mean(axis=pick([-1, -1, -2]), keepdims=True),
        lambda x, y: x * xp.amax(y, axis=-1, keepdims=True) / 8,
        lambda x, y: x * q[..., :1] + pick([0, 1]) * k[..., :1].mT,
        lambda x, y: xp.roll(x, 3, pick([-1, -2])),
        lambda x, y: x + (xp.tanh(y @ v) @ v.mT),
    ]
    ends = [
        lambda x: x @ v,
        lambda x: x.mT @ q,
        lambda x: xp.tanh(q.mT @ x),
        lambda x: v.mT @ x.mT,
        lambda x: x.sum(axis=-1),
        lambda x: xp.amin(x, axis=-1),
        lambda x: x[..., 5] * 2,
    ]
    values = [q @ k.mT / 4]
    for _ in range(pick([1, 2, 3, 4])):
        values.append(pick(steps)(values[-1], pick(values)))
    return [pick(ends)(x) for x in (values[-1], *(pick(values) for _ in range(pick([0, 0, 1, 2]))))]


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_on_rows(chains, operands, seed):
    def loss(xp, *arrays):
        results = random_rows(xp, seed, *arrays)
        return sum(xp.sin(x / 8 - x.mean()).sum() for x in results)

    arrays = [x[:, :1] if x.ndim > 2 and seed % 3 else x for x in operands]
    *tensors, sees = map(torch.tensor, arrays)
    want = random_rows(torch, seed, *tensors, sees)
    got = nf.compile(lambda *xs: random_rows(nf, seed, *xs))(*map(nf.asarray, arrays))
    total = loss(torch, *(x.requires_grad_() for x in tensors), sees)
    want += torch.autograd.grad(total, tensors, materialize_grads=True)
    got += nf.compile(nf.grad(lambda *xs: loss(nf, *xs), (0, 1, 2)))(*map(nf.asarray, arrays))
    for x, y in zip(got, want, strict=True):
        assert_close(x, y.numpy(), 1e-10)


def update_both(xp, a, x, y):
    y += a @ x
    x -= y @ a / len(a)
    return x, y


# Each says whether it can read its matrix once.
TWO_SIDED = {
    "one after the other": (lambda xp, a, x, y: ((a @ x) @ a,), True),
    "side by side": (lambda xp, a, x, y: (y @ a, a @ x), True),
    "a gradient": (lambda xp, a, x, y: (a.T @ (xp.tanh(z := a @ x / len(x)) - y) + x, z), True),
    "some columns": (lambda xp, a, x, y: (y[2:] @ a[2:, 1:], a[2:, 1:] @ x[1:]), True),
    "two pairs": (lambda xp, a, x, y: ((a @ ((a @ x) @ a / a.size)) @ a,), True),
    "in place": (update_both, None),
    "normalised between": (lambda xp, a, x, y: (((z := a @ x) / z.sum()) @ a,), False),
    "reversed between": (lambda xp, a, x, y: ((a @ x)[::-1] @ a,), False),
    "shifted between": (lambda xp, a, x, y: (xp.roll(a @ x, 1) @ a,), False),
    "columns first": (lambda xp, a, x, y: (a @ (y @ a),), False),
}


@pytest.mark.parametrize("name", TWO_SIDED)
@pytest.mark.parametrize(("shape", "dtype"), [((301, 203), "f8"), ((2111, 35), "f4"), ((256, 256), "f4")])
def test_products_with_vectors_from_both_sides(chains, rng, name, shape, dtype):
    program, is_chained = TWO_SIDED[name]
    arrays = [rng.random(x).astype(dtype) for x in (shape, shape[1], shape[0])]
    wanted = program(np, *(x.astype("f8") for x in arrays))
    got = nf.compile(program)(nf, *map(nf.array, arrays))
    for x, y in zip(got, wanted, strict=True):
        tolerance = 16 * np.finfo(dtype).eps * np.abs(y).max()
        np.testing.assert_allclose(np.asarray(x), y, rtol=0, atol=tolerance)
    assert is_chained is None or bool(chains) == is_chained
