"""The names by which pickles find our classes."""

from typing import Any


def claim_classes(namespace: dict[str, Any]) -> None:
    """Name a package, given its globals, as the home of its classes, so that their files can move and pickles load."""
    package = namespace["__name__"]
    for value in namespace.values():
        if isinstance(value, type) and value.__module__.startswith(f"{package}._"):
            value.__module__ = package
