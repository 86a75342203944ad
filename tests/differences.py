"""Comparing the derivatives of a scalar function with finite differences."""

import numpy as np

import ndfuse as nf


def assert_derivatives(function, *arguments):
    """Both modes, and each of them over each, along a random line through the arguments."""
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=x.shape) for x in arguments]

    def along(s):
        return function(*(nf.asarray(x + s * d) for x, d in zip(arguments, directions, strict=True)))

    def forward(f):
        return lambda s: nf.jvp(f, (s,), (1.0,))[1]

    def difference(f, step=1e-5):
        return (float(f(step)) - float(f(-step))) / (2 * step)

    modes = (forward, nf.grad)
    np.testing.assert_allclose([float(mode(along)(0.0)) for mode in modes], difference(along), rtol=1e-7)
    second = [float(outer(inner(along))(0.0)) for outer in modes for inner in modes]
    np.testing.assert_allclose(second, difference(nf.grad(along)), rtol=1e-7)
