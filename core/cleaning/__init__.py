"""Editing text as it is read, and finding the documents to drop: by list, benchmark, quality or similarity."""
