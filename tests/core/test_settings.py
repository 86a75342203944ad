"""`nf.config`, its variables, and the command."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ndfuse as nf
from ndfuse._ir.primitives.arithmetic import ADD
from ndfuse.cli import _demo, main


def run_python(source, **variables):
    return subprocess.run([sys.executable, "-c", source], env=os.environ | variables, capture_output=True, text=True)


def test_variables_give_the_first_values():
    source = "import ndfuse as nf; print(nf.config.num_threads, nf.config.lazy, nf.config.eager_below)"
    done = run_python(source, NDFUSE_NUM_THREADS=" 3 ", NDFUSE_LAZY="False", NDFUSE_EAGER_BELOW="")
    assert done.stdout.split() == ["3", "False", "32768"]


def test_bad_variable_is_named():
    done = run_python("import ndfuse", NDFUSE_NUM_THREADS="many")
    assert "NDFUSE_NUM_THREADS must be a whole number from 1 to 1024, not 'many'" in done.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("num_threads", 0), ("eager_below", -1), ("device", "tpu"), ("lazy", "maybe")]
)
def test_bad_setting_is_refused(name, value):
    before = getattr(nf.config, name)
    with pytest.raises(ValueError, match=f"config.{name}"):
        setattr(nf.config, name, value)
    assert getattr(nf.config, name) == before


def test_misspelt_setting_is_refused():
    with pytest.raises(AttributeError, match="num_threads"):
        nf.config.threads = 2


def test_check_passes_right_kernels_and_catches_a_disagreement(monkeypatch, rng):
    x = nf.asarray(rng.standard_normal((50, 60)))
    with nf.config.override(check=True):
        x[1:] += nf.exp(x[:-1])
        nf.eval(x, (x @ x.T).sum(axis=0))
        monkeypatch.setitem(vars(ADD), "reference", np.subtract)
        with pytest.raises(nf.Error, match="where NumPy has"):
            nf.eval(x + 1)


def test_info_lists_devices_and_settings(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert all(word in text for word in (nf.__version__, "cpu:", "num_threads", "kernel cache"))


def test_demo_gives_right_results(monkeypatch, capsys):
    monkeypatch.setattr(_demo, "POINTS", 100_000)
    monkeypatch.setattr(_demo, "SIDE", 50)
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert "result   3.1" in text and "the same board as NumPy's" in text and "100 launched" in text


def test_each_transform_works_as_the_first_that_a_process_uses(tmp_path):
    path = str(tmp_path / "graph.safetensors")
    nf.trace(
        lambda x: nf.scan(lambda c, v: (nf.cond(v > 0, lambda: c + v, lambda: c), None), 0.0, x)[0], np.ones(3)
    ).save(path)
    assert (
        run_python(f"import ndfuse as nf; print(nf.Graph.load({path!r})(nf.asarray([1.0, -2, 4])))").stdout == "5.0\n"
    )
    source = (
        "import ndfuse as nf; f = nf.compile(lambda x: nf.grad(nf.sin)(x)); print(f(nf.zeros(())), f(nf.ones(())) < 1)"
    )
    assert run_python(source).stdout == "1.0 True\n"


def test_random_is_live_state_even_if_a_trace_is_the_first_to_use_it():
    source = "import ndfuse as nf; f = nf.compile(lambda: nf.random.uniform(size=2))"
    assert run_python(source + "; print(len({str(f()) for _ in range(3)}))").stdout == "3\n"
