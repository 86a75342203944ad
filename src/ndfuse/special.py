"""ndfuse.special"""

__all__: list[str] = []
