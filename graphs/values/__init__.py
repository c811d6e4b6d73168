"""Python values as JSON that gives them back exactly, and whose loading calls nothing it names."""
