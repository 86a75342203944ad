"""The one signal that a function cannot be replayed."""


class Refusal(Exception):
    """Its text says why, as a clause that begins with "it"."""
