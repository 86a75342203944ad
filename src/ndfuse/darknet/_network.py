"""A Darknet network as a module."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ndfuse import _numpy as ops
from ndfuse import nn
from ndfuse._array.array import Array
from ndfuse._array.placement import call_on
from ndfuse._core.errors import ArgumentError, DTypeError, ShapeError
from ndfuse._core.files import PathLike, as_path
from ndfuse._transforms.compile.compiled import CompiledFunction, compile
from ndfuse.darknet import _weights
from ndfuse.darknet._blueprint import Blueprint
from ndfuse.darknet._detection import Detection, Frame, detections
from ndfuse.darknet._heads import Head
from ndfuse.darknet._photos import as_pixels


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class Network(nn.Module):
    """What `load` gives. `layers[k]` is the section that a cfg calls layer k, and `output_shapes[k]` its (C, H, W)."""

    def __init__(self, blueprint: Blueprint, header: _weights.Header) -> None:
        super().__init__()
        self.layers = nn.ModuleList(plan.build() for plan in blueprint.plans)
        for layer, plan in zip(self.layers, blueprint.plans, strict=True):
            if plan.shares is not None:
                layer.share(self.layers[plan.shares])
        self.input_shape, self.dialect, self.letterbox = blueprint.input_shape, blueprint.dialect, blueprint.letterbox
        self.output_shapes = tuple(plan.shape for plan in blueprint.plans)
        self.version, self.seen = header
        self._sources = tuple(plan.sources or (k - 1,) for k, plan in enumerate(blueprint.plans))  # -1 is the input
        self._heads = {k: layer.classes for k, layer in enumerate(self.layers) if isinstance(layer, Head)}
        self.names = tuple(map(str, range(max(self._heads.values(), default=0))))
        self.is_detector = bool(self._heads) and len(self.input_shape) == 3
        self._compiled_candidates: CompiledFunction[list[tuple[Array, Array]]] | None = None

    def forward(self, x: Any) -> Array | list[Array]:
        """The last layer's output for a batch, or each detection head's if there are several."""
        if len(self._heads) > 1:
            return self._outputs(x, list(self._heads))
        return self._outputs(x, [len(self.layers) - 1])[0]

    def _a_parameter(self) -> Array:
        """It has the network's device and dtype."""
        return next((x for layer in self.layers for x in layer.parameters()), ops.zeros((), ops.float32))

    def _checked(self, batch: Any) -> Array:
        x = ops.asarray(batch)
        if x.ndim != 1 + len(self.input_shape) or x.shape[1] != self.input_shape[0]:
            shape = ", ".join(map(str, self.input_shape))
            raise ShapeError(f"Network: the input must have a shape such as (batch, {shape}), not {x.shape}")
        if not ops.isdtype(x.dtype, "real floating"):
            raise DTypeError(f"Network: the input must be floating, with pixels from 0 to 1, not {x.dtype}")
        return x.astype(self._a_parameter().dtype, copy=False)

    def _outputs(self, batch: Any, wanted: list[int]) -> list[Array]:
        # An evaluation stores whatever is still held, so each output is dropped after its last reader.
        last_readers = {source: k for k, sources in enumerate(self._sources) for source in sources}
        outputs = {-1: self._checked(batch)}
        for k, (layer, sources) in enumerate(zip(self.layers, self._sources, strict=True)):
            outputs[k] = layer(*(outputs[source] for source in sources))
            outputs = {j: x for j, x in outputs.items() if j in wanted or last_readers.get(j, k) > k}
        return [outputs[k] for k in wanted]

    def _candidates(self, batch: Array) -> list[tuple[Array, Array]]:
        outputs = zip(self._heads, self._outputs(batch, list(self._heads)), strict=True)
        return [self.layers[k].decode(output, self.input_shape[1:]) for k, output in outputs]

    def detect(self, image: Any, threshold: float = 0.25, *, nms_threshold: float = 0.45) -> list[Detection]:
        """The objects with a confidence above `threshold`, best first. The network runs in evaluation mode.

        `image` is a path, a Pillow image, or an array of shape (height, width) or (height, width, channels) in RGB
        order: uint8, uint16, or floats from 0 to 1. A box removes the weaker ones of its class that overlap it by more
        than `nms_threshold`.
        """
        if not self.is_detector:
            raise ArgumentError(
                "detect: the network must take images and have a detection head, such as [yolo] or [region]"
            )
        for name, value in {"threshold": threshold, "nms_threshold": nms_threshold}.items():
            if not 0 <= value <= 1:
                raise ArgumentError(f"detect: {name} must be from 0 to 1, not {value}")
        frame, candidates = call_on(self._a_parameter().device, self._look_at, image)
        distance_power = self.layers[max(self._heads)].distance_power
        picks = []
        for k, (boxes, scores) in zip(self._heads, candidates, strict=True):
            rows, classes, confidences = self.layers[k].pick(np.asarray(scores), threshold)
            picks.append((np.asarray(boxes), rows, classes, confidences))
        return detections(picks, frame, self.names, nms_threshold, distance_power)

    def _look_at(self, image: Any) -> tuple[Frame, list[tuple[Array, Array]]]:
        pixels = as_pixels(image, self.input_shape[0])
        frame = Frame(pixels.shape[:2], self.input_shape[1:], self.letterbox)
        # A copy of a network starts with the original's function, which reads the original's weights.
        if self._compiled_candidates is None or self._compiled_candidates.__wrapped__ != self._candidates:
            self._compiled_candidates = compile(self._candidates)
        with _evaluating(self):
            return frame, self._compiled_candidates(frame.fill(pixels, self.input_shape[0]))

    def stored(self) -> list[Array]:
        """The parameters and running statistics, as a .weights file lists them."""
        return [array for layer in self.layers for array in layer.stored()]

    def save_weights(self, path: PathLike) -> None:
        """Write a .weights file, whose header has `version` and `seen`."""
        _weights.write(as_path(path, "save_weights"), _weights.Header(self.version, self.seen), self.stored())
