"""One agent at work: its loop, the nodes of that loop, its tool calls and its end."""
