"""The primitives, a module per family."""
