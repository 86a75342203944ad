"""Run the tests that ship with the installed NumPy, with ndfuse behind their `import numpy`.

Arguments go to pytest. The tests in numpy_differences.toml are expected to fail, and any other failure is a fault.
"""

from __future__ import annotations

import builtins
import os
import re
import sys
import tomllib
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pytest

import ndfuse as nf
from ndfuse._numpy.calls.host import map_nested

NUMPY = Path(np.__file__).parent
DIFFERENCES = Path(__file__).with_name("numpy_differences.toml")
FILES = {
    "_core": "einsum function_base indexerrors indexing item_selection numeric shape_base",
    "fft": "helper pocketfft",
    "lib": """
        arraypad arraysetops function_base histograms index_tricks nanfunctions shape_base stride_tricks twodim_base
        type_check ufunclike
    """,
    "linalg": "linalg",
}
UNSAFE = (
    "_core/tests/test_shape_base.py::TestConcatenate::test_huge_list_error",  # it takes over 16 GiB
    "linalg/tests/test_linalg.py::test_xerbla_override",  # it forks, and a child that fails would run all the rest
)
_COMPARISON = re.compile(r"assert_(.*equal.*|allclose|array_.*)")


def _comparing_values(comparison: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's assertions look for NumPy's classes, and must not compute with the library that they test."""

    def as_numpy(x: Any) -> Any:
        return x if not isinstance(x, nf.Array) else np.array(x)[()] if nf.isscalar(x) else np.array(x)

    return lambda *args, **kwargs: comparison(*map_nested(as_numpy, args), **kwargs)


class Redirected(ModuleType):
    """One of NumPy's modules, with ours in place of each public object, by whichever path the test reaches it."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(sys.modules[self.__name__], name)
        if isinstance(value, ModuleType):
            return Redirected(value.__name__) if value.__name__.startswith("numpy") else value
        if name == "assert_raises_regex":
            return lambda error, _, *args, **kwargs: np.testing.assert_raises(error, *args, **kwargs)
        if self.__name__.startswith("numpy.testing"):
            return _comparing_values(value) if _COMPARISON.fullmatch(name) else value
        for public in ("", ".linalg", ".fft", ".random", ".lib.stride_tricks"):
            if not name.startswith("_") and vars(import_module(f"numpy{public}")).get(name, self) is value:
                return getattr(import_module(f"ndfuse{public}"), name)
        return value


class AnyMessage:
    """pytest, except that an error or a warning need only have the right class, since our messages are our own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(pytest, name)

    def raises(self, *args: Any, match: Any = None, **kwargs: Any) -> Any:
        return pytest.raises(*args, **kwargs)

    def warns(self, *args: Any, match: Any = None, **kwargs: Any) -> Any:
        return pytest.warns(*args, **kwargs)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    module = builtins.__import__(name, globals, locals, fromlist, level)
    if module is pytest:
        return AnyMessage()
    return Redirected(module.__name__) if name.partition(".")[0] == "numpy" else module


class RedirectedFile(pytest.Module):
    def _getobj(self) -> ModuleType:
        name = f"{self.path.parents[1].name}_{self.path.stem}"
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=str(self.path), __builtins__=vars(builtins) | {"__import__": _import})
        exec(compile(self.path.read_bytes(), self.path, "exec", dont_inherit=True), vars(module))
        return module


class Plugin:
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> pytest.Module:
        return RedirectedFile.from_parent(parent, path=module_path)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        groups = tomllib.loads(DIFFERENCES.read_text())["difference"]
        reasons = {test: group["reason"] for group in groups for test in group["tests"]}
        for item in items:
            name = item.nodeid.replace("/tests/test_", "/").replace(".py::", "::")
            if reason := reasons.get(name) or reasons.get(name.partition("[")[0]):
                item.add_marker(pytest.mark.xfail(reason=reason))


def main(arguments: list[str]) -> int:
    nf.config.random = "numpy"  # some expected values depend on a seed
    files = [NUMPY / package / f"tests/test_{name}.py" for package, names in FILES.items() for name in names.split()]
    options = ["--noconftest", f"--rootdir={NUMPY}", f"--config-file={os.devnull}", "-pno:cacheprovider", "-q"]
    options += ["-m", "not slow", *(f"--deselect={test}" for test in UNSAFE)]  # `numpy.test` too leaves out slow ones
    return pytest.main([*options, "--disable-warnings", *map(str, files), *arguments], [Plugin()])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
