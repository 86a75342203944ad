"""Distinct values, and operations on sets of them."""

__all__: list[str] = []
