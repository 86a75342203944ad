"""`nodes`, for the modules that it is made of. Their rules call it only when they run, by when it can be imported."""

from typing import TYPE_CHECKING

from ndfuse._core.loading import LazyModule

if TYPE_CHECKING:
    from ndfuse._ir import nodes as nodes
else:
    nodes = LazyModule("ndfuse._ir.nodes")
