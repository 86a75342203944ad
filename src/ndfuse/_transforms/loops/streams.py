"""The random generators of one native run, from which it takes words in blocks.

When the run ends, each generator is left where Python would have left it: the words that were not used go back, and so
do those of a statement that Python is to run again. If another thread has drawn meanwhile, they are dropped instead.
"""

from __future__ import annotations

import ctypes
import random
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ndfuse._core.system import fork_safe_lock
from ndfuse._transforms.compile.purity import is_ours
from ndfuse._transforms.loops.memory import address_of

# A stream's words. The first four are its position: the number of the next word, a word's unused half with a flag above
# it, and a normal variate that was made ahead. A copy of them from the start of the statement follows.
NEXT, HALF, HAS_SPARE, SPARE, SAVED = range(5)
END, BASE, KEY, FAILURES, CONTEXT, _WORDS = range(2 * SAVED, 2 * SAVED + 6)
HAS_HALF = 1 << 32
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 1 << 13

_WIDTHS = {np.random.MT19937: 32} | dict.fromkeys(
    (np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64), 64
)
_TWISTER_BYTES = 4 * (624 + 1)  # its words, and its place among them
_NORMALS = ("normal", "randn", "standard_normal")
_REWINDING = fork_safe_lock()


class Family(NamedTuple):
    """How a generator makes variates, the bits in each of its words, and whether its arrays are ours."""

    algorithms: str  # "ndfuse", "numpy", "legacy" or "python"
    width: int
    is_ours: bool = False


def _source_of(generator: Any) -> Any:
    """One of ours draws from its stream, or else from a generator of NumPy's."""
    return (generator._stream_in_use() or generator._any_twin()) if _is_our_generator(generator) else generator


def _is_our_generator(x: Any) -> bool:
    return hasattr(type(x), "_stream_in_use") and is_ours(x)


def _bits_of(source: Any) -> Any:
    return getattr(source, "_bit_generator", source)


def family_of(generator: Any) -> Family | None:
    """None for anything else, a subclass included."""
    source, is_own = _source_of(generator), _is_our_generator(generator)
    if type(source) in (np.random.Generator, np.random.RandomState):
        width = _WIDTHS.get(type(_bits_of(source)))
        return (width and Family("numpy" if type(source) is np.random.Generator else "legacy", width, is_own)) or None
    return Family("ndfuse", 64, True) if is_own else Family("python", 32) if type(source) is random.Random else None


def method_of(x: Any) -> tuple[Family, str] | None:
    """What a generator's bound method is."""
    if type(x) not in (type(random.random), type(random.uniform)) or not (family := family_of(x.__self__)):
        return None
    return (family, x.__name__) if getattr(x.__self__, x.__name__, None) == x else None


class _Stream:
    def __init__(self, source: Any) -> None:
        self.source, self.words, self._size = source, (ctypes.c_uint64 * _WORDS)(), _FIRST_BLOCK // 2

    def _block_size(self) -> int:
        self._size = min(2 * self._size, _LARGEST_BLOCK)
        return self._size


class _Counted(_Stream):
    """Ours. Native code computes word `n` itself, from the key and the counter `BASE + n`."""

    _first = 0  # of the words that follow each other up to `END`

    def refill(self, count: int) -> None:
        words, count = self.words, max(count, self._block_size())
        self._give_back(words[NEXT])
        words[KEY], counter = self.source.take(count)
        if (base := (counter - words[NEXT]) % 2**64) != words[BASE]:
            self._first = words[NEXT]
        words[BASE], words[END] = base, words[NEXT] + count

    def _give_back(self, start: int) -> None:
        if start < self.words[END]:
            self.source.give_back((self.words[BASE] + start) % 2**64, self.words[END] - start)

    def finish(self, position: Sequence[int]) -> None:
        self._give_back(max(position[NEXT], self._first))


class _Blocks(_Stream):
    """Word `n` lies at `BASE + 8 * n`. `_marks` has the state before each block that may be needed again."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self._marks = [(0, self._state())]

    def refill(self, count: int) -> None:
        words, count = self.words, self._block_size()
        needed = max((k for k, (first, _) in enumerate(self._marks) if first <= words[SAVED + NEXT]), default=0)
        self._marks = [*self._marks[needed:], (words[NEXT], self._state())] if words[NEXT] else self._marks
        self._block = self._take(count)
        words[BASE], words[END] = (address_of(self._block) - 8 * words[NEXT]) % 2**64, words[NEXT] + count

    def finish(self, position: Sequence[int]) -> None:
        first, state = next(mark for mark in reversed(self._marks) if mark[0] <= position[NEXT])
        with _REWINDING:
            self._restore(state, position[NEXT] - first, self.words[END] - position[NEXT], position)

    def _state(self) -> Any:
        raise NotImplementedError

    def _take(self, count: int) -> Any:
        raise NotImplementedError

    def _restore(self, state: Any, used: int, unused: int, position: Sequence[int]) -> None:
        """Go to `used` words after a state. If the generator is not `unused` words past that, others have drawn."""
        raise NotImplementedError


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is dict:
        return a.keys() == b.keys() and all(_is_same(a[key], b[key]) for key in a)
    return bool(a.tobytes() == b.tobytes() if type(a) is np.ndarray else a == b)


# A generator of each class in which a state is moved on, so that no other thread can draw from it on the way.
_scratch: Callable[[Any], Any] = cache(lambda kind: kind(0))


class _PythonBlocks(_Blocks):
    def _state(self) -> Any:
        return self.source.getstate()

    def _take(self, count: int) -> Any:
        words = self.source.getrandbits(32 * count).to_bytes(4 * count, "little")
        return np.frombuffer(words, "<u4").astype(np.uint64)

    def _restore(self, state: Any, used: int, unused: int, position: Sequence[int]) -> None:
        scratch = _scratch(random.Random)
        scratch.setstate(state)
        scratch.getrandbits(32 * used)
        state = scratch.getstate()
        scratch.getrandbits(32 * unused)
        if scratch.getstate() == self._state():
            self.source.setstate(state)


def _state_of(bits: Any) -> Any:
    """A Mersenne Twister's `state` copies 624 words one by one, which takes as long as thousands of native draws."""
    if type(bits) is np.random.MT19937:
        return ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    return bits.state


