"""The Game of Life, played in a window."""

from __future__ import annotations

import argparse
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import ndfuse as nf
from ndfuse.cli._demo import NEIGHBOURS, first_generation, next_generation

FRAMES_WITHOUT_A_SCREEN = 100


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--show", action="store_true", help="play the Game of Life in a window instead")
    parser.add_argument("--frames", type=_frame_count, metavar="N", help="stop the game after N frames")
    parser.add_argument("--record", metavar="FILE", help="keep the game as a .gif, or its last frame as a .png")


def _frame_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def step(board: nf.Array) -> nf.Array:
    neighbours = nf.signal.convolve(nf.pad(board, 1, mode="wrap"), nf.asarray(NEIGHBOURS, dtype=nf.uint8), mode="valid")
    following: nf.Array = next_generation(nf, board, neighbours)
    return following


@contextmanager
def _interruption() -> Iterator[threading.Event]:
    """An event that Ctrl-C sets. A `KeyboardInterrupt` could strike inside the toolkit, which would swallow it."""
    event = threading.Event()
    previous = signal.signal(signal.SIGINT, lambda *_: event.set())
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, previous)


def _play(window: nf.viz.Window, board: nf.Array, frames: int | None) -> tuple[nf.Array, float]:
    """The last board, and the frames per second after the first frame, which compiles."""
    started = retitled = perf_counter()
    rate = 0.0
    with _interruption() as interrupted:
        while not (window.frame_count == frames or interrupted.is_set() or window.closed):
            board = step(board)
            window.image(board, vmin=0, vmax=1)
            finished = perf_counter()
            if window.frame_count <= 1:
                started = finished
            rate = (window.frame_count - 1) / (finished - started) if finished > started else 0
            if finished - retitled > 1:
                window.set_title(f"Life: generation {window.frame_count:,}, {rate:.0f} frames a second")
                retitled = finished
    return board, rate


def show_life(frames: int | None, record: str | None) -> int:
    """Play until the window closes, Ctrl-C is pressed or the frames are done. Give 1 if it cannot start."""
    board = nf.asarray(first_generation())
    height, width = board.shape
    try:
        window = nf.viz.Window(width, height, "Life", visible=False, record=record)
    except (ImportError, OSError, nf.Error) as error:
        print(f"ndfuse demo: {error}", file=sys.stderr)
        return 1
    with window:
        print(f"The Game of Life on a board of {height} x {width}, through signal.convolve")
        if window.on_screen:
            window.set_visibility(True)
            print("  Close the window or press Ctrl-C to stop.", flush=True)
        else:
            frames = frames or FRAMES_WITHOUT_A_SCREEN
            hint = "" if record else " To keep them, add --record life.gif."
            print(f"  No window can open: that needs a display, and Tk or Qt. Drawing {frames} frames in memory.{hint}")
        board, rate = _play(window, board, frames)
    speed = f" at {rate:.1f} frames a second" if rate else ""
    print(f"  {window.frame_count:,} shown{speed}; {int(board.sum()):,} cells alive")
    return 0
