"""An ONNX model with variable lengths, from traces of a function at many fixed ones.

A trace knows only numbers. So each number that changes with the lengths gets a formula, further traces find the
range in which the formulas hold, and the model refuses lengths outside it. The user's Python may choose by a length at
any one value, which no search would find, so it is watched, and the model checks each of its choices.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial, update_wrapper
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from ndfuse import _numpy as ops
from ndfuse._core import dtypes
from ndfuse._core.errors import REFUSALS, Error, ExportError
from ndfuse._export.definition import Definition
from ndfuse._export.graph import Graph, trace
from ndfuse._export.imported.graph import ImportedGraph
from ndfuse._export.imported.model import parsed
from ndfuse._export.onnx.formulas import Family, Length, Sample, grid, sample_of
from ndfuse._export.onnx.model import message_of
from ndfuse._export.onnx.numbers import Choices
from ndfuse._export.onnx.watcher import watched_call
from ndfuse._transforms import trees

Point = tuple[int, ...]  # a value for each named length

LONGEST = 1 << 24
MAX_DEGREE = 3
STEPS = (1, 2, 4, 8, 16, 32, 64, 3, 6)  # strided layers round, and so need lengths that leave the same remainder
_SHORTEST_SAMPLE = 5  # in steps. Operations on shorter axes have special forms
_FAR_STEPS = (13, 38, -13, -38)  # at which a formula from neighbouring lengths is tested
_MAX_STRETCHES = 16  # of lengths with other steps, on each side, that may join the range by giving the right values
_EXACT_BELOW = 1 << 15  # steps; to find the end of a longer range exactly is not worth twenty traces
_LIGHT = 1 << 25  # elements in the largest array of a graph that is run only to widen the range
_TOLERANCES = {2: 5e-2, 4: 1e-4, 8: 1e-9}  # by a float's bytes, as a share of the largest value


def _places(graph: Definition, dynamic_axes: Any) -> dict[str, list[tuple[int, int]]]:
    """For each name, the numbers of the inputs and the axes that have that length."""
    places: dict[str, list[tuple[int, int]]] = {}
    form = 'dynamic_axes must look like {"x": {0: "batch"}}'
    if not isinstance(dynamic_axes, Mapping) or not all(isinstance(x, Mapping) and x for x in dynamic_axes.values()):
        raise ExportError(form)
    for input_name, axes in dynamic_axes.items():
        if input_name not in graph.input_names:
            raise ExportError(f"dynamic_axes names {input_name!r}, and the inputs are {', '.join(graph.input_names)}")
        k = graph.input_names.index(input_name)
        shape = graph.function.specs[k].shape
        for axis, name in axes.items():
            if not (isinstance(axis, int) and isinstance(name, str) and name):
                raise ExportError(form)
            if not -len(shape) <= axis < len(shape) or not shape[axis]:
                raise ExportError(f"{input_name} has the shape {shape}, where axis {axis} is absent or empty")
            places.setdefault(name, []).append((k, axis % len(shape)))
    for name, own in places.items():
        if len({graph.function.specs[k].shape[axis] for k, axis in own}) > 1:
            raise ExportError(f"the axes that are named {name!r} have different lengths in the examples")
    return places


class _Tracing:
    """The function at any lengths."""

    def __init__(self, graph: Definition, source: Sequence[Any], places: dict[str, list[tuple[int, int]]]) -> None:
        self.function, self.places = source[0], places
        self.leaves, self.structure = trees.flatten_leaves(tuple(source[1:]))
        self.specs = graph.function.specs[: len(self.leaves)]
        self.example = tuple(self.specs[k].shape[axis] for (k, axis), *_ in places.values())
        self.failure = ""  # of the first trace that raised
        self.sample = cache(self._sample)

    def shapes(self, point: Point) -> list[list[int]]:
        shapes = [list(spec.shape) for spec in self.specs]
        for n, own in zip(point, self.places.values(), strict=True):
            for k, axis in own:
                shapes[k][axis] = n
        return shapes

    def graph(self, point: Point, choices: Choices | None = None) -> Graph:
        """With `choices`, what the function's Python learns about its lengths is recorded there."""
        examples = [
            ops.broadcast_to(ops.zeros((), spec.dtype), shape) if shape else leaf
            for leaf, spec, shape in zip(self.leaves, self.specs, self.shapes(point), strict=True)
        ]
        function = self.function
        if choices is not None:
            function = update_wrapper(partial(watched_call, choices, function), function, updated=())
        graph: Graph = trace(function, *self.structure.unflatten(examples))
        return graph

    def message(self, point: Point, choices: Choices | None = None) -> ModelProto:
        return message_of(self.graph(point, choices)._recorded())

    def _sample(self, point: Point) -> Sample | None:
        try:
            return sample_of(self.message(point, choices := Choices()), choices)
        except (Error, AssertionError, *REFUSALS) as error:
            self.failure = self.failure or f"; at {self.text(point)} it raises {error!r}"
            return None

    def family(self, lengths: Sequence[Length], point_of: Callable[[Point], Point]) -> Family | None:
        samples = []
        for point in grid(lengths):
            if (sample := self.sample(point_of(point))) is None:
                return None
            samples.append(sample)
        return Family(lengths, samples)

    def text(self, point: Point) -> str:
        return ", ".join(f"{name}={n}" for name, n in zip(self.places, point, strict=True))

    def arguments(self, point: Point) -> list[Any]:
        """Floats are random, since examples are often zeros. Integers may be indexes, so they repeat the example's."""
        rng, arguments = np.random.default_rng(0), []
        for leaf, spec, shape in zip(self.leaves, self.specs, self.shapes(point), strict=True):
            if dtypes.is_inexact(spec.dtype):
                arguments.append(rng.uniform(-1, 1, shape).astype(spec.dtype))
            else:
                example = np.array(trees.as_array(leaf, "trace").tolist(), spec.dtype).reshape(spec.shape)
                arguments.append(example[np.ix_(*(np.arange(n) % m for n, m in zip(shape, spec.shape, strict=True)))])
        return arguments

    def is_light(self, point: Point) -> bool:
        specs = self.graph(point)._recorded().function.specs if self.sample(point) else None
        return specs is not None and all(prod(spec.shape) <= _LIGHT for spec in specs)

    def agrees(self, model: Graph, point: Point) -> bool:
        """Whether a model has the function's values, at lengths where the function takes other steps to them."""
        arguments = self.arguments(point)
        try:
            wanted = trees.flatten_leaves(self.graph(point)(*self.structure.unflatten(arguments)))[0]
            found = trees.flatten_leaves(model(*map(_as_reals, arguments)))[0]
        except (Error, AssertionError, *REFUSALS):
            return False
        return all(map(_is_close, found, map(_as_reals, wanted)))


