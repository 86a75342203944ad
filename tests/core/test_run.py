"""`ndfuse run` and `%load_ext ndfuse` give a program ndfuse, and leave its libraries NumPy."""

import os
import re
import subprocess
import sys
from textwrap import dedent

import pytest

WHICH = "import numpy\nWHICH = numpy.__name__\n"


@pytest.fixture
def python(tmp_path):
    """Writes some files, and runs Python in their folder. A library lies in a virtual environment inside it."""

    def python(files, *arguments, **variables):
        for name, text in {".venv/site-packages/library.py": WHICH, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(dedent(text))
        search = [str(tmp_path / ".venv" / "site-packages"), *filter(None, [os.environ.get("PYTHONPATH")])]
        usual = {name: value for name, value in os.environ.items() if name != "NDFUSE_EAGER_BELOW"}
        usual |= {"PYTHONPATH": os.pathsep.join(search), "NDFUSE_DEVICE": "cpu", "PYTHONIOENCODING": "utf-8"}
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=usual | variables,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )

    return python


def test_only_the_programs_own_imports_change(python):
    script = """
        import importlib, pickle, threading
        import library, beside, package.inner
        import numpy.linalg, numpy.lib.stride_tricks as tricks
        from numpy import __version__, ma
        from numpy.polynomial.legendre import leggauss
        from numpy.typing import NDArray
        stats = "mine"
        from numpy import *
        from numpy.fft import *
        from scipy.linalg import expm

        real = importlib.import_module("numpy")
        print(numpy.__name__, beside.WHICH, package.inner.WHICH, library.WHICH, real.__name__, stats)
        assert __version__ == real.__version__ and type(pickle.loads(pickle.dumps(real.ones(2)))) is real.ndarray
        for x in zeros(2), fft(ones(2)), leggauss(2)[0], tricks.sliding_window_view(ones(3), 2):
            assert type(x) is numpy.Array
        assert allclose(expm(zeros((2, 2))), eye(2))

        def late():
            threading.main_thread().join()
            import numpy
            print(numpy.__name__)

        threading.Thread(target=late).start()
    """
    files = {"main.py": script, "beside.py": WHICH, "package/__init__.py": "", "package/inner.py": WHICH}
    done = python(files, "-m", "ndfuse", "run", "main.py")
    assert (done.stderr, done.stdout) == ("", "ndfuse ndfuse ndfuse numpy numpy mine\nndfuse\n")


def test_isinstance_answers_as_it_does_with_numpy(python):
    script = """
        import json, numbers, numpy as np
        from beside import is_number
        from scipy.linalg import expm

        kinds = float, int, bool, complex, np.ndarray, np.float64, np.float32, np.floating, np.integer, np.generic
        kinds += numbers.Real, numbers.Integral, (list, (np.ndarray,)), np.ndarray | None, int | float, ()
        x = np.arange(100_000.0)
        scalars = x[1], (x * 2).sum(), x.astype("float32")[1], x.argmax(), x.any(), (x * 1j)[1]
        for value in *scalars, x, np.array(1.0), expm(np.eye(2)), np.array(["a"]), 1.0, [], None:
            print([isinstance(value, kind) for kind in (*kinds, type(value))], is_number(value))
        print(json.dumps([x[1], x[:2], x.argmax()], default=lambda o: o.tolist() if isinstance(o, np.ndarray) else "?"))

        import ndfuse as nf
        doubled = nf.compile(lambda x, k: x * k if isinstance(k, int) else x, strict=True)
        print([float(doubled(nf.ones(2), k)[0]) for k in (2, 2.0, 3, 4)])
    """
    files = {"main.py": script, "beside.py": "import numpy\ndef is_number(x): return isinstance(x, (int, float))"}
    want, got = python(files, "main.py"), python(files, "-m", "ndfuse", "run", "main.py")
    assert (got.stderr, got.stdout) == ("", want.stdout) and want.stdout.count("\n") == 15


def test_a_script_runs_as_it_does_under_python(python):
    script = """
        import pickle, sys
        import numpy as np

        class Point: ...

        np.random.seed(1)
        print(__name__, __file__, sys.argv, sys.path[0], type(pickle.loads(pickle.dumps(Point()))) is Point)
        print(np.random.rand(50_000)[-3:], np.random.default_rng(2).integers(99, size=3))
        sys.exit(7)
    """
    files, arguments = {"a/main.py": script}, ["a/main.py", "--", "--profile", "-h"]
    want, got = python(files, *arguments), python(files, "-m", "ndfuse", "run", *arguments)
    assert (got.returncode, got.stdout, got.stderr) == (7, want.stdout, "")
    own_stream = python(files, "-m", "ndfuse", "run", *arguments, NDFUSE_RANDOM="ndfuse")
    assert own_stream.returncode == 7 and own_stream.stdout != want.stdout


@pytest.mark.parametrize("script", ["def f():\n    1 / 0\nf()", "def f(:"])
def test_an_error_shows_only_the_programs_frames(python, script):
    want, got = python({"main.py": script}, "main.py"), python({}, "-m", "ndfuse", "run", "main.py")
    assert (got.returncode, got.stderr) == (1, want.stderr)


def test_a_missing_script(python):
    done = python({}, "-m", "ndfuse", "run", "lost.py")
    assert done.returncode == 2 and done.stderr.startswith("ndfuse run: lost.py: ")


def test_the_profile_says_what_each_line_did(python):
    script = """\
        import time
        import numpy as np

        def wait():
            time.sleep(0.3)

        @np.compile
        def twice(x):
            return 2 * x

        x, pause = np.arange(100_000.0), time.sleep
        y = np.exp(-x) * x; pause(0.3)
        print(y.sum() > 0); pause(0.3)
        np.hanning(5)
        np.array(["a"])
        for k in range(2):
            wait(), twice(x)
        print(twice.traces, twice.refusal)
    """
    done = python({"main.py": script}, "-m", "ndfuse", "run", "--profile", "main.py")
    assert (done.returncode, done.stdout.split()) == (0, ["True", "1", "None"])
    rows = re.findall(r"^ *([\d.]+) +\d+% +(\d+)  main\.py:(\d+) .*((?:\n {20}.*)*)", done.stderr, re.MULTILINE)
    seconds, hits, notes = ({int(row[2]): row[k] for row in rows} for k in (0, 1, 3))
    assert float(seconds[5]) >= 0.6 and hits[5] == "2" and "nothing fused" in notes[5]
    assert "recorded work" in notes[12] and "ran" not in notes[12]
    assert re.search(r"ran 1 ×.*exp, multiply", notes[13])
    assert re.search("hanning 1 ×, since ndfuse has no", notes[14])
    assert re.search("array 1 ×, since only NumPy", notes[15])


def test_the_notebook_extension(python):
    script = r"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in (
            "%load_ext ndfuse",
            "import numpy as np, beside, library\nprint(np.__name__, beside.WHICH, library.WHICH, np.config.random)",
            "%%ndfuse_profile\nwindow = np.hanning(5)",
            "%unload_ext ndfuse",
            "import numpy\nprint(numpy.__name__, np.config.random, window[2])",
        ):
            shell.run_cell(cell).raise_error()
    """
    done = python({"beside.py": WHICH}, "-c", dedent(script), IPYTHONDIR=".ipython")
    first, *report, last = done.stdout.splitlines()
    assert (done.returncode, first, last) == (0, "ndfuse ndfuse numpy numpy", "numpy ndfuse 1.0")
    assert "window = np.hanning(5)" in report[-2] and "called NumPy's hanning" in report[-1]
