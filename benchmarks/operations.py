"""What one operation costs apart from its elements: recorded, run at once, and started from a known plan.

python benchmarks/operations.py
NDFUSE_COMPILED_CORE=0 python benchmarks/operations.py
"""

from timeit import Timer

import numpy as np

import ndfuse as nf

CALLS, ROUNDS = 2000, 40
AT_ONCE = [
    "a * b",
    "a * 2.0",
    "a += b",
    "xp.sin(a)",
    "a @ b",
    "xp.sum(a)",
    "m[1:-1, 2:]",
    "xp.hstack([a, b])",
    "a.copy()",
]
SCALARS = ["s * t", "s > t", "xp.sin(s)", "i + i", "m[1, 2]", "m[1, 2] = s"]
RECORDED = ["large + large", "large * 2.0", "large[1:]", "xp.roll(large, 1)"]


def timer(xp, statement):
    # The operands are made in the set-up, so that they are local variables, as in a function.
    setup = (
        "a, b, m, large = xp.ones(64), xp.ones(64), xp.ones((40, 40)), xp.ones(100_000) + 1;"
        "s, t, i = a[0], a[1], xp.arange(3)[1]; large[0]; large + large"
    )
    return Timer(statement, setup, globals={"xp": xp})


def least_microseconds(*timers):
    """The timers take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[each.timeit(CALLS) for each in timers] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def main():
    print(nf.info().splitlines()[1])
    print(f"{'µs':22}{'NumPy':>8}{'ndfuse':>8}{'ratio':>8}")
    for statement in AT_ONCE + SCALARS:
        theirs, ours = least_microseconds(timer(np, statement), timer(nf, statement))
        print(f"{statement:22}{theirs:8.2f}{ours:8.2f}{ours / theirs:8.2f}")
    for statement in RECORDED:
        print(f"{statement:22}{'':8}{least_microseconds(timer(nf, statement))[0]:8.2f}  recorded")
    with nf.config.override(eager_below=0):
        recorded, run = least_microseconds(timer(nf, "a * b + a"), timer(nf, "xp.eval(a * b + a)"))
    print(f"{'eval(a * b + a)':22}{'':8}{run - recorded:8.2f}  to find and run its plan")


if __name__ == "__main__":
    main()
