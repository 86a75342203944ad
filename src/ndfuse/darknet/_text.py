"""Darknet's text files: the sections of a cfg, with their typed values, lists of class names, and trees of classes."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ndfuse._core.errors import FileFormatError

MAX_CFG_BYTES = 1 << 20
MAX_NAMES_BYTES = 1 << 24

_LINE_END = re.compile(r"\r{0,2}\n|\r")
_COMMENT = re.compile("[#;]")
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}(?![0-9])")
_REAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_SETTING = re.compile(r"(backup|classes|eval|labels|map|names|results|top|train|valid)\s*=\s*(.*)")
_LARGEST_REAL = 1e30
_LONGEST_QUOTE = 60


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


@dataclass
class Section:
    """A `[kind]` and its options. Reading an option takes it out of `unread`."""

    path: Path
    kind: str
    line: int
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)

    def _located(self, message: str, key: str | None) -> str:
        if key in self.values:
            setting = _quoted(f"{key}={self.values[key][:_LONGEST_QUOTE]}")
            return f"{self.path}, line {self.lines[key]}: {setting} in [{self.kind}] {message}"
        return f"{self.path}, line {self.line}: [{self.kind}] {message}"

    def error(self, message: str, key: str | None = None) -> FileFormatError:
        """An error at the line of an option, or of the section if that option is absent."""
        return FileFormatError(self._located(message, key))

    def warn(self, message: str, key: str) -> None:
        warnings.warn(self._located(message, key), stacklevel=2)

    def text(self, key: str) -> str | None:
        self.unread.discard(key)
        return self.values.get(key)

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        text = self.text(key)
        if text is not None and text not in choices:
            raise self.error(f"is not supported; the choices are {', '.join(choices)}", key)
        return default if text is None else text

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        text = self.text(key)
        value = default if text is None else self._integer(key, text)
        if text is not None and not low <= value <= high:
            raise self.error(f"must be from {low} to {high:,}", key)
        return value

    def flag(self, key: str) -> bool:
        text = self.text(key)
        return text is not None and self._integer(key, text) != 0

    def real(self, key: str, default: float) -> float:
        text = self.text(key)
        return default if text is None else self._real(key, text)

    def integers(self, key: str) -> list[int] | None:
        text = self.text(key)
        return None if text is None else [self._integer(key, item) for item in text.split(",")]

    def reals(self, key: str) -> list[float] | None:
        text = self.text(key)
        return None if text is None else [self._real(key, item) for item in text.removesuffix(",").split(",")]

    def _integer(self, key: str, text: str) -> int:
        return int(self._leading(_INTEGER, key, text, "a whole number"))

    def _real(self, key: str, text: str) -> float:
        value = float(self._leading(_REAL, key, text, "a number"))
        if abs(value) > _LARGEST_REAL:
            raise self.error(f"is larger than {_LARGEST_REAL}", key)
        return value

    def _leading(self, pattern: re.Pattern[str], key: str, text: str, what: str) -> str:
        """The number at the start of a text, which is all that Darknet reads of it."""
        match = pattern.match(text)
        if match is None:
            raise self.error(f"has {_quoted(text)} where {what} must be", key)
        if match[0] != text:
            self.warn(f"is read as Darknet reads it: {_quoted(text)} counts as {match[0]}", key)
        return match[0]


def _read_lines(path: Path, limit: int, errors: str) -> list[str]:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit or b"\0" in data:
        raise FileFormatError(f"{path} must be a text file in UTF-8, of at most {limit:,} bytes")
    try:
        return _LINE_END.split(data.decode("utf-8-sig", errors))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileFormatError(f"{path}, line {line}: this is not UTF-8; save the file in that encoding") from None


def read_sections(path: Path) -> list[Section]:
    """The sections of a cfg file. Of a key that repeats, the first counts."""
    sections: list[Section] = []
    # Only comments hold more than ASCII, so their encoding does not matter.
    for number, written in enumerate(_read_lines(path, MAX_CFG_BYTES, "replace"), 1):
        line = "".join(_COMMENT.split(written, maxsplit=1)[0].split())
        key, equals, value = line.partition("=")
        if re.fullmatch(r"\[\w{1,64}\]", line):
            sections.append(Section(path, line[1:-1], number))
        elif sections and equals and key and not key.startswith("["):
            sections[-1].values.setdefault(key, value)
            sections[-1].lines.setdefault(key, number)
            sections[-1].unread.add(key)
        elif line:
            expected = "[section] or key=value" if sections else "[net]"
            raise FileFormatError(f"{path}, line {number}: expected {expected}, not {_quoted(written.strip())}")
    return sections


def find_named_file(name: str, source: Path) -> Path | None:
    """The file that a cfg or a .data file names.

    Darknet looks from the working folder, which is usually the one above `source`'s. Files that were copied from
    elsewhere tend to lie side by side.
    """
    given, folder = Path(name.replace("\\", "/")), source.absolute().parent
    places = given, folder.parent / given, folder / given, folder / given.name
    return next((place for place in places if os.path.isfile(place)), None)


def _filled_lines(path: Path) -> list[str]:
    return [text for line in _read_lines(path, MAX_NAMES_BYTES, "strict") if (text := line.strip())]


def _settings(lines: list[str]) -> dict[str, str]:
    """Those of a .data file. The first of a repeated key counts."""
    return {match[1]: match[2] for line in reversed(lines) if (match := _SETTING.fullmatch(line))}


def read_names(path: Path) -> list[str]:
    """A name for each line that is not blank, from this file or, if it is a .data file, from the one that it names."""
    lines = _filled_lines(path)
    if not (settings := _settings(lines)):
        return lines
    if not (name := settings.get("names") or settings.get("labels")):
        raise FileFormatError(f"{path} has Darknet's settings, but no line `names = FILE` among them")
    if (found := find_named_file(name, path)) is None:
        raise FileFormatError(f"{path} has `names = {name}`, but there is no such file, not even beside it")
    if _settings(lines := _filled_lines(found)):
        raise FileFormatError(f"{path} has `names = {name}`, but that file has settings too, and no names")
    return lines


def read_parents(path: Path) -> list[int]:
    """From a tree of classes, in which each line has a name and the number of its parent's line, counted from 0."""
    parents: list[int] = []
    for line in _filled_lines(path):
        match = _INTEGER.match("".join(line.split()[1:2]) or "-1")
        if match is None or not -1 <= int(match[0]) < len(parents):
            raise FileFormatError(f"{path}: the parent in {_quoted(line)} must be -1 or an earlier class's number")
        parents.append(int(match[0]))
    return parents
