"""Order statistics, averages and correlation."""

__all__: list[str] = []
