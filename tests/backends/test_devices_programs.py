"""A fixed few of the random programs, for a default device that takes most of a second to build each kernel."""

import random

import pytest
from programs import Program

import ndfuse as nf

pytestmark = pytest.mark.skipif(nf.config.device.backend == "cpu", reason="test_random_programs.py has hundreds")


@pytest.mark.parametrize("seed", range(10))
def test_program_matches_numpy(seed):
    program = Program(random.Random(seed))
    try:
        program.grow(12)
        program.check()
    finally:
        print(*program.lines, sep="\n")