def _set_state(bits: Any, state: Any) -> None:
    if type(state) is bytes:
        ctypes.memmove(bits.ctypes.state_address, state, _TWISTER_BYTES)
    else:
        bits.state = state


class _NumpyBlocks(_Blocks):
    """The half word and the variate that the generator has in hand are the run's, so no other thread gets them too."""

    def __init__(self, source: Any, *, draws_normals: bool) -> None:
        self.source, self._bits = source, _bits_of(source)
        uses_spare = draws_normals and type(source) is np.random.RandomState
        with self._bits.lock:
            spare = self._exchange_spare(0, 0.0) if uses_spare else (0, 0.0)
            state = self._state()
            has_half, half = (state["has_uint32"], state["uinteger"]) if type(state) is dict else (0, 0)
            if has_half:
                self._bits.state = state | {"has_uint32": 0}
        super().__init__(source)
        self.words[HALF], self.words[HAS_SPARE] = half + HAS_HALF * has_half, spare[0]
        self.words[SPARE] = int(np.float64(spare[1]).view(np.uint64))

    def _exchange_spare(self, has_spare: int, spare: float) -> tuple[int, float]:
        state = self.source.get_state(legacy=False)
        if has_spare or state["has_gauss"]:
            self.source.set_state(state | {"has_gauss": has_spare, "gauss": spare})
        return state["has_gauss"], state["gauss"]

    def _state(self) -> Any:
        return _state_of(self._bits)

    def _take(self, count: int) -> Any:
        return self._bits.random_raw(count)

    def _restore(self, state: Any, used: int, unused: int, position: Sequence[int]) -> None:
        _set_state(scratch := _scratch(type(self._bits)), state)
        scratch.random_raw(used, output=False)
        if type(state := _state_of(scratch)) is dict:
            state["has_uint32"], state["uinteger"] = divmod(position[HALF], HAS_HALF)
        scratch.random_raw(unused, output=False)
        with self._bits.lock:
            if _is_same(_state_of(scratch), self._state()):
                _set_state(self._bits, state)
                if position[HAS_SPARE]:
                    self._exchange_spare(1, float(np.uint64(position[SPARE]).view(np.float64)))


def _stream_for(source: Any, methods: Sequence[Any]) -> _Counted | _Blocks:
    if type(source) is random.Random:
        return _PythonBlocks(source)
    if is_ours(source):
        return _Counted(source)
    return _NumpyBlocks(source, draws_normals=any(method.__name__ in _NORMALS for method in methods))


def are_apart(methods: Sequence[Any]) -> bool:
    """Whether no two generators share one bit generator, whose words they would take in turns."""
    sources = [_source_of(method.__self__) for method in methods]
    return len(set(map(id, sources))) == len({id(_bits_of(x)) for x in sources})


class Streams:
    """`table` has the address of a stream's words for each of some generators' methods."""

    def __init__(self, methods: Sequence[Any], context: int) -> None:
        by_source: dict[int, _Counted | _Blocks] = {}
        self.table = (ctypes.c_size_t * len(methods))()
        for k, source in enumerate(_source_of(method.__self__) for method in methods):
            if id(source) not in by_source:
                by_source[id(source)] = _stream_for(source, methods)
            by_source[id(source)].words[CONTEXT] = context
            self.table[k] = ctypes.addressof(by_source[id(source)].words)
        self._streams = {ctypes.addressof(x.words): x for x in by_source.values()}

    def refill(self, address: int, count: int) -> None:
        """Make words ready. One of our streams has at least `count` in a row afterwards."""
        self._streams[address].refill(count)

    def finish(self, *, is_repeated: bool) -> None:
        """`is_repeated` if Python is to run a statement again that draws."""
        for stream in self._streams.values():
            stream.finish(stream.words[SAVED : 2 * SAVED] if is_repeated else stream.words[:SAVED])
