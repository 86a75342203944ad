"""Views, and the functions that only move elements."""
