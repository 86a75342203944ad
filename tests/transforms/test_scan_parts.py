"""A scan whose examples never meet runs in parts, one for each thread. Any other must not."""

import _thread
import signal
import sys
import threading
from time import sleep

import numpy as np
import pytest

import ndfuse as nf
from ndfuse._backends.cpu import driver
from ndfuse._transforms.control import native

pytestmark = pytest.mark.cpu_only

ROWS, WIDTH, TURNS = 24, 64, 40


@pytest.fixture
def parts(monkeypatch):
    """The parts of each driver that is finished."""
    found, finish = [], driver.DriverWriter.finish

    def noted(self, results):
        finished = finish(self, results)
        found.append(self._parts)
        return finished

    native._driver_for.cache_clear()
    monkeypatch.setattr(driver.DriverWriter, "finish", noted)
    return found


def operands(dtype="float64"):
    rng = np.random.default_rng(0)
    shapes = (ROWS, WIDTH), (TURNS, ROWS, WIDTH), (WIDTH, WIDTH), (WIDTH,)
    return [(rng.standard_normal(shape) / 8).astype(dtype) for shape in shapes]


def looped(xp, step, state, items, *fixed):
    if xp is nf:
        return nf.scan(lambda state, x: (step(nf, state, x, *fixed),) * 2, state, items)
    states = [state := step(xp, state, x, *fixed) for x in items]
    return state, xp.stack(states)


APART = {
    "product": lambda xp, h, x, w, b: xp.tanh(h @ w + b + x),
    "sums of rows": lambda xp, h, x, w, b: xp.tanh((h - h.mean(1, keepdims=True)) @ w + x),
    "other rows of the item": lambda xp, h, x, w, b: xp.tanh(h @ w + x[::-1]),
}
MEETING = {
    "rolled rows": lambda xp, h, x, w, b: xp.tanh(xp.roll(h, 1, 0) @ w + x),
    "rolled elements": lambda xp, h, x, w, b: xp.tanh(xp.roll(h @ w, 1) + x),
    "flipped rows": lambda xp, h, x, w, b: xp.tanh((h @ w)[::-1] + x),
    "one row": lambda xp, h, x, w, b: xp.tanh(h @ w + h[0] + x),
    "sums of columns": lambda xp, h, x, w, b: xp.tanh(h @ w - h.mean(0) + x),
    "sum of all": lambda xp, h, x, w, b: xp.tanh(h @ w - h.mean() + x),
    "test of all": lambda xp, h, x, w, b: xp.tanh(h @ w + x) * xp.where((h > 0.5).any(), 0.5, 1.5),
    "left product": lambda xp, h, x, w, b: xp.tanh(w[:ROWS, :ROWS] @ h + x),
    "running sum": lambda xp, h, x, w, b: xp.tanh(xp.cumsum(h @ w, 0) / 8 + x),
    "joined rows": lambda xp, h, x, w, b: xp.concatenate([xp.sin(h @ w)[1:], x[:1]]),
}


@pytest.mark.parametrize("name", [*APART, *MEETING])
def test_only_examples_that_never_meet_are_divided(name, parts):
    step, found = (APART | MEETING)[name], []
    for threads in (1, 2, 3, 5):
        with nf.config.override(num_threads=threads):
            found.append([np.asarray(x) for x in looped(nf, step, *map(nf.asarray, operands()))])
    assert parts == ([1, 2, 3, 4] if name in APART else [1] * 4)
    for k, wanted in enumerate(looped(np, step, *operands())):
        np.testing.assert_allclose(found[0][k], wanted, rtol=0, atol=1e-11)
        assert all(np.array_equal(results[k], found[0][k]) for results in found)


def test_scalars_are_carried_and_stacked_by_every_part(parts):
    state, items, w, _ = operands()

    def step(carry, x):
        return (nf.tanh(carry[0] @ w + x * carry[1]), carry[1] * 0.5 + 1), carry[1]

    with nf.config.override(num_threads=2):
        (last, scale), scales = nf.scan(step, (nf.asarray(state), nf.asarray(0.0)), nf.asarray(items))
        nf.eval(last)
    wanted = 2 - 2 * 0.5 ** np.arange(TURNS + 1)
    for x, each in zip(items, wanted, strict=False):
        state = np.tanh(state @ w + x * each)
    assert parts == [2] and float(scale) == wanted[-1] and np.array_equal(scales, wanted[:-1])
    np.testing.assert_allclose(last, state, rtol=0, atol=1e-11)


def test_every_part_draws_the_numbers_of_its_own_rows(parts):
    state, _, w, _ = map(nf.asarray, operands())

    def step(h, rng):
        return nf.tanh(h @ w + rng.normal(size=h.shape))

    rng, wanted = nf.random.default_rng(3), state
    for _ in range(TURNS):
        wanted = step(wanted, rng)
    with nf.config.override(num_threads=2):
        rng = nf.random.default_rng(3)
        found = np.asarray(nf.scan(lambda h, _: (step(h, rng), None), state, length=TURNS)[0])
    assert parts == [2]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers_train_in_parts_with_the_same_bits(kind, parts):
    layer, x = getattr(nf.nn, kind)(16, WIDTH), nf.asarray(operands("float32")[1][..., :16])
    found = []
    for threads in (1, 2):
        with nf.config.override(num_threads=threads):
            gradients = nf.grad(lambda model: (model(x)[0] ** 2).sum())(layer)
            found.append([np.asarray(g) for g in gradients.parameters()])
    assert parts == [1, 1, 2, 2]
    assert all(map(np.array_equal, *found))


@pytest.mark.parametrize("reads_product", [False, True])
def test_first_and_second_derivatives_of_a_bias_agree_with_pytorch(reads_product):
    torch = pytest.importorskip("torch")

    def step(xp, h, x, w, b):
        product = h @ w
        return xp.sin(product + 2 * b) * xp.cos(x) + (product if reads_product else b)

    def loss(xp, w, b):
        state, items = (xp.asarray(x) for x in operands()[:2])
        return (looped(xp, step, state, items[:6], w, b)[1] ** 2).sum()

    theirs = [torch.tensor(x, requires_grad=True) for x in operands()[2:]]
    first = torch.autograd.grad(loss(torch, *theirs), theirs, create_graph=True)
    second = torch.autograd.grad(sum((g**2).sum() for g in first), theirs)
    gradient, ours = nf.grad(lambda w, b: loss(nf, w, b), (0, 1)), [nf.asarray(x) for x in operands()[2:]]
    again = nf.grad(lambda w, b: sum((g**2).sum() for g in gradient(w, b)), (0, 1))
    for found, wanted in zip((*gradient(*ours), *again(*ours)), (*first, *second), strict=True):
        np.testing.assert_allclose(found, wanted.detach().numpy(), rtol=1e-9, atol=1e-9)


def test_an_interrupt_stops_every_part(request, parts):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    state, _, w, _ = operands()

    def run(length):
        return np.asarray(nf.scan(lambda h, _: (nf.tanh(h @ w + 1), None), nf.asarray(state), length=length)[0])

    def interrupt_the_native_code():
        while sys._current_frames()[threading.main_thread().ident].f_code is not driver.Driver.__call__.__code__:
            sleep(0.01)
        sleep(0.2)
        _thread.interrupt_main()

    with nf.config.override(num_threads=2):
        before = run(50)
        timer = threading.Thread(target=interrupt_the_native_code, daemon=True)
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            run(10**12)
        timer.join()
        assert np.array_equal(run(50), before) and set(parts) == {2}
