"""`nf.profile`: counts of what ran inside a block."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Self
from weakref import finalize

ACTIVE: list[Profile] = []


@dataclass
class _Row:
    launches: int = 0
    seconds: float = 0.0
    nbytes: int = 0


class Profile:
    """What all threads evaluate while the block runs. Work that is still pending at its end is not counted.

    Small operations that run in NumPy launch nothing, and do not appear.
    """

    launches: int
    """Kernels and library calls."""
    compiles: int
    """Kernels compiled. One that is found in the disk cache does not count."""
    compile_seconds: float
    transfers: int
    """Copies between a GPU and the host, and functions that handed their operands to NumPy there."""
    host_calls: Counter[str]
    """Those functions, by name."""
    peak_bytes: int
    """The most memory that buffers allocated inside the block held at once."""

    def __init__(self) -> None:
        self.launches = self.compiles = self.transfers = self.peak_bytes = self._live_bytes = 0
        self.compile_seconds = 0.0
        self.host_calls = Counter()
        self._copies: dict[str, _Row] = {}
        self._rows: dict[str, _Row] = {}

    def __enter__(self) -> Self:
        ACTIVE.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE.remove(self)

    def __str__(self) -> str:
        lines = [f"{'launches':>8} {'ms':>9} {'GB/s':>7}  kernel"]
        for label, row in sorted(self._rows.items(), key=lambda item: -item[1].seconds):
            rate = row.nbytes / max(row.seconds, 1e-9) / 1e9
            lines.append(f"{row.launches:8} {row.seconds * 1e3:9.3f} {rate:7.1f}  {label}")
        lines += [f"{count:8} {'':17}  {name}, on the host" for name, count in self.host_calls.items()]
        lines += [f"{row.launches:8} {'':17}  copies {way}, {row.nbytes:,} bytes" for way, row in self._copies.items()]
        lines.append(
            f"{self.launches} launches, {self.compiles} compiles ({self.compile_seconds * 1e3:.0f} ms), "
            f"{self.transfers} transfers, peak {self.peak_bytes:,} bytes"
        )
        return "\n".join(lines)

    def _change_bytes(self, amount: int) -> None:
        self._live_bytes += amount
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)


def profile() -> Profile:
    """Use as `with nf.profile() as p:`, then read `p.launches` or print `p`."""
    return Profile()


def slowest_launches(counted: Profile) -> list[tuple[str, int, float]]:
    """The label, launches and seconds of each kernel or library call."""
    return sorted(((label, row.launches, row.seconds) for label, row in counted._rows.items()), key=lambda row: -row[2])


def record_launch(label: str, seconds: float, nbytes: int) -> None:
    for active in ACTIVE:
        row = active._rows.setdefault(label, _Row())
        active.launches += 1
        row.launches += 1
        row.seconds += seconds
        row.nbytes += nbytes


def record_compile(seconds: float) -> None:
    for active in ACTIVE:
        active.compiles += 1
        active.compile_seconds += seconds


def record_host_call(name: str) -> None:
    for active in ACTIVE:
        active.transfers += 1
        active.host_calls[name] += 1


def record_copy(way: str, nbytes: int) -> None:
    for active in ACTIVE:
        row = active._copies.setdefault(way, _Row())
        active.transfers += 1
        row.launches += 1
        row.nbytes += nbytes


def record_allocation(owner: object, nbytes: int) -> None:
    """Count memory for as long as its owner lives."""
    for active in ACTIVE:
        active._change_bytes(nbytes)
        finalize(owner, active._change_bytes, -nbytes).atexit = False
