"""The CPU's plans on disk, so that a program which has run before is not planned again, nor the compiler imported.

An entry has a plan without its kernels, and launches that name their machine code by its own entries.
"""

from __future__ import annotations

import pickle
import sys
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndfuse._backends.cpu.target import link
from ndfuse._compiler.tasks import Plan
from ndfuse._core.dtypes import CANONICAL
from ndfuse._core.settings import config
from ndfuse._ir.primitive import Primitive, Spec
from ndfuse._ir.program import Program
from ndfuse._runtime import disk_cache
from ndfuse._runtime.backends import HOST, kernel_code
from ndfuse._runtime.kernel_cache import Compiled

_SHOWN_EXACTLY = (int, float, complex, str, type(None), np.dtype, np.generic, Primitive)


class StoredLaunch(NamedTuple):
    """What the executor reads of a launch. On disk, each of its sources is an entry's name and a symbol."""

    source: Any
    parts: tuple[tuple[int, Any], ...]
    buffers: tuple[int, ...]
    scalars: tuple[int, ...]
    scalar_kinds: list[str]
    work: int
    grid: array[int]

    def with_sources(self, sources: dict[Any, Any]) -> StoredLaunch:
        return self._replace(source=sources[self.source], parts=tuple((k, sources[x]) for k, x in self.parts))


def _is_shown_exactly(x: Any) -> bool:
    return all(map(_is_shown_exactly, x)) if isinstance(x, tuple) else isinstance(x, _SHOWN_EXACTLY)


def entry_name(program: Program) -> str | None:
    """It stands for all that planning reads. A program has none if no text can stand for one of its parameters."""
    if not _is_shown_exactly(tuple([x.params for x in program])):
        return None
    lines = [(x.primitive.name, x.inputs, x.params, x.shape, x.dtype.char, x.demand) for x in program]
    machine = HOST.identity, HOST.total_memory, config.num_threads, sys.version, np.__version__
    with np.printoptions(legacy=False, formatter=None):  # some others round NumPy's scalars
        return disk_cache.plan_name(repr((machine, lines)))


def write(name: str, plan: Plan, launches: Sequence[Any]) -> None:
    """The code of the launches must have been loaded. With none, the plan can be read but not run."""
    stored = [x and StoredLaunch(*[getattr(x, field) for field in StoredLaunch._fields]) for x in launches]
    sources = [source for x in stored if x for source in (x.source, *(part for _, part in x.parts))]
    names = {source: (name, code.symbol) for source, (name, code) in kernel_code.with_names(HOST, sources).items()}
    entry = plan.without_kernels(), [x and x.with_sources(names) for x in stored], set(names.values())
    disk_cache.write(name, pickle.dumps(entry))


def read(name: str) -> tuple[Plan, list[Any]] | None:
    """None unless the plan and all its code are there."""
    if (entry := disk_cache.read(name)) is None:
        return None
    plan, launches, names = pickle.loads(entry)
    sources = {}
    for code_name, symbol in names:
        if (binary := disk_cache.read(code_name)) is None:
            return None
        sources[code_name, symbol] = Compiled(code_name, partial(link, binary, symbol))
    specs = [Spec(shape, CANONICAL[dtype]) for shape, dtype in plan.specs]
    return plan._replace(specs=specs), [x and x.with_sources(sources) for x in launches]
