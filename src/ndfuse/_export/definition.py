"""What a `Graph` consists of. Text, pictures, files and ONNX are all made from this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndfuse._array.bridge import export, from_node
from ndfuse._core.dtypes import HostArray
from ndfuse._core.mode import current_mode
from ndfuse._ir.bind import bind
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed
from ndfuse._ir.primitives.transfer import TRANSFER
from ndfuse._transforms.draws import Draws
from ndfuse._transforms.trees import Structure


class Definition(NamedTuple):
    """The function's arguments are the leaves of `arguments`, those of `draws`, and then the constants."""

    name: str
    function: Function
    kept: Node  # the keeper of the constants
    arguments: Structure
    results: Structure
    input_names: tuple[str, ...]
    draws: Draws

    @property
    def constants(self) -> tuple[Node, ...]:
        return self.kept.inputs


def type_text(x: Typed) -> str:
    """An imported graph may have lengths that are names, and may not know a length, a rank or a dtype."""
    unknown: dict[object, str] = {None: "?", ...: "..."}
    dtype, lengths = "?" if x.dtype is None else x.dtype, ", ".join(unknown.get(n, str(n)) for n in x.shape)
    return f"{dtype}[{lengths}]" if x.shape else str(dtype)


def on_default_device(constants: Sequence[Node]) -> list[Node]:
    device = current_mode().device
    return [x if x.device in (None, device) else bind(TRANSFER, (x,), x.device, device) for x in constants]


def value_of(node: Node) -> HostArray:
    """The elements of a node that a keeper protects. They must not be written to."""
    return np.asarray(export(from_node(node, scalar=False), "writing a graph to a file"), order="C")
