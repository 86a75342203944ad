"""Derivative and batching rules that are too long for the records that name them, and what rules share."""
