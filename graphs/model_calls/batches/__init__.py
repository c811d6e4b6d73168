"""Model calls that go in batches: stored by their agents, then sent and paid for in one place."""
