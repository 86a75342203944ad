"""Views whose strides are chosen freely."""

from ndfuse._ops import as_strided, sliding_window_view

__all__ = ["as_strided", "sliding_window_view"]
