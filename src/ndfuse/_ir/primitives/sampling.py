"""Variates that take a loop or a library call.

A sampler tries until it succeeds, along a SplitMix64 sequence that its element's word seeds. Its parameters and
results are float64. Python raises on a division by zero, so no divisor in a sampler can be zero.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndfuse._core.dtypes import FLOAT64, INT64, UINT64, DType, HostArray
from ndfuse._core.shapes import Shape
from ndfuse._ir import nodes
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Elementwise, Library
from ndfuse._ir.primitives.random import WORD_MASK, centred
from ndfuse._ir.primitives.sampling_dialects import ARRAYS, NUMBERS, Dialect, Rule, kernel_dialect
from ndfuse._ir.primitives.transcendental import LOG
from ndfuse._ir.rules.chain import Partials
from ndfuse._ir.rules.gamma import log_variate_slope
from ndfuse._ir.rules.stacks import looped

_SEARCH_BELOW = 10.0  # the mean from which Hörmann's hat functions hold
_HUGE = 2.0**100
FEW = 32  # elements, up to which Python is quicker than NumPy's calls
_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
_STIRLING_ERRORS = {n: math.lgamma(n) - (n - 0.5) * math.log(n) + n - _HALF_LOG_TWO_PI for n in (1, 2, 3)}


def _split(seed: Any) -> tuple[Any, Any]:
    """The next seed and a word, by Steele, Lea and Flood's SplitMix64."""
    seed = (seed + 0x9E3779B97F4A7C15) & WORD_MASK
    word = ((seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9) & WORD_MASK
    word = ((word ^ (word >> 27)) * 0x94D049BB133111EB) & WORD_MASK
    return seed, word ^ (word >> 31)


def _gamma_try(m: Dialect, seed: Any, cube: Any, d: Any, c: Any) -> tuple[Any, ...]:
    """Marsaglia and Tsang (2000), with 1 - v + log(v) arranged to stay accurate for huge shapes."""
    seed, first = _split(seed)
    seed, second = _split(seed)
    x = m.normal(first)
    t = m.fmax(c * x, 2.0**-53 - 1)
    growth = t * (3 + t * (3 + t))
    rejected = m.log(1 - m.uniform(second)) > 0.5 * x * x + d * (3 * m.log1p(t) - growth)
    return rejected, seed, (1 + t) * (1 + t) * (1 + t)


def _gamma_factors(m: Dialect, word: Any, shape: Any) -> tuple[Any, Any]:
    """g and e, where g exp(e) is the variate. A shape below 1 is raised by 1, and e makes up for that."""
    small = shape < 1
    d = m.where(small, m.fmax(shape, 0.0) + 1, shape) - 1 / 3
    _, cube = m.repeat(_gamma_try, (word, 0.0), (d, 1 / m.sqrt(9 * d)))
    return d * cube, m.where(small, m.log(1 - m.uniform(word)) / m.fmax(shape, 1e-300), 0.0)


def _gamma(m: Dialect, word: Any, shape: Any) -> Any:
    factor, exponent = _gamma_factors(m, word, shape)
    return factor * m.exp(exponent)


def _log_gamma(m: Dialect, word: Any, shape: Any) -> Any:
    factor, exponent = _gamma_factors(m, word, shape)
    return m.log(factor) + exponent


def _search_step(m: Dialect, count: Any, rest: Any, mass: Any, top: Any, slope: Any) -> tuple[Any, ...]:
    following = mass * (top - slope * count) / (count + 1)
    # The masses may add up to just under 1, so the search also ends when they run out.
    return (rest >= mass) & (following > 2.0**-64), count + 1, rest - mass, following


def _search(m: Dialect, word: Any, first: Any, top: Any, slope: Any) -> Any:
    """Invert the distribution with P(0) = first and P(k + 1) = P(k) (top - slope k) / (k + 1)."""
    return m.repeat(_search_step, (0.0, m.uniform(word), first), (top, slope))[0] - 1


def _log_poisson_mass(m: Dialect, k: Any, mean: Any) -> Any:
    """By Stirling's series, with the large terms cancelled beforehand."""
    n = k + 1.0
    square = 1 / (n * n)
    error = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / n
    for small, exact in _STIRLING_ERRORS.items():
        error = m.where(n == small, exact, error)
    return k * m.log1p((mean - n) / n) + (n - mean) - 0.5 * m.log(n) - (error + _HALF_LOG_TWO_PI)


def _propose(m: Dialect, seed: Any, a: Any, b: Any, centre: Any) -> tuple[Any, Any, Any]:
    """Hörmann's transformed rejection (1993): the next seed, a count, and the log of a height under the hat there."""
    seed, first = _split(seed)
    seed, second = _split(seed)
    u = 0.5 * centred(m.uniform(first))
    margin = 0.5 - m.abs(u)
    height = (1 - m.uniform(second)) / (a / (margin * margin) + b)
    return seed, m.floor((2 * a / margin + b) * u + centre), m.log(height)


def _poisson_try(m: Dialect, seed: Any, k: Any, mean: Any, b: Any, log_scale: Any) -> tuple[Any, ...]:
    seed, k, log_height = _propose(m, seed, 0.02483 * b - 0.059, b, mean + 0.43)
    return (k < 0) | (log_height + log_scale > _log_poisson_mass(m, m.fmax(k, 0.0), mean)), seed, k


def _large_poisson(m: Dialect, word: Any, mean: Any) -> Any:
    mean = m.fmin(m.fmax(mean, _SEARCH_BELOW), _HUGE)
    b = 0.931 + 2.53 * m.sqrt(mean)
    return m.repeat(_poisson_try, (word, 0.0), (mean, b, m.log(1.1239 + 1.1328 / (b - 3.4))))[1]


def _small_poisson(m: Dialect, word: Any, mean: Any) -> Any:
    mean = m.fmin(m.fmax(mean, 0.0), _SEARCH_BELOW)
    return _search(m, word, m.exp(-mean), mean, 0.0)


def _poisson(m: Dialect, word: Any, mean: Any) -> Any:
    return m.either(mean < _SEARCH_BELOW, _small_poisson, _large_poisson, word, mean)


def _log_binomial_weight(m: Dialect, k: Any, n: Any, p: Any) -> Any:
    """The log of the mass, but for a constant: successes and failures are Poisson counts with a known sum."""
    return _log_poisson_mass(m, k, n * p) + _log_poisson_mass(m, n - k, n - n * p)


def _binomial_try(m: Dialect, seed: Any, k: Any, n: Any, p: Any, b: Any, log_scale: Any) -> tuple[Any, ...]:
    seed, k, log_height = _propose(m, seed, 0.0248 * b + (0.01 * p - 0.0873), b, n * p + 0.5)
    inside = m.fmin(m.fmax(k, 0.0), n)
    return (k != inside) | (log_height + log_scale > _log_binomial_weight(m, inside, n, p)), seed, k


def _large_binomial(m: Dialect, word: Any, n: Any, p: Any) -> Any:
    meant = n * p >= _SEARCH_BELOW
    n, p = m.where(meant, n, 2 * _SEARCH_BELOW), m.where(meant, p, 0.5)
    deviation = m.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    log_scale = m.log((2.83 + 5.1 / b) * deviation) + _log_binomial_weight(m, m.floor((n + 1) * p), n, p)
    return m.repeat(_binomial_try, (word, 0.0), (n, p, b, log_scale))[1]


def _small_binomial(m: Dialect, word: Any, n: Any, p: Any) -> Any:
    n, odds = m.where(n * p < _SEARCH_BELOW, n, 0.0), p / (1 - p)
    return _search(m, word, m.exp(n * m.log1p(-p)), odds * n, odds)


def _binomial(m: Dialect, word: Any, n: Any, p: Any) -> Any:
    n, p = m.fmin(m.fmax(n, 0.0), 2.0**63), m.fmin(m.fmax(p, 0.0), 0.5)
    return m.either(n * p < _SEARCH_BELOW, _small_binomial, _large_binomial, word, n, p)


def _gamma_slope(out: Node, word: Node, shape: Node) -> Node:
    return nodes.scale(out, log_variate_slope(nodes.apply(LOG, out), shape))


def _sampler(name: str, rule: Rule, cost: int, derivatives: Partials) -> Elementwise:
    """The reference also takes Python numbers, and parameters that broadcast to the words."""

    def reference(word: Any, *parameters: Any) -> Any:
        if type(word) is int:
            return float(rule(NUMBERS, word, *parameters))
        every = np.broadcast(word, *parameters)
        if every.size <= FEW:
            found = [rule(NUMBERS, int(first), *map(float, rest)) for first, *rest in every]
            return np.array(found, FLOAT64).reshape(every.shape)
        flat = [np.broadcast_to(x, every.shape).ravel() if x is word or np.ndim(x) else x for x in (word, *parameters)]
        return rule(ARRAYS, *flat).reshape(every.shape)

    return Elementwise(
        name,
        reference,
        lambda b, *operands: rule(kernel_dialect(b), *operands),
        result=lambda *_: FLOAT64,
        cost=cost,
        derivatives=derivatives,
    )


STANDARD_GAMMA = _sampler("standard_gamma", _gamma, 260, (None, _gamma_slope))
# The logarithm of a gamma variate, which small shapes do not make underflow.
LOG_STANDARD_GAMMA = _sampler(
    "log_standard_gamma", _log_gamma, 260, (None, lambda out, word, shape: log_variate_slope(out, shape))
)
POISSON = _sampler("poisson", _poisson, 420, (None, None))
# For a chance of at most one half.
BINOMIAL = _sampler("binomial", _binomial, 600, (None, None, None))


def _order_reference(words: HostArray) -> HostArray:
    """`argsort`, by a sort that is several times as quick: the words' lowest bits make way for their positions."""
    mask = (1 << words.size.bit_length()) - 1
    packed = (words & (WORD_MASK - mask)) | np.arange(words.size, dtype=UINT64)
    packed.sort()
    order: HostArray = (packed & mask).view(INT64)
    (tied,) = ((packed[1:] ^ packed[:-1]) <= mask).nonzero()
    if tied.size:
        tied = np.union1d(tied, tied + 1)
        order[tied] = order[tied][words[order[tied]].argsort()]
    return order


# The positions that sort a vector of distinct words.
ORDER = Library("order", _order_reference, lambda words: (words.shape, INT64), batch=looped("order"))


def _seeded_reference(seed: HostArray, *rest: Any) -> HostArray:
    *operands, method, options, shape, dtype = rest
    generator = np.random.Generator(np.random.PCG64(seed))
    return np.asarray(getattr(generator, method)(*operands, **dict(options)), dtype).reshape(shape)


def _seeded_spec(*arguments: Any) -> tuple[Shape, DType]:
    return arguments[-2:]


# A method of NumPy's Generator, seeded with the words of the first operand. The parameters are the method's name,
# its keywords as pairs, and the result's shape and dtype.
SEEDED = Library("seeded", _seeded_reference, _seeded_spec, batch=looped("seeded"))
