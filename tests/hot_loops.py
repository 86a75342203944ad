"""Random programs as the bodies of loops, so that their calls are remembered and their small work is deferred."""

from contextlib import contextmanager
from typing import ClassVar

import numpy as np
from oracle import assert_same
from programs import Program, Script

import ndfuse as nf
from ndfuse._array.heat import HEAT
from ndfuse._runtime.budget import BUDGET

# Any of these may be assigned to any array.
NUMBERS = [
    [0, 1, 2, 3, 100],
    [0.0, -0.0, 0.1, 0.5, 2.75],
    [True, False],
    [np.float32(0.1), np.float32(-0.0), np.float32(3)],
    [np.uint8(0), np.uint8(7)],
    [2, 2.0, True, np.int16(2), np.float16(2)],
]


@contextmanager
def heated(threshold=None, **settings):
    """Defer small work with either core, as a new process would. With a `threshold` of 0, every call is hot."""
    HEAT.__init__(), BUDGET.__init__()
    HEAT.is_on, HEAT.lightest = True, 0
    if threshold is not None:
        HEAT.threshold = threshold
    try:
        with nf.config.override(**settings):
            yield
    finally:
        HEAT.__init__(), BUDGET.__init__()


def looped(seed, length, kind=Program, turns=12):
    """Each turn has other data and numbers. Results are read a turn late, so that pending work spans the turns."""
    now = [0]

    class Changing(kind):
        HELPERS: ClassVar = kind.HELPERS | {"number": lambda k: NUMBERS[k][now[0] % len(NUMBERS[k])]}

        def partner(self, x, *accepts):
            if self.choice.random() < 0.25:
                return f"number({self.choice.randrange(len(NUMBERS))})"
            return super().partner(x, *accepts)

    script, earlier = Script(Changing, seed, length), ([], [])
    for now[0] in range(turns):
        theirs = script.arguments(now[0])
        ours = list(map(nf.asarray, theirs))
        try:
            want = script.results(np, theirs)
        except (TypeError, ValueError, OverflowError):  # such as 100 - True in another dtype
            continue
        got = script.results(nf, ours)
        if seed % 2:
            nf.eval(got)
        print(f"# turn {now[0]}")
        assert_same(*earlier)
        earlier = [*got, *ours], [*want, *theirs]
    assert_same(*earlier)
