"""The places of a plan's temporaries in one block."""

import random

import numpy as np

from ndfuse._backends.cpu.memory import ALIGNMENT
from ndfuse._compiler.arena import plan_arena
from ndfuse._compiler.tasks import Plan, Task
from ndfuse._ir.primitive import Spec


def test_each_buffer_gets_the_lowest_place_that_is_free():
    choice, live, tasks = random.Random(0), [], []
    lines = [choice.choice([0, 1, 1, 2, 5]) for _ in range(300)]
    for k in range(len(lines)):
        ended = [live.pop(choice.randrange(len(live))) for _ in range(min(len(live), choice.choice([0, 0, 1, 2, 2])))]
        tasks.append(Task(None, set(ended), [k], releases=ended))
        live.append(k)
    arena = plan_arena(Plan(tasks, [Spec((n * ALIGNMENT,), np.dtype("uint8")) for n in lines], []), [], ALIGNMENT)
    owners = np.full(sum(lines), -1)
    for k, (task, n) in enumerate(zip(tasks, lines, strict=True)):
        start = next(start for start in range(len(owners)) if np.all(owners[start : start + n] < 0))
        assert arena.offsets[k] == start * ALIGNMENT <= arena.size - n * ALIGNMENT or not n
        owners[start : start + n] = k
        owners[np.isin(owners, task.releases)] = -1
