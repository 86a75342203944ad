"""ndfuse.io"""

__all__: list[str] = []
