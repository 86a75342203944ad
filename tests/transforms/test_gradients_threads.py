"""Derivatives follow their values into other threads, and threads that only share a model leave each other alone."""

import contextvars
import gc
import math
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from program_checks import Script
from programs import Program

import ndfuse as nf
from ndfuse import nn
from ndfuse._array.bridge import base_node
from ndfuse._core.mode import DEFAULT_MODE, current_mode


@pytest.fixture(params=[0, 16_384], ids=["compiled", "eager"])
def pool(request):
    """A thread that was there before the function, and has the default mode."""
    before, nf.config.eager_below = nf.config.eager_below, request.param
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()
        yield lambda function, *args: executor.submit(function, *args).result()
    nf.config.eager_below = before


def written(x, key, value):
    x[key] = value
    return x


@nf.custom_vjp
def reversing(x):
    return x


reversing.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent,))
compiled_square = nf.compile(lambda x: x * x)

FIRST_USES = {
    "operator": lambda x: x * x,
    "in place": lambda x: x.__imul__(3),
    "into another": lambda x: nf.ones(x.shape).__imul__(x),
    "ufunc": nf.sin,
    "numpy's ufunc": np.exp,
    "out": lambda x: nf.multiply(x, x, out=nf.zeros(x.shape)),
    "reduction": lambda x: x.max(axis=0),
    "product": lambda x: x @ x,
    "einsum": lambda x: nf.einsum("ij,ji", x, x),
    "element": lambda x: x[1, 2],
    "iteration": lambda x: next(iter(x)),
    "indices": lambda x: x[[0, 0, 2]],
    "mask": lambda x: x[np.eye(3, dtype=bool)],
    "take": lambda x: nf.take(x, [1, 1]),
    "write of a number": lambda x: written(x, (0, 0), 0),
    "write at indices": lambda x: written(x, [0, 2], 1),
    "write to another": lambda x: written(nf.zeros((2, 3, 3)), [1], x),
    "copyto": lambda x: nf.copyto(y := nf.zeros((3, 3)), x) or y,
    "at": lambda x: nf.add.at(y := nf.zeros((2, 3)), [0, 0, 1], x) or y,
    "list": lambda x: nf.array([x, x]),
    "cast": lambda x: x.astype(nf.complex128).real,
    "join": lambda x: nf.concatenate([x, nf.ones((1, 3))]),
    "where": lambda x: nf.where(np.eye(3) > 0, x, 0),
    "sort": lambda x: nf.sort(x, axis=0),
    "pad": lambda x: nf.pad(x, 1, mode="reflect"),
    "roll": lambda x: nf.roll(x, 1),
    "cumsum": nf.cumsum,
    "solve": lambda x: nf.linalg.inv(x),
    "norm": lambda x: nf.linalg.norm(x),
    "fft": lambda x: nf.fft.fft(x).imag,
    "sampler": lambda x: nf.random.default_rng(0).normal(x, 1.0),
    "custom rule": reversing,
    "compiled": compiled_square,
    "checkpoint": nf.checkpoint(nf.tanh),
    "vmap": nf.vmap(lambda row: row @ row),
    "grad": nf.grad(lambda x: nf.sin(x).sum()),
}


