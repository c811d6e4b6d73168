"""Files as text, with a module for each format. Documents are converted in a child `process`."""
