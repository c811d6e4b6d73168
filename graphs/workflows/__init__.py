"""Workflows: async functions whose keys replay in the order in which they ended."""
