"""Arrays made larger by padding and repeating."""

__all__: list[str] = []
