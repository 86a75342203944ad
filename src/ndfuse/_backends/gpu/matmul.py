"""Which matrix products are too thin for tiles."""

from __future__ import annotations

from ndfuse._compiler.plan import ProductForm

THIN = 8  # rows or columns, below which a tile would be mostly empty
DEEP = 64  # terms for each result, above which there are too few tiles


def is_thin(form: ProductForm) -> bool:
    """Whether the product runs better as a reduction than in tiles. Empty tiles cost less than storing windows."""
    narrowest = min(form.rows, form.columns)
    if form.has_windows:
        return narrowest == 1
    return narrowest < THIN or form.depth > DEEP * form.matrices * form.rows * form.columns
