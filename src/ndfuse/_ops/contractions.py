"""Sums of products over named axes."""

__all__: list[str] = []
