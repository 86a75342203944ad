"""`RandomState`, whose methods are also the module's functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ndfuse._array.placement import placed
from ndfuse._core.errors import ArgumentError, ShapeError
from ndfuse._core.loading import LazyModule
from ndfuse._core.settings import config
from ndfuse.random import _formulas as formulas
from ndfuse.random._dispatch import call_numpy, follows_numpy, sample, to_numpy
from ndfuse.random._distributions import Distributions
from ndfuse.random._integers import draw_integers
from ndfuse.random._source import mirrored
from ndfuse.random._stream import NAME, UNSEEDED, Stream

if TYPE_CHECKING:
    from ndfuse.random import _arrangements as arrangements
else:
    arrangements = LazyModule("ndfuse.random._arrangements")

# As in NumPy, `seed(1)` and `default_rng(1)` are unrelated. No spawned child has this key.
_SPAWN_KEY = (2**32 - 1,)


class RandomState(Distributions):
    """NumPy's legacy interface, over the same kind of stream as `Generator`."""

    _UNIFORM = formulas.legacy_uniform

    def __init__(self, seed: Any = None) -> None:
        if isinstance(seed, Stream):
            self._start(seed)
        elif isinstance(seed, np.random.BitGenerator):
            self._start(Stream(np.random.SeedSequence(0)), np.random.RandomState(seed))
        else:
            sequence = call_numpy("seed", np.random.SeedSequence, seed, spawn_key=_SPAWN_KEY)
            self._start(Stream(sequence, UNSEEDED if seed is None else None))
        self._has_seed = seed is not None

    def __repr__(self) -> str:
        name = self._any_twin().get_state(legacy=False)["bit_generator"] if follows_numpy(self) else NAME
        return f"RandomState({name})"

    def _new_twin(self) -> Any:
        return call_numpy("seed", np.random.RandomState, self._stream.seed_seq.entropy if self._has_seed else None)

    def seed(self, seed: Any = None) -> None:
        """Start again from a seed: integers of any size, or None for fresh entropy."""
        RandomState.__init__(self, seed)

    def get_state(self, legacy: bool = True) -> Any:
        """The position in the stream, for `set_state`: a tuple, or a dictionary if `legacy` is false."""
        if follows_numpy(self):
            state = self._twin().get_state(legacy=False)
            return self._twin().get_state() if legacy and state["bit_generator"] == "MT19937" else state
        state = self._stream.state
        return (
            (NAME, np.array([state["state"][k] for k in ("key", "counter")], np.uint64), 0, 0, 0.0) if legacy else state
        )

    def set_state(self, state: Any) -> None:
        """Go back to a position from `get_state`. After one of NumPy's states, the numbers are NumPy's."""
        name = state.get("bit_generator") if isinstance(state, dict) else call_numpy("set_state", lambda: state[0])
        if name != NAME:
            call_numpy("set_state", self._twin().set_state, state)
            self._pinned = self._pinned or config.random != "numpy"
            return
        if config.random == "numpy":
            raise ArgumentError(f"set_state: config.random is 'numpy', which cannot continue a {NAME} stream")
        if not isinstance(state, dict):
            state = {"bit_generator": NAME, "state": dict(zip(("key", "counter"), state[1], strict=False))}
        self._stream.state, self._pinned = state, False

    def random_sample(self, size: Any = None) -> Any:
        """Floats in [0, 1)."""
        return sample(self, formulas.random, size)

    def rand(self, *shape: int) -> Any:
        """Floats in [0, 1), with the dimensions as separate arguments."""
        return sample(self, formulas.random, shape or None)

    def randn(self, *shape: int) -> Any:
        """Standard normal variates, with the dimensions as separate arguments."""
        return sample(self, formulas.standard_normal, shape or None)

    @mirrored
    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        """Integers from `low` up to, and not including, `high`. One bound alone is `high`."""
        return draw_integers(self, "randint", low, high, size, dtype, False)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """`randint`, which includes `high` if `endpoint` is true."""
        if not follows_numpy(self):
            return draw_integers(self, "integers", low, high, size, dtype, endpoint)
        low, high = (0, low) if high is None else (low, high)
        return self.randint(low, np.asarray(high).astype(object) + 1 if endpoint else high, size, dtype)

    def random_integers(self, low: Any, high: Any = None, size: Any = None) -> Any:
        """Integers from `low` to `high`, or from 1 to `low`, with both ends included."""
        low, high = (1, low) if high is None else (low, high)
        return self.randint(low, int(high) + 1, size, np.int64)

    @mirrored
    def tomaxint(self, size: Any = None) -> Any:
        """Integers from 0 to the largest int64."""
        return draw_integers(self, "tomaxint", 0, 2**63, size, int, False)

    @placed
    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """Items of a 1-d `a`, or of `range(a)`, with the chances `p`."""
        a = a if type(a) is int else arrangements.as_population(a, "choice")
        if type(a) is not int and a.ndim > 1:
            raise ShapeError(f"choice: a must be 1-d, but has shape {a.shape}")
        return arrangements.choice(self, a, size, replace, p, 0)

    def shuffle(self, x: Any) -> None:
        """Put the rows of an array, or the items of a list, in random order, in place."""
        arrangements.shuffle(self, x, 0)

    @placed
    def permutation(self, x: Any) -> Any:
        """A copy of `x` with its rows shuffled, or a shuffled `arange(x)`."""
        return arrangements.permutation(self, x, 0)


class GlobalRandomState(RandomState):
    """The one behind the module's functions. Its twin is NumPy's own global generator, which SciPy draws from too."""

    def _new_twin(self) -> Any:
        return np.random.mtrand._rand

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is an ordinary `RandomState`, with a twin of its own at the same position."""
        return RandomState, (), {**self.__getstate__(), "_twin_made": self._any_twin()}

    def seed(self, seed: Any = None) -> None:
        """Start the module's functions again from a seed, and NumPy's, which SciPy and scikit-learn draw from."""
        super().seed(seed)
        try:
            np.random.seed(to_numpy(seed))
        except (TypeError, ValueError):  # NumPy's seeds are 32-bit words
            np.random.seed(np.random.SeedSequence(self._stream.seed_seq.entropy).generate_state(4))
