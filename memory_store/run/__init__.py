"""What the store holds of one run, and the named operations that change it."""
