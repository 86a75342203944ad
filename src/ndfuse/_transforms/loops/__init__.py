"""Python loops as native code. docs/architecture.md has a map of these files."""
