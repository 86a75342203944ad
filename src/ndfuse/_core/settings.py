"""`nf.config`: the settings, each of which starts from the variable NDFUSE_<NAME>."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from platformdirs import user_cache_path

from ndfuse._core.devices import CPU, SEARCHES, Device, find_device
from ndfuse._core.errors import ArgumentError, DeviceError
from ndfuse._core.mode import DEFAULT_MODE, set_default
from ndfuse._core.system import usable_cores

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


def _usual_cache_dir() -> Path:
    """A container can run as a user who has no home."""
    try:
        return user_cache_path("ndfuse").expanduser()
    except RuntimeError:
        return Path(gettempdir(), "ndfuse")


# name: (parser, what it takes, default)
_SETTINGS: dict[str, tuple[Callable[[Any], Any], str, Any]] = {
    "device": (find_device, "one of nf.devices()", "cpu"),
    "num_threads": (
        _whole_number(1, MAX_THREADS),
        f"a whole number from 1 to {MAX_THREADS}",
        min(usable_cores(), MAX_THREADS),
    ),
    "cache_dir": (lambda path: Path(path).expanduser().absolute(), "a path", _usual_cache_dir()),
    "eager_below": (_whole_number(0, 2**62), "a whole number, 0 or more", 32_768),
    "lazy": (_switch, "0 or 1", True),
    "check": (_switch, "0 or 1", False),
    "random": (_stream, "'ndfuse' or 'numpy'", "ndfuse"),
}


class Config:
    """Settings for the whole process. Assign to change one, or use `override` for a block."""

    device: Device
    """Where new arrays live."""
    num_threads: int
    """How many threads a CPU kernel may use. Results do not depend on it."""
    cache_dir: Path
    """Where machine code is kept between runs."""
    eager_below: int
    """An operation that touches fewer elements than this, all of them evaluated, runs at once in NumPy."""
    lazy: bool
    """If false, each line runs at once."""
    check: bool
    """If true, every evaluation is compared with the NumPy reference."""
    random: str
    """Whose random streams to draw: "ndfuse", or "numpy" for NumPy's exact numbers."""

    def __init__(self) -> None:
        for name in _SETTINGS:
            if name == "device" and len(SEARCHES) == 1:  # the runtime reads it, once it has said how to find GPUs
                self.device = CPU
            else:
                self.read_variable(name)

    def read_variable(self, name: str) -> None:
        """Take a setting from its environment variable, or give it its default."""
        variable = f"NDFUSE_{name.upper()}"
        self._set(name, os.environ.get(variable, "").strip() or _SETTINGS[name][2], variable)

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

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


config = Config()
