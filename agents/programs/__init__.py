"""Programs that an agent writes: the sandbox that runs them, and what they can call."""
