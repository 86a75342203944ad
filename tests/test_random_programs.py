"""Random programs give NumPy's results. fuzz/programs.py runs more of them, with fresh seeds."""

import random
from functools import partial

import program_checks
import pytest
from heavy_programs import HeavyProgram
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from programs import Program

import ndfuse as nf
from ndfuse._graph.bind import Recorder
from ndfuse._graph.primitive import PRIMITIVES, Elementwise, Library, Primitive, Structural
from ndfuse._graph.primitives import random as random_bits
from ndfuse._graph.primitives import sampling, special


@pytest.mark.parametrize(("eager_below", "lazy"), [(0, True), (40, True), (16_384, True), (0, False)])
@settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 2**32), length=st.integers(8, 40))
def test_program_matches_numpy(eager_below, lazy, seed, length):
    with nf.config.override(eager_below=eager_below, lazy=lazy):
        program_checks.plain(seed + eager_below, length if lazy else length // 3)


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
