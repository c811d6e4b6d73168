"""Whether an earlier run's findings still hold, and keeping those that do."""
