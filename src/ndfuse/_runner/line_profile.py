"""Where a program's time goes, line by line, and what ndfuse did at each line."""

from __future__ import annotations

import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from types import FrameType
from typing import Any, Self

from ndfuse._array.heat import HEAT
from ndfuse._core.settings import config
from ndfuse._ir.node import next_serial
from ndfuse._numpy.calls.fallback import HostFunction, vectorize
from ndfuse._runner.imports import Program
from ndfuse._runtime import profile

_MOST_LINES = 20
_MOST_KERNELS = 3  # under each line
_LEAST_SHARE = 0.01  # of the time, for a line to be shown
_LONGEST_SOURCE = 100
_NO_ARRAY_WORK = "nothing fused: Python, single elements or another library"


class _Line:
    def __init__(self) -> None:
        self.seconds, self.hits, self.work = 0.0, 0, profile.Profile()
        self.has_recorded = self.has_run_at_once = False


def _why_on_host(name: str) -> str:
    found: Any = sys.modules["ndfuse"]
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is None or found is vectorize or isinstance(found, HostFunction):
        return "ndfuse has no version of its own"
    return "only NumPy takes one of its arguments, such as a masked array, a table or a dtype that ndfuse lacks"


def _notes(line: _Line) -> Iterator[str]:
    if line.has_recorded and not line.work.host_calls:  # converting their arguments and results would count
        yield "recorded work, which runs where its value is needed"
    if line.has_run_at_once and not line.work.host_calls:
        yield f"ran at once in NumPy: views, or arrays of under {config.eager_below:,} elements"
    if kernels := line.work.compiles:
        yield f"compiled {kernels} kernel{'s' * (kernels > 1)} in {line.work.compile_seconds:.3f} s"
    launches = profile.slowest_launches(line.work)
    for label, count, seconds in launches[:_MOST_KERNELS]:
        yield f"ran {count} × in {seconds:.3f} s: {label}"
    if rest := launches[_MOST_KERNELS:]:
        yield f"ran {len(rest)} more in {sum(seconds for *_, seconds in rest):.3f} s"
    for name, count in line.work.host_calls.most_common():
        yield f"called NumPy's {name} {count} ×, since {_why_on_host(name)}"


class LineProfile:
    """It follows the thread that enters it. A line's time includes the libraries that it calls, but not the program."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._lines: defaultdict[tuple[str, int], _Line] = defaultdict(_Line)
        self._line = _Line()  # what comes before the program's first line is not shown
        self._callers: list[_Line] = []

    def __enter__(self) -> Self:
        self._previous_tracer = sys.gettrace()
        profile.ACTIVE.insert(0, self._line.work)
        self._serial, self._path, self._since = next_serial(), HEAT.path, perf_counter()
        sys.settrace(self._called)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._previous_tracer)
        self._move_to(_Line())
        profile.ACTIVE.remove(self._line.work)

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._program.owns(frame.f_globals):
            return None
        self._callers.append(self._line)
        self._move_to(self._lines[frame.f_code.co_filename, frame.f_lineno])
        return self._stepped

    def _stepped(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            self._move_to(self._lines[frame.f_code.co_filename, frame.f_lineno])
            self._line.hits += 1
        elif event == "return" and self._callers:
            self._move_to(self._callers.pop())
        return self._stepped

    def _move_to(self, following: _Line) -> None:
        line = self._line
        line.seconds += perf_counter() - self._since
        # Small calls are too quick to be counted one by one. But every new node takes a serial number, as we do
        # here, and every small call or subscript extends the path by which hot loops are found.
        serial = next_serial()
        if serial > self._serial + 1:
            line.has_recorded = True
        elif self._path != HEAT.path:
            line.has_run_at_once = True
        self._line, profile.ACTIVE[0] = following, following.work
        self._serial, self._path, self._since = serial, HEAT.path, perf_counter()

    def __str__(self) -> str:
        lines = self._lines.values()
        total = sum(line.seconds for line in lines)
        launched = sum(seconds for line in lines for *_, seconds in profile.slowest_launches(line.work))
        compiling = sum(line.work.compile_seconds for line in lines)
        text = [
            f"{total:.3f} s in all: {launched:.3f} s in kernels and library calls, {compiling:.3f} s compiling, "
            "and the rest in start-up, planning, Python and NumPy",
            "",
            f"{'seconds':>8} {'share':>6} {'hits':>9}  line",
        ]
        ranked = sorted(self._lines.items(), key=lambda item: -item[1].seconds)
        for rank, ((file, number), line) in enumerate(ranked):
            # A call on the host may be quick itself, and still part the work around it into two kernels.
            if (rank < _MOST_LINES and line.seconds >= _LEAST_SHARE * total > 0) or line.work.host_calls:
                source = linecache.getline(file, number).strip()[:_LONGEST_SOURCE]
                place = f"{os.path.basename(file)}:{number}"
                text.append(f"{line.seconds:8.3f} {line.seconds / total:6.0%} {line.hits:9,}  {place}  {source}")
                text += [f"{'':29}{note}" for note in list(_notes(line)) or [_NO_ARRAY_WORK]]
        return "\n".join(text)
