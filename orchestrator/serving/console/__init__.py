"""The console: a live page for the runs of one store."""
