"""Running programs that were written for NumPy, from the command line or in a notebook."""
