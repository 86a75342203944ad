"""Counting in bins."""

import numpy as np
import pytest
from oracle import agree

import ndfuse as nf

pytestmark = pytest.mark.usefixtures("any_mode")

PROGRAMS = {
    "bincount": lambda xp, x, n: (xp.bincount(n), xp.bincount(n > 3, minlength=5), xp.bincount(n, x)),
    "bincount empty": lambda xp, x, n: (xp.bincount(n[:0], minlength=2), xp.bincount(n[:0], x[:0])),
    "digitize": lambda xp, x, n: [
        xp.digitize(n, e, right) for e in ([1, 3, 3, 5], [5, 2.0]) for right in (False, True)
    ],
    "default": lambda xp, x, n: (xp.histogram(x.reshape(2, -1)), xp.histogram(n, 3)),
    "range": lambda xp, x, n: xp.histogram(xp.where(n == 0, xp.nan, x), 7, (-1, x.max())),
    "edges": lambda xp, x, n: (xp.histogram(n, [1, 2, 2, 5]), xp.histogram(x, [-np.inf, 0, np.inf])),
    "weights": lambda xp, x, n: (xp.histogram(x, weights=n), xp.histogram(n, 4, weights=x)),
    "density": lambda xp, x, n: xp.histogram(x, [-1, 0, 0.5, 2], density=True),
    "rules": lambda xp, x, n: (xp.histogram(x, "auto"), xp.histogram_bin_edges(n, "fd", (0, 9))),
    "degenerate": lambda xp, x, n: (xp.histogram(x[:0], 2), xp.histogram(x * 0 + 3, 3)),
    "plane": lambda xp, x, n: (xp.histogram2d(x, n, (3, 4)), xp.histogram2d(x, n, [0, 1, 2, 6], weights=x)),
    "plane range": lambda xp, x, n: xp.histogram2d(x, n, [3, [0, 1, 6]], [(-1, 1), None], density=True),
    "space": lambda xp, x, n: xp.histogramdd(x.reshape(-1, 3), (2, 3, 2)),
    "columns": lambda xp, x, n: (xp.histogramdd([x, n], 2), xp.histogramdd(x, 4)),
}

MISTAKES = [
    (ValueError, lambda: nf.bincount([1, -1])),
    (TypeError, lambda: nf.bincount(nf.ones(2))),
    (ValueError, lambda: nf.bincount([[1]])),
    (ValueError, lambda: nf.bincount([1], [1, 2])),
    (ValueError, lambda: nf.bincount([1], minlength=-1)),
    (ValueError, lambda: nf.digitize(1, [0, 2, 1])),
    (TypeError, lambda: nf.digitize(1j, [0, 2])),
    (ValueError, lambda: nf.histogram([1, np.nan])),
    (ValueError, lambda: nf.histogram([1], range=(2, 1))),
    (ValueError, lambda: nf.histogram([1], 0)),
    (TypeError, lambda: nf.histogram([1], 2.5)),
    (ValueError, lambda: nf.histogram([1], "guess")),
    (ValueError, lambda: nf.histogram([1], [2, 1])),
    (TypeError, lambda: nf.histogram([1], "auto", weights=[1])),
    (ValueError, lambda: nf.histogram2d([1], [1, 2])),
    (ValueError, lambda: nf.histogramdd(nf.ones((4, 2)), (1, 2, 3))),
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_numpy(rng, name):
    agree(PROGRAMS[name], rng.standard_normal(300), rng.integers(7, size=300), exact=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elements_on_and_beside_the_edges(dtype):
    edges = np.histogram_bin_edges(np.empty(0, dtype), 97, (-0.3, 1.1))
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    agree(lambda xp, x: (xp.histogram(x, 97, (-0.3, 1.1)), xp.histogram(x, 97)), x)


@pytest.mark.parametrize(("error", "mistake"), MISTAKES)
def test_mistakes(error, mistake):
    with pytest.raises(error) as caught:
        mistake()
    assert isinstance(caught.value, nf.Error)


def test_a_graph_that_meets_values_with_no_edges_raises_our_error():
    graph = nf.trace(lambda x: nf.histogram(x, 5), nf.arange(4.0))
    with pytest.raises(nf.Error, match=r"histogram: .*not finite"):
        nf.eval(graph(nf.asarray([0, 1, 2, np.inf])))
