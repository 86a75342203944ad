"""Each example gives NumPy's answer, and prints NumPy's text, with only the import changed."""

from pathlib import Path

import numpy as np
import pytest

import ndfuse as nf

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL_SIZES = {
    "cholesky": {"count": 12},
    "heat_equation": {"size": 140, "steps": 6},
    "k_means": {"count": 2500, "clusters": 4, "iterations": 3},
    "lattice_boltzmann": {"width": 80, "height": 32, "steps": 4},
    "mandelbrot": {"width": 160, "height": 120, "iterations": 20},
    "n_body": {"stars": 140, "steps": 3},
    "sparse_product": {"pages": 30, "links": 200, "iterations": 2},
    "tour": {"count": 50_000},
}


def run(name, library):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert source.count("import ndfuse as np") == 1
    program = {"__name__": name}
    exec(source.replace("import ndfuse as np", f"import {library} as np"), program)
    return program["main"](**SMALL_SIZES[name])


@pytest.mark.parametrize("name", SMALL_SIZES)
def test_example_gives_numpys_answer(any_mode, capsys, name):
    want, want_text = run(name, "numpy"), capsys.readouterr().out
    with nf.config.override(random="numpy"):
        got, got_text = run(name, "ndfuse"), capsys.readouterr().out
    assert got_text == want_text
    for ours, theirs in zip(got, want, strict=True):
        assert isinstance(ours, nf.Array)
        # Sums in another order differ in their last bits, and each program carries those through many steps.
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=1e-11, atol=1e-13, strict=True)
