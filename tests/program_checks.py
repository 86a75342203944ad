"""Ways to run a random program, each against NumPy. A check takes a seed, and prints the program before it can fail."""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from heavy_programs import LARGE_SHAPES, LONG_SIDES, SIDES
from oracle import assert_same
from programs import EXTENTS, Program, Script

import ndfuse as nf

RUNS = 4  # the trace, a replay, and generated code where that applies
EXAMPLES = 2


def plain(seed, length, kind=Program):
    program = kind(random.Random(seed))
    try:
        program.grow(length)
        program.check()
    finally:
        print(*program.lines, sep="\n")


class _Stretched(random.Random):
    """Makes the same choices whatever the lengths, and changes each extent that is not short by `stretch`."""

    def __init__(self, seed, stretch):
        super().__init__(seed)
        self.stretch = stretch

    def _randbelow(self, n):
        return int(self.random() * n)

    def choice(self, options):
        chosen = super().choice(options)
        if any(options is extents for extents in (EXTENTS, SIDES, LONG_SIDES)):
            return self.stretch(chosen) if chosen > 4 else chosen
        return [n + self.stretch(5) - 5 if n > 9 else n for n in chosen] if options is LARGE_SHAPES else chosen


def resized(seed, length, kind=Program, runs=8):
    """One program at many sizes, so that most of its plans come from patterns. Slices move with the lengths."""
    choice = random.Random(seed)
    for run in range(runs):
        times, more = choice.choice([1, 1, 1, 2]), choice.choice([run, run, choice.randrange(40)])
        program = kind(_Stretched(seed, lambda n, times=times, more=more: min(n * times + more, n + 70)))
        try:
            program.grow(length)
            program.check()
        finally:
            print(f"# run {run}", *program.lines, sep="\n")


def compiled(seed, length, kind=Program, threads=1):
    """Arguments are written in place, and the results of each call must outlast the later ones."""
    script = Script(kind, seed, length)
    function = nf.compile(script.function)

    def call(run):
        theirs = script.arguments(run)
        ours = list(map(nf.asarray, theirs))
        got, want = function(nf, *ours), script.results(np, theirs)
        assert_same(got, want)
        assert_same(ours, theirs)
        return got, want

    calls = [call(run) for run in range(RUNS)]
    if threads > 1:
        with ThreadPoolExecutor(threads) as pool:
            calls += pool.map(call, range(RUNS, RUNS + 2 * threads))
    for got, want in calls:
        assert_same(got, want)
    assert (function.traces, function.refusal) == (1, None), nf.explain(function)


def mapped(seed, length, kind=Program):
    script = Script(kind, seed, length)
    batch, fill, want = _examples(script, EXAMPLES)
    got = nf.vmap(lambda items: script.results(nf, fill(items)), axis_size=EXAMPLES)(batch)
    nf.eval(got)
    assert_same(got, want)


def scanned(seed, length, kind=Program):
    """The carry is the results of the turn before, so that a turn must not write over them too soon."""
    script, turns = Script(kind, seed, length), 3
    batch, fill, want = _examples(script, turns)

    def turn(carry, items):
        return script.results(nf, fill(items)), carry

    last, earlier = nf.scan(turn, [nf.asarray(stack[-1, ...]) for stack in want], batch, length=turns)
    nf.eval(last, earlier)
    assert_same(last, [stack[-1] for stack in want])
    assert_same(earlier, [np.roll(stack, 1, 0) for stack in want])


def saved(seed, length, kind=Program):
    script = Script(kind, seed, length)
    batch, fill, want = _examples(script, EXAMPLES)
    examples = [[stack[run, ...] for stack in batch] for run in range(EXAMPLES)]
    graph = nf.trace(lambda items: script.results(nf, fill(items)), examples[0])
    with tempfile.TemporaryDirectory() as folder:
        graph.save(Path(folder, "program.graph"))
        loaded = nf.Graph.load(Path(folder, "program.graph"))
    for run, example in enumerate(examples):
        assert_same(loaded(example), [stack[run] for stack in want])


def differentiated(seed, length, kind=Program):
    """`grad` and `jvp` agree with each other, and with finite differences."""
    rng = np.random.default_rng(seed)

    def draw(like):
        noise = rng.normal(size=(2, *like.shape))
        return noise[0, ...] + 1j * noise[1, ...] if like.dtype.kind == "c" else noise[0, ...]

    script = Script(kind, seed, length, smooth=True)
    given = script.arguments(0)
    point = {k: draw(x) for k, x in enumerate(given) if x.dtype in (float, complex)}
    direction = {k: draw(x) for k, x in point.items()}
    weights = [draw(y) for y in script.results(np, script.arguments(0))]

    def loss(xp, varied):
        """Large elements are left out. They lie near poles, where differences are poor."""
        results = script.results(xp, [xp.array(varied.get(k, x)) for k, x in enumerate(given)])
        pairs = zip(weights, results, strict=True)
        return sum((xp.real(xp.sum(xp.where(abs(y) < 20, y, 0) * w)) for w, y in pairs), 0.0)

    def difference(step):
        above, below = ({k: x + h * direction[k] for k, x in point.items()} for h in (step, -step))
        return (loss(np, above) - loss(np, below)) / (2 * step)

    _, forward = nf.jvp(lambda varied: loss(nf, varied), (point,), (direction,))
    gradient = nf.grad(lambda varied: loss(nf, varied))(point)
    nf.eval(gradient)
    reverse = sum(np.real(np.sum(np.asarray(gradient[k]) * direction[k])) for k in point)
    np.testing.assert_allclose(reverse, float(forward), rtol=1e-9, atol=1e-9)
    # A long step may cross a jump, and a short one drown in rounding.
    steps = (1e-6, 1e-7, 1e-8, 1e-9)
    assert any(np.isclose(difference(step), reverse, rtol=1e-4, atol=1e-4) for step in steps), "finite differences"


def _examples(script, count):
    """Stacks of most arguments, a function from one item of each to all the arguments, and NumPy's stacked results."""
    fixed = script.arguments(0)
    varied = [k for k, x in enumerate(fixed) if x.dtype != bool and script.choice.random() < 0.8]
    examples = [script.arguments(run) for run in range(count)]
    batch = [np.stack([example[k] for example in examples]) for k in varied]

    def fill(items, xp=nf):
        given = dict(zip(varied, items, strict=True))
        return [xp.array(given.get(k, x)) for k, x in enumerate(fixed)]

    each = [script.results(np, fill([example[k] for k in varied], np)) for example in examples]
    return batch, fill, [np.stack(parts) for parts in zip(*each, strict=True)]
