"""The tree of paths that an agent sees, and the text of its files."""
