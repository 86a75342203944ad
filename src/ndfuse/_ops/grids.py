"""Ranges, grids and special matrices."""

__all__: list[str] = []
