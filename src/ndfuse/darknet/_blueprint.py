"""A whole cfg, checked and measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ndfuse._core.errors import FileFormatError
from ndfuse._core.shapes import Shape
from ndfuse.darknet import _weighted_sections as weighted
from ndfuse.darknet import _weightless_sections as weightless
from ndfuse.darknet._options import check_unread
from ndfuse.darknet._plans import MAX_ELEMENTS, Context, Image, Plan
from ndfuse.darknet._text import Section, read_sections
from ndfuse.darknet._weights import Dialect

MAX_LAYERS = 2000
MAX_FLOATS = 1 << 30

_PLANNERS: dict[str, Callable[[Context], Plan]] = {
    "Gaussian_yolo": weightless.gaussian_yolo,
    "activation": weightless.activation,
    "avgpool": weightless.avgpool,
    "batchnorm": weighted.batchnorm,
    "connected": weighted.connected,
    "contrastive": weightless.loss,
    "convolutional": weighted.convolutional,
    "cost": weightless.loss,
    "crnn": weighted.crnn,
    "crop": weightless.crop,
    "detection": weightless.detection,
    "dropout": weightless.dropout,
    "gru": weighted.gru,
    "l2norm": weightless.l2norm,
    "local": weighted.local,
    "local_avgpool": weightless.local_avgpool,
    "logistic": weightless.logistic,
    "lstm": weighted.lstm,
    "maxpool": weightless.maxpool,
    "normalization": weightless.normalization,
    "region": weightless.region,
    "reorg": weightless.reorg,
    "reorg3d": weightless.reorg3d,
    "rnn": weighted.rnn,
    "route": weightless.route,
    "sam": weightless.sam,
    "scale_channels": weightless.scale_channels,
    "shortcut": weightless.shortcut,
    "softmax": weightless.softmax,
    "upsample": weightless.upsample,
    "yolo": weightless.yolo,
}
_ALIASES = {
    "avg": "avgpool",
    "conn": "connected",
    "conv": "convolutional",
    "lrn": "normalization",
    "max": "maxpool",
    "network": "net",
    "soft": "softmax",
}


class Blueprint(NamedTuple):
    input_shape: Shape
    plans: Sequence[Plan]
    floats: int
    dialect: Dialect
    letterbox: bool


def _kind(section: Section) -> str:
    return _ALIASES.get(section.kind, section.kind)


def _bounded(section: Section, shape: Image) -> Image:
    if math.prod(shape) > MAX_ELEMENTS:
        raise section.error(f"gives the shape {shape}, which is over the limit of {MAX_ELEMENTS:,} elements")
    return shape


def _input_shape(net: Section) -> Shape:
    keys = "channels", "height", "width", "inputs"
    channels, height, width, inputs = (net.integer(key, 0, 0, MAX_ELEMENTS) for key in keys)
    if channels and height and width:
        return _bounded(net, (channels, height, width))
    if not inputs:
        raise net.error("needs channels, height and width, or else inputs")
    return (inputs,)


def _likely_dialect(sections: Sequence[Section]) -> Dialect:
    """AlexeyAB's fork, unless that would give an `rnn` its default state of one number."""
    is_original = any(section.kind == "rnn" and "hidden" not in section.values for section in sections)
    return "pjreddie" if is_original else "alexeyab"


def read_blueprint(path: Path, dialect: Dialect | None) -> Blueprint:
    sections = read_sections(path)
    if sections and _kind(sections[0]) != "net":
        raise sections[0].error("comes first, where [net] must be")
    if len(sections) < 2:
        raise FileFormatError(f"{path} has no layers")
    net, *layers = sections
    if len(layers) > MAX_LAYERS:
        raise layers[MAX_LAYERS].error(f"is over the limit of {MAX_LAYERS:,} layers")
    dialect = dialect or _likely_dialect(layers)
    input_shape, letterbox = _input_shape(net), net.flag("letter_box") or dialect == "pjreddie"
    letterbox &= all(section.kind != "detection" for section in layers)  # the first YOLO always stretches a photo
    check_unread(net, "net")

    channels, height, width = (*input_shape, 1, 1)[:3]
    shape, floats = (channels, height, width), 0
    plans: list[Plan] = []
    for section in layers:
        if (kind := _kind(section)) not in _PLANNERS:
            raise section.error(f"is not a supported layer; those are {', '.join(_PLANNERS)}")
        plan = _PLANNERS[kind](Context(section, shape, plans, dialect))
        check_unread(section, kind)
        shape, floats = _bounded(section, plan.shape), floats + plan.floats
        if floats > MAX_FLOATS:
            raise section.error(f"brings the weights to {floats:,} floats, which is over the limit of {MAX_FLOATS:,}")
        plans.append(plan)
    return Blueprint(input_shape, plans, floats, dialect, letterbox)
