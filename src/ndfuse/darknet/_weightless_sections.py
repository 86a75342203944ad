"""The plans of the sections whose layers have no weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ndfuse.darknet import _weightless as layers
from ndfuse.darknet._heads import Anchors, FirstYolo, GaussianYolo, Region, TreeRegion, Yolo
from ndfuse.darknet._plans import MAX_ELEMENTS, Context, Image, Plan
from ndfuse.darknet._text import Section, find_named_file, read_parents
from ndfuse.darknet._tree import ClassTree

MAX_ANCHORS = 1024


def activation(context: Context) -> Plan:
    return Plan(context.shape, partial(layers.Activation, context.activation("linear")))


def logistic(context: Context) -> Plan:
    return Plan(context.shape, partial(layers.Activation, "logistic"))


def loss(context: Context) -> Plan:
    """`cost` and `contrastive`, which only Darknet's trainer reads."""
    return Plan(context.shape, partial(layers.Activation, "linear"))


def dropout(context: Context) -> Plan:
    probability = context.section.real("probability", 0.5 if context.dialect == "pjreddie" else 0.2)
    if not 0 <= probability <= 1:
        raise context.section.error("must be from 0 to 1", "probability")
    return Plan(context.shape, partial(layers.Dropout, probability))


def _tree(section: Section, classes: int) -> ClassTree | None:
    if (name := section.text("tree")) is None:
        return None
    if (path := find_named_file(name, section.path)) is None:
        raise section.error("names no file, neither from the working folder nor beside the cfg", "tree")
    if len(parents := read_parents(path)) != classes:
        raise section.error(f"has {len(parents)} classes, but the layer has {classes}", "tree")
    return ClassTree(parents)


def softmax(context: Context) -> Plan:
    inputs, temperature = math.prod(context.shape), context.section.real("temperature", 1)
    if temperature <= 0:
        raise context.section.error("must be positive", "temperature")
    groups = context.groups((inputs,), "inputs")
    if tree := _tree(context.section, inputs):
        return Plan((inputs, 1, 1), partial(layers.TreeSoftmax, tree, temperature))
    return Plan((inputs, 1, 1), partial(layers.Softmax, groups, temperature))


def crop(context: Context) -> Plan:
    channels, height, width = context.shape
    sides = context.section.integer("crop_height", 1, 1, height), context.section.integer("crop_width", 1, 1, width)
    return Plan((channels, *sides), partial(layers.Crop, *sides, not context.section.flag("noadjust")))


def l2norm(context: Context) -> Plan:
    return Plan(context.shape, layers.L2Norm)


def normalization(context: Context) -> Plan:
    size, real = context.window("size", 5), context.section.real
    if size // 2 >= context.shape[0]:
        raise context.section.error(f"needs more than {size // 2} channels, and has {context.shape[0]}", "size")
    build = partial(layers.Normalization, size, real("alpha", 1e-4), real("beta", 0.75), real("kappa", 1))
    return Plan(context.shape, build)


def _pool(context: Context, layer: type[layers.Pool]) -> Plan:
    size, strides = context.window("size", context.window("stride")), context.strides()
    padding = context.window("padding", size - 1, least=0)
    context.section.text("pad")  # many cfgs have it, and Darknet does not read it
    shape = context.shape[0], *context.slide(size, strides, padding)
    return Plan(shape, partial(layer, size, strides, padding))


def maxpool(context: Context) -> Plan:
    return _pool(context, layers.MaxPool)


def local_avgpool(context: Context) -> Plan:
    return _pool(context, layers.LocalAveragePool)


def avgpool(context: Context) -> Plan:
    return Plan((context.shape[0], 1, 1), layers.AveragePool)


def upsample(context: Context) -> Plan:
    (channels, height, width), stride = context.shape, context.window("stride", 2)
    build = partial(layers.Upsample, stride, context.section.real("scale", 1))
    return Plan((channels, height * stride, width * stride), build)


def _shuffle(context: Context, by_output: bool) -> Plan:
    stride, reverse = context.window("stride"), context.section.flag("reverse")
    shape = layers.reorganized(context.shape, stride, reverse)
    if math.prod(shape) != math.prod(context.shape) or (shape if by_output else context.shape)[0] % stride**2:
        raise context.section.error(f"does not divide an input of shape {context.shape} evenly", "stride")
    return Plan(shape, partial(layers.Reorg, stride, reverse, by_output))


def reorg(context: Context) -> Plan:
    if extra := context.section.integer("extra", 0, 0, MAX_ELEMENTS):
        context.section.text("stride")  # it has no effect then
        return Plan((math.prod(context.shape) + extra, 1, 1), partial(layers.ExtraZeros, extra))
    return _shuffle(context, by_output=False)


def reorg3d(context: Context) -> Plan:
    return _shuffle(context, by_output=True)


