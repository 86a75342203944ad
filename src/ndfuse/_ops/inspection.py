"""Questions about arrays and about this namespace."""

__all__: list[str] = []
