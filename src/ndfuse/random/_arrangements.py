"""Permutations and choices."""

from __future__ import annotations

import operator
from collections.abc import MutableSequence
from copy import deepcopy
from math import prod
from typing import Any, cast

import numpy as np

from ndfuse import _numpy as ops
from ndfuse._array.array import Array
from ndfuse._array.bridge import host_of
from ndfuse._array.demands import require
from ndfuse._array.writing import check_writeable
from ndfuse._core import dtypes, shapes
from ndfuse._core.dtypes import FLOAT64, INT64
from ndfuse._core.errors import ArgumentError, DTypeError
from ndfuse._core.foreign_arrays import has_own_rules
from ndfuse._ir.primitives.sampling import ORDER
from ndfuse._numpy.calls import library
from ndfuse._numpy.indexing.keys import on_axis
from ndfuse.random import _formulas as formulas
from ndfuse.random import _probabilities as probabilities
from ndfuse.random._dispatch import call_numpy, draw, follows_numpy, from_numpy, from_twin, sample
from ndfuse.random._draws import Draw, LazyDraw
from ndfuse.random._integers import draw_integers
from ndfuse.random._source import Source

_SORTED_POPULATION = 1024  # the largest that is put in order just to take a sample of it


def as_population(x: Any, call: str) -> Any:
    """Our array, or NumPy's if it holds strings or objects."""
    return x if isinstance(x, Array) else from_numpy(call_numpy(call, lambda: np.array(x)))


def _take(population: Any, positions: Any, axis: int) -> Any:
    if isinstance(population, Array):
        return population[on_axis(axis, positions) if axis else positions]
    return population.take(np.asarray(positions), axis)


def _order_of_words(d: Draw) -> Any:
    return library.call(ORDER, [d.words()]) if isinstance(d, LazyDraw) else d.words().argsort()


def _random_order(source: Source, count: int) -> Array:
    """The positions that sort the next words, no two of which are equal.

    NumPy's `permutation(n)` is its `shuffle` of a range, so the twin's order is the one that NumPy would give.
    """
    if follows_numpy(source):
        return cast(Array, from_twin(source, "permutation", (count,)))
    return cast(Array, draw(source, _order_of_words, count, (), FLOAT64, "permutation"))


def permutation(source: Source, x: Any, axis: Any) -> Any:
    x = x if type(x) is int else as_population(x, "permutation")
    if type(x) is int or (not x.ndim and dtypes.is_integer(x.dtype)):
        return _random_order(source, max(int(x), 0))
    axis = shapes.normalize_axis(axis, x.ndim, "permutation")
    return _take(x, _random_order(source, x.shape[axis]), axis)


def permuted(source: Source, x: Any, axis: Any) -> Any:
    x = as_population(x, "permuted")
    if axis is None:  # NumPy shuffles a copy in the order of its memory
        order = "F" if follows_numpy(source) and x.flags.f_contiguous and not x.flags.c_contiguous else "C"
        return permutation(source, x.reshape(-1, order=order), 0).reshape(x.shape, order=order)
    axis = shapes.normalize_axis(axis, x.ndim, "permuted")
    if follows_numpy(source):
        places = np.broadcast_to(np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis)), x.shape)
        positions = from_twin(source, "permuted", (places,), {"axis": axis})
    else:
        positions = ops.argsort(source._words(x.shape), axis=axis, stable=False)
    if isinstance(x, Array):
        return ops.take_along_axis(x, positions, axis=axis)
    return np.take_along_axis(x, host_of(positions), axis)


def shuffle(source: Source, x: Any, axis: Any) -> None:
    is_array = isinstance(x, (Array, np.ndarray))
    if is_array:
        if not x.ndim:
            raise DTypeError("shuffle: a 0-d array has no axis to shuffle")
        axis = shapes.normalize_axis(axis, x.ndim, "shuffle")
        length = x.shape[axis]
        if isinstance(x, Array):
            check_writeable(x, "shuffle")
        elif not x.flags.writeable:
            raise ArgumentError("shuffle: the array is read-only")
    elif not isinstance(x, MutableSequence) and not (has_own_rules(x.__class__) and np.ndim(x) == 1):
        raise DTypeError(f"shuffle: expected an array or a mutable sequence, not {type(x).__name__}")
    elif axis != 0:
        raise NotImplementedError("shuffle: only arrays take an axis")
    else:
        length = len(x)
    if not isinstance(x, Array):
        source._stream.check_not_repeated(f"shuffles a {type(x).__name__}, in place of one of ndfuse's arrays")
    order = _random_order(source, length)
    if is_array:
        x[...] = _take(x, order, axis)
    else:
        items = list(x) if isinstance(x, MutableSequence) else deepcopy(x)  # a Series is indexed by its labels
        for place, position in enumerate(host_of(order).tolist()):
            x[place] = items[position]


def _distinct_positions(source: Source, count: int, wanted: int, p: Any) -> Array:
    if wanted > count:
        raise ArgumentError(f"choice: cannot take {wanted} of {count} possible items without replacement")
    if p is not None:
        rule = f"choice: cannot take {wanted} items without replacement, since fewer have a chance above 0"
        p = ops.asarray(p)
        require((p > 0).sum() >= wanted, ArgumentError, rule)
        # A race of exponential clocks finishes in the order of successive draws.
        with np.errstate(all="ignore"):
            times = ops.log(sample(source, formulas.standard_exponential, count)) - ops.log(p)
        return ops.copy(ops.argsort(times, stable=False)[:wanted])
    if count <= _SORTED_POPULATION:
        return ops.copy(_random_order(source, count)[:wanted])
    return source._seeded("choice", (), (wanted,), INT64, a=count, size=wanted, replace=False)


def _weighted_positions(p: Any, uniform: Any) -> Any:
    totals = p.cumsum()
    ends = totals / totals[-1]
    if type(ends) is np.ndarray and type(uniform) is float:
        return int(ends.searchsorted(uniform, "right"))
    return ops.searchsorted(ends, uniform, side="right")


def choice(source: Source, a: Any, size: Any, replace: bool, p: Any, axis: Any, **options: Any) -> Any:
    """The `options` matter only to NumPy's stream."""
    population = None if type(a) is int else as_population(a, "choice")
    if population is not None and population.ndim:
        axis = shapes.normalize_axis(axis, population.ndim, "choice")
        count = population.shape[axis]
    elif population is None or dtypes.is_integer(population.dtype):
        population, count = None, operator.index(a)
    else:
        raise ArgumentError(f"choice: a must be a sequence or an integer, not {type(a).__name__}")
    shape = () if size is None else shapes.as_shape(size, "choice")
    if count <= 0 and prod(shape):
        raise ArgumentError("choice: there is nothing to choose from, since a is empty or not positive")
    p = None if p is None else probabilities.for_choice(p, count)
    positions: Any
    if follows_numpy(source):
        positions = from_twin(source, "choice", (count, size, replace, p), options)
    elif not replace:
        positions = _distinct_positions(source, max(count, 0), prod(shape), p).reshape(shape)
    elif p is None:
        positions = draw_integers(source, "choice", 0, count, size, int, False)
    else:
        positions = _weighted_positions(p, sample(source, formulas.random, size))
    positions = source._number(positions) if size is None and isinstance(positions, Array) else positions
    if population is None:
        return positions
    chosen = _take(population, positions, axis)
    return chosen.copy() if size is None and population.ndim > 1 else chosen
