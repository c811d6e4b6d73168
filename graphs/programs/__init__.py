"""The `python` tool: running a program so that it can stop anywhere, and go on later."""
