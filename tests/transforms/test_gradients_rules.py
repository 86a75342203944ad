"""The derivative of every primitive, and of functions composed of them, against finite differences."""

import numpy as np
import pytest
from transform_cases import COMPOSED, DIFFERENTIABLE, as_list, by_reference, graph_primitives

import ndfuse as nf
from ndfuse._ir.recorder import Recorder

# These have no operands, or are never bound.
SOURCES = {"call", "input", "placeholder", "constant", "iota", "part", "keep"}
# Their operands or their results are never inexact.
DISCRETE = """
    equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit bitcast gcd
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count
    argsort argpartition lexsort searchsorted isin true_positions row_order
    philox uniform normal bounded widely_bounded order
"""
# Finite differences do not apply: these refuse, or stop the gradient, or hold the quantile and not the random bits.
TESTED_BY_VALUE = {"reinterpret", "seeded", "looped", "stop_gradient", "standard_gamma", "log_standard_gamma"}
NEEDS_TWO_DEVICES = {"transfer"}


def along_a_plane(case, rng):
    """A real function of two numbers, which move the inexact inputs in random directions, and mix the results."""

    def random_like(x):
        return rng.normal(size=x.shape) + (1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else 0)

    inputs = case.inputs(rng)
    moves = [(random_like(x), random_like(x)) if x.dtype.kind in "fc" else None for x in inputs]
    weights = []

    def function(s, t):
        moved = [
            nf.asarray(x + s * move[0] + t * move[1] if move else x) for x, move in zip(inputs, moves, strict=True)
        ]
        results = as_list(case.function(*moved))
        weights.extend(map(random_like, results[len(weights) :]))
        # The square gives a linear function a second derivative.
        return sum(nf.real(w * y * (y + 4)).sum() for w, y in zip(weights, results, strict=True))

    return function


def forward(function, k):
    return lambda *at: nf.jvp(function, at, (1.0 - k, float(k)))[1]


def reverse(function, k):
    return nf.grad(function, k)


def difference(function, step=1e-5):
    """Of fourth order, at zero."""
    with nf.config.override(eager_below=1 << 20):
        near, far = (float(function(h)) - float(function(-h)) for h in (step, 2 * step))
    return (8 * near - far) / (12 * step)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_match_finite_differences(rng, name):
    function = along_a_plane(DIFFERENTIABLE[name], rng)
    first = by_reference(lambda: [mode(function, 0)(0.0, 0.0) for mode in (forward, reverse)])
    np.testing.assert_allclose(first, difference(lambda s: function(s, 0.0)), rtol=1e-7, atol=1e-7)

    pairs = [(forward, reverse), (reverse, reverse), (reverse, forward), (forward, forward)]
    pairs = pairs[:1] if name in COMPOSED else pairs
    second = by_reference(lambda: [outer(inner(function, 0), 1)(0.0, 0.0) for outer, inner in pairs])
    np.testing.assert_allclose(second, difference(lambda t: reverse(function, 0)(0.0, t)), rtol=1e-6, atol=1e-6)


class Dependents(Recorder):
    """The primitives that are applied to what depends on the arguments of a derivative, which are aliases."""

    def __init__(self):
        super().__init__()
        self.marked, self.names = set(), set()

    def record(self, equation):
        if equation.primitive.name == "alias" or not self.marked.isdisjoint(equation.inputs):
            self.marked.update(x for x in equation.outputs if x.dtype.kind in "fc")
            self.names.add(equation.primitive.name)


def test_every_primitive_has_a_case(rng):
    seen = Dependents()
    for name, case in DIFFERENTIABLE.items():
        if name not in COMPOSED or name.endswith("draws"):
            with seen.recording():
                nf.vjp(along_a_plane(case, rng), 0.0, 0.0)
    assert (
        graph_primitives() - seen.names - SOURCES - set(DISCRETE.split()) - TESTED_BY_VALUE - NEEDS_TWO_DEVICES == set()
    )
