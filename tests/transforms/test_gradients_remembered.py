"""Gradients of loops long enough for their calls and backward steps to be remembered, against PyTorch's."""

import numpy as np
import pytest
import torch

import ndfuse as nf
from ndfuse._numpy.calls.gated import gated
from ndfuse._transforms.autodiff import differentiate, pullbacks
from ndfuse.nn import _recurrence

WIDTH = 24


@pytest.fixture
def small_work_in_numpy():
    """Compiling every stretch of these loops would take seconds."""
    with nf.config.override(eager_below=16_384):
        yield


def recurrence(xp, weights, rows):
    """Each product has its matrix in another role: on the right, transposed, on the left, and as a block."""
    right, turned, left, blocks = weights
    state = xp.tanh(rows[0] @ right)
    for i in range(1, len(rows)):
        state = xp.tanh(state @ turned.T + rows[i] @ right) / 2 + xp.sin(left @ state) * (state @ blocks[i % 2]) / 4
    return (state**2).sum()


def tree(xp, weights, node):
    def encode(part):
        if isinstance(part, int):
            return weights[0][part]
        return xp.tanh(xp.concatenate([encode(part[0]), encode(part[1])]) @ weights[1])

    return (encode(node) ** 2).sum()


def grown(rng, leaves):
    left = int(rng.integers(1, leaves)) if leaves > 1 else 0
    return (grown(rng, left), grown(rng, leaves - left)) if left else int(rng.integers(30))


def drawn(rng, *shapes):
    return [rng.standard_normal(shape) / np.sqrt(WIDTH) for shape in shapes]


def square_weights(rng):
    return drawn(rng, *[(WIDTH, WIDTH)] * 3, (2, WIDTH, WIDTH))


def assert_all_close(ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(got), want.detach().numpy(), rtol=1e-9, atol=1e-12)


def compare(loss, weights, ours, theirs):
    tensors = [torch.tensor(x, requires_grad=True) for x in weights]
    want = loss(torch, tensors, theirs)
    value, found = nf.value_and_grad(lambda w: loss(nf, w, ours))([nf.asarray(x) for x in weights])
    assert_all_close([value, *found], [want, *torch.autograd.grad(want, tensors)])


@pytest.mark.parametrize("length", [2, 20])
def test_gradient_of_a_recurrence(any_mode, rng, length):
    (rows,) = drawn(rng, (length, WIDTH))
    compare(recurrence, square_weights(rng), nf.asarray(rows), torch.tensor(rows))


def test_gradient_of_more_products_than_wait_for_one_sum(small_work_in_numpy, rng):
    def loss(xp, weights, rows):
        return sum(xp.tanh(rows[i] @ weights[0].T).sum() for i in range(len(rows)))

    weight, rows = drawn(rng, (WIDTH, WIDTH), (300, WIDTH))
    compare(loss, [weight], nf.asarray(rows), torch.tensor(rows))


def test_gradients_of_trees_that_never_repeat(any_mode, rng):
    weights = drawn(rng, (30, WIDTH), (2 * WIDTH, WIDTH))
    for leaves in (12, 7, 20):
        node = grown(rng, leaves)
        compare(tree, weights, node, node)


def test_second_derivative_through_remembered_steps(small_work_in_numpy, rng):
    weights, (rows,) = square_weights(rng), drawn(rng, (11, WIDTH))
    tensors = [torch.tensor(x, requires_grad=True) for x in weights]
    slopes = torch.autograd.grad(recurrence(torch, tensors, torch.tensor(rows)), tensors, create_graph=True)
    gradient = nf.grad(lambda w: recurrence(nf, w, nf.asarray(rows)))
    found = nf.grad(lambda w: sum((x * x).sum() for x in gradient(w)))([nf.asarray(x) for x in weights])
    assert_all_close(found, torch.autograd.grad(sum((x * x).sum() for x in slopes), tensors))


def test_stacked_products_under_vmap_and_compile(rng):
    weights, (batch,) = square_weights(rng), drawn(rng, (2, 3, WIDTH))
    gradient = nf.grad(lambda w, rows: recurrence(nf, w, rows))
    ours = [nf.asarray(x) for x in weights]
    mapped = nf.vmap(gradient, (None, 0))(ours, nf.asarray(batch))
    tensors = [torch.tensor(x, requires_grad=True) for x in weights]
    want = torch.autograd.grad(recurrence(torch, tensors, torch.tensor(batch[1])), tensors)
    assert_all_close([x[1] for x in mapped], want)
    assert_all_close(nf.compile(gradient)(ours, nf.asarray(batch[1])), want)


