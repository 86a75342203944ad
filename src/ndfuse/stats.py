"""ndfuse.stats"""

__all__: list[str] = []
