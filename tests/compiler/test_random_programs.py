"""Random programs give NumPy's results. fuzz/programs.py runs more of them, with fresh seeds."""

import random
from functools import partial

import program_checks
import pytest
from heavy_programs import HeavyProgram
from programs import Program

import ndfuse as nf
from ndfuse._ir.primitive import PRIMITIVES, Elementwise, Library, Primitive, Structural
from ndfuse._ir.primitives import random as random_bits
from ndfuse._ir.primitives import sampling, special
from ndfuse._ir.recorder import Recorder


@pytest.mark.parametrize(("eager_below", "lazy"), [(0, True), (40, True), (16_384, True), (0, False)])
def test_program_matches_numpy(eager_below, lazy):
    choices = random.Random(eager_below + lazy)
    with nf.config.override(eager_below=eager_below, lazy=lazy):
        for _ in range(100):
            seed, length = choices.getrandbits(32), choices.randint(8, 40) // (1 if lazy else 3)
            print(f"program_checks.plain({seed}, {length})")  # shown if it fails
            program_checks.plain(seed, length)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("check", [program_checks.plain, partial(program_checks.compiled, threads=2)])
def test_heavy_program_matches_numpy(check, seed):
    check(seed, 16, HeavyProgram)


class Census(Recorder):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def record(self, equation):
        self.seen.add(equation.primitive.name)


# NumPy's namespace has no counterpart for these. The tests of nf.random, nf.special and the transforms have them.
ELSEWHERE = {"alias", "scale", "part"} | {
    value.name
    for module in (random_bits, sampling, special)
    for value in vars(module).values()
    if isinstance(value, Primitive)
}


def test_programs_reach_every_primitive_that_the_compiler_lowers():
    census = Census()
    with census.recording():
        for seed in range(400):
            program = Program(random.Random(seed))
            program.compare = lambda name: None
            program.grow(25)
    lowered = {
        name for name, p in PRIMITIVES.items() if isinstance(p, Elementwise | Structural) and not isinstance(p, Library)
    }
    assert lowered - ELSEWHERE - census.seen == set()
