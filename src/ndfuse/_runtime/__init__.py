"""Evaluating graphs: plans and their caches, automatic cuts, and the profile."""
