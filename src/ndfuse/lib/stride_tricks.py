"""Views whose strides are chosen freely."""

from ndfuse._numpy import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
