"""Running folds, and folds over runs of equal keys."""

__all__: list[str] = []
