"""Folds, statistics and the functions that run along an axis."""
