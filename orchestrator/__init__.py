"""Runs as users meet them: the runtime, handles, workers and the command line."""
