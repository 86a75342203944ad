"""Cutting an array into views."""

__all__: list[str] = []
