"""From sources to running code: what is loaded is kept, the rest comes from the disk, or else from the compiler."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ndfuse._backends.cpu.target import COMPILING, NativeSource
from ndfuse._core.loading import LazyModule
from ndfuse._core.settings import config
from ndfuse._core.system import delaying_fork, large_stacks
from ndfuse._runtime import profile

if TYPE_CHECKING:
    from ndfuse._backends.base import Backend, Source
    from ndfuse._runtime import disk_cache
else:
    disk_cache = LazyModule("ndfuse._runtime.disk_cache")

MAX_LOADED_KERNELS = 1024
# Each thread keeps some megabytes of LLVM's, and few plans have kernels enough for more.
MAX_COMPILING_THREADS = 8


def _share_out(work: Callable[[int], None], items: Sequence[int], threads: int) -> None:
    """Call `work` for each item, in this thread and some others. What fails in another is tried again here."""
    waiting, failed = deque(items), list[int]()

    def take() -> Iterator[int]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def help_out() -> None:
        with delaying_fork():
            for item in take():
                try:
                    work(item)
                except BaseException:
                    failed.append(item)

    helpers = []
    try:
        # A pool from `concurrent.futures` would refuse all work once the main thread has ended.
        with suppress(RuntimeError):  # no more threads can be started
            for _ in range(0 if sys.is_finalizing() else min(threads, len(items)) - 1):
                with large_stacks():
                    (helper := threading.Thread(target=help_out, name="ndfuse compiler", daemon=False)).start()
                helpers.append(helper)
        for item in take():
            work(item)
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    for item in failed:
        work(item)


class Compiled:
    """In place of a source: machine code that has been read from its entry on disk, and how to `load` it."""

    def __init__(self, name: str, load: Callable[[], Any]) -> None:
        self.name, self.load = name, load

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Compiled) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)


def loaded(identity: str, sources: Sequence[Source], *, counted: bool = False) -> list[Any]:
    """The running code of each source. The profile hears of those that are compiled, if they are `counted`."""
    return [code for _, code in _named_and_loaded(identity, sources, counted)]


def _named_and_loaded(identity: str, sources: Sequence[Source], counted: bool) -> list[tuple[str, Any]]:
    def build(k: int) -> None:
        binaries[k] = sources[k].binary(texts[k])
        disk_cache.write(names[k], binaries[k])

    with COMPILING:
        start = perf_counter()
        texts = [source.text() for source in sources]
        names = [disk_cache.entry_name(identity, text) for text in texts]
        binaries: list[Any] = list(map(disk_cache.read, names))
        # Sources may differ and yet have one text. The longest go first, so that the threads end together.
        missing = {name: k for k, name in enumerate(names) if binaries[k] is None}
        is_shared = isinstance(sources[0], NativeSource) or getattr(sources[0], "compiles_on_any_thread", False)
        threads = min(config.num_threads, MAX_COMPILING_THREADS) if is_shared else 1
        _share_out(build, sorted(missing.values(), key=lambda k: -len(texts[k])), threads)
        for _ in missing if counted else ():
            profile.record_compile((perf_counter() - start) / len(missing))
        return [(names[k], source.load(binaries[missing.get(names[k], k)])) for k, source in enumerate(sources)]


class KernelCache:
    """The code of the kernels that were asked for last."""

    def __init__(self) -> None:
        # A kernel's list is empty until its code is loaded.
        self._holder = lru_cache(MAX_LOADED_KERNELS)(lambda backend, source: list[Any]())
        self.cache_clear = self._holder.cache_clear

    def __call__(self, backend: Backend, source: Source) -> Any:
        return self.together(backend, [source])[source]

    def together(self, backend: Backend, sources: Sequence[Source | Compiled]) -> dict[Any, Any]:
        """The code of each source. Those that need it are compiled side by side."""
        return {source: code for source, (_, code) in self.with_names(backend, sources).items()}

    def with_names(self, backend: Backend, sources: Sequence[Source | Compiled]) -> dict[Any, tuple[str, Any]]:
        """The same, each after the name of its entry on disk."""
        holders = {source: self._holder(backend, source) for source in sources}
        missing = [source for source, holder in holders.items() if not holder]
        if uncompiled := [source for source in missing if not isinstance(source, Compiled)]:
            for source, found in zip(uncompiled, _named_and_loaded(backend.identity, uncompiled, True), strict=True):
                holders[source].append(found)
        for stored in (source for source in missing if isinstance(source, Compiled)):
            with COMPILING:
                holders[stored].append((stored.name, stored.load()))
        return {source: holder[0] for source, holder in holders.items()}


kernel_code = KernelCache()
