"""Random programs under `vmap`, against a loop in NumPy, and under `grad` and `jvp`, against finite differences."""

import os
import random

import numpy as np
import programs
import pytest
from oracle import assert_same

import ndfuse as nf

SEEDS = range(12 + int(os.environ.get("NDFUSE_TEST_PROGRAMS", 0)))
LINES, EXAMPLES = 16, 2


class Script(programs.Program):
    """A program that only NumPy runs while it is written. The arrays that it gets from `data` become its arguments."""

    def __init__(self, seed, tame):
        super().__init__(random.Random(seed))
        self.requests = {}
        self.tame = tame
        self.theirs.update(tame=tame, data=self.note_request)
        self.grow(LINES)
        print(*self.lines, sep="\n")

    def note_request(self, *request):
        self.requests[request] = programs.data(*request)
        return programs.data(*request)

    def run(self, line):
        try:
            with np.errstate(all="ignore"):
                exec(line, self.theirs)
        except (TypeError, ValueError, IndexError, OverflowError):
            return False
        self.lines.append(line)
        return True

    def compare(self, name):
        """Nothing is read before the end."""

    def results(self, xp, arguments, names):
        given = self.requests | arguments
        variables = {"xp": xp, "tame": self.tame, "data": lambda *request: xp.array(given[request])}
        with np.errstate(all="ignore"):
            exec("\n".join(self.lines), variables)
        return [variables[name] for name in names]


@pytest.mark.parametrize("seed", SEEDS)
def test_vmap_matches_loop(seed):
    """Masks stay the same for all examples, since they decide shapes. So do some other arrays."""
    script = Script(seed, programs.tame)
    mapped = [request for request in script.requests if request[2] != "bool" and script.choice.random() < 0.8]
    examples = [{key: programs.data(1000 * k + key[0], *key[1:]) for key in mapped} for k in range(EXAMPLES)]
    batch = {key: np.stack([example[key] for example in examples]) for key in mapped}
    got = nf.vmap(lambda arguments: script.results(nf, arguments, script.names), axis_size=EXAMPLES)(batch)
    nf.eval(got)
    each = [script.results(np, example, script.names) for example in examples]
    assert_same(got, [np.stack(parts) for parts in zip(*each, strict=True)])


@pytest.mark.parametrize("seed", SEEDS)
def test_both_modes_match_finite_differences(seed, rng, monkeypatch):
    def draw(like):
        noise = rng.normal(size=(2, *like.shape))
        return noise[0, ...] + 1j * noise[1, ...] if like.dtype.kind == "c" else noise[0, ...]

    monkeypatch.setattr(programs, "DTYPES", ["float64"] * 4 + ["complex128"])
    script = Script(seed, lambda xp, x: x)
    point = {key: draw(x) for key, x in script.requests.items() if x.dtype in (float, complex)}
    direction = {key: draw(x) for key, x in point.items()}
    names = [name for name in script.names + script.inexact if script.theirs[name].dtype in (float, complex)]
    weights = [draw(script.theirs[name]) for name in names]

    def loss(xp, arguments):
        """Large elements are left out. They lie near poles, where differences are poor."""
        pairs = zip(weights, script.results(xp, arguments, names), strict=True)
        return sum((xp.real(xp.sum(xp.where(abs(y) < 20, y, 0) * w)) for w, y in pairs), 0.0)

    def difference(step):
        above, below = ({key: x + h * direction[key] for key, x in point.items()} for h in (step, -step))
        return (loss(np, above) - loss(np, below)) / (2 * step)

    _, forward = nf.jvp(lambda arguments: loss(nf, arguments), (point,), (direction,))
    gradient = nf.grad(lambda arguments: loss(nf, arguments))(point)
    nf.eval(gradient)
    reverse = sum(np.real(np.sum(np.asarray(gradient[key]) * direction[key])) for key in point)
    np.testing.assert_allclose(reverse, float(forward), rtol=1e-9, atol=1e-9)
    # A long step may cross a jump, and a short one drown in rounding.
    assert any(np.isclose(difference(step), reverse, rtol=1e-4, atol=1e-4) for step in (1e-6, 1e-7, 1e-8, 1e-9))
