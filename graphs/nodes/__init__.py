"""The nodes of the agent loop."""
