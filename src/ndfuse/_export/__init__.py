"""Static graphs that can be called, shown, saved and exported."""

from ndfuse._export.graph import Graph, trace

__all__ = ["Graph", "trace"]
