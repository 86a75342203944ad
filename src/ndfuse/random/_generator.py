"""`Generator` and `default_rng`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.placement import placed
from ndfuse._core.errors import DTypeError
from ndfuse._core.loading import LazyModule
from ndfuse.random._dispatch import call_numpy, follows_numpy
from ndfuse.random._distributions import Distributions
from ndfuse.random._integers import draw_integers
from ndfuse.random._source import mirrored
from ndfuse.random._stream import NAME, UNSEEDED, Stream

if TYPE_CHECKING:
    from ndfuse._numpy.elementwise import broadcasting
    from ndfuse.random import _arrangements as arrangements
    from ndfuse.random import _multivariate as multivariate
else:
    broadcasting = LazyModule("ndfuse._numpy.elementwise.broadcasting")
    arrangements = LazyModule("ndfuse.random._arrangements")
    multivariate = LazyModule("ndfuse.random._multivariate")


class Generator(Distributions):
    """NumPy's `Generator`, drawing inside the kernels that use its numbers. Make one with `default_rng`.

    Over one of NumPy's bit generators, such as `PCG64(1)`, it draws exactly NumPy's numbers, on the host.
    """

    def __init__(self, bit_generator: Any) -> None:
        if isinstance(bit_generator, Stream):
            self._start(bit_generator)
        elif isinstance(bit_generator, np.random.BitGenerator):
            self._start(Stream(np.random.SeedSequence(0)), np.random.Generator(bit_generator))
        else:
            raise DTypeError(f"Generator takes a bit generator, not {bit_generator!r}; default_rng takes a seed")

    def __repr__(self) -> str:
        return f"Generator({type(self._any_twin().bit_generator).__name__ if follows_numpy(self) else NAME})"

    def _new_twin(self) -> np.random.Generator:
        return np.random.Generator(self._stream.numpy_bits())

    @property
    def bit_generator(self) -> Any:
        """The stream in use, with its `state`, `seed_seq` and `spawn`."""
        return self._twin().bit_generator if follows_numpy(self) else self._stream

    # With these two, `numpy.random.default_rng` takes this object for a bit generator, and so does SciPy's `rng=`.

    @property
    def capsule(self) -> Any:
        """The C interface of NumPy's bit generator with the same seed."""
        return self._twin().bit_generator.capsule

    @property
    def lock(self) -> Any:
        """The lock that goes with `capsule`."""
        return self._twin().bit_generator.lock

    @property
    def state(self) -> Any:
        """The position in the stream, as a dictionary. Assigning it repeats the numbers that followed it."""
        return self.bit_generator.state

    @state.setter
    def state(self, state: Any) -> None:
        if not isinstance(state, dict):
            raise DTypeError(f"state: expected a dictionary, not {type(state).__name__}")
        if state.get("bit_generator") == NAME and follows_numpy(self):
            raise DTypeError(f"state: this generator draws NumPy's stream, so it cannot take the state of a {NAME}")
        call_numpy("state", setattr, self.bit_generator, "state", state)

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators, unrelated to this one and to each other."""
        parent = self.bit_generator if self._pinned else self._stream
        return [Generator(child) for child in call_numpy("spawn", parent.spawn, n_children)]

    @mirrored
    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """Integers from `low` up to `high`, which is included if `endpoint` is true. One bound alone is `high`."""
        return draw_integers(self, "integers", low, high, size, dtype, endpoint)

    @placed
    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        """Items of `a` along an axis, or of `range(a)`, with the chances `p`. A sample is always in random order."""
        return arrangements.choice(self, a, size, replace, p, axis, shuffle=shuffle)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put the slices along an axis of an array, or the items of a list, in random order, in place."""
        arrangements.shuffle(self, x, axis)

    @placed
    def permutation(self, x: Any, axis: int = 0) -> Any:
        """A shuffled copy of `x`, or of `arange(x)`."""
        return arrangements.permutation(self, x, axis)

    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        """`x` with each line along an axis shuffled separately, or with all its elements shuffled."""
        result = arrangements.permuted(self, x, axis)
        if out is None or isinstance(result, Array):
            return broadcasting.deliver(result, out, "permuted", "safe")
        call_numpy("permuted", np.copyto, out, result, "safe")
        return out

    @mirrored
    def multivariate_hypergeometric(
        self, colors: Any, nsample: int, size: Any = None, method: str = "marginals"
    ) -> Any:
        """How many items of each colour are among `nsample` that are taken without replacement."""
        return multivariate.multivariate_hypergeometric(self, colors, nsample, size, method)


def default_rng(seed: Any = None) -> Generator:
    """A generator from a seed: integers of any size, a `SeedSequence`, or None for fresh entropy.

    A `Generator` is returned as it is, and one of NumPy's generators or bit generators keeps its own stream.
    """
    if isinstance(seed, Generator):
        return seed
    if isinstance(seed, Distributions):
        seed = seed._twin() if seed._pinned else seed._stream
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        seed = np.random.default_rng(seed).bit_generator  # type: ignore[arg-type, unused-ignore]
    if isinstance(seed, Stream | np.random.BitGenerator):
        return Generator(seed)
    if isinstance(seed, np.random.SeedSequence):
        return Generator(Stream(seed))
    return Generator(
        Stream(call_numpy("default_rng", np.random.SeedSequence, seed), UNSEEDED if seed is None else None)
    )
