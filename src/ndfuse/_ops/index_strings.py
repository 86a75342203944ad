"""Indexes written as text."""

__all__: list[str] = []
