"""`nf.config`: the settings, each of which starts from the variable NDFUSE_<NAME>."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ndfuse._core.devices import CPU, Device, find_device
from ndfuse._core.errors import ArgumentError, DeviceError
from ndfuse._core.loading import imported
from ndfuse._core.mode import DEFAULT_MODE, set_default
from ndfuse._core.system import usable_cores

if TYPE_CHECKING:
    from pathlib import Path

MAX_THREADS = 1024
_SWITCHES = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}


def _whole_number(low: int, high: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        if not low <= number <= high:
            raise ValueError(number)
        return number

    return parse


def _switch(value: Any) -> bool:
    return _SWITCHES[str(value).lower()]


def _stream(value: Any) -> str:
    return {"ndfuse": "ndfuse", "numpy": "numpy"}[str(value).lower()]


def _folder(path: Any) -> Path:
    folder: Path = imported("pathlib").Path(path).expanduser().absolute()
    return folder


# name: (parser, what it takes, default). The usual cache folder is slow to find, so that waits until it is read.
_SETTINGS: dict[str, tuple[Callable[[Any], Any], str, Any]] = {
    "device": (find_device, "one of nf.devices()", "cpu"),
    "num_threads": (
        _whole_number(1, MAX_THREADS),
        f"a whole number from 1 to {MAX_THREADS}",
        min(usable_cores(), MAX_THREADS),
    ),
    "cache_dir": (_folder, "a path", None),
    "eager_below": (_whole_number(0, 2**62), "a whole number, 0 or more", 32_768),
    "lazy": (_switch, "0 or 1", True),
    "check": (_switch, "0 or 1", False),
    "random": (_stream, "'ndfuse' or 'numpy'", "ndfuse"),
    "tf32": (_switch, "0 or 1", False),
}


class Config:
    """Settings for the whole process. Assign to change one, or use `override` for a block."""

    device: Device
    """Where new arrays live."""
    num_threads: int
    """How many threads a CPU kernel may use. Results do not depend on it."""
    eager_below: int
    """An operation that touches fewer elements than this, all of them evaluated, runs at once in NumPy."""
    lazy: bool
    """If false, each line runs at once."""
    check: bool
    """If true, every evaluation is compared with the NumPy reference."""
    random: str
    """Whose random streams to draw: "ndfuse", or "numpy" for NumPy's exact numbers."""
    tf32: bool
    """If true, cuBLAS may round the operands of float32 products to 11 significant bits, and use tensor cores."""

    def __init__(self) -> None:
        self.device = CPU
        for name in _SETTINGS:
            if name != "device":
                self.read_variable(name)

    @cached_property
    def cache_dir(self) -> Path:
        """Where machine code is kept between runs."""
        try:
            return _folder(imported("platformdirs").user_cache_path("ndfuse"))
        except RuntimeError:  # a container can run as a user who has no home
            return _folder(imported("tempfile").gettempdir()) / "ndfuse"

    def read_variable(self, name: str) -> None:
        """Take a setting from its environment variable, or give it its default."""
        variable = f"NDFUSE_{name.upper()}"
        if (value := os.environ.get(variable, "").strip() or _SETTINGS[name][2]) is not None:
            self._set(name, value, variable)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            raise AttributeError(f"there is no setting {name!r}; the settings are {', '.join(_SETTINGS)}")
        self._set(name, value, f"config.{name}")

    def _set(self, name: str, value: Any, label: str) -> None:
        parse, expected, _ = _SETTINGS[name]
        try:
            parsed = parse(value)
        except DeviceError as error:
            raise DeviceError(f"{label} must be {expected}: {error}") from None
        except (KeyError, RuntimeError, TypeError, ValueError):
            raise ArgumentError(f"{label} must be {expected}, not {value!r}") from None
        super().__setattr__(name, parsed)
        if hasattr(DEFAULT_MODE, name):
            set_default(name, parsed)

    @contextmanager
    def override(self, **settings: Any) -> Iterator[None]:
        """Change settings until the block ends."""
        before = {name: getattr(self, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS}

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value}' for name, value in self._values().items())})"


config = Config()
