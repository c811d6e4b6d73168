"""Taking runs from the store and working on them in this process."""
