"""How a transform follows its values into other threads, which have modes of their own.

A thread that meets such a value joins the transform's recorder, and stays until its first operation after the
transform has ended. No call on the values runs at once, so every use of one passes through `join`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident

from ndfuse._core.mode import Mode, current_mode, set_mode
from ndfuse._ir.node import Node
from ndfuse._ir.recorder import Equation, Recorder

# The recorders that may be joined, each with the modes of the threads that did.
JOINABLE: dict[Recorder, list[Mode]] = {}


class _Visit(Recorder):
    """Takes a thread back to the mode that it had, which only the thread itself can do."""

    def __init__(self, home: Mode, hosts: Sequence[Recorder]) -> None:
        super().__init__()
        self.is_dynamic = True
        self._home, self._hosts, thread = home, {x.start for x in hosts}, get_ident()
        # The thread's own transforms stay innermost, since a custom rule applies to the innermost tape.
        recorders = sorted((*hosts, *home.recorders), key=lambda x: (x.thread == thread, x.start))
        self.start, self.thread = -1, 0
        self.mode = home.recording_all(recorders=(self, *recorders), joined=home.joined | self._hosts)

    def record(self, equation: Equation) -> None:
        if current_mode() is self.mode and self._hosts.isdisjoint(x.start for x in tuple(JOINABLE)):
            set_mode(self._home)


@contextmanager
def joinable(recorder: Recorder) -> Iterator[None]:
    JOINABLE[recorder] = []
    try:
        yield
    finally:
        for mode in JOINABLE.pop(recorder):  # or an idle thread would keep the recorder's values alive
            mode.recorders = tuple(x for x in mode.recorders if x is not recorder)


def is_followed(node: Node) -> bool:
    return any(recorder.follows(node) for recorder in tuple(JOINABLE))


def join(values: Sequence[Node]) -> bool:
    """Join the recorders that follow any of these values. It is true if that changed the current mode."""
    mode = current_mode()
    hosts = [x for x in tuple(JOINABLE) if x.start not in mode.joined and any(map(x.follows, values))]
    if hosts:
        mode = _Visit(mode, hosts).mode
        for recorder in mode.recorders:
            JOINABLE.get(recorder, []).append(mode)
        set_mode(mode)
    return bool(hosts)
