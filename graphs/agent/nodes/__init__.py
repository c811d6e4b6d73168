"""The work of the nodes of the agent loop. `loop.py` says in which order it is done."""