def test_a_long_loop_runs_few_rules(small_work_in_numpy, rng, monkeypatch):
    pullbacks.LEARNT.clear()
    rules, calls = differentiate._pull, []
    monkeypatch.setattr(differentiate, "_pull", lambda *given: calls.append(None) or rules(*given))
    weights = [nf.asarray(x) for x in drawn(rng, (30, WIDTH), (2 * WIDTH, WIDTH))]
    chain = 0
    for _ in range(200):
        chain = (chain, 1)
    nf.grad(lambda w: tree(nf, w, chain))(weights)
    assert 0 < len(calls) < 100


def attention_block(xp, functional, weights, x):
    heads = (functional.layer_norm(x, (WIDTH,)) @ weights[0]).reshape(2, -1, 3, 2, WIDTH // 2)
    q, k, v = (heads[:, :, part].swapaxes(1, 2) for part in range(3))
    k, v = xp.concatenate([k, q], 2), xp.concatenate([v, q], 2)
    mixed = functional.scaled_dot_product_attention(q, k, v).swapaxes(1, 2).reshape(x.shape)
    return (functional.relu(x + functional.gelu(mixed @ weights[1])) ** 2).mean()


def test_derivatives_for_new_lengths_run_no_rules(small_work_in_numpy, rng, monkeypatch):
    rules, calls = differentiate._pull, []
    monkeypatch.setattr(differentiate, "_pull", lambda *given: calls.append(None) or rules(*given))
    weights = drawn(rng, (WIDTH, 3 * WIDTH), (WIDTH, WIDTH))

    def rules_for(lengths):
        calls.clear()
        for n in lengths:
            arguments = [*weights, *drawn(rng, (2, n, WIDTH))]
            tensors = [torch.tensor(x, requires_grad=True) for x in arguments]
            want = torch.autograd.grad(attention_block(torch, torch.nn.functional, tensors, tensors[2]), tensors)
            gradient = nf.grad(lambda w: attention_block(nf, nf.nn.functional, w, w[2]))
            assert_all_close(gradient([nf.asarray(x) for x in arguments]), want)
        return len(calls)

    assert rules_for([33, 34, 35, 37, 39, 40, 41, 42]) > 100
    assert rules_for([36, 43, 45]) < 10
    rules_for([1, 2, 5, 6, WIDTH // 2, WIDTH])


def test_a_write_to_the_base_leaves_a_product_of_its_row_alone(any_mode, rng):
    rows, matrix = drawn(rng, (8, WIDTH), (WIDTH, 2000))
    ours, weight = nf.asarray(rows), nf.asarray(matrix)
    products = []
    for i in range(8):
        products.append(ours[i] @ weight)
        ours[i] = 0
    np.testing.assert_allclose(np.asarray(nf.stack(products)), rows @ matrix, atol=1e-12)


def test_a_remembered_product_still_fuses_with_a_pending_matrix(rng):
    matrix, vector = (nf.asarray(x) for x in drawn(rng, (1000, 1000), (1000,)))
    for _ in range(6):
        nf.eval(matrix @ vector)
    with nf.profile() as profile:
        product = nf.exp(matrix) @ vector
        nf.eval(product)
    assert profile.peak_bytes < matrix.nbytes / 2
    np.testing.assert_allclose(np.asarray(product), np.exp(np.asarray(matrix)) @ np.asarray(vector), atol=1e-10)


def test_a_training_step_runs_its_forward_pass_once(rng):
    model = nf.nn.Sequential(nf.nn.Linear(300, 200), nf.nn.BatchNorm1d(200), nf.nn.ReLU(), nf.nn.Linear(200, 3))
    x = nf.asarray(rng.standard_normal((256, 300), np.float32))
    loss, gradient = nf.value_and_grad(lambda m: (m(x) ** 2).mean())(model)
    nf.eval(list(gradient.parameters()))
    with nf.profile() as profile:
        nf.eval(loss, list(model.buffers()))
    assert not profile.launches


def test_a_remembered_call_still_stops_a_gradient(any_mode, rng):
    runs = []

    @gated()
    def half_constant(x):
        runs.append(None)
        return x * nf.stop_gradient(nf.sin(x))

    (x,) = drawn(rng, (5,))
    for _ in range(8):
        np.testing.assert_allclose(np.asarray(nf.grad(lambda y: half_constant(y).sum())(nf.asarray(x))), np.sin(x))
    assert len(runs) < 8


@pytest.mark.parametrize("key", [lambda i: i % 5, lambda i: (i % 7, i % 3), lambda i: (slice(None, None, -3), i % 4)])
def test_cotangents_of_repeated_small_reads_add_up(any_mode, rng, key):
    weights = drawn(rng, (20, 6))
    found = nf.grad(lambda w: sum(nf.sin(w[key(i)] * i).sum() for i in range(30)))(nf.asarray(weights[0]))
    want = np.zeros((20, 6))
    for i in range(30):
        want[key(i)] += i * np.cos(weights[0][key(i)] * i)
    np.testing.assert_allclose(np.asarray(found), want, atol=1e-11)


def test_layers_with_new_lengths_are_learnt_from_their_first_call(rng):
    runs = []

    @gated()
    def layer(x):
        runs.append(len(x))
        return nf.tanh(x * 2 + 1) - x.mean()

    for length in range(40_000, 40_008):
        x, want = nf.zeros(length), np.zeros(length)
        for _ in range(6):
            x, want = layer(x), np.tanh(want * 2 + 1) - want.mean()
    np.testing.assert_allclose(np.asarray(x), want)
    assert runs.count(length) == 1


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("axis", [0, 1])
def test_top_k_of_a_small_result_of_large_work(any_mode, rng, largest, axis):
    x, matrix = drawn(rng, (9, 200), (200, 200))
    values, places = nf.top_k(nf.asarray(x) @ nf.asarray(matrix), 4, axis, largest=largest)
    assert_all_close([values, places], torch.topk(torch.tensor(x @ matrix), 4, axis, largest))


def test_a_write_under_a_mask_still_stops_a_gradient(any_mode):
    def loss(x):
        mask, y = x > 0, x * 3
        y[mask] = nf.stop_gradient(x[mask]) * 2
        return y.sum()

    assert nf.grad(loss)(nf.asarray([1.0, 2.0, -1.0])).tolist() == [0, 0, 3]


def layers(xp, weights, x):
    """Calls with composites, with values that only their derivatives need, and with numbers that change."""
    functional = xp.nn.functional
    for turn in range(6):
        x = functional.relu(functional.conv1d(x, weights[0], padding=1) + turn / 10)
        x = functional.layer_norm(x, (5,), weights[1]) * (1 + turn / 7)
        x = functional.softmax(x, -1) + functional.gelu(functional.linear(x, weights[2]))
    return (x**2).mean()


def test_gradient_of_remembered_layers(small_work_in_numpy, rng):
    *weights, x = drawn(rng, (3, 3, 3), (5,), (5, 5), (2, 3, 5))
    for _ in range(3):
        compare(layers, weights, nf.asarray(x), torch.tensor(x))


def test_other_transforms_see_the_composites_of_remembered_layers(small_work_in_numpy, rng):
    *weights, x = drawn(rng, (3, 3, 3), (5,), (5, 5), (2, 3, 5))
    ours, theirs = [nf.asarray(w) for w in weights], [torch.tensor(w, requires_grad=True) for w in weights]
    slopes = torch.autograd.grad(layers(torch, theirs, torch.tensor(x)), theirs, create_graph=True)
    gradient = nf.grad(lambda w: layers(nf, w, nf.asarray(x)))
    found = nf.grad(lambda w: sum((part * part).sum() for part in gradient(w)))(ours)
    assert_all_close(found, torch.autograd.grad(sum((part * part).sum() for part in slopes), theirs))
    _, slope = nf.jvp(lambda w: layers(nf, w, nf.asarray(x)), (ours,), (ours,))
    assert_all_close([slope], [sum((part * w).sum() for part, w in zip(slopes, theirs, strict=True))])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_is_traced_only_at_first(small_work_in_numpy, rng, monkeypatch, kind):
    traces, loop = [], _recurrence.Cell.loop
    monkeypatch.setattr(_recurrence.Cell, "loop", lambda *given: traces.append(None) or loop(*given))
    theirs, ours = getattr(torch.nn, kind)(3, 5).double(), getattr(nf.nn, kind)(3, 5).double()
    ours.load_state_dict(theirs.state_dict())
    for _ in range(12):
        (x,) = drawn(rng, (4, 2, 3))
        found = nf.grad(lambda model, x=x: (model(x)[0] ** 2).sum())(ours)
        want = torch.autograd.grad((theirs(torch.tensor(x))[0] ** 2).sum(), list(theirs.parameters()))
        assert_all_close(found.parameters(), want)
    assert len(traces) < 7


def test_a_rule_inside_a_loop_runs_for_every_gradient(small_work_in_numpy):
    def loss(x, factor):
        scaled = nf.custom_vjp(lambda y: y * 1.0)
        scaled.defvjp(lambda y: (y * 1.0, None), lambda _, cotangent: (cotangent * factor,))
        return (nf.scan(lambda carry, _: (scaled(carry), None), x, length=1)[0] ** 2).sum() / 2

    assert [nf.grad(loss)(nf.ones(2), float(k)).tolist() for k in range(12)] == [[k, k] for k in range(12)]


def test_a_call_with_several_results_and_a_write_is_remembered(rng):
    runs = []

    @gated()
    def blend(total, x):
        runs.append(None)
        total[1:] += x[:-1]
        doubled = x * 2
        return total, [x[::2], doubled, doubled[1:]]

    want, x = drawn(rng, (40_000,), (40_000,))
    total, ours = nf.asarray(want), nf.asarray(x)
    for _ in range(8):
        same, (part, doubled, tail) = blend(total, ours)
        want[1:] += x[:-1]
    assert len(runs) < 8 and same is total and part.base is ours and tail.base is doubled
    tail[...] = 0
    np.testing.assert_array_equal(np.asarray(total), want)
    np.testing.assert_array_equal(np.asarray(doubled), np.r_[2 * x[0], np.zeros(39_999)])
    want[1:] += want[:-1].copy()
    np.testing.assert_array_equal(np.asarray(blend(total, total)[1][1]), 2 * want)


def test_a_remembered_write_keeps_its_derivative(small_work_in_numpy, rng):
    def loss(xp, weights, x):
        mean, variance = xp.zeros(4, dtype=x.dtype), xp.ones(4, dtype=x.dtype)
        for _ in range(6):
            x = xp.tanh(xp.nn.functional.batch_norm(x, mean, variance, *weights, training=True))
        return (x**3).sum() + (weights[0] * mean * variance).sum()

    *weights, x = drawn(rng, (4,), (4,), (6, 4))
    compare(loss, weights, nf.asarray(x), torch.tensor(x))


def test_rows_of_a_constant_are_read_as_they_were(small_work_in_numpy, rng):
    weight, rows = drawn(rng, (WIDTH,), (9, WIDTH))
    ours = nf.asarray(rows)

    def loss(w):
        total = 0.0
        for i in range(9):
            row = ours[i]
            total = total + (row * w).sum()
            row[...] = w  # so that the later rows have a base with a derivative
        return total + (ours[3] ** 2).sum()

    np.testing.assert_allclose(np.asarray(nf.grad(loss)(nf.asarray(weight))), rows.sum(0) + 2 * weight)


def test_loops_of_any_length_share_the_plans_of_their_turns(rng):
    weights = [nf.asarray(x) for x in drawn(rng, (WIDTH, WIDTH), (5, WIDTH))]

    def loss(w, rows):
        state = nf.tanh(rows[0] @ w[1])
        for i in range(1, len(rows)):
            state = nf.tanh(state @ w[0] + rows[i] @ w[1])
        return (state**2).sum()

    sequences = drawn(rng, *[(n, 5) for n in range(100, 110)])
    with nf.config.override(eager_below=8192):
        for rows in sequences[:-1]:
            nf.grad(loss)(weights, nf.asarray(rows))
        with nf.profile() as profile:
            found = nf.grad(loss)(weights, nf.asarray(sequences[-1]))
    assert profile.launches > 100
    tensors, rows = [torch.tensor(np.asarray(w), requires_grad=True) for w in weights], torch.tensor(sequences[-1])
    state = torch.zeros(WIDTH, dtype=rows.dtype)
    for row in rows:
        state = torch.tanh(state @ tensors[0] + row @ tensors[1])
    assert_all_close(found, torch.autograd.grad((state**2).sum(), tensors))


def test_an_index_is_checked_under_a_gradient(any_mode):
    gradient = nf.grad(lambda x, places: x[places].sum())
    assert gradient(nf.ones(3), nf.asarray([-1, 2, 0])).tolist() == [1, 0, 2]
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        gradient(nf.ones(3), nf.asarray([0, 3]))