@pytest.mark.parametrize("name", FIRST_USES)
def test_any_operation_can_be_the_first_in_another_thread(pool, rng, name):
    def loss(run, x):
        x = x * 2
        x.tolist()  # an evaluated value is the one that could take a short path
        return nf.sum(nf.cos(run(FIRST_USES[name], x)))

    x = nf.asarray(rng.normal(size=(3, 3)))
    for _ in range(3):
        compiled_square(x)
    want = nf.grad(loss, 1)(lambda function, x: function(x), x)
    assert nf.any(want)
    for run in pool, lambda *args: contextvars.Context().run(*args):
        np.testing.assert_allclose(nf.grad(loss, 1)(run, x), want, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("seed", range(6))
def test_random_program_in_another_thread(pool, seed):
    script = Script(Program, seed, 14, smooth=True)
    given = script.arguments(0)
    point = {k: nf.array(x) for k, x in enumerate(given) if x.dtype in (float, complex)}

    def loss(varied):
        results = script.results(nf, [nf.array(varied.get(k, x)) for k, x in enumerate(given)])
        return sum((nf.real(nf.sum(nf.where(abs(y) < 20, y, 0) * 1.0)) for y in results), 0.0)

    want, got = nf.grad(loss)(point), nf.grad(lambda varied: pool(loss, varied))(point)
    for k in point:
        np.testing.assert_allclose(got[k], want[k], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("around", [lambda f: f, nf.checkpoint], ids=["plain", "checkpoint"])
def test_a_model_is_differentiated_in_a_worker(pool, around):
    model, x = nn.Linear(3, 2), nf.ones((4, 3), nf.float32)
    compiled = nf.compile(model)
    for forward in model, compiled, compiled, compiled:
        forward(x)
        grads = nf.grad(around(lambda _, forward=forward: pool(lambda y: forward(x) + y, 2 * model.bias).sum()))(model)
        assert (grads.weight.tolist(), grads.bias.tolist()) == ([[4] * 3] * 2, [12] * 2)


def test_second_derivative_through_a_worker(pool):
    assert nf.grad(nf.grad(lambda x: pool(lambda: x**3)))(2.0) == 12


def test_a_worker_cannot_drop_a_derivative(pool):
    with pytest.raises(nf.Error, match="Python number"):
        nf.grad(lambda x: x * pool(math.exp, x))(1.0)
    model = nn.Linear(1, 1)

    def penalty():
        time.sleep(0.05)  # by which time the function is waiting for the result
        return np.asarray(model(nf.ones(1))).sum()

    with pytest.raises(nf.Error, match="cannot leave ndfuse"):
        nf.grad(lambda model: model.bias[0] + pool(penalty))(model)


def test_a_thread_may_serve_a_model_that_is_being_differentiated(pool):
    model, x = nn.Linear(3, 1), nf.ones(3, nf.float32)
    served, meeting = [], threading.Barrier(2, timeout=60)

    def serve():
        meeting.wait()
        served.append(float(model(x)[0]))
        meeting.wait()

    def loss(model):
        meeting.wait()
        meeting.wait()
        return model(x).sum()

    threading.Thread(target=serve).start()
    assert nf.grad(loss)(model).weight.tolist() == [[1, 1, 1]]
    assert served == [pytest.approx(model(x).item())]


def test_a_worker_keeps_nothing_and_gets_its_mode_back(pool):
    inner = []

    def square(x):
        inner.append(weakref.ref(base_node(y := nf.exp(x))))
        return y.sum()

    nf.eval(nf.grad(lambda x: pool(square, x))(nf.ones(100)))
    gc.collect()
    assert inner[0]() is None
    assert pool(lambda: (nf.ones(2) + 1).tolist() and current_mode()) is DEFAULT_MODE


def test_threads_differentiate_one_model_at_once(pool):
    model, count = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), 3
    inputs = [nf.full(3, k + 1, nf.float32) for k in range(count)]
    barrier = threading.Barrier(count, timeout=60)

    def loss(model, x, wait):
        wait()
        y = reversing(model(x)).sum()
        wait()
        return y * model[2].bias[0]

    def work(x):
        for _ in range(4):
            value, grads = nf.value_and_grad(loss)(model, x, barrier.wait)
            found = float(value), np.array(grads[0].weight), np.array(grads[2].bias)
        return found

    with ThreadPoolExecutor(count) as peers:
        for x, (value, weight, bias) in zip(inputs, peers.map(work, inputs), strict=True):
            want, grads = nf.value_and_grad(loss)(model, x, int)
            assert value == pytest.approx(float(want))
            np.testing.assert_allclose(weight, grads[0].weight, rtol=1e-5)
            np.testing.assert_allclose(bias, grads[2].bias, rtol=1e-5)
