"""Schedules for turns that may write the same element. Each gives exactly what running them in order would."""

from __future__ import annotations

from dataclasses import dataclass

from ndfuse._backends.gpu.c import Variable
from ndfuse._backends.gpu.emit import Body, Emitter, Scope
from ndfuse._backends.storage import from_memory, to_memory
from ndfuse._compiler.ir import looked_up
from ndfuse._core import dtypes
from ndfuse._core.dtypes import INT32
from ndfuse._ir.builder import Value

END = 2**31 - 1  # of a list; it sorts after every turn

# A merge sort of a linked list. Run k is empty or has 2^k turns, like the digits of a counter.
_SORTING = f"""
INLINE i32 merged(GLOBAL i32* next, i32 a, i32 b) {{
  i32 head = a < b ? a : b, tail = {END};
  while (a != {END} && b != {END}) {{
    i32 least = a < b ? a : b;
    if (a < b) a = next[a]; else b = next[b];
    if (tail != {END}) next[tail] = least;
    tail = least;
  }}
  if (tail != {END}) next[tail] = a < b ? a : b;
  return head;
}}
OUTLINED i32 NAME(GLOBAL i32* next, i32 head, i32 limit) {{
  for (i32 turn = head; turn != {END}; turn = next[turn])
    if (limit-- == 0) return -1;
  i32 runs[32], levels = 0;
  while (head != {END}) {{
    i32 run = head, k = 0;
    head = next[run];
    next[run] = {END};
    for (; k < levels && runs[k] != {END}; k++) {{
      run = merged(next, runs[k], run);
      runs[k] = {END};
    }}
    runs[k] = run;
    if (k == levels) levels++;
  }}
  for (i32 k = 0; k < levels; k++) head = merged(next, runs[k], head);
  return head;
}}"""


def _target(emitter: Emitter, scope: Scope) -> Value:
    (store,) = emitter.kernel.stores
    emitter.compute(looked_up(store.at), scope)
    return emitter.index(store.at, scope)


def _turn(emitter: Emitter, scope: Scope) -> Value:
    turn = emitter.f.integer(0)
    for loop in emitter.kernel.loops:
        turn = turn * emitter.stop(loop, scope) + scope.atoms[loop.axis]
    return emitter.f.cast(turn, INT32)


@dataclass(frozen=True)
class AtomicSum:
    """Integers wrap, so their sum is the same in any order."""

    entries = ("add",)

    def write(self, entry: str, emitter: Emitter) -> None:
        f, (store,) = emitter.f, emitter.kernel.stores

        def add(scope: Scope) -> None:
            x = f.cast(scope.values[store.value], dtypes.unsigned_dtype(emitter.ops[store.value].dtype))
            kind, address = f.type(x.dtype), f.buffer(store.buffer).address(_target(emitter, scope))
            f.line(f"ATOMIC_ADD_{kind}((GLOBAL {kind}*){address}, {x.code});")

        emitter.over_grid(emitter.kernel.loops, Body(emitter.storing.roots, add))


@dataclass(frozen=True)
class LastWriter:
    """The latest turn that aims at an element claims it, in scratch memory that has a place for each element."""

    entries = ("clear", "claim", "assign")

    def write(self, entry: str, emitter: Emitter) -> None:
        f, claims = emitter.f, emitter.f.scratch(0)

        def run(scope: Scope) -> None:
            target, turn = _target(emitter, scope), _turn(emitter, scope)
            if entry == "clear":
                claims[target] = f.constant(0, INT32)
            elif entry == "claim":
                f.line(f"ATOMIC_MAX({claims.address(target)}, {turn.code});")
            else:
                with f.when(claims[target] == turn):
                    emitter.serially((), emitter.storing, scope.inner())

        emitter.over_grid(emitter.kernel.loops, Body([], run))


@dataclass(frozen=True)
class OrderedFold:
    """The turns that aim at an element link themselves into a list, which one of them sorts and folds in order.

    The scratch memory has a head for each element and a link for each turn. The setting is the longest list that is
    sorted. For a longer one it is quicker to look through all the turns, and only a few lists can be that long.
    """

    entries = ("clear", "chain", "fold")

    def write(self, entry: str, emitter: Emitter) -> None:
        f, heads, links = emitter.f, emitter.f.scratch(0), emitter.f.scratch(1)

        def run(scope: Scope) -> None:
            target, turn = _target(emitter, scope), _turn(emitter, scope)
            if entry == "clear":
                heads[target] = f.constant(END, INT32)
            elif entry == "chain":
                links[turn] = f.value(INT32, f"ATOMIC_EXCHANGE({heads.address(target)}, {turn.code})")
            else:
                with f.when(heads[target] == turn):
                    self._fold(emitter, target, turn)

        emitter.over_grid(emitter.kernel.loops, Body([], run))

    @staticmethod
    def _fold(emitter: Emitter, target: Value, head: Value) -> None:
        f, loops, (store,) = emitter.f, emitter.kernel.loops, emitter.kernel.stores
        links, result, dtype = f.scratch(1), f.buffer(store.buffer), emitter.ops[store.value].dtype
        sort = f.unit.declared(_SORTING, "sorted", lambda name: _SORTING.replace("NAME", name))
        first = f.value(INT32, f"{sort}({links.name}, {head.code}, {emitter.settings[0].code})")
        count, is_long = emitter.turns(loops, Scope()), first < 0
        turn, total = Variable(f, f.max(first, 0)), Variable(f, from_memory(f, result[target], dtype))
        with f.repeat(lambda: f.cast(turn.get(), count.dtype) < count):
            scope = emitter.at_turn(loops, f.cast(turn.get(), count.dtype), Scope())
            with f.when(_target(emitter, scope) == target):
                emitter.compute([store.value], scope)
                total.set(emitter.combined(store.combiner, dtype, total.get(), scope.values[store.value]))
            with f.when(is_long):
                turn.set(turn.get() + 1)
            with f.block("else"):
                turn.set(links[turn.get()])
        result[target] = to_memory(f, total.get(), dtype)
