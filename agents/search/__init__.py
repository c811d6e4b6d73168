"""Ranked search over the tree."""
