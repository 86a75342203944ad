"""ndfuse.linalg"""

__all__: list[str] = []
