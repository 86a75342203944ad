"""Running programs with every buffer beside a page that faults, so that a stray access ends the process."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from processors import beside_unreadable_page

import ndfuse as nf
from ndfuse._array.bridge import from_host
from ndfuse._backends.cpu.memory import HostBuffer
from ndfuse._runtime import commands
from ndfuse._runtime.backends import HOST


@contextmanager
def guarded(at_end):
    """Results and intermediates start or end at such a page. Gives the function that places an input so."""

    def empty(shape, dtype):
        return beside_unreadable_page(np.zeros(shape, dtype), at_end)

    with (
        patch.object(HOST, "allocate", lambda *spec: HostBuffer(empty(*spec))),
        patch.object(HOST.pool, "lend", lambda _, *spec: empty(*spec)),
        patch.object(commands, "_empty", empty),
        nf.profile(),  # under which each kernel is a command of its own, so no temporary shares a block with others
    ):
        yield lambda values: from_host(beside_unreadable_page(values, at_end))
