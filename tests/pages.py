"""The manual's pages, and running the code in one of them."""

import linecache
import re
from pathlib import Path

import numpy as np

import ndfuse as nf
from ndfuse._core.errors import DeviceError

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    """Each is padded with empty lines, so that a traceback points into the page."""
    text = page.read_text(encoding="utf-8")
    blocks = re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


def _taken_for_granted():
    """The names that a fragment may use without defining them."""
    arrays = {name: nf.ones((64, 64), nf.float32) for name in ("x", "w", "b", "weights")}
    stored = {"data": bytes(24), "dtype": "float32", "shape": (2, 3), "order": "C", "scalar": False}
    return {"nf": nf, "ndfuse": nf, "np": np, "f": nf.exp, **arrays, **stored}


def _run_block(block, page, names):
    """As a notebook does, it keeps the source, from which `compile` reads loops."""
    linecache.cache[str(page)] = len(block), None, block.splitlines(keepends=True), str(page)
    exec(compile(block, page, "exec"), names)


def run(page):
    """A block that starts with an import runs by itself. Any other is a fragment, and continues the last such block.

    A tutorial is one program.
    """
    if page.name.startswith("tutorial-"):
        names = {"__name__": "__main__"}
        for block in python_blocks(page):
            _run_block(block, page, names)
        return
    program = {}
    for block in python_blocks(page):
        is_whole = block.lstrip().startswith(("import ", "from "))
        names = {"__name__": "__main__"} | ({} if is_whole else _taken_for_granted() | program)
        named_gpus = {"cuda", "opencl"}.intersection(re.findall(r'"(\w+)[:"]', block))
        try:
            _run_block(block, page, names)
        except DeviceError as error:
            if not (named_gpus and "there is no device" in str(error)):
                raise
        program = names if is_whole else program
