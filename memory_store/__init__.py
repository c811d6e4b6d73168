"""What lasts: runs, journals, files and the search index. The only SQL."""
