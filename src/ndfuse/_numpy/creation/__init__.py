"""New arrays, and their dtypes."""
