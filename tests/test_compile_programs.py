"""Random programs under `nf.compile`: traced on one set of data, replayed on others, and compared with NumPy."""

import random
import re

import numpy as np
import pytest
from oracle import assert_same
from programs import Program, data, tame

import ndfuse as nf

SOURCE = re.compile(r"xp\.asarray\(data\((\d+), (\([\d, ]*\)), '(\w+)'\)\)")
RUNS = 4  # the trace, a replay, and generated code where that applies


def as_function(program):
    """The program as `run(xp, *arrays)`, and the seed, shape and dtype of each argument."""
    sources = []

    def parameter(match):
        sources.append((int(match[1]), eval(match[2]), match[3]))
        return f"a{len(sources) - 1}"

    body = [SOURCE.sub(parameter, line) for line in program.lines] + [f"return [{', '.join(program.names)}]"]
    text = "\n    ".join([f"def run(xp, {', '.join(f'a{k}' for k in range(len(sources)))}):", *body])
    namespace = {"tame": tame}
    exec(text, namespace)
    return namespace["run"], sources, text


@pytest.mark.filterwarnings("error:compile")
@pytest.mark.parametrize("seed", range(24))
def test_random_program(seed):
    program = Program(random.Random(seed))
    program.grow(14)
    function, sources, text = as_function(program)
    print(text)
    compiled = nf.compile(function)
    for run in range(RUNS):
        # Masks stay, since their counts decided the shapes of later lines.
        theirs = [np.array(data(k + 1000 * run * (dtype != "bool"), shape, dtype)) for k, shape, dtype in sources]
        ours = list(map(nf.asarray, theirs))
        with np.errstate(all="ignore"):
            want = function(np, *theirs)
        assert_same(compiled(nf, *ours), want)
        assert_same(ours, theirs)
    assert compiled.traces == 1, nf.explain(compiled)
