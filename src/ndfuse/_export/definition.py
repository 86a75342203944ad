"""What a `Graph` consists of. Text, pictures, files and ONNX are all made from this."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ndfuse._array.bridge import export, from_node
from ndfuse._core.dtypes import HostArray
from ndfuse._ir.function import Function
from ndfuse._ir.node import Node
from ndfuse._ir.primitive import Typed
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


def value_of(node: Node) -> HostArray:
    """The elements of a node that a keeper protects. They must not be written to."""
    return np.asarray(export(from_node(node, scalar=False), "writing a graph to a file"), order="C")
