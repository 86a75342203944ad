"""Differences, integrals, interpolation and convolution of samples."""

__all__: list[str] = []
