"""The manual's code runs, and its example learns."""

import re
import runpy
from pathlib import Path

import pytest

import ndfuse as nf

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "docs/graphs.md",
    "docs/evaluation.md",
    "docs/nn.md",
    "docs/training.md",
    "docs/signal.md",
    "docs/sparse.md",
]

# A warning from `compile` would mean that code shown as static runs dynamically.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("page", PAGES)
def test_each_python_block_runs_by_itself(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback points into the page
        exec(compile(lines_above + block[1], ROOT / page, "exec"), {"__name__": "__main__"})


def test_hybrid_example_learns_and_draws_the_manuals_pictures(tmp_path):
    main = runpy.run_path(str(ROOT / "examples" / "hybrid_graphs.py"))["main"]
    total, before, after, traces = main(folder=tmp_path)
    assert isinstance(total, nf.Array)
    assert total == 18
    assert after < before / 20
    assert 4 < traces <= 8  # four lengths, and two answers to the `if`
    for name in ("graph-sum.svg", "graph-cell.svg"):
        assert (tmp_path / name).read_bytes() == (ROOT / "docs" / name).read_bytes()
