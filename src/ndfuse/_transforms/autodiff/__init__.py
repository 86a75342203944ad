"""Derivatives, and the rules that users give for their own functions."""
