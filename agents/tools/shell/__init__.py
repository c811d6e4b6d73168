"""Commands: the shell tool, an agent's check, and the folders and the sandbox that they run in."""
