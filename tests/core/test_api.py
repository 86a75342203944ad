"""The public names: none breaks, each is documented, and editors know them all."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jedi
import pytest

import ndfuse as nf

ROOT = Path(__file__).parents[2]
api = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "api.py")))


def test_no_name_or_signature_has_broken():
    """If a break is meant, `make api` accepts it. Run that after an addition too, to protect the new names."""
    assert not list(api.breaks(api.SNAPSHOT.read_text(encoding="utf-8")))


def test_a_missing_name_and_a_changed_signature_are_breaks():
    earlier = "ndfuse:no_such_name\nndfuse.linalg:det(a, b)\nndfuse.no_such_module:f()\nndfuse:Array.shape\n"
    assert len(list(api.breaks(earlier))) == 3


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("(x, /, a, b=1, *, c=2)", True),
        ("(renamed, /, a=0, b=1, d=3, *args, c=2, e=4, **kwargs)", True),
        ("(x, a, b=1, c=2)", True),
        ("(x, /, a, *, c=2)", False),
        ("(x, /, a, b=1)", False),
        ("(x, /, renamed, b=1, *, c=2)", False),
        ("(x, /, b=1, a=0, *, c=2)", False),
        ("(x, /, a, b, *, c=2)", False),
        ("(x, /, a, b=1, *, c)", False),
        ("(x, /, a, b=1, *, c=2, d)", False),
        ("(x, /, a, b=2, *, c=2)", False),
        ("(x, /, a, *, b=1, c=2)", False),
        ("(x, a, /, b=1, *, c=2)", False),
        ("", False),
    ],
)
def test_which_changes_keep_the_callers(new, fits):
    assert api.accepts_the_calls_of(new, "(x, /, a, b=1, *, c=2)") == fits


def test_every_public_name_has_a_docstring():
    names = ((f"{module}.{name}", value) for module, name, value in api.public_names() if "." not in name)
    assert not [name for name, value in names if api.is_ours(value) and callable(value) and not value.__doc__]
    assert all(module.__doc__ for module in api.public_modules())


def test_the_generated_files_are_current():
    is_current = api.REFERENCE.read_text(encoding="utf-8") == api.reference()
    is_current &= f"\n\n{api.stub_imports()}\n" in api.STUB.read_text(encoding="utf-8")
    is_current &= api.FAMILIES_STUB.read_text(encoding="utf-8") == api.families_stub()
    assert is_current, "run `make api`"


@pytest.mark.cpu_only
def test_an_editor_completes_every_public_name(tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", tmp_path)
    for module in api.public_modules():
        script = jedi.Script(f"import ndfuse\n{module.__name__}.", environment=jedi.InterpreterEnvironment())
        offered = {completion.name for completion in script.complete()}
        assert offered >= set(api.exports(module))
        if module is nf:
            assert "polyfit" in offered
            assert not [name for name in offered if name.isupper() and not name.startswith("_")], (
                "private constants are offered"
            )


def test_the_typed_script_runs():
    with nf.config.override(eager_below=32768):
        runpy.run_path(str(ROOT / "tests" / "typed" / "user_script.py"), run_name="__main__")
