"""Dtypes, shapes, layouts, devices, errors and settings."""
