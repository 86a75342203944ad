"""The manual's code runs, its links lead somewhere, and its example learns."""

import re
import runpy

import pytest
from children import output_of
from pages import PAGES, ROOT, python_blocks

import ndfuse as nf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_python_blocks_run(page, tmp_path):
    """In a new process with the default settings, as a reader runs them. Some change what they import."""
    if "import onnxruntime" in page.read_text(encoding="utf-8"):
        pytest.importorskip("onnxruntime")
    script = f"""
        import pathlib, warnings, pages
        warnings.simplefilter("error", RuntimeWarning)
        nf.random.seed(0)
        os.chdir({str(tmp_path)!r})
        pages.run(pathlib.Path({str(page)!r}))
    """
    output_of(script, "del os.environ['NDFUSE_EAGER_BELOW'], os.environ['NDFUSE_NUM_THREADS']")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link or picture, other than those on the web."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r'(?:\]\(|src=")([^)"\s]+)', text):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    assert not [(path, name) for path, name in links(page) if not path.exists() or (name and name not in anchors(path))]


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {page.resolve() for page in others} <= {path for path, _ in links(readme)}


def test_hybrid_example_learns_and_draws_the_manuals_pictures(tmp_path):
    main = runpy.run_path(str(ROOT / "examples" / "hybrid_graphs.py"))["main"]
    total, before, after, traces = main(folder=tmp_path)
    assert isinstance(total, nf.Array)
    assert total == 18
    assert after < before / 20
    assert 4 < traces <= 8  # four lengths, and two answers to the `if`
    for name in ("graph-sum.svg", "graph-cell.svg"):
        assert (tmp_path / name).read_bytes() == (ROOT / "docs" / name).read_bytes()
