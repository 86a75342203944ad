"""`ndfuse detect`: print and draw the objects that a Darknet model finds in photos."""

from __future__ import annotations

import argparse
import colorsys
import itertools
import json
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import ndfuse as nf
from ndfuse._core.errors import ArgumentError
from ndfuse._core.files import drafting

if TYPE_CHECKING:
    from ndfuse.darknet import Detection


def _fraction(text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from 0 to 1, not {text!r}")


def add_detect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cfg", metavar="MODEL.cfg")
    parser.add_argument("weights", metavar="MODEL.weights")
    parser.add_argument("photos", metavar="PHOTO", nargs="+")
    parser.add_argument("--names", metavar="FILE", help="the classes' names, one to a line, or a .data file")
    parser.add_argument("--threshold", type=_fraction, default=0.25, help="the confidence to exceed (default: 0.25)")
    parser.add_argument("--dialect", choices=["alexeyab", "pjreddie"], help="the fork of Darknet (default: by header)")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with a list for each photo")
    parser.add_argument("--out", metavar="DIR", type=Path, help="save each photo here with its boxes drawn")


def _printable(text: str) -> str:
    """Escapes stand for what a terminal would obey, or could not encode."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def _complain(problem: object) -> None:
    from tqdm import tqdm

    if isinstance(problem, OSError) and problem.filename:
        problem = f"{problem.filename}: {problem.strerror}"
    tqdm.write(f"ndfuse detect: {_printable(str(problem))}", sys.stderr)


def _table(path: str, found: Sequence[Detection]) -> str:
    labels = [_printable(detection.label) for detection in found]
    width = max(map(len, labels), default=0)
    rows = (
        f"  {label:<{width}}  {confidence:4.0%}  ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f})"
        for label, (_, confidence, (left, top, right, bottom)) in zip(labels, found, strict=True)
    )
    return "\n".join([f"{_printable(path)}: {len(found)} object{'s' * (len(found) != 1)}", *rows])


def _record(detection: Detection) -> dict[str, Any]:
    label, confidence, box = detection
    return {"label": label, "confidence": round(confidence, 4), "box": [round(edge, 2) for edge in box]}


def _drawn(pixels: nf.Array, found: Sequence[Detection]) -> nf.Array:
    from PIL import Image, ImageDraw, ImageFont

    photo = Image.fromarray(np.asarray(pixels))
    pen, thickness = ImageDraw.Draw(photo), 1 + max(photo.size) // 400
    font = ImageFont.load_default(8 + 4 * thickness)
    for label, confidence, box in reversed(found):
        hue = zlib.crc32(label.encode()) % 360 / 360
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 1))
        left, top, right, bottom = (min(max(x, 0), size - 1) for x, size in zip(box, photo.size * 2, strict=True))
        pen.rectangle((left, top, right, bottom), outline=colour, width=thickness)
        caption = f" {_printable(label)} {confidence:.0%} "
        *_, width, height = font.getbbox(caption)
        top = max(top - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left, top), caption, fill="black", font=font)
    return nf.asarray(np.asarray(photo))


def _save(pixels: nf.Array, source: Path, folder: Path) -> None:
    """No file is replaced: a name that is taken gets a number."""
    suffix = source.suffix if source.suffix.lower() in (".jpg", ".jpeg") else ".png"
    numbered = (f"{source.stem}-{number}" for number in itertools.count(2))
    with drafting(folder / f"{source.stem}{suffix}") as draft:
        with draft.open("wb") as file:
            nf.io.imsave(file, pixels, suffix, quality=92)
        for stem in itertools.chain([source.stem], numbered):
            with suppress(FileExistsError):
                (path := folder / f"{stem}{suffix}").touch(exist_ok=False)
                draft.replace(path)
                return


@contextmanager
def _reporting(failures: list[Exception]) -> Iterator[None]:
    """An error that the user can mend ends the block with a line on stderr."""
    try:
        yield
    except (nf.Error, OSError) as error:
        _complain(error)
        failures.append(error)


def _detect_all(options: argparse.Namespace, failures: list[Exception]) -> None:
    from tqdm import tqdm

    network = nf.darknet.load(options.cfg, options.weights, options.names, dialect=options.dialect)
    if not network.is_detector:
        raise ArgumentError(f"{options.cfg} is no detector: it must take images and have a head, such as [yolo]")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    paths, records = dict.fromkeys(options.photos), {}
    for path in tqdm(paths, unit="photo", disable=len(paths) == 1, leave=False):
        with _reporting(failures):
            pixels = nf.io.imread(path, "RGB")
            found = network.detect(pixels, options.threshold)
            if options.json:
                records[path] = [_record(detection) for detection in found]
            else:
                tqdm.write(_table(path, found))
            if options.out:
                _save(_drawn(pixels, found), Path(path), options.out)
    if options.json:
        print(json.dumps(records))


def run_detect(options: argparse.Namespace) -> int:
    failures: list[Exception] = []
    with warnings.catch_warnings(), _reporting(failures):
        warnings.showwarning = lambda message, *_, **__: _complain(message)
        _detect_all(options, failures)
    return 1 if failures else 0
