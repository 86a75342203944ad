"""Elementwise functions that are made of others."""

__all__: list[str] = []
