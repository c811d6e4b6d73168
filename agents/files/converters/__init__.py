"""Each document format as Markdown. They run in a process of their own: see `process`."""
