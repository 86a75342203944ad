"""ndfuse.blas"""

__all__: list[str] = []
