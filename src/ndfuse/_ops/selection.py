"""Picking and placing elements by position or by mask."""

__all__: list[str] = []