def _as_reals(x: Any) -> Any:
    return np.stack([x.real, x.imag], -1) if dtypes.is_complex(x.dtype) else x


def _is_close(found: Any, wanted: Any) -> bool:
    if found.shape != wanted.shape or not dtypes.is_floating(wanted.dtype):
        return bool(ops.array_equal(found, wanted))
    tolerance, wide = _TOLERANCES[wanted.dtype.itemsize], dtypes.compute_dtype(wanted.dtype)
    found, wanted = found.astype(wide), wanted.astype(wide)
    largest = float(ops.max(ops.where(ops.isfinite(wanted), abs(wanted), 0), initial=0))
    return bool(ops.allclose(found, wanted, rtol=0, atol=tolerance * largest, equal_nan=True))


def _moved(point: Point, k: int, n: int) -> Point:
    return (*point[:k], n, *point[k + 1 :])


def _starts(example: int, step: int) -> Iterator[int]:
    """Where samples may begin: near the example, but not at it, since its lengths are often special."""
    shortest = example + max(_SHORTEST_SAMPLE - example // step, 1) * step
    below = [example - k * step for k in (MAX_DEGREE + 2, 2 * MAX_DEGREE + 5)]
    yield from (n for n in below if n >= _SHORTEST_SAMPLE * step)
    yield from (shortest + k * step for k in (0, MAX_DEGREE + 2, 4 * MAX_DEGREE + 1))


def _check_uses(name: str, calls: Sequence[Choices]) -> None:
    """Name the line at fault, if the function's Python learns something different in each of these calls."""
    for line, value in calls[0].values if len(calls) > 1 else ():
        if not any((line, value) in x.values for x in calls[1:]):
            raise ExportError(
                f"the length {name!r} cannot vary: at {line} the function uses it in a way that a model cannot follow, "
                "such as in a key, a text, a Python loop or a call of NumPy. Take it from `shape`, and use it in "
                "arithmetic, comparisons and ndfuse's functions"
            )


def _sampled_length(tracing: _Tracing, point: Point, k: int, earlier: Sequence[Length]) -> Length:
    """Samples of one length, with the others as in `point`, from which formulas foretell further traces."""
    name, taken = list(tracing.places)[k], {n for x in earlier for (n,) in grid([x])}

    def holds(length: Length) -> bool:
        family = tracing.family([length], lambda own: _moved(point, k, *own))
        following = length.start + (length.degree + 1) * length.step
        if not family or not family.foretells((following,), tracing.sample(_moved(point, k, following))):
            return False
        far = [n for steps in _FAR_STEPS if (n := length.start + steps * length.step) >= _SHORTEST_SAMPLE * length.step]
        traced = {n: sample for n in far if (sample := tracing.sample(_moved(point, k, n)))}
        # Far on one side the function may rightly differ. A rounded length would be wrong on both.
        return not traced or any(family.foretells((n,), sample) for n, sample in traced.items())

    # A Python loop has more steps at each length. To try every sample of one would take minutes.
    shortest = max(point[k], _SHORTEST_SAMPLE)
    sizes = [len(x.constants) if (x := tracing.sample(_moved(point, k, shortest + n))) else 0 for n in range(1, 6)]
    for step in STEPS if sizes != sorted(set(sizes)) else ():
        for start in _starts(point[k], step):
            for length in (Length(name, start, step, degree) for degree in range(1, MAX_DEGREE + 1)):
                if taken.isdisjoint(n for (n,) in grid([length])) and holds(length):
                    return length
    _check_uses(name, [x.choices for n in range(6) if (x := tracing.sample(_moved(point, k, shortest + n)))])
    raise ExportError(
        f"the length {name!r} cannot vary: more changes with it than sizes that are sums and products of lengths, "
        f"as in a Python loop over that axis or a NumPy array of that length{tracing.failure}"
    )


def _furthest(holds: Callable[[int], bool], limit: int) -> int:
    """The greatest count up to the limit that holds, if those that hold come first. A huge one is a lower bound."""
    good, bad = 0, limit + 1
    while bad - good > 1 and (bad > limit or good < _EXACT_BELOW):
        trial = min(8 * good + 7, limit) if bad > limit else (good + bad) // 2
        # One length alone may be special, where it happens to equal another.
        good, bad = (trial, bad) if holds(trial) or (trial + 1 < bad and holds(trial + 1)) else (good, trial)
    return good


class _Proof(NamedTuple):
    """The formulas, from the samples that begin at `first`, and the model that has them and takes any lengths."""

    tracing: _Tracing
    family: Family
    model: Graph
    first: Point

    def foretells(self, point: Point) -> bool:
        return self.family.foretells(point, self.tracing.sample(point))

    def agrees(self, point: Point) -> bool:
        """Whether the model is right where our functions take other steps. The user's own Python must not."""
        sample = self.tracing.sample(point)
        if sample is None or not self.family.foretells_choices(point, sample):
            return False
        return self.tracing.is_light(point) and self.tracing.agrees(self.model, point)


def _ranges(proof: _Proof, k: int, length: Length) -> tuple[Length, Length]:
    """Where the function takes the same steps, and where the model is right, with the other lengths as at first."""
    tracing, first, step, longest = proof.tracing, proof.first, length.step, _longest(length)

    def sample(n: int) -> Sample | None:
        return tracing.sample(_moved(first, k, n))

    def agrees(n: int) -> bool:
        return proof.agrees(_moved(first, k, n))

    def end_of_stretch(start: int, stride: int) -> int:
        """How far from `start` the function takes the same steps, going up or down."""
        lowest = min(start, start + length.degree * stride)
        family = lowest > 0 and tracing.family([length._replace(start=lowest)], lambda own: _moved(first, k, *own))
        if not (family and family.is_whole):
            return start
        limit = (longest - start if stride > 0 else start - 1) // step
        count = _furthest(lambda n: family.foretells((start + n * stride,), sample(start + n * stride)), limit)
        return start + count * stride

    least = end_of_stretch(length.start + length.degree * step, -step)
    most = end_of_stretch(length.start, step)
    same = length._replace(least=least, most=most)
    # Other steps often give the same values: a sum over an axis of 1 is no step, nor is a slice of a whole table, and
    # a layer may choose its method by size.
    for _ in range(_MAX_STRETCHES):
        if least <= step or not agrees(least - step):
            break
        least -= step
        end = end_of_stretch(least, -step)
        if end < least and not agrees(end):
            break
        least = end
    for _ in range(_MAX_STRETCHES):
        if most + step > longest or not agrees(most + step):
            break
        most += step
        end = end_of_stretch(most, step)
        if end > most and not agrees(min(end, most + (most // step + 1) * step)):
            break
        most = end
    return same, length._replace(least=least, most=most)


def _limit_towards(proof: _Proof, lengths: Sequence[Length], corner: Point) -> Point | None:
    """The last point on the way to a corner of the ranges at which the model is right, or None if it is all the way.

    A slice such as `x.reshape(-1)[:5000]` has a limit on several lengths together, which each alone reaches late.
    """
    distances = [(end - x.start) // x.step for x, end in zip(lengths, corner, strict=True)]

    def point(count: int) -> Point:
        return tuple(x.start + max(-count, min(d, count)) * x.step for x, d in zip(lengths, distances, strict=True))

    if proof.foretells(corner):
        return None
    limit = max(map(abs, distances))
    good = _furthest(lambda count: proof.foretells(point(count)), limit)
    beyond = [point(min(count, limit)) for count in (good + 1, 2 * good + _SHORTEST_SAMPLE)]
    is_right = all(
        proof.foretells(x) or proof.family.refuses(x) or not proof.tracing.sample(x) or proof.agrees(x) for x in beyond
    )
    return None if is_right else point(good)


def _joint_ranges(proof: _Proof, lengths: Sequence[Length]) -> list[Length]:
    same, ranges = map(list, zip(*(_ranges(proof, k, x) for k, x in enumerate(lengths)), strict=True))
    for ends in product(("most", "least"), repeat=len(lengths)) if len(lengths) > 1 else ():
        corner = tuple(getattr(x, end) for x, end in zip(same, ends, strict=True))
        for k, n in enumerate(_limit_towards(proof, same, corner) or ()):
            if n != corner[k]:
                same[k], ranges[k] = same[k]._replace(**{ends[k]: n}), ranges[k]._replace(**{ends[k]: n})
    return ranges


def _longest(length: Length) -> int:
    return max(LONGEST, 2 * length.start)


def with_variable_lengths(graph: Definition, source: Sequence[Any], dynamic_axes: Any, path: Path) -> ModelProto:
    """`source` is the function that the graph was traced from, and its examples."""
    tracing, lengths = _Tracing(graph, source, _places(graph, dynamic_axes)), list[Length]()
    if message_of(graph) != tracing.message(tracing.example):
        raise ExportError("the function, or an array that it uses, has changed since it was traced; trace it again")
    first = tracing.example
    for k in range(len(first)):
        lengths.append(_sampled_length(tracing, first, k, lengths))
        first = _moved(first, k, lengths[k].start)
    family = tracing.family(lengths, lambda point: point)
    beyond = tuple(x.start + (x.degree + 1) * x.step for x in lengths)
    if not family or not family.foretells(beyond, tracing.sample(beyond)):
        raise ExportError(f"each of the lengths can vary, but not all together{tracing.failure}")
    places = {name: [(graph.input_names[k], axis) for k, axis in own] for name, own in tracing.places.items()}

    def general(lengths: Sequence[Length]) -> ModelProto:
        message = tracing.message(first, Choices())
        family.generalize(message, lengths, places)
        return message

    unbounded = ImportedGraph(*parsed(general([x._replace(most=_longest(x)) for x in lengths]), path))
    lengths = _joint_ranges(_Proof(tracing, family, unbounded, first), lengths)

    def is_taken(point: Point) -> bool:
        return all(x.takes(n) for x, n in zip(lengths, point, strict=True)) and not family.refuses(point)

    if not is_taken(tracing.example):
        raise ExportError(f"the function computes one thing at {tracing.text(tracing.example)}, and another near it")
    is_changed = message_of(graph) != tracing.message(tracing.example, Choices())
    if is_changed and not tracing.agrees(unbounded, tracing.example):
        raise ExportError("the function tells a variable length from an int, as `type(n) is int` does; use isinstance")
    equal = (max(first),) * len(first)
    for point in (tracing.example, tuple(x.least for x in lengths), equal):
        sample = tracing.sample(point) if is_taken(point) else None
        if sample and not (family.foretells(point, sample) or tracing.agrees(unbounded, point)):
            raise ExportError(f"the function computes one thing at {tracing.text(point)}, and another near it")
    return general(lengths)
