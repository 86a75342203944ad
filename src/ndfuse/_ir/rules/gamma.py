"""The derivatives of log gamma and of gamma variates. They are node arithmetic, so they have derivatives in turn."""

from __future__ import annotations

import math

from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitives.arithmetic import ABSOLUTE, SQRT
from ndfuse._ir.primitives.floating import RINT
from ndfuse._ir.primitives.transcendental import COS, COSH, EXP, EXPM1, LOG, SIN, SINH

_SHIFT = 10
# B(2k) / 2k, for the Bernoulli numbers B(2) to B(14). From `_SHIFT` on, the next term is below the rounding error.
_ASYMPTOTIC = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)

# The trapezoid rule for an integral over s > 0, in the variable t of s = exp(pi / 2 * sinh(t)).
_FIRST, _SPACING, _POINTS = -3.8, 1 / 24, 168


def digamma(x: Node) -> Node:
    """The asymptotic series further right, and the recurrence back from there. Negative numbers are reflected."""
    near = nodes.where(nodes.less(x, 0), 1 - x, x)
    far = near + _SHIFT
    inverse_square = 1 / (far * far)
    series = inverse_square * _ASYMPTOTIC[-1]
    for coefficient in _ASYMPTOTIC[-2::-1]:
        series = (series + coefficient) * inverse_square
    result = nodes.apply(LOG, far) - (0.5 / far + series)
    for step in reversed(range(_SHIFT)):
        result = result - 1 / (near + step)
    angle = (x - nodes.apply(RINT, x)) * math.pi
    return result - nodes.where(nodes.less(x, 0), math.pi * nodes.apply(COS, angle) / nodes.apply(SIN, angle), 0)


def log_variate_slope(log_variate: Node, shape: Node) -> Node:
    """How the logarithm of a gamma variate x moves with the shape a, while its quantile stays as it is.

    That is the integral of (log x + u - digamma(a)) exp(a u - x expm1(u)) from 0 to either infinity, since the
    integral over all u is zero. The side away from the distribution's bulk has no cancellation.
    """
    x = nodes.apply(EXP, log_variate)
    width = 1 / (nodes.apply(SQRT, shape) + nodes.apply(ABSOLUTE, shape - x))
    width = nodes.where(nodes.less(shape + 1, x), width, -width)
    x, shape, width, excess = (
        nodes.reshape(each, (*each.shape, 1)) for each in (x, shape, width, log_variate - digamma(shape))
    )
    t = nodes.cast(nodes.iota((_POINTS,)), x.dtype) * _SPACING + _FIRST
    u = width * nodes.apply(EXP, nodes.apply(SINH, t) * (math.pi / 2))
    weights = u * nodes.apply(COSH, t) * (_SPACING * math.pi / 2)
    terms = weights * (excess + u) * nodes.apply(EXP, shape * u - x * nodes.apply(EXPM1, u))
    return nodes.sum(terms, [len(log_variate.shape)])
