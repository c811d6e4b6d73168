"""Runs that are spread over workers. Temporal schedules; the store holds all that is known."""
