"""Functions whose derivatives are given by the user's own rules."""
