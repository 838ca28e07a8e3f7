"""Finding the documents that must be left out: those on a list, and those that hold a benchmark's text."""
