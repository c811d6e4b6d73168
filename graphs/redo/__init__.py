"""Doing part of a run again: in the run itself, or in a copy of it."""