def route(context: Context) -> Plan:
    sources = context.sources("layers")
    shapes = [context.earlier[k].shape for k in sources]
    for shape in shapes:
        if shape[1:] != shapes[0][1:]:
            raise context.section.error(f"cannot join outputs of shapes {shapes[0]} and {shape}", "layers")
    channels = tuple(shape[0] for shape in shapes)
    groups = context.groups(channels, "channels")
    build = partial(layers.Route, groups, context.section.integer("group_id", 0, 0, groups - 1))
    return Plan((sum(channels) // groups, *shapes[0][1:]), build, sources=sources)


def shortcut(context: Context) -> Plan:
    sources, real = context.sources("from"), context.section.real
    _, height, width = context.shape
    for shape in (context.earlier[k].shape for k in sources):
        if (shape[1] // height, height // shape[1]) != (shape[2] // width, width // shape[2]):
            raise context.section.error(f"cannot add an output of shape {shape} to one of {context.shape}", "from")
    build = partial(layers.Shortcut, real("alpha", 1), real("beta", 1), context.activation("linear"))
    return Plan(context.shape, build, sources=(len(context.earlier) - 1, *sources))


def _gate(context: Context, factors_for: Callable[[Image], Image]) -> Plan:
    source = context.source("from")
    shape = context.earlier[source].shape
    if context.shape != (needed := factors_for(shape)):
        raise context.section.error(
            f"needs factors of shape {needed}, but the layer before gives {context.shape}", "from"
        )
    return Plan(shape, partial(layers.Gate, context.activation("linear")), sources=(len(context.earlier) - 1, source))


def sam(context: Context) -> Plan:
    return _gate(context, lambda shape: shape)


def scale_channels(context: Context) -> Plan:
    by_place = context.section.flag("scale_wh")
    return _gate(context, lambda shape: (1, shape[1], shape[2]) if by_place else (shape[0], 1, 1))


def detection(context: Context) -> Plan:
    section = context.section
    side, boxes, classes = context.count("side", 7), context.count("num"), context.count("classes")
    if context.count("coords") != 4:
        raise section.error("needs coords=4", "coords")
    if (inputs := math.prod(context.shape)) != (needed := side**2 * (5 * boxes + classes)):
        raise section.error(
            f"needs {needed} inputs for {side} x {side} cells of {boxes} boxes and {classes} classes, "
            f"but the layer before it gives {inputs}"
        )
    return Plan((inputs, 1, 1), partial(FirstYolo, side, boxes, classes, section.flag("softmax"), section.flag("sqrt")))


def _head(context: Context, coords: int, mask: list[int] | None) -> tuple[Anchors, int]:
    """The anchors that a mask picks, or all, and the number of classes."""
    section, classes = context.section, context.count("classes", 20)
    count = section.integer("num", 1, 1, MAX_ANCHORS)
    picked = range(count) if mask is None else mask
    if not all(0 <= k < count for k in picked):
        raise section.error(f"must pick from the anchors 0 to {count - 1}, as num is {count}", "mask")
    sizes = section.reals("anchors") or [0.5] * 2 * count
    if len(sizes) < 2 * (max(picked) + 1):
        raise section.error(f"has {len(sizes)} numbers, and needs a pair for each of {count} anchors", "anchors")
    if context.shape[0] != (needed := len(picked) * (coords + 1 + classes)):
        raise section.error(
            f"needs {needed} channels for {len(picked)} anchors and {classes} classes, "
            f"but the layer before it gives {context.shape[0]}"
        )
    return tuple((sizes[2 * k], sizes[2 * k + 1]) for k in picked), classes


def _distance_power(section: Section) -> float | None:
    powers = {"default": None, "greedynms": 0.6, "diounms": section.real("beta_nms", 0.6)}
    return powers[section.choice("nms_kind", "default", powers)]


def yolo(context: Context) -> Plan:
    section = context.section
    anchors, classes = _head(context, 4, section.integers("mask"))
    scale, power = section.real("scale_x_y", 1), _distance_power(section)
    return Plan(context.shape, partial(Yolo, anchors, classes, scale, section.flag("new_coords"), power))


def gaussian_yolo(context: Context) -> Plan:
    section, points = context.section, {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}
    anchors, classes = _head(context, 8, section.integers("mask"))
    scale, to_centre = section.real("scale_x_y", 1), points[section.choice("yolo_point", "center", points)]
    return Plan(context.shape, partial(GaussianYolo, anchors, classes, scale, to_centre, _distance_power(section)))


def region(context: Context) -> Plan:
    coords = context.section.integer("coords", 4, 4, MAX_ELEMENTS)
    context.section.integer("classfix", 0, 0, 2)  # these only affect training, whereas -1 changes the confidences
    anchors, classes = _head(context, coords, None)
    has_softmax = context.section.flag("softmax")
    if tree := _tree(context.section, classes):
        return Plan(context.shape, partial(TreeRegion, anchors, classes, coords, tree, context.dialect))
    return Plan(context.shape, partial(Region, anchors, classes, coords, has_softmax))
