"""Collectives inside `nf.compile`: once for each call, in the order of the source, whatever each rank's traces do.

A collective ends a segment, as a decision does, so it runs on every replay, after the checks that precede it, even
if its result is unused. But a trace is only a rehearsal, and a replay may stop at a later guard, so a call may start
again on this rank alone. So each collective takes a ticket, which those give back as they do random numbers. Whoever
takes that ticket next gets the outcome of the first time, and sends nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import numpy as np

from ndfuse._array.array import Array
from ndfuse._array.bridge import base_node, from_host, peek, to_node
from ndfuse._array.demands import evaluate_arrays
from ndfuse._core.dtypes import HostArray
from ndfuse._core.errors import TraceError
from ndfuse._core.mode import current_mode
from ndfuse._core.system import RLock
from ndfuse._ir.bind import constant
from ndfuse._transforms.compile.callback import callback
from ndfuse._transforms.compile.decisions import Search
from ndfuse._transforms.compile.recording import Recording
from ndfuse.distributed._exchanges import Exchange
from ndfuse.distributed._job import MismatchError


class Journal:
    """The outcomes of the collectives of the latest compiled call. To a trace, it is a random stream of tickets."""

    def __init__(self) -> None:
        self._lock = RLock()  # a collective is several messages, which another thread's must not come between
        self._next = 0
        self._outcomes: dict[int, list[HostArray] | str] = {}  # the results, or what was wrong

    def take(self, count: int) -> tuple[int, int]:
        self._next += count
        return 0, self._next - count

    def give_back(self, first: int, count: int) -> None:
        self._next = first

    def run(self, exchange: Exchange, is_first: bool, ticket: Any, *operands: Any) -> list[HostArray]:
        """The results, which must not be written. Nothing goes back to before a call's first collective."""
        ticket = int(ticket)
        with self._lock:
            if is_first:
                self._outcomes = {k: outcome for k, outcome in self._outcomes.items() if k >= ticket}
            if ticket not in self._outcomes:
                try:
                    self._outcomes[ticket] = exchange.run([np.asarray(x) for x in operands])
                except MismatchError as error:
                    self._outcomes[ticket] = str(error)
            outcome = self._outcomes[ticket]
        if isinstance(outcome, str):
            raise MismatchError(outcome)
        return outcome

    def run_for_good(self, exchange: Exchange, operands: Sequence[Any]) -> list[HostArray]:
        """A collective outside any trace, which nothing will repeat."""
        with self._lock:
            _, ticket = self.take(1)
            try:
                return self.run(exchange, True, ticket, *operands)
            finally:
                self._outcomes.pop(ticket, None)


JOURNAL = Journal()


def exchanged(exchange: Exchange, operands: Sequence[Array]) -> list[Array]:
    """Run a collective now, and let the compiled function that is being traced repeat it."""
    if any(frame.f_code is callback.__code__ for frame, _ in walk_stack(currentframe())):
        raise TraceError(
            f"{exchange.call}: a replay runs an nf.callback at its end, so a collective in one would change places "
            "with the others; call it outside, and pass its result to the callback"
        )
    evaluate_arrays(operands)
    hosts = [peek(x) for x in operands]
    trace = next((x for x in current_mode().recorders if isinstance(x, Recording)), None)
    if trace is None:
        return list(map(from_host, JOURNAL.run_for_good(exchange, hosts)))
    run = partial(JOURNAL.run, exchange, all(stream is not JOURNAL for stream, _, _ in trace.taken))
    key, ticket = (constant(np.uint64(number)) for number in JOURNAL.take(1))
    trace.sampled(lambda: JOURNAL)
    trace.drew(JOURNAL, 1, (key, ticket))
    try:
        results = [from_host(x.copy()) for x in run(*ticket.params, *hosts)]
    except MismatchError:
        trace.failed()
        raise
    needs = tuple(map(trace.variable, (ticket, *map(to_node, operands))))
    made = tuple(trace.new_variable(base_node(x)) for x in results)
    # `searched` would do, but for `strict`, which forbids only cuts whose answers can change.
    trace.decide(Search(needs, exchange.call, run, made), tuple((x.shape, x.dtype) for x in results))
    return results
