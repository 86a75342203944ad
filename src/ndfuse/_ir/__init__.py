"""Immutable nodes, the primitives that they apply, and rewrites."""
