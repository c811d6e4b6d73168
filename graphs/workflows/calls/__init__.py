"""The calls of `ctx`. Each kind turns its arguments into a piece of work."""
