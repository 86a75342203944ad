"""The plans of the sections whose layers have no weights."""

from __future__ import annotations

import math
from functools import partial

from ndfuse.darknet import _weightless as layers
from ndfuse.darknet._heads import Anchors, Region, Yolo
from ndfuse.darknet._plans import MAX_ELEMENTS, Context, Plan

MAX_SOURCES = 256
MAX_ANCHORS = 1024


def activation(context: Context) -> Plan:
    return Plan(context.shape, partial(layers.Activation, context.activation("linear")))


def logistic(context: Context) -> Plan:
    return Plan(context.shape, partial(layers.Activation, "logistic"))


def cost(context: Context) -> Plan:
    return Plan(context.shape, partial(layers.Activation, "linear"))


def dropout(context: Context) -> Plan:
    probability = context.section.real("probability", 0.5 if context.dialect == "pjreddie" else 0.2)
    if not 0 <= probability <= 1:
        raise context.section.error("must be from 0 to 1", "probability")
    return Plan(context.shape, partial(layers.Dropout, probability))


def softmax(context: Context) -> Plan:
    inputs, temperature = math.prod(context.shape), context.section.real("temperature", 1)
    if temperature <= 0:
        raise context.section.error("must be positive", "temperature")
    return Plan((inputs, 1, 1), partial(layers.Softmax, context.groups((inputs,), "inputs"), temperature))


def l2norm(context: Context) -> Plan:
    return Plan(context.shape, layers.L2Norm)


def normalization(context: Context) -> Plan:
    size, real = context.window("size", 5), context.section.real
    if size // 2 >= context.shape[0]:
        raise context.section.error(f"needs more than {size // 2} channels, and has {context.shape[0]}", "size")
    build = partial(layers.Normalization, size, real("alpha", 1e-4), real("beta", 0.75), real("kappa", 1))
    return Plan(context.shape, build)


def maxpool(context: Context) -> Plan:
    size, strides = context.window("size", context.window("stride")), context.strides()
    padding = context.window("padding", size - 1, least=0)
    context.section.text("pad")  # many cfgs have it, and Darknet does not read it
    shape = context.shape[0], *context.slide(size, strides, padding)
    return Plan(shape, partial(layers.MaxPool, size, strides, padding))


def avgpool(context: Context) -> Plan:
    return Plan((context.shape[0], 1, 1), layers.AveragePool)


def upsample(context: Context) -> Plan:
    (channels, height, width), stride = context.shape, context.window("stride", 2)
    build = partial(layers.Upsample, stride, context.section.real("scale", 1))
    return Plan((channels, height * stride, width * stride), build)


def reorg(context: Context) -> Plan:
    (channels, height, width), stride, reverse = (
        context.shape,
        context.window("stride"),
        context.section.flag("reverse"),
    )
    if channels % stride**2 or (not reverse and (height % stride or width % stride)):
        raise context.section.error(f"does not divide an input of shape {context.shape} evenly", "stride")
    build = partial(layers.Reorg, stride, reverse)
    if reverse:
        return Plan((channels // stride**2, height * stride, width * stride), build)
    return Plan((channels * stride**2, height // stride, width // stride), build)


def _sources(context: Context, key: str) -> tuple[int, ...]:
    given, index = context.section.integers(key), len(context.earlier)
    if given is None:
        raise context.section.error(f"needs the option {key}")
    if len(given) > MAX_SOURCES:
        raise context.section.error(f"names more than {MAX_SOURCES} layers", key)
    sources = tuple(index + k if k < 0 else k for k in given)
    for source in sources:
        if not 0 <= source < index:
            raise context.section.error(f"names layer {source}, which does not come before this layer, {index}", key)
    return sources


def route(context: Context) -> Plan:
    sources = _sources(context, "layers")
    shapes = [context.earlier[k].shape for k in sources]
    for shape in shapes:
        if shape[1:] != shapes[0][1:]:
            raise context.section.error(f"cannot join outputs of shapes {shapes[0]} and {shape}", "layers")
    channels = tuple(shape[0] for shape in shapes)
    groups = context.groups(channels, "channels")
    build = partial(layers.Route, groups, context.section.integer("group_id", 0, 0, groups - 1))
    return Plan((sum(channels) // groups, *shapes[0][1:]), build, sources=sources)


def shortcut(context: Context) -> Plan:
    sources, real = _sources(context, "from"), context.section.real
    _, height, width = context.shape
    for shape in (context.earlier[k].shape for k in sources):
        if (shape[1] // height, height // shape[1]) != (shape[2] // width, width // shape[2]):
            raise context.section.error(f"cannot add an output of shape {shape} to one of {context.shape}", "from")
    build = partial(layers.Shortcut, real("alpha", 1), real("beta", 1), context.activation("linear"))
    return Plan(context.shape, build, sources=(len(context.earlier) - 1, *sources))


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


def yolo(context: Context) -> Plan:
    section = context.section
    anchors, classes = _head(context, 4, section.integers("mask"))
    powers = {"default": None, "greedynms": 0.6, "diounms": section.real("beta_nms", 0.6)}
    power = powers[section.choice("nms_kind", "default", powers)]
    build = partial(Yolo, anchors, classes, section.real("scale_x_y", 1), section.flag("new_coords"), power)
    return Plan(context.shape, build)


def region(context: Context) -> Plan:
    coords = context.section.integer("coords", 4, 4, MAX_ELEMENTS)
    context.section.integer("classfix", 0, 0, 2)  # these only affect training, whereas -1 changes the confidences
    anchors, classes = _head(context, coords, None)
    return Plan(context.shape, partial(Region, anchors, classes, coords, context.section.flag("softmax")))
