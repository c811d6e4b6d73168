"""One module for each provider, with all that is particular to it."""
