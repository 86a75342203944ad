"""ndfuse.memory"""

__all__: list[str] = []
